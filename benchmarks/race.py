"""Run a row's contenders in turn, each in a new process, and compare what they computed."""

import os
import pickle
import site
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks import child
from benchmarks.child import Measurement
from benchmarks.inputs import Folders, NotGiven
from benchmarks.rows import US, Entry, Problem, Row

TIMEOUT = 120
CLOSE = 1.3  # a peer this near to the best one takes part in the next run


class Failure(Exception):
    """A contender gave no result. The last line says why."""


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function in a new process, whose empty home holds no compiled code from before."""
    with TemporaryDirectory() as home:
        environment = os.environ | {
            "HOME": home,
            "XDG_CACHE_HOME": home,
            "PYTHONUSERBASE": site.getuserbase(),
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        for handicap in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
            environment.pop(handicap, None)
        command = [sys.executable, "-c", "from benchmarks.child import serve; serve()"]
        call = pickle.dumps((function, arguments))
        try:
            done = subprocess.run(
                command, input=call, cwd=home, env=environment, capture_output=True, timeout=TIMEOUT
            )
        except subprocess.TimeoutExpired:
            raise Failure(f"took more than {TIMEOUT} s") from None
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()
            raise Failure(said or f"ended with status {done.returncode}")
        result = pickle.loads(Path(home, "result").read_bytes())
    if isinstance(result, NotGiven):
        raise result
    return result


@dataclass
class Outcome:
    """One row's measurements, or the reason for none, by contender."""

    row: Row
    runs: dict[Entry, list[Measurement]] = field(default_factory=dict)
    failures: dict[Entry, str] = field(default_factory=dict)
    skipped: str = ""

    def usual(self, entry: Entry, figure: str = "") -> float:
        """The median of the runs: by default, of the time that this row is about."""
        return float(median(getattr(run, figure or self.row.time) for run in self.runs[entry]))

    @property
    def best_peer(self) -> Entry | None:
        return min((p for p in self.row.peers if p in self.runs), key=self.usual, default=None)

    @property
    def ratios(self) -> list[float]:
        """How many times as fast we were as the best peer of each run."""
        times = {e: [getattr(run, self.row.time) for run in runs] for e, runs in self.runs.items()}
        ours = times.pop(self.row.ours, [])
        rounds = ([t[turn] for t in times.values() if turn < len(t)] for turn in range(len(ours)))
        return [self.row.scale * min(r) / t for r, t in zip(rounds, ours, strict=True) if r]

    @property
    def ratio(self) -> float | None:
        return median(self.ratios) if self.ratios else None

    def difference(self, entry: Entry) -> float | None:
        """The largest relative difference from the results of the first contender that ran."""
        first = next(iter(self.runs))
        if entry == first or entry.problem != first.problem:
            return None
        errors = []
        for ours in self.runs[first]:
            size = np.abs(ours.results) + np.abs(ours.results).mean()
            for theirs in self.runs[entry]:
                if theirs.results.shape != ours.results.shape:
                    return np.inf
                errors.append(np.abs(theirs.results - ours.results) / size)
        return float(np.nan_to_num(np.max(errors), nan=np.inf, posinf=np.inf))

    @property
    def agrees(self) -> bool:
        return all((self.difference(entry) or 0) <= self.row.tolerance for entry in self.runs)


class Race:
    """Keeps inputs and measurements, so that rows about the same runs do not repeat them."""

    def __init__(self, folders: Folders, scratch: Path) -> None:
        self.folders, self.scratch = folders, scratch
        self.files: dict[Problem, Path] = {}
        self.measured: dict[tuple[Entry, int], Measurement] = {}

    def run(self, outcome: Outcome, entries: list[Entry], turn: int) -> None:
        """Add one more measurement of each contender that still matters."""
        entries = [e for e in entries if len(outcome.runs.get(e, ())) == turn]
        if turn and (best := outcome.best_peer):
            limit = CLOSE * outcome.usual(best)
            entries = [e for e in entries if e == outcome.row.ours or outcome.usual(e) <= limit]
        for entry in () if outcome.skipped else entries:
            try:
                measurement = self.measure(entry, turn)
            except NotGiven as reason:
                outcome.skipped = str(reason)
                break
            except Failure as failure:
                outcome.failures[entry] = str(failure).splitlines()[-1]
                if entry.library == US:
                    print(failure, file=sys.stderr)
            else:
                outcome.runs.setdefault(entry, []).append(measurement)
        for file in self.files.values():
            file.unlink()  # hundreds of megabytes each
        self.files.clear()

    def measure(self, entry: Entry, turn: int) -> Measurement:
        if entry.library != US and find_spec(entry.library) is None:
            raise Failure("not installed")
        key = entry._replace(name=""), turn
        if key not in self.measured:
            if entry.problem not in self.files:
                file = self.scratch / str(len(self.files))
                apart(child.prepare, entry.problem, self.folders, file)
                self.files[entry.problem] = file
            self.measured[key] = apart(child.measure, entry, self.files[entry.problem])
        return self.measured[key]
