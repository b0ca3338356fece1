"""A Trace: one function as the form, with all that it takes to run it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from engine.compiler.capture.signature import Signature
from engine.compiler.ir.form import Block, Buffer, Var
from engine.value import Value
from engine.watching.facts import Fact


@dataclass(eq=False)
class Trace:
    """`body` fills `results` from `arguments`, and writes to no other buffer that it is given.

    It is pure. What else the function reads at each call (its random keys, the state that it
    changes, captured Values that are no leaves) is one more argument, which `implicit()` returns.
    What it changes is one more result, for `commit`. So a call is:

        arrays for `arguments` <- pack((args, kwargs))'s pieces, then pack(implicit())'s
        result, effects = unpack(returns, pieces made from `results`)
        commit(effects)
    """

    name: str
    signature: Signature  # of (args, kwargs)
    body: Block = field(default_factory=list)
    arguments: list[Buffer] = field(default_factory=list)
    implicit: Callable[[], Any] | None = None
    hidden: Signature | None = None  # of what `implicit` returns
    results: list[Buffer] = field(default_factory=list)
    returns: Signature = field(init=False)  # of (result, effects), with a slot for each of results
    effects: int = 0  # how many of the last results are effects
    commit: Callable[[Any], None] | None = None
    # For each result, what the body itself goes on computing with, if a Sweep can tap that.
    sources: list[Var | Buffer | None] = field(default_factory=list)
    # State as an argument and as a result, for a driver that takes many steps before it commits.
    state: list[tuple[Buffer, Buffer]] = field(default_factory=list)
    only_notes: bool = False  # whether each call's effects replace the last one's, unread
    warns: bool = False  # whether `body` may issue a warning, so that no row may run twice
    viewed: list[Any] = field(default_factory=list)  # Stores whose data a captured array shows
    overwritten: list[Any] = field(default_factory=list)  # captured arrays, changed in place
    # By Store, its data as a buffer of the reversed shape, and the positions there that it reads.
    stores: dict[Any, Buffer] = field(default_factory=dict)
    used: dict[Any, NDArray[Any]] = field(default_factory=dict)  # a flat mask for each Store
    leaves: list[Iterable[Value]] = field(default_factory=list)  # as met, some of them twice
    constants: dict[Buffer, NDArray[Any]] = field(default_factory=dict)
    row: Buffer | None = None  # an integer cell that must differ between rows that share keys
    facts: Callable[[], list[Fact]] = field(init=False)  # that must hold for it to serve a call
    change: Callable[[], str | None] = field(init=False)  # which of them does not
    # Integer arguments that it holds only for, by their position among the pieces.
    fixed: dict[int, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # for explain: each loop unrolled, and why
