import llvmlite.binding as llvm
import numpy as np
import pytest
from random_programs import RandomProgram

import engine
import nn
from engine import jit, value_and_grad
from engine.compiler.kernels import native
from engine.compiler.kernels.builtin import entry
from engine.op import BUILT_IN

FUNCTIONS = [op for name, op in BUILT_IN.items() if name in engine.__all__]
INPUTS = {"arctan2": 2, "hypot": 2, "maximum": 2, "minimum": 2, "where": 3, "dot": 0}
INPUTS |= {"logsumexp": 0, "take": 0}


def run_varied_programs():
    generator = np.random.default_rng(0)
    for dtype in ("float32", "float64"):
        model = nn.MLP(400, [40, 3], seed=0, dtype=dtype)
        X, y = generator.random((70, 400)), generator.integers(0, 3, 70)
        for rows in (X, X.astype("float32"), X.astype("uint8")):
            nn.fit(model, rows, y, epochs=1, batch_size=64, progress=False)
        nn.predict(model, X)

        w = engine.values(0.5, dtype=dtype).item()

        def every_op(x, w=w):
            counts = {op: INPUTS.get(op.name, 1) for op in FUNCTIONS}
            return (x * w) ** w + sum(op(*[x * w, x, w][:n]) for op, n in counts.items() if n)

        jit(every_op)(0.3).backward()
        jit(every_op).mean(X[:, 0]).backward()

        for seed in range(4):
            program = RandomProgram(seed, dtype)
            jit(value_and_grad(program))(X[0, : program.width], 1)
            sum(jit(program).map(X[:9, : program.width], y[:9]), w).backward()

        table = nn.Embedding(3, 20, seed=0, dtype=dtype)
        jit(lambda i, table=table: engine.logsumexp(table(i))).mean(y).backward()


@pytest.mark.parametrize("threads", [2], indirect=True)
@pytest.mark.parametrize("processor", ["avx2"], indirect=True)  # whose vectors are as wide
def test_the_kernels_of_varied_programs_compile_for_arm(threads, processor, monkeypatch):
    from engine.compiler.kernels.threads import _server

    sources, compiled = dict.fromkeys([*_server().functions, entry()]), native.compiled

    def noting(wanted):
        sources.update(dict.fromkeys(wanted))
        return compiled(wanted)

    monkeypatch.setattr(native, "compiled", noting)
    run_varied_programs()
    assert len(sources) > 100

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    apple = native.Processor("arm64-apple-darwin", "apple-m1", "")
    monkeypatch.setattr(native, "host", lambda: apple)
    code = native._object_code(list(sources))
    assert code[:8].hex() == "cffaedfe0c000001"  # 64-bit Mach-O, for ARM
    assert f"_f{len(sources) - 1}\0".encode() in code
