"""Turns LLVM text into machine code for this processor, and keeps it while anyone uses it."""

from __future__ import annotations

import os
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from engine.compiler.kernels.builder import Source


@dataclass(frozen=True)
class Processor:
    """What the generated code needs to know about where it runs."""

    triple: str
    name: str
    features: str

    @property
    def vector_bytes(self) -> int:
        """The width of a vector. Where registers are narrower than 32 bytes, LLVM pairs them."""
        return 64 if "+avx512f" in self.features else 32

    @property
    def registers(self) -> int:
        """How many such vectors fit in registers."""
        return 32 if "+avx512f" in self.features else 16

    def machine(self) -> Any:
        """Make LLVM's code generator for this processor."""
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(cpu=self.name, features=self.features, opt=2, jit=True)


@cache
def host() -> Processor:
    """Describe this machine."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features().flatten()
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


@dataclass(frozen=True)
class Function:
    """Machine code. It lives as long as this object does."""

    address: int
    owner: object


def module(sources: Sequence[Source], machine: Any) -> Any:
    """Parse `sources` into one module, as functions named f0, f1 and so on."""
    declarations = dict.fromkeys(line for source in sources for line in source.declarations)
    functions = [f"define void @f{k}{source.text}" for k, source in enumerate(sources)]
    attributes = 'attributes #0 = { "min-legal-vector-width"="512" }'
    parsed = llvm.parse_assembly("\n".join([*declarations, *functions, attributes]), _context())
    parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
    parsed.verify()
    # The builder writes the vectors itself, so the only pass needed puts variables in registers.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(parsed, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return parsed


def _context() -> Any:
    return llvm.get_global_context()


_lock = threading.RLock()
_alive: weakref.WeakValueDictionary[Source, Function] = weakref.WeakValueDictionary()
_recent: deque[Function] = deque(maxlen=512)  # a retrace finds most of its code here

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def compiled(sources: Iterable[Source]) -> dict[Source, Function]:
    """Return machine code for each source, compiling those that have none yet."""
    with _lock:
        found = {source: _alive.get(source) for source in sources}
        for batch in _batches([source for source, function in found.items() if function is None]):
            machine = host().machine()
            owner = llvm.create_mcjit_compiler(module(batch, machine), machine)
            owner.finalize_object()
            for k, source in enumerate(batch):
                function = Function(owner.get_function_address(f"f{k}"), owner)
                found[source] = _alive[source] = function
                _recent.append(function)
        return {source: function for source, function in found.items() if function is not None}


def _batches(sources: list[Source]) -> Iterable[list[Source]]:
    """Split the work so that LLVM returns to Python, and so to Ctrl-C, several times a second."""
    batch: list[Source] = []
    size = 0
    for source in sources:
        batch.append(source)
        size += len(source.text)
        if size > 400_000:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
