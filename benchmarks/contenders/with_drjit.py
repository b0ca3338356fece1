"""Dr.Jit on its LLVM backend, with `freeze` so that warm calls replay a kernel without tracing."""

from typing import Any

import drjit
import numpy as np
from drjit.llvm.ad import Float64

from benchmarks import models
from benchmarks.contenders import Trial, from_columns


def gradients(model: str, settings: Any, x: Any) -> Trial:
    @drjit.freeze
    def frozen(columns: Any) -> Any:
        variables = [Float64(column) for column in columns]
        drjit.enable_grad(variables)
        y = models.find(model, settings, drjit)(variables)
        drjit.backward(y)
        return [drjit.detach(y), *drjit.grad(variables)]

    columns = [Float64(column) for column in np.atleast_2d(x).T.copy()]
    drjit.make_opaque(columns)

    def run() -> Any:
        out = frozen(columns)
        drjit.sync_thread()
        return out

    return Trial(run, lambda out: from_columns([column.numpy() for column in out]))


gradient = gradients
