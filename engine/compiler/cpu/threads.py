"""Runs the pieces of a fork side by side on worker threads.

Each piece is offered to the worker with its number, so that it finds its data in that core's cache.
When the caller has done the first piece, it takes any that no worker has claimed. So a worker that
is asleep or short of a core delays nobody, and results never depend on who ran what. A worker
watches its mailbox for a few milliseconds after its last piece, and then sleeps on a lock.
"""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import numpy as np

from engine.compiler import tuning
from engine.compiler.cpu import native
from engine.compiler.cpu.builder import (
    I8,
    I32,
    I64,
    POINTER,
    VOID,
    Code,
    Register,
    Source,
    Variable,
)
from engine.compiler.cpu.kernel import Invocation, Kernel, Plan, Word
from engine.compiler.cpu.symbols import c_function
from engine.compiler.cpu.workspace import address_of, room
from engine.forking import in_child

_IDLE, _POSTED, _TAKEN = range(3)
_ABSENT, _AWAKE, _ASLEEP = range(3)
# The words of a mailbox. All that a piece needs is in one cache line, and sleep is in another.
_STATE, _CODE, _TABLE, _SHARED, _PRIVATE, _PIECES, _SLEEP, _LOCK = *range(6), 16, 17
_BOX = 32  # words. The first box has no worker: its state says whether some fork has the others.

_boxes = room(8 * _BOX * tuning.MOST_THREADS).view(np.int64)
_boxes[:] = 0
_chosen: list[int] = []


def set_threads(count: int | None) -> None:
    """Set how many threads compiled code may use. None is one for each core that we may run on."""
    if count is not None and not (isinstance(count, (int, np.integer)) and count >= 1):
        raise ValueError(f"the number of threads must be a whole number from 1 up, not {count!r}")
    _chosen[:] = [] if count is None else [min(int(count), tuning.MOST_THREADS)]
    _cores.cache_clear()


def get_threads() -> int:
    """Return how many threads compiled code may use."""
    return _chosen[0] if _chosen else _cores()


@cache
def _cores() -> int:
    import loky  # it knows of quotas and affinity, and is slow to import

    cores: int = loky.cpu_count()
    if sys.platform == "darwin":  # no library yet leaves out the efficiency cores
        import subprocess

        fast = subprocess.getoutput("/usr/sbin/sysctl -n hw.perflevel0.physicalcpu")
        cores = min(cores, int(fast)) if fast.isdigit() else cores
    return min(cores, tuning.USUAL_THREADS)


def _get(box: Register, word: int) -> Register:
    return box.code.emit(I64, f"load atomic i64, {box.at(I64, word)} acquire, align 8")


def _set(box: Register, word: int, x: int) -> None:
    box.code.lines.append(f"store atomic i64 {x}, {box.at(I64, word)} release, align 8")


def _swap(box: Register, word: int, old: int, new: int) -> Register:
    """Change a word from `old` to `new`, and say whether this thread was the one that did."""
    code = box.code
    pair = code.emit(I64, f"cmpxchg {box.at(I64, word)}, i64 {old}, i64 {new} seq_cst seq_cst")
    return code.emit(I64, f"extractvalue {{i64, i1}} {pair.name}, 0").equals(old)


def _wait(box: Register, state: int, then: Callable[[], None]) -> None:
    """Spin for a moment until the box has `state`. Failing that, offer the core to others."""
    code, spins = box.code, Variable(box.code.constant(I64, 0))
    with code.repeat(lambda: _get(box, _STATE).differs(state) & (spins.value < tuning.SPINS)):
        spins.value += 1
    with code.when(spins.value.equals(tuning.SPINS)):
        code.call(I32, c_function("SwitchToThread" if sys.platform == "win32" else "sched_yield"))
        then()


def sharing_out(plan: Plan) -> Invocation:
    """Return the kernel that runs every piece of a job. It takes the job in place of a piece."""
    if plan.sharing_out:
        return plan.sharing_out
    k = Kernel(plan, (0, 0))
    job, boxes = k.piece.to(POINTER), k.argument(address_of(_boxes)).to(POINTER)
    code, table = job.load(POINTER), job.at(I64, 1).load(POINTER)
    stride, ours = k.word(Word.STRIDE), Variable(k.pieces > 1)
    with k.when(ours.value):
        ours.value = _swap(boxes, _STATE, _IDLE, _TAKEN)
    with k.when(ours.value), k.loop(k.pieces, start=1) as piece:
        box, private = boxes.at(I64, piece * _BOX), k.private.at(I8, piece * stride)
        for word, x in enumerate([code, table, k.shared, private, k.pieces], _CODE):
            box.at(I64, word).store(x)
        _set(box, _STATE, _POSTED)
        with k.when(_get(box, _SLEEP).differs(_AWAKE), rarely=True):
            with k.when(_swap(box, _SLEEP, _ASLEEP, _AWAKE)):
                k.call(VOID, c_function("PyThread_release_lock"), box.at(I64, _LOCK).load(POINTER))
            with k.when(_get(box, _SLEEP).equals(_ABSENT)):
                k.ask(lambda workspace, words: _start(workspace.threads), leave=False)
    with k.loop(k.pieces) as piece:
        box, mine = boxes.at(I64, piece * _BOX), Variable(piece.equals(0) | ~ours.value)
        with k.when(~mine.value), k.when(_get(box, _STATE).equals(_POSTED)):
            mine.value = _swap(box, _STATE, _POSTED, _IDLE)
        with k.when(mine.value):
            k.call(VOID, code, k.shared, k.private.at(I8, piece * stride), table, piece, k.pieces)
    with k.when(ours.value):
        with k.loop(k.pieces, start=1) as piece:
            box = boxes.at(I64, piece * _BOX)
            with k.repeat(lambda: _get(box, _STATE).differs(_IDLE)):
                _wait(box, _IDLE, lambda: k.burn(4 * tuning.SPINS, leave=False))
        _set(boxes, _STATE, _IDLE)
    plan.sharing_out = k.invocation()
    return plan.sharing_out


@cache
def worker_source() -> Source:
    code = Code(POINTER, I64)
    box, piece = code.parameters
    waited = Variable(piece.like(0))

    def count_wait() -> None:
        waited.value += 1

    with code.repeat(lambda: piece > 0):
        _wait(box, _POSTED, count_wait)
        with code.when(_get(box, _STATE).equals(_POSTED)):
            with code.when(_swap(box, _STATE, _POSTED, _TAKEN)):
                kernel, table, shared, private = (
                    box.at(I64, word).load(POINTER) for word in (_CODE, _TABLE, _SHARED, _PRIVATE)
                )
                code.call(VOID, kernel, shared, private, table, piece, _get(box, _PIECES))
                _set(box, _STATE, _IDLE)
            waited.value = piece.like(0)
        with code.when(waited.value > tuning.PATIENCE):
            _swap(box, _SLEEP, _AWAKE, _ASLEEP)
            lock = box.at(I64, _LOCK).load(POINTER)
            code.call(I32, c_function("PyThread_acquire_lock"), lock, code.constant(I32, 1))
            waited.value = piece.like(0)
    return code.finish()


@cache
def _worker() -> Callable[[int, int], None]:
    (function,) = native.compiled([worker_source()]).values()
    # Workers may still be spinning while the interpreter shuts down and frees everything else.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((function, _boxes)))
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(function.address)


def _start(threads: int) -> None:
    """Start the workers that are missing."""
    allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
    for number in range(1, threads):
        box = _boxes[_BOX * number :]
        if box[_SLEEP] == _ABSENT:
            work, lock = _worker(), allocate()
            ctypes.pythonapi.PyThread_acquire_lock(ctypes.c_void_p(lock), 1)
            box[_LOCK], box[_SLEEP] = lock, _AWAKE
            name, arguments = f"gradwalk-{number}", (address_of(box), number)
            with suppress(
                RuntimeError
            ):  # at shutdown or a limit on threads, the caller does it all
                threading.Thread(None, work, name, arguments, daemon=True).start()


in_child(lambda: _boxes.fill(0))
