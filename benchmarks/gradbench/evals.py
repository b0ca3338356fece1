"""For each eval: from a function's name and its input to the call that is timed."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.contenders import Trial
from benchmarks.gradbench import nested, objectives, vision
from engine import grad, jit, jvp


def _call(f: Any, *arguments: Any) -> Trial:
    return Trial(partial(jit(f), *arguments))


def _either(name: str, f: Any, *arguments: Any) -> Trial:
    return _call(grad(f) if name in ("gradient", "jacobian", "double") else f, *arguments)


def _arrays(given: Any, names: str) -> list[Any]:
    return [np.array(given[name]) for name in names.split()]


def hello(name: str, given: Any) -> Trial:
    return _either(name, lambda x: x * x, float(given))


def ba(name: str, given: Any) -> Trial:
    n, m, p = given["n"], given["m"], given["p"]
    k = np.arange(p)
    rows = k % n, k % m, np.full(p, given["w"]), np.tile(given["feat"], (p, 1))
    shared = {"cameras": np.tile(given["cam"], (n, 1)), "points": np.tile(given["x"], (m, 1))}

    def errors(found: Any) -> Any:
        return {
            "reproj_error": {"elements": found[0][0], "repeated": len(found[0])},
            "w_err": {"element": found[1][0], "repeated": len(found[1])},
        }

    def ends(found: Any) -> Any:
        """The first 30 and the last of each list of the matrix, which is stored by rows."""
        columns, blocks, by_weight = found
        return {
            "rows": [*range(0, 450, 15), blocks.size + by_weight.size],
            "cols": [*columns[0], *columns[0], columns[-1, -1]],
            "vals": [*blocks[0].flat, by_weight[-1]],
        }

    if name == "objective":
        return Trial(partial(jit(vision.bundle).map, *rows, **shared), errors)
    return Trial(partial(jit(vision.bundle_slopes).map, k, *rows, **shared), ends)


def det(name: str, given: Any) -> Trial:
    n = given["ell"]

    def f(flat: Any) -> Any:
        return objectives.determinant(flat.reshape(n, n), np.arange(n))

    return _either(name, f, np.array(given["A"]))


def gmm(name: str, given: Any) -> Trial:
    p = {key: np.array(given[key]) for key in ("alpha", "mu", "q", "l")}
    return _either(name, objectives.mixture, p, np.array(given["x"]), given["m"], given["gamma"])


def ht(name: str, given: Any) -> Trial:
    model = {key: np.array(x) for key, x in given["data"]["model"].items() if key != "bone_names"}
    model["is_mirrored"] = bool(model["is_mirrored"])
    arguments = (
        *_arrays(given, "theta us"),
        model,
        *_arrays(given["data"], "correspondences points"),
    )
    return _call(vision.hand if name == "objective" else vision.hand_slopes, *arguments)


def kmeans(name: str, given: Any) -> Trial:
    def newton(centroids: Any, points: Any) -> Any:
        slopes = grad(lambda c: objectives.clusters(c, points))
        first, second = jvp(slopes, centroids, np.ones(centroids.shape))
        return first / second

    return _call(
        newton if name == "dir" else objectives.clusters, *_arrays(given, "centroids points")
    )


def llsq(name: str, given: Any) -> Trial:
    return _either(name, partial(objectives.least_squares, n=given["n"]), np.array(given["x"]))


def lse(name: str, given: Any) -> Trial:
    return _either(name, objectives.soft_maximum, np.array(given["x"]))


def lstm(name: str, given: Any) -> Trial:
    p, data = tuple(_arrays(given, "main_params extra_params")), _arrays(given, "state sequence")
    run = _either(name, objectives.memory, p, *data).run
    return Trial(run) if name == "objective" else Trial(run, partial(np.concatenate, axis=None))


def ode(name: str, given: Any) -> Trial:
    f = partial(objectives.chain, steps=given["s"])
    return _call(f if name == "primal" else grad(lambda x: f(x)[-1]), np.array(given["x"]))


def _nested(f: Any, name: str, start: Any) -> Trial:
    return _call(partial(f, outer=nested.MODES[name[0]], inner=nested.MODES[name[1]]), start)


def particle(name: str, given: Any) -> Trial:
    return _nested(nested.particle, name, float(given["w"]))


def saddle(name: str, given: Any) -> Trial:
    return _nested(nested.saddle, name, np.array(given["start"]))


EVALS: dict[str, Callable[[str, Any], Trial]] = {
    f.__name__: f for f in (hello, ba, det, gmm, ht, kmeans, llsq, lse, lstm, ode, particle, saddle)
}
