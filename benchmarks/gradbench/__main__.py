"""Answers GradBench's messages, one line of JSON each, on standard input and output."""

import json
import sys
import traceback
from time import perf_counter_ns
from typing import Any

from benchmarks.gradbench.evals import EVALS


def evaluate(module: str, function: str, given: Any) -> dict[str, Any]:
    """Run a function as often as asked. Its first run compiles, and is timed under that name."""
    asked = given if isinstance(given, dict) else {}
    trial = EVALS[module](function, given)
    times: list[int] = []
    spent, enough = 0, 1e9 * asked.get("min_seconds", 0)
    while len(times) <= asked.get("min_runs", 1) or spent < enough:
        begin = perf_counter_ns()
        result = trial.run()
        times.append(perf_counter_ns() - begin)
        spent += times[-1] * (len(times) > 1)
    timings = [
        {"name": "evaluate" if k else "compile", "nanoseconds": t} for k, t in enumerate(times)
    ]
    return {"success": True, "output": trial.read(result), "timings": timings}


def answer(message: Any) -> dict[str, Any]:
    if message["kind"] == "start":
        return {"tool": "gradwalk"}
    if message["kind"] == "define":
        return {"success": message["module"] in EVALS}
    if message["kind"] != "evaluate":
        return {}
    try:
        return evaluate(message["module"], message["function"], message["input"])
    except Exception:
        return {"success": False, "error": traceback.format_exc()}


if __name__ == "__main__":
    for message in map(json.loads, sys.stdin):
        response = {"id": message["id"], **answer(message)}
        print(json.dumps(response, default=lambda array: array.tolist()), flush=True)
