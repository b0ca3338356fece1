"""What a piece of bytecode can read: which variables, attributes and modules, and to what end."""

from __future__ import annotations

import dis
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import Any, NamedTuple


class Use(NamedTuple):
    """What becomes of something loaded: `x["a"].append(1)` picks the key "a" and only writes."""

    keys: tuple[Any, ...] = ()
    writes: bool = False


READ = Use()
Uses = defaultdict[str, set[Use]]


@dataclass
class Reads:
    """The names that some code mentions, together with the code nested in it."""

    globals: Uses = field(default_factory=lambda: defaultdict(set))
    variables: Uses = field(default_factory=lambda: defaultdict(set))  # locals and closure cells
    attributes: Uses = field(default_factory=lambda: defaultdict(set))
    optional: set[str] = field(default_factory=set)  # attributes that it can do without
    stores: set[str] = field(default_factory=set)  # attributes that it assigns
    imports: set[str] = field(default_factory=set)  # relative ones start with dots
    any_attribute: bool = False
    any_variable: bool = False
    constructs: bool = False  # an instance of a class that it does not name
    compares: bool = False  # with `==` or `in`, to something other than a constant


class Step(NamedTuple):
    """An instruction, in a form that is the same in every version of Python."""

    op: str
    arg: Any
    effect: int
    offset: int
    line: int


_ALIASES = {
    "LOAD_METHOD": "LOAD_ATTR", "LOAD_SUPER_ATTR": "LOAD_ATTR", "LOAD_SMALL_INT": "LOAD_CONST",
    "LOAD_NAME": "LOAD_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS": "LOAD_GLOBAL",
    "LOAD_CLASSDEREF": "LOAD_DEREF", "LOAD_FROM_DICT_OR_DEREF": "LOAD_DEREF",
    "LOAD_FAST_CHECK": "LOAD_FAST", "LOAD_FAST_BORROW": "LOAD_FAST", "CALL_KW": "CALL",
}  # fmt: skip
_PAIRS = {
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}
VARIABLES = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST")
_ADDERS = {"append", "appendleft", "extend", "insert", "add", "update", "clear"}
_BY_NAME = {"getattr", "hasattr"}
_ANY_ATTRIBUTE = {
    "vars", "dir", "__dict__", "__getattribute__", "attrgetter", "methodcaller", "asdict",
    "astuple", "getmembers", "getattr_static", "__getstate__", "dumps", "eval", "exec",
}  # fmt: skip
_ANY_VARIABLE = {"globals", "locals", "eval", "exec", "__globals__", "f_globals"}
_CATCHERS = {"AttributeError", "Exception", "BaseException"}
_IMPORTERS = {"import_module", "__import__", "modules"}
_LOOKAHEAD = 100


@lru_cache(maxsize=1024)
def steps(code: CodeType) -> list[Step]:
    """List the instructions of `code`."""
    found = []
    for x in dis.get_instructions(code):
        op, arg = _ALIASES.get(x.opname, x.opname), x.argval
        place = x.offset, (x.positions and x.positions.lineno) or 0
        if op in _PAIRS:
            for half, name in zip(_PAIRS[op], arg, strict=True):
                found.append(Step(half, name, 1 if half == "LOAD_FAST" else -1, *place))
        elif op not in ("EXTENDED_ARG", "NOP", "PRECALL", "KW_NAMES"):
            effect = dis.stack_effect(x.opcode, x.arg, jump=False)
            if x.opcode in dis.hasjrel:
                op = "JUMP"
            elif op == "BINARY_OP" and x.argrepr.endswith("="):
                op = "IN_PLACE"
            elif x.opname == "CALL":
                effect = -arg - 1  # some versions charge part of this to PRECALL
            found.append(Step(op, arg, effect, *place))
    return found


@lru_cache(maxsize=4096)
def reads(code: CodeType) -> Reads:
    """Find what `code` can read."""
    found, pending = Reads(), [code]
    while pending:
        part = pending.pop()
        pending += [x for x in part.co_consts if isinstance(x, CodeType)]
        _scan(part, found)
    return found


def _scan(code: CodeType, found: Reads) -> None:
    program = steps(code)
    cells = {*code.co_cellvars, *code.co_freevars}
    handlers = [b.op for a, b in pairwise(program) if a.op == "PUSH_EXC_INFO"]
    catches = "POP_TOP" in handlers or not _CATCHERS.isdisjoint(code.co_names)
    echoes = set() if handlers else set(_echoes(program))
    for k, (op, arg, *_) in enumerate(program):
        if op == "LOAD_GLOBAL":
            found.globals[arg].add(_use(program, k))
        elif op == "LOAD_DEREF" or (op == "LOAD_FAST" and arg not in cells):
            found.variables[arg].add(_use(program, k))
        elif op in ("LOAD_ATTR", "IMPORT_FROM") and k not in echoes:
            found.attributes[arg].add(_use(program, k))
            if catches or op == "IMPORT_FROM":
                found.optional.add(arg)
        elif op == "STORE_ATTR":
            found.stores.add(arg)
        elif op == "IMPORT_NAME":
            found.imports.add("." * program[k - 2].arg + arg)
        elif op == "MATCH_CLASS":
            found.any_attribute = True
        elif op == "CONTAINS_OP" or (op == "COMPARE_OP" and arg in ("==", "!=")):
            found.compares |= program[k - 1].op != "LOAD_CONST"
        if op in ("LOAD_GLOBAL", "LOAD_ATTR", "IMPORT_FROM"):
            _scan_reflection(code, k, found)


def _scan_reflection(code: CodeType, k: int, found: Reads) -> None:
    """Note the things that the name at step `k` can reach without the code spelling them out."""
    program = steps(code)
    op, name = program[k][:2]
    if name in _BY_NAME:
        attribute = _literal_name(program, k)
        if attribute is None:
            found.any_attribute = True
        else:
            found.attributes[attribute].add(READ)
            found.optional.add(attribute)
    found.constructs |= name in ("type", "__class__", "replace")
    if op != "LOAD_GLOBAL" and name in ("eval", "exec", "dir"):
        return  # someone's method, such as model.eval()
    found.any_attribute |= name in _ANY_ATTRIBUTE
    found.any_variable |= name in _ANY_VARIABLE
    if name in _IMPORTERS:
        texts = [x for x in code.co_consts if isinstance(x, str)]
        found.imports.update(x for x in texts if x.replace(".", "_").isidentifier())
        found.imports.update(["__name__"] * ("__name__" in code.co_names))


def _literal_name(program: list[Step], k: int) -> str | None:
    """Return "c" if step `k` starts `getattr(a.b, "c")` or `getattr(a.b, "c", default)`."""
    if program[k].effect != 2 or program[k + 1].op not in VARIABLES:
        return None
    k += 2
    while program[k].op == "LOAD_ATTR":
        k += 1
    return _literal(program, k)


def _literal(program: list[Step], k: int) -> str | None:
    """Return the string at step `k`, if it is a whole argument, and the last or last but one."""
    if program[k].op != "LOAD_CONST" or not isinstance(program[k].arg, str):
        return None
    end, _ = _consumer(program, k)
    return (
        program[k].arg if program[end].op == "CALL" and program[k + 1].op != "LOAD_ATTR" else None
    )


def _consumer(program: list[Step], k: int) -> tuple[int, int]:
    """Find the step that next touches the result of step `k`, and how much lies above it by then.

    Where the flow is not plain, this stops early, at a step that no caller takes for harmless.
    """
    above, end = 0, k + 1
    for end in range(k + 1, min(k + _LOOKAHEAD, len(program))):
        op, _, effect, *_ = program[end]
        pushes = op in (*VARIABLES, "LOAD_CONST", "PUSH_NULL") or op.startswith("BUILD_")
        if above + effect <= 0 or op in ("JUMP", "COPY", "SWAP") or not (above or pushes):
            break
        above += effect
    return end, above


def _use(program: list[Step], k: int) -> Use:
    """Say what becomes of the thing that step `k` loads."""
    load, keys = program[k], list[Any]()
    while True:
        end, above = _consumer(program, k)
        op, arg = program[end][:2]
        after = [step[:2] for step in program[end + 1 : end + 3]]
        if above == 1 and op == "BINARY_SUBSCR" and end == k + 2:
            if program[k + 1].op != "LOAD_CONST":
                break
            keys.append(program[k + 1].arg)
            k = end
        elif above == 0 and program[end][:3] == ("LOAD_ATTR", "get", 1):  # about to be called
            key = _literal(program, end + 1)
            return Use((*keys, key) if key else tuple(keys))
        elif above == 0 and op == "LOAD_ATTR":
            return Use(tuple(keys), writes=arg in _ADDERS)
        elif above == 1 and op == "IN_PLACE" and not keys:
            if load.op == "LOAD_ATTR":
                return Use(writes=after == [("SWAP", 2), ("STORE_ATTR", load.arg)])
            # A local that is added to may be read afterwards, but that read is a use of its own.
            return Use(writes=after[0] == (load.op.replace("LOAD", "STORE"), load.arg))
        else:
            augments = (op, arg) == ("COPY", 2) == after[0] and after[1][0] == "BINARY_SUBSCR"
            return Use(tuple(keys), writes=above == 1 and (augments or op == "STORE_SUBSCR"))
    return Use(tuple(keys))


def _echoes(program: list[Step]) -> Iterator[int]:
    """Find loads that only get back what this call stored: `self.out = h; return self.out`."""
    rebound = {step.arg for step in program if step.op.startswith("STORE_") and step.op[6] != "A"}
    stores: dict[tuple[str, str], int] = {}
    jumps: list[Step] = []
    for k, step in enumerate(program[1:], start=1):
        landed = [jump.offset for jump in jumps if jump.arg <= step.offset]
        if landed:
            stores = {place: at for place, at in stores.items() if at < min(landed)}
            jumps = [jump for jump in jumps if jump.arg > step.offset]
        owner = program[k - 1]
        if step.op == "JUMP":
            jumps.append(step)
        elif owner.op in VARIABLES and owner.arg not in rebound and not landed:
            if step.op == "STORE_ATTR":
                stores.setdefault((owner.arg, step.arg), step.offset)
            elif step.op == "LOAD_ATTR" and (owner.arg, step.arg) in stores:
                yield k
