"""Turns LLVM text into machine code for this processor, and keeps it while anyone uses it."""

from __future__ import annotations

import re
import signal
import sys
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

from engine.compiler.cpu import symbols
from engine.compiler.cpu.builder import Source
from engine.forking import lasting_lock

try:
    import llvmlite.binding as llvm
except ImportError as error:
    raise ImportError(
        "compiling needs llvmlite, which is not installed or has no build for this Python. "
        "Try `pip install llvmlite` or `conda install llvmlite`. All else works without it."
    ) from error

_IS_OLD = llvm.llvm_version_info < (16,)  # llvmlite 0.44, which has LLVM 15


@dataclass(frozen=True)
class Processor:
    """What the generated code needs to know about where it runs."""

    triple: str
    name: str
    features: str

    def lanes(self, itemsize: int) -> int:
        """Count the numbers in a vector. Where registers are under 32 bytes, LLVM pairs them."""
        return (64 if "+avx512f" in self.features else 32) // itemsize

    @property
    def registers(self) -> int:
        """How many such vectors fit in registers."""
        return 32 if "+avx512f" in self.features else 16

    @property
    def has_masks(self) -> bool:
        """Whether it can load and store some lanes of a vector in one instruction."""
        return "+avx" in self.features

    @property
    def has_quick_masks(self) -> bool:
        """Whether such a store costs no more than a whole one. On AMD's AVX2 it costs ten."""
        return "+avx512f" in self.features

    def machine(self, hasty: bool = False) -> Any:
        """Make LLVM's code generator for this processor."""
        target = llvm.Target.from_triple(self.triple)
        effort = 0 if hasty else 2
        return target.create_target_machine(self.name, self.features, opt=effort, jit=True)


@cache
def host() -> Processor:
    """Describe this machine."""
    with _lock, _uninterrupted():
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        for name in symbols.IMPLIED:
            if address := symbols.address(name):
                llvm.add_symbol(_linked(name), address)
        features = llvm.get_host_cpu_features().flatten()
        return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


@dataclass(frozen=True)
class Function:
    """Machine code. It lives as long as this object does."""

    address: int


@cache
def _generator(processor: Processor, hasty: bool) -> tuple[Any, Any]:
    """Make a code generator and its passes, once.

    A generator that has run holds most of a megabyte, and llvmlite never frees a pass manager.
    """
    # The builder writes the vectors itself. These passes put variables in registers, fold
    # constants, and turn short branches, which data would often mislead, into selections.
    if _IS_OLD:
        passes = llvm.create_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_sccp_pass()
        passes.add_cfg_simplification_pass()
    else:
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_sccp_pass()
        passes.add_simplify_cfg_pass()
    return processor.machine(hasty), passes


def _object_code(sources: Sequence[Source]) -> bytes:
    """Compile `sources` as functions named f0, f1 and so on."""
    declarations = dict.fromkeys(line for source in sources for line in source.declarations)
    functions = [f"define {source.returns} @f{k}{source.text}" for k, source in enumerate(sources)]
    attributes = 'attributes #0 = { "min-legal-vector-width"="512" }'
    text = "\n".join([*declarations, *functions, attributes])
    for name in re.findall(f"@{symbols.PREFIX}(\\w+)", "".join(declarations)):
        llvm.add_symbol(_linked(symbols.PREFIX + name), symbols.address(name))
    machine, passes = _generator(host(), sources[0].hasty)
    # A context keeps every constant that it has met, so each module gets its own.
    with _context() as context, llvm.parse_assembly(_spelled(text), context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        tuned = () if _IS_OLD else [llvm.create_pass_builder(machine, llvm.PipelineTuningOptions())]
        passes.run(module, *tuned)
        return bytes(machine.emit_object(module))


def _linked(name: str) -> str:
    """Return a C function's name as object files have it."""
    return "_" + name if sys.platform == "darwin" else name


def _context() -> Any:
    if _IS_OLD:  # it offers the untyped pointers of later releases only to a whole process
        return llvm.context.ContextRef(llvm.ffi.lib.LLVMPY_ContextCreate(True))
    return llvm.create_context()


def _spelled(text: str) -> str:
    """Write each constant that fills a vector in the way that this LLVM knows."""
    if not _IS_OLD:
        return re.sub(r"splat\d+", "splat", text)
    return re.sub(r"splat(\d+) \(([^)]*)\)", lambda m: f"<{', '.join([m[2]] * int(m[1]))}>", text)


def _load(code: bytes) -> Any:
    """Return an engine that holds `code` ready to run, and nothing else."""
    empty = llvm.parse_assembly("")
    engine = llvm.create_mcjit_compiler(empty, host().machine())
    engine.remove_module(empty)
    empty.close()
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


_lock = lasting_lock()
_alive: weakref.WeakValueDictionary[Source, Function] = weakref.WeakValueDictionary()
_recent: deque[Function] = deque(maxlen=512)  # a retrace finds most of its code here
_engines: deque[tuple[Any, list[weakref.ref[Function]]]] = deque()


def compiled(sources: Iterable[Source]) -> dict[Source, Function]:
    """Return machine code for each source, compiling those that have none yet."""
    with _lock:
        found = {source: _alive.get(source) for source in sources}
        for batch in _batches([source for source, function in found.items() if function is None]):
            with _uninterrupted():
                _free_unused()
                engine = _load(_object_code(batch))
                made = [Function(engine.get_function_address(f"f{k}")) for k in range(len(batch))]
                _engines.append((engine, [weakref.ref(function) for function in made]))
                for source, function in zip(batch, made, strict=True):
                    found[source] = _alive[source] = function
                _recent.extend(made)
        return {source: function for source, function in found.items() if function is not None}


def _free_unused() -> None:
    """Free code here, as the collector would call LLVM in the midst of a fork or a Ctrl-C."""
    for _ in range(min(len(_engines), 16)):
        engine, functions = _engines.popleft()
        if any(function() for function in functions):
            _engines.append((engine, functions))
        else:
            engine.close()


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Put Ctrl-C off to the end. Stopped halfway, llvmlite may free twice or keep its lock."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    held: list[Any] = []
    signal.signal(signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(*held[0])


def _batches(sources: list[Source]) -> Iterable[list[Source]]:
    """Split the work so that LLVM returns to Python, and so to Ctrl-C, several times a second."""
    for hasty in (False, True):
        batch: list[Source] = []
        size = 0
        for source in (source for source in sources if source.hasty == hasty):
            batch.append(source)
            size += len(source.text)
            if size > 400_000:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch
