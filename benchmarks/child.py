"""What runs in a contender's own process. It imports no library before the clock starts."""

import os
import pickle
import resource
import subprocess
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from statistics import median
from time import perf_counter
from timeit import Timer
from typing import Any, NamedTuple

import numpy as np

from benchmarks import inputs
from benchmarks.contenders import Trial
from benchmarks.rows import Entry, Problem

WARM_SECONDS = 0.3
SAMPLE = 10_000  # numbers of a long result that are compared


class Measurement(NamedTuple):
    importing: float
    first: float  # setting up, tracing, compiling and the first run
    warm: float
    memory: float  # the peak in bytes, beyond Python, NumPy and the inputs
    results: Any  # of the first two runs

    @property
    def start(self) -> float:
        return self.importing + self.first

    @property
    def compiling(self) -> float:
        return self.first - self.warm


def prepare(problem: Problem, folders: inputs.Folders, file: Path) -> None:
    made = getattr(inputs, problem.maker)(folders, **dict(problem.settings))
    with file.open("wb") as stream:
        pickle.dump(made, stream, protocol=5)


def measure(entry: Entry, file: Path) -> Measurement:
    with file.open("rb") as stream:
        given = pickle.load(stream)
    _crowd(entry.cores)
    floor, begin = _peak_memory(), perf_counter()
    package = entry.job if entry.job in ("course", "programs") else "contenders"
    module = import_module(f"benchmarks.{package}.with_{entry.library}")
    imported = perf_counter()
    trial = getattr(module, entry.job)(**given, **dict(entry.options))
    setting_up = perf_counter() - imported
    first, first_result = _once(trial)
    memory = _peak_memory() - floor
    second, second_result = _once(trial)
    results = np.concatenate([first_result, second_result])
    warm = _warm(trial.run, second)
    return Measurement(imported - begin, setting_up + first, warm, memory, results)


def _once(trial: Trial) -> tuple[float, Any]:
    """Return the time of one run, and evenly spread numbers from each part of its result."""
    begin = perf_counter()
    result = trial.run()
    seconds = perf_counter() - begin
    result = trial.read(result)
    parts = map(np.asarray, result if isinstance(result, tuple) else [result])
    spread = [p.flat[np.linspace(0, p.size - 1, min(p.size, SAMPLE), dtype=int)] for p in parts]
    return seconds, np.concatenate(spread, dtype=float)


def _warm(run: Callable[[], Any], second: float) -> float:
    """Return the median time of a run, timing quick ones many at once, with the collector on."""
    timer, times, number = Timer(run, "import gc; gc.enable()"), [second], 1
    deadline = perf_counter() + WARM_SECONDS - second
    while perf_counter() < deadline:
        times.append(timer.timeit(number) / number)
        number = 1 + int(WARM_SECONDS / 10 / times[-1])
    return median(times)


def _peak_memory() -> int:
    if sys.platform == "linux":  # where `getrusage` starts from the parent's peak
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _crowd(cores: str) -> None:
    """Keep to one core ("pinned"), or to two, of which another process fills one ("busy")."""
    if cores == "all":
        return
    allowed = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, allowed[: 1 if cores == "pinned" else 2])
    if cores == "busy":
        spin = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(100_000))"
        quiet = subprocess.DEVNULL
        spinner = subprocess.Popen([sys.executable, "-c", spin], stdout=quiet, stderr=quiet)
        os.sched_setaffinity(spinner.pid, allowed[1:2])


def serve() -> None:
    """Make the call that is pickled on standard input, and leave its result in a file."""
    function, arguments = pickle.load(sys.stdin.buffer)
    try:
        result = function(*arguments)
    except inputs.NotGiven as reason:
        result = reason
    Path("result").write_bytes(pickle.dumps(result))
