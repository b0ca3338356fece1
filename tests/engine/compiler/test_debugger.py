"""Stops in a traced function under VS Code's debugger, and expands every variable."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import engine

PROGRAM = """
import sys, time
import numpy as np
from engine import jit, values

w = values([1.0, 2.0])

def f(x, n, row):
    h, kept = w * x + row, []
    for i in range(n):
        y = h[0] * i
        kept.append(y)
        if y > 1:
            h = h * 0.5  # stop
    chosen = row > 0
    return h.sum() + len(kept) + chosen.sum() + (time.time() if w is None else 0)  # stop

arguments = 1.5, 30, np.array([1.0, -1.0])
with open(sys.argv[1], "w") as results:
    print(jit(f)(*arguments).data, file=results)
"""


class Debugger:
    """A client of the Debug Adapter Protocol."""

    def __init__(self, adapter):
        self.adapter, self.count, self.events = adapter, 0, []

    def send(self, command, **arguments):
        self.count += 1
        message = {"seq": self.count, "type": "request", "command": command, "arguments": arguments}
        body = json.dumps(message).encode()
        self.adapter.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.adapter.stdin.flush()

    def receive(self):
        size = int(self.adapter.stdout.readline().split()[1])
        message = json.loads(self.adapter.stdout.read(size + 2))
        if message["type"] == "event":
            self.events.append(message)
        return message

    def ask(self, command, **arguments):
        self.send(command, **arguments)
        while (message := self.receive()).get("request_seq") != self.count:
            pass
        return message.get("body", {})

    def wait(self, *names):
        while not (found := [event for event in self.events if event["event"] in names]):
            self.receive()
        self.events.remove(found[0])
        return found[0]

    def expand(self, reference):
        return self.ask("variables", variablesReference=reference).get("variables", [])


def test_expanding_stand_ins_changes_nothing(tmp_path):
    pytest.importorskip("debugpy")
    (program := tmp_path / "model.py").write_text(PROGRAM)
    stops = [{"line": k} for k, line in enumerate(PROGRAM.split("\n"), 1) if "# stop" in line]
    paths = os.pathsep.join([str(Path(engine.__file__).parents[1]), *sys.path])
    command, pipe, seen = [sys.executable, "-m", "debugpy.adapter"], subprocess.PIPE, set()
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as adapter:
        (timer := threading.Timer(200, adapter.kill)).start()
        try:
            debugger = Debugger(adapter)
            debugger.ask("initialize", adapterID="python")
            options = {"args": [str(tmp_path / "result")], "env": {"PYTHONPATH": paths}}
            debugger.send("launch", program=str(program), console="internalConsole", **options)
            debugger.wait("initialized")
            debugger.ask("setBreakpoints", source={"path": str(program)}, breakpoints=stops)
            debugger.ask("configurationDone")
            while (event := debugger.wait("stopped", "terminated"))["event"] == "stopped":
                thread = event["body"]["threadId"]
                for frame in debugger.ask("stackTrace", threadId=thread)["stackFrames"][:2]:
                    scope = debugger.ask("scopes", frameId=frame["id"])["scopes"][0]
                    for variable in debugger.expand(scope["variablesReference"]):
                        seen.add(variable["name"])
                        if variable["variablesReference"] and len(variable["name"]) < 7:
                            debugger.expand(variable["variablesReference"])
                debugger.ask("continue", threadId=thread)
            output = "".join(event.get("body", {}).get("output", "") for event in debugger.events)
        finally:
            timer.cancel()
    namespace = {}
    exec(PROGRAM.partition("with open")[0], namespace)
    assert {"x", "h", "chosen", "kept"} <= seen, output
    actual = float((tmp_path / "result").read_text() or pytest.fail(output))
    assert actual == pytest.approx(namespace["f"](*namespace["arguments"]).data, rel=1e-12)
