"""CasADi: SX expressions called through buffers, in its virtual machine or compiled as C."""

import os
from functools import partial
from typing import Any

import casadi
import numpy as np

from benchmarks import models
from benchmarks.contenders import Trial, from_columns

_AS_C: Any = {"jit": True, "compiler": "shell", "jit_options": {"flags": ["-O1", "-march=native"]}}


def _trial(output: Any, model: str, settings: Any, x: Any, as_c: bool = False) -> Trial:
    symbols = casadi.SX.sym("x", x.shape[-1])
    y = models.find(model, settings, casadi)(casadi.vertsplit(symbols))
    expression = casadi.densify(output(y, symbols))
    f: Any = casadi.Function("f", [symbols], [expression], {"cse": True, **(_AS_C if as_c else {})})
    if x.ndim == 2:
        f = f.map(len(x), "thread", os.cpu_count())
    buffer, run = f.buffer()
    out = np.empty((*x.shape[:-1], expression.numel()))
    buffer.set_arg(0, x.data)
    buffer.set_res(0, out.data)

    def read(_: None, alive: Any = (f, buffer, x)) -> Any:  # `run` holds only their addresses
        return out if x.ndim == 1 else from_columns(out.T)

    return Trial(run, read)


gradient = gradients = partial(_trial, lambda y, x: casadi.vertcat(y, casadi.gradient(y, x)))
jacobian = partial(_trial, lambda ys, x: casadi.jacobian(casadi.vertcat(*ys), x).T)
hessian = partial(_trial, lambda y, x: casadi.hessian(y, x)[0])
