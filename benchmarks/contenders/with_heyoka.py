"""heyoka: `cfunc` over `diff_tensors`, writing into outputs that are allocated beforehand."""

from functools import partial
from typing import Any

import heyoka
import numpy as np

from benchmarks import models
from benchmarks.contenders import Trial, from_columns


def _trial(outputs: Any, model: str, settings: Any, x: Any, **options: Any) -> Trial:
    variables = heyoka.make_vars(*[f"x{i}" for i in range(x.shape[-1])])
    expressions = outputs(models.find(model, settings, heyoka)(variables), variables)
    f = heyoka.cfunc(list(expressions), variables, **options)
    out = np.empty((f.nouts, *x.shape[:-1]))
    if x.ndim == 1:
        return Trial(partial(f, x, out))
    return Trial(partial(f, x.T.copy(), out, batch_parallel=True), from_columns)


def _value_and_gradient(y: Any, variables: Any) -> Any:
    return [y, *heyoka.diff_tensors([y], variables).gradient]


gradient = gradients = partial(_trial, _value_and_gradient)
jacobian = partial(_trial, lambda ys, xs: heyoka.diff_tensors(ys, xs).jacobian.flat)
hessian = partial(_trial, lambda y, xs: heyoka.diff_tensors([y], xs, diff_order=2).hessian(0).flat)
