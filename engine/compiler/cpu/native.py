"""Turns LLVM text into machine code for this processor, and keeps it while anyone uses it."""

from __future__ import annotations

import ctypes
import os
import re
import signal
import sys
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from engine.compiler import tuning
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
def _idle(processor: Processor, hasty: bool) -> list[tuple[Any, Any]]:
    """The code generators that no thread is using.

    A generator that has run holds most of a megabyte, and llvmlite never frees a pass manager.
    """
    return []


def _generator(processor: Processor, hasty: bool) -> tuple[Any, Any]:
    """Take a code generator and its passes."""
    with suppress(IndexError):
        return _idle(processor, hasty).pop()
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


def _object_code(sources: Mapping[str, Source]) -> bytes:
    """Compile some functions, which are all hasty or all not, under their names."""
    declarations = dict.fromkeys(line for x in sources.values() for line in x.declarations)
    functions = [f"define {x.returns} @{name}{x.text}" for name, x in sources.items()]
    # Without a frame pointer LLVM cannot align the stack, and spilled vectors straddle cache lines.
    attributes = 'attributes #0 = { "min-legal-vector-width"="512" "frame-pointer"="all" }'
    text = "\n".join([*declarations, *functions, attributes])
    for name in re.findall(f"@{symbols.PREFIX}(\\w+)", "".join(declarations)):
        llvm.add_symbol(_linked(symbols.PREFIX + name), symbols.address(name))
    kind = host(), any(source.hasty for source in sources.values())
    machine, passes = _generator(*kind)
    # A context keeps every constant that it has met, so each module gets its own.
    with _context() as context, llvm.parse_assembly(_spelled(text), context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        tuned = () if _IS_OLD else [llvm.create_pass_builder(machine, llvm.PipelineTuningOptions())]
        passes.run(module, *tuned)
        code = _emitted(machine, module)
    _idle(*kind).append((machine, passes))
    return code


def _emitted(machine: Any, module: Any) -> bytes:
    """`machine.emit_object(module)`, but outside llvmlite's one lock for the whole process.

    LLVM itself lets threads work at once, given a generator and a context for each.
    """
    library = llvm.ffi.lib
    emit = library.LLVMPY_TargetMachineEmitToMemory
    with llvm.ffi.OutputString() as error:
        if not (made := getattr(emit, "_cfn", emit)(machine, module, 1, error)):
            raise RuntimeError(str(error))
    code = ctypes.string_at(library.LLVMPY_GetBufferStart(made), library.LLVMPY_GetBufferSize(made))
    library.LLVMPY_DisposeMemoryBuffer(made)
    return code


def _side_by_side(sources: Mapping[str, Source]) -> list[bytes]:
    """Compile on several cores. Each takes the longest of what is left, a few at a time."""
    cores = min(os.cpu_count() or 1, tuning.COMPILING_THREADS)
    size = max(sum(len(x.text) for x in sources.values()) // (4 * cores), tuning.LEAST_MODULE)
    names = {source: name for name, source in sources.items()}
    waiting = deque(_batches(sorted(names, key=lambda x: -len(x.text)), size))
    host()  # whose first call takes the lock that this thread holds
    codes: list[bytes] = []
    errors: list[Exception] = []

    def work() -> None:
        try:
            while batch := waiting.popleft():
                codes.append(_object_code({names[source]: source for source in batch}))
        except Exception as error:
            errors.append(error)

    helpers = [threading.Thread(target=work) for _ in range(min(cores, len(waiting)) - 1)]
    waiting += [[]] * cores  # an end for each
    for helper in helpers:
        with suppress(RuntimeError):  # at shutdown or a limit on threads, the caller does it all
            helper.start()
    work()
    for helper in filter(threading.Thread.is_alive, helpers):
        helper.join()
    if errors:
        raise errors[0]
    return codes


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


def _load(codes: Iterable[bytes]) -> Any:
    """Return an engine that holds `codes` ready to run, and nothing else."""
    empty = llvm.parse_assembly("")
    engine = llvm.create_mcjit_compiler(empty, host().machine())
    engine.remove_module(empty)
    empty.close()
    for code in codes:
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
        missing = [source for source, function in found.items() if function is None]
        for batch in _batches(missing, tuning.MOST_AT_ONCE):
            named = {f"f{k}": source for k, source in enumerate(batch)}
            with _uninterrupted():
                _free_unused()
                engine = _load(_side_by_side(named))
                made = [Function(engine.get_function_address(name)) for name in named]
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


def _batches(sources: list[Source], enough: int) -> Iterable[list[Source]]:
    """Gather sources that are equally hasty until they have `enough` text."""
    for hasty in (False, True):
        batch: list[Source] = []
        size = 0
        for source in (source for source in sources if source.hasty == hasty):
            batch.append(source)
            size += len(source.text)
            if size > enough:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch
