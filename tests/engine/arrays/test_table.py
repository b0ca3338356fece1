"""Each line of the table, eager and compiled, against NumPy on floats and finite differences."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy_table import GROUPS, INPUTS, ONLY_COMPILED, PRELUDE

import engine
from engine import Array, Value, floats, grad, jvp, value_and_grad, values
from engine.arrays.table import FUNCTIONS, NAMES, UFUNCS

LINES = [line for group in GROUPS.values() for line in group.strip().splitlines()]
EAGER = [line for line in LINES if line not in ONLY_COMPILED]
ELSEWHERE = (  # in tests of their own, below
    "fill_diagonal", "copyto", "matvec", "vecmat", "unstack", "cumulative_sum", "cumulative_prod",
    "put_along_axis",
)  # fmt: skip
HOMES = {  # the heading for each module of the table
    "reductions": "reductions", "sorting": "order", "sequences": "sequences", "views": "views",
    "products": "products", "assembly": "new arrays", "rectangles": "linear algebra",
}  # fmt: skip
rng = np.random.default_rng(3)
DIRECTION = {name: rng.normal(size=np.shape(x)) for name, x in INPUTS.items()}


@pytest.fixture(scope="module")
def functions(tmp_path_factory):
    """By line, its function. They are in a file, as jit reads their source."""
    path = tmp_path_factory.mktemp("table") / "lines.py"
    names = ", ".join(INPUTS)
    source = [f"def f{k}({names}):\n    return [{line}]\n" for k, line in enumerate(LINES)]
    path.write_text("\n".join([PRELUDE, *source]))
    module = runpy.run_path(str(path))
    return {line: module[f"f{k}"] for k, line in enumerate(LINES)}


def ends(x):
    return [end for item in x for end in ends(item)] if isinstance(x, (list, tuple)) else [x]


def mixed(results):
    """A sum of all the finite numbers, each with a weight of its own."""
    x = np.concatenate([np.ravel(x) for x in ends(results)])
    return np.where(np.isfinite(x), x, 0.0) @ np.cos(np.arange(len(x)))


def along_direction(f, h=1e-6):
    ahead, behind = (f({k: x + t * DIRECTION[k] for k, x in INPUTS.items()}) for t in (h, -h))
    return (ahead - behind) / (2 * h)


def flat(structure):
    return np.concatenate([np.ravel(x) for x in structure.values()])


def assert_same(found, expected):
    for ours, theirs in zip(ends(found), ends(expected), strict=True):
        assert np.shape(ours) == np.shape(theirs)
        if np.asarray(theirs).dtype.kind in "biu":
            assert np.asarray(ours).dtype.kind == np.asarray(theirs).dtype.kind
        np.testing.assert_allclose(floats(ours), theirs, rtol=1e-10, atol=1e-13)


@pytest.mark.parametrize("line", EAGER)
def test_eager_results_are_numpys_and_hold_only_values(functions, line):
    found = functions[line](**{name: values(x)[()] for name, x in INPUTS.items()})
    assert_same(found, functions[line](**INPUTS))
    for x in ends(found):
        if isinstance(x, np.ndarray) and x.dtype == object:
            assert type(x) is Array and all(isinstance(item, Value) for item in x.flat)


@pytest.mark.parametrize("line", EAGER)
def test_eager_derivatives_match_finite_differences(functions, line):
    def f(inputs):
        return mixed(functions[line](**inputs))

    slopes, bends = jvp(grad(f), INPUTS, DIRECTION)
    np.testing.assert_allclose(flat(slopes) @ flat(DIRECTION), along_direction(f), 1e-6, 1e-7)
    expected = along_direction(lambda inputs: flat(grad(f)(inputs)))
    np.testing.assert_allclose(flat(bends), expected, 1e-5, 1e-5)


@pytest.mark.parametrize("line", GROUPS["views"].strip().splitlines())
def test_views_of_passed_leaves_get_the_eager_gradients(functions, line):
    def f(inputs):
        return mixed(functions[line](**inputs))

    leaves = {name: values(x) if np.ndim(x) else Value(x) for name, x in INPUTS.items()}
    engine.jit(f)(leaves).backward()
    found = flat({name: x.grad for name, x in leaves.items()})
    np.testing.assert_allclose(found, flat(grad(f)(INPUTS)), 1e-7, 1e-9)


@pytest.mark.parametrize("line", LINES)
def test_compiled_results_and_gradients_are_the_same(functions, line):
    function = functions[line]

    def f(inputs):
        results = function(**inputs)
        return mixed(results), results

    (_, found), slopes = engine.jit(value_and_grad(f, has_aux=True))(INPUTS)
    assert_same(found, function(**INPUTS))
    expected = along_direction(lambda inputs: f(inputs)[0])
    np.testing.assert_allclose(flat(slopes) @ flat(DIRECTION), expected, 1e-6, 1e-7)


def listed():
    """The docs' table: by group, the library's names that its lines are the first to call."""
    rows, seen = [], set()
    modules = {"np": "", "la": "linalg.", "sp": "special.", "sla": "scipy.linalg.", "": ""}
    modules |= {"signal": "signal.", "distance": "spatial.distance."}
    for heading, lines in GROUPS.items():
        calls = re.findall(r"\b(?:(np|la|sp|sla|signal|distance)\.|(?=sliding))(\w+)\(", lines)
        names = {modules[module] + name for module, name in calls if is_in(heading, module, name)}
        rows.append(f"| {heading} | {' '.join(f'`{name}`' for name in sorted(names - seen))} |")
        seen |= names
    return rows


def is_in(heading, module, name):
    """Say whether a call is what its line tests, and not a mere help to that."""
    ours = FUNCTIONS.get(getattr(np.linalg if module == "la" else np, name, None))
    if module != "np":
        return module != "la" or "SciPy" not in heading
    home = getattr(getattr(ours, "func", ours), "__module__", "").rpartition(".")[2]
    return name in UFUNCS if ours is None else HOMES.get(home, "element by element") == heading


def test_every_entry_is_tested():
    called = " ".join(LINES).replace("la.", "linalg.").replace("digamma", "psi")
    names = {*NAMES, *UFUNCS} - set(ELSEWHERE)
    assert not [
        name for name in names if f"{name.removeprefix('lib.stride_tricks.')}(" not in called
    ]


def test_the_docs_list_the_table():
    page = (Path(__file__).parents[3] / "docs" / "arrays.md").read_text(encoding="utf-8")
    assert [row for row in listed() if row not in page] == []


@pytest.mark.parametrize("run", [lambda f: f, engine.jit], ids=["eager", "jit"])
def test_functions_that_write_in_place(run):
    def f(x):
        a = np.outer(x, x)
        np.fill_diagonal(a, x[0])
        np.copyto(a[0], 3 * x, where=[False, True])
        np.add.at(a, ([1, 1], [0, 0]), x)
        np.put_along_axis(a, np.array([[1], [1]]), a[:, :1] * 1, 1)
        return a

    x = np.array([2.0, 5.0])
    assert floats(run(f)(values(x))).tolist() == f(x).tolist()
    assert run(grad(lambda x: f(x).sum()))(x).tolist() == [14, 6]


@pytest.mark.parametrize("f", [np.nonzero, np.flatnonzero, np.argwhere, np.where])
def test_positions_of_nonzeros_are_found_eagerly_and_cannot_be_returned_by_jit(f):
    np.testing.assert_equal(f(values([0, 2, 3])), f([0, 2, 3]))
    with pytest.raises(engine.TraceError, match="depends on the data"):
        engine.jit(lambda x: f(x))(np.ones(2))


@pytest.mark.skipif(not hasattr(np, "matvec"), reason="these came with NumPy 2.1 and 2.2")
def test_functions_of_later_numpys():
    def f(A):
        sums = np.cumulative_sum(A, axis=1, include_initial=True), np.cumulative_prod(A[0])
        return [np.matvec(A, A[0]), np.vecmat(A[:, 0], A), np.unstack(A), sums]

    assert_same(f(values(INPUTS["A"])), f(INPUTS["A"]))
    assert_same(engine.jit(f)(INPUTS["A"]), f(INPUTS["A"]))


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.uint8])
def test_compiled_results_have_numpys_types(dtype):
    def f(x):
        sums = x.sum(), np.cumsum(x), np.prod(x), np.maximum.accumulate(x)
        found = *sums, np.fmod(x, x[::-1]), np.percentile(x, [10, 45], method="nearest")
        return (*found, np.sinc(x), np.spacing(x)) if dtype is np.float32 else found

    x = np.array([7, 200, 3, 90], dtype)
    for ours, theirs in zip(engine.jit(f)(x), f(x), strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, 1e-6, 1e-7)
