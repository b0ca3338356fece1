"""Runs calls side by side on worker threads.

Each worker spins on a mailbox for a few milliseconds after its last job, then sleeps in Python.
A job that its worker does not start within some microseconds is taken back, and the worker counts
as away until it looks again. So one that is asleep, busy or short of a core delays nobody. Results
never depend on who ran what.
"""

from __future__ import annotations

import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from engine.compiler.kernels.builder import I8, I32, I64, POINTER, Register, Source, Variable
from engine.compiler.kernels.call import Call, Kernel, Linked, address_of, sequence
from engine.forking import in_child
from engine.storage import aligned_zeros

MOST_THREADS = 32
_AWAY, _IDLE, _RESERVED, _POSTED, _TAKEN, _DONE = range(6)
_WORKSPACE, _ROWS, _CODE, _SERVED = 1, 2, 3, 16  # words of a mailbox after its state
_BOX = 32  # words
_SHIFT = 300  # jobs, after which a worker checks that it is of use
_TICKS = 0.02  # seconds. Other threads' times are counted only every few milliseconds.
_SLIP = 0.0005  # seconds that a worker may lose without a rival
_SPINS = 60_000  # between offers of the core to other threads
_PATIENCE = 150  # offers before a worker goes to sleep

_boxes = aligned_zeros(MOST_THREADS * _BOX, np.int64)
_chosen: list[int] = []


def set_threads(count: int | None) -> None:
    """Set how many threads compiled code may use. None is one for each core that we may run on."""
    if count is not None and not (isinstance(count, (int, np.integer)) and count >= 1):
        raise ValueError(f"the number of threads must be a whole number from 1 up, not {count!r}")
    _chosen[:] = [] if count is None else [min(int(count), MOST_THREADS)]


def get_threads() -> int:
    """Return how many threads compiled code may use."""
    if _chosen:
        return _chosen[0]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, 8)  # a step of a small model has too little work for more


def _state(k: Kernel, box: Register) -> Register:
    return k.emit(I64, f"load atomic i64, {box} acquire, align 8")


def _set(k: Kernel, box: Register, state: int) -> None:
    k.lines.append(f"store atomic i64 {state}, {box} release, align 8")


def _swap(k: Kernel, box: Register, old: int, new: int) -> Register:
    """Change the state from `old` to `new`, and say whether this thread was the one that did."""
    pair = k.emit(I64, f"cmpxchg {box}, i64 {old}, i64 {new} acq_rel acquire")
    return k.emit(I64, f"extractvalue {{i64, i1}} {pair.name}, 0").equals(old)


def _wait(k: Kernel, box: Register, waiting: Callable[[Register], Register]) -> None:
    """Spin for a moment while `waiting(state)`. If that is not enough, offer the core to others."""
    spins = Variable(k.constant(I64, 0))
    with k.repeat(lambda: waiting(_state(k, box)) & (spins.value < _SPINS)):
        spins.value += 1
    with k.when(spins.value.equals(_SPINS)):
        k.call(I32, "SwitchToThread" if sys.platform == "win32" else "sched_yield")


def _join(k: Kernel, box: Register) -> None:
    with k.repeat(lambda: _state(k, box).differs(_DONE)):
        _wait(k, box, lambda state: state.differs(_DONE))
    _set(k, box, _IDLE)


@cache
def fork_kernel() -> Source:
    """Arguments: mailboxes, whether jobs are long, a count, then each job's call and offset."""
    k = Kernel()
    boxes, is_long, count, jobs = k.pointer(), k.argument().differs(0), k.argument(), k.callee()

    def job(i: Any) -> tuple[Register, Register]:
        entry = jobs.at(I64, 3 * i)
        return entry, k.workspace.at(I8, entry.at(I64, 2).load(I64))

    def run(i: Any) -> None:
        entry, workspace = job(i)
        k.run(entry, k.rows, workspace)

    one, posted = k.constant(I64, 1), Variable(k.constant(I64, 0))
    with k.loop(count, start=1) as i:
        box = boxes.at(I64, i * _BOX)
        reserved = Variable(_swap(k, box, _IDLE, _RESERVED))
        with k.when(~reserved.value & is_long):  # it may yet come back in time to help
            reserved.value = _swap(k, box, _AWAY, _RESERVED)
        with k.when(reserved.value):
            entry, workspace = job(i)
            box.at(I64, _WORKSPACE).store(workspace)
            box.at(I64, _ROWS).store(k.rows)
            box.at(I64, _CODE).store(entry.load(I64.times(2)))
            _set(k, box, _POSTED)
            posted.value |= one << i
    run(0)
    with k.loop(count, start=1) as i:
        box, mine = boxes.at(I64, i * _BOX), Variable((posted.value & (one << i)).equals(0))
        with k.when(~mine.value):
            # Taking a job back at once would drag its weights out of the worker's cache.
            _wait(k, box, lambda state: state.equals(_POSTED))
            with k.when(_state(k, box).equals(_POSTED)):
                mine.value = _swap(k, box, _POSTED, _AWAY)
            with k.when(~mine.value):
                _join(k, box)
        with k.when(mine.value):
            run(i)
    return k.finish()


@cache
def _server() -> Linked:
    k = Kernel()
    box, waited = k.workspace, Variable(k.constant(I64, 0))
    served = box.at(I64, _SERVED)
    served.store(waited.value)
    with k.repeat(lambda: (waited.value < _PATIENCE) & (served.load(I64) < _SHIFT)):
        with k.when(_state(k, box).equals(_AWAY)):
            _swap(k, box, _AWAY, _IDLE)
        _wait(k, box, lambda state: state.differs(_POSTED))
        waited.value += 1
        with k.when(_state(k, box).equals(_POSTED)), k.when(_swap(k, box, _POSTED, _TAKEN)):
            workspace = box.at(I64, _WORKSPACE).load(POINTER)
            k.run(box.at(I64, _CODE), box.at(I64, _ROWS).load(I64), workspace)
            _set(k, box, _DONE)
            waited.value = k.constant(I64, 0)
            served.store(served.load(I64) + 1)
    with k.when(waited.value > 0):
        _swap(k, box, _IDLE, _AWAY)
    server = Linked(k.as_call())
    # Workers may still be spinning while the interpreter shuts down and frees everything else.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((server, _boxes)))
    return server


def side_by_side(jobs: Sequence[Sequence[Call]]) -> Call:
    """Return the call that runs each list of calls on the thread with its number."""
    if sum(map(bool, jobs)) <= 1:
        return sequence([call for job in jobs for call in job])
    return Call(
        fork_kernel(), [_boxes, 0, len(jobs), *(x for job in jobs for x in (sequence(job), 0))]
    )


@cache
def _fork() -> Linked:
    return Linked(Call(fork_kernel(), []))


def run_on_each(linked: Linked, workspaces: Sequence[int]) -> None:
    """Run one plan on several workspaces at once."""
    wake(len(workspaces))
    jobs = [
        x for address in workspaces for x in (linked.code, linked.table, address - workspaces[0])
    ]
    table = np.array([address_of(_boxes), 1, len(workspaces), *jobs], np.int64)
    _fork().releasing(workspaces[0], address_of(table), 0)


_alarms: dict[int, threading.Event] = {}


def _is_crowded(server: Linked, box: int) -> bool | None:
    """Serve for a while, and say whether others want these cores. None if the jobs ran out."""
    began, ours, mine = time.perf_counter(), time.process_time(), time.thread_time()
    while True:
        server.releasing(address_of(_boxes) + 8 * box, server.table, 0)
        wall = time.perf_counter() - began
        if _boxes[box + _SERVED] < _SHIFT:
            return None
        if time.thread_time() - mine < 0.8 * wall - _SLIP:
            return True
        if wall > _TICKS:
            return time.process_time() - ours < 1.6 * wall


def _serve(server: Linked, box: int, alarm: threading.Event) -> None:
    rest = 0.0
    while alarm.wait():
        crowded = _is_crowded(server, box)
        if crowded is None:
            alarm.clear()
        elif crowded:  # the caller would wait whenever a job lost its core midway
            time.sleep(rest)
            rest = min(4 * rest + 0.05, 1.0)
        else:
            rest = 0.0


def wake(count: int) -> None:
    """Have the workers for `count` threads watch their mailboxes."""
    for number in range(1, count):
        if number not in _alarms:
            server, alarm = _server(), threading.Event()
            if _alarms.setdefault(number, alarm) is alarm:
                box = _BOX * number
                name = f"gradwalk-{number}"
                worker = threading.Thread(None, _serve, name, (server, box, alarm), daemon=True)
                with suppress(RuntimeError):  # at shutdown or a limit on threads, it stays away
                    worker.start()
        if not _alarms[number].is_set():
            _alarms[number].set()


def _forget_workers() -> None:
    _alarms.clear()
    _boxes[:] = _AWAY


in_child(_forget_workers)
