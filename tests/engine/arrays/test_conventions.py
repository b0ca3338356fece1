"""Ties, NaN, masks and errors: one answer, eager and compiled."""

import math
from math import inf, nan

import numpy as np
import pytest
from numpy.linalg import LinAlgError
from scipy import linalg, special, stats

import engine
from engine import Value, floats, grad, jit, take, value_and_grad, values
from engine.arrays import linalg as our_linalg

both = pytest.mark.parametrize("run", [lambda f: f, jit], ids=["eager", "jit"])
THIRD, CORNER = 1 / 3, np.array([[True, False], [False, False]])

# name: function, point, result, gradient
POINTS = {
    "max at four ties": (lambda x: x.max(), [0.1] * 4, 0.1, [0.25] * 4),
    "min along an axis": (
        lambda x: x.reshape(2, 2).min(1).sum(),
        [1, 1, 3, 2],
        3,
        [0.5, 0.5, 0, 1],
    ),
    "max of infinities": (np.max, [inf, 0, inf], inf, [0.5, 0, 0.5]),
    "max of huge ties": (np.max, [1e308] * 2, 1e308, [0.5] * 2),
    "max with NaN": (np.max, [1, nan], nan, [0.5, 0.5]),
    "maximum of many": (lambda x: engine.maximum(*x, 0), [2, 2, 1, 2], 2, [THIRD, THIRD, 0, THIRD]),
    "minimum of arrays": (lambda x: engine.minimum(x, 1, -x).sum(), [2, -3], -5, [-1, 1]),
    "np.maximum at a tie": (lambda x: np.maximum(x[0], x[1]), [1, 1], 1, [0.5, 0.5]),
    "np.maximum with NaN": (lambda x: np.maximum(x, 0)[0], [nan], nan, [0.5]),
    "clip at its bound": (lambda x: np.clip(x, 0, 1).sum(), [0, 0.5, 2], 1.5, [0.5, 1, 0]),
    "median with NaN": (np.median, [1, nan, 2], nan, [0, 0, 0]),
    "median beside inf": (np.median, [inf, 1, 2], 2, [0, 0, 1]),
    "NaN sorts last": (lambda x: np.sort(x)[0], [nan, 2, 1], 1, [0, 0, 1]),
    "sort is stable": (lambda x: np.sort(x) @ [1, 2, 3], [1, 1, 0], 5, [2, 3, 1]),
    "nan_to_num": (lambda x: np.nan_to_num(1 / x, posinf=0).sum(), [0, 2], 0.5, [0, -0.25]),
    "nansum": (lambda x: np.nansum(np.sqrt(x)), [-1, 4], 2, [0, 0.25]),
    "sum where": (lambda x: np.sum(np.log(x), where=x > 0), [-1, 1], 0, [0, 1]),
    "logsumexp of nothing": (engine.logsumexp, [-inf, -inf], -inf, [0, 0]),
    "logaddexp of nothing": (lambda x: np.logaddexp(*x), [-inf, -inf], -inf, [0, 0]),
    "norm at the origin": (np.linalg.norm, [0, 0], 0, [0, 0]),
    "3-norm at the origin": (lambda x: np.linalg.norm(x, 3), [0, 0], 0, [0, 0]),
    "std of equal numbers": (np.std, [1, 1], 0, [0, 0]),
    "prod with zeros": (np.prod, [2, 0, 3], 0, [0, 6, 0]),
    "xlogy at 0": (lambda x: special.xlogy(0, x[0]), [0], 0, [0]),
    "singular det": (lambda x: np.linalg.det(np.diag(x)), [0, 1, 2, 3], 0, [6, 0, 0, 0]),
    "equal eigenvalues": (lambda x: np.linalg.eigvalsh(np.diag(x)).sum(), [1, 1], 2, [1, 1]),
    "pivoting": (lambda x: np.linalg.solve(np.where(CORNER, x, 1), [1, 2])[0], [1e-20], 1, [1]),
}


@both
@pytest.mark.parametrize("name", POINTS)
def test_results_and_gradients_at_awkward_points(run, name):
    f, point, result, slopes = POINTS[name]
    found = run(value_and_grad(f))(np.array(point, float))
    np.testing.assert_allclose(np.append(*found), [result, *slopes], rtol=1e-14, atol=1e-15)


@both
def test_logaddexp_has_its_curvature_at_a_tie(run):
    assert run(grad(grad(lambda x: np.logaddexp(x, 0.0))))(0.0) == 0.25


@both
@pytest.mark.parametrize("n", [2, 20])
@pytest.mark.parametrize("f", [np.linalg.inv, np.linalg.cholesky, lambda a: np.linalg.solve(a, a)])
def test_a_singular_matrix_raises_numpys_error(run, f, n):
    with pytest.raises(LinAlgError):
        run(grad(lambda a: f(a).sum()))(np.ones((n, n)))


@both
def test_softmax_and_logsumexp_take_an_axis(run):
    x = np.random.default_rng(0).normal(size=(2, 3))
    found = run(lambda x: (engine.softmax(x, axis=0), engine.logsumexp(x, axis=1)))(values(x))
    np.testing.assert_allclose(floats(found[0]), special.softmax(x, 0))
    np.testing.assert_allclose(floats(found[1]), special.logsumexp(x, 1))
    with pytest.raises(ValueError, match="needs an axis"):
        run(engine.softmax)(x)


@both
def test_take_of_many_indices_has_the_gradient_of_a_count(run):
    index = np.random.default_rng(0).integers(1000, size=1000)
    slopes = run(grad(lambda x, i: take(x, i).sum()))(np.ones(1000), index)
    assert slopes.tolist() == np.bincount(index, minlength=1000).tolist()


@both
@pytest.mark.parametrize(
    ("f", "name"),
    [
        (np.fft.fft, "np.fft.fft"),
        (lambda x: np.linalg.eig(np.outer(x, x)), "np.linalg.eig"),
        (special.j0, "j0"),
        (lambda x: np.median(x, overwrite_input=True), "np.median"),
        (lambda x: np.multiply.reduceat(x, [0]), "np.multiply.reduceat"),
    ],
)
def test_what_is_unsupported_is_named(run, f, name):
    with pytest.raises(TypeError, match=name):
        run(f)(values([1, 2]))


def test_numpys_own_code_runs_eagerly_unless_it_could_lose_a_nan():
    x = values([2, 1, 2])
    assert floats(np.unique(x)).tolist() == [1, 2]
    assert floats(np.vectorize(lambda v: v * v)(x)).tolist() == [4, 1, 4]
    with pytest.raises(TypeError, match=r"np\.unique, given a NaN"):
        np.unique(x * [1, nan, 1])


MASKED = np.ma.masked_array([1.0, 2e10], mask=[0, 1])


@pytest.mark.parametrize(
    "use",
    [
        lambda x: values(MASKED),
        lambda x: values([MASKED, MASKED]),
        lambda x: floats(MASKED),
        lambda x: x * MASKED,
        lambda x: x @ MASKED,
        lambda x: MASKED @ x,
        lambda x: np.concatenate([x, MASKED]),
        lambda x: engine.dot(x, MASKED),
        lambda x: engine.exp(MASKED),
        lambda x: engine.logsumexp(MASKED),
        lambda x: engine.softmax(MASKED),
        lambda x: take(MASKED, [1]),
        lambda x: take(MASKED, 1),
        lambda x: grad(np.sum)(MASKED),
        lambda x: jvp_of_sum(MASKED),
        lambda x: setattr(x, "data", MASKED),
        lambda x: jit(lambda x: x @ MASKED)(x),
    ],
)
def test_a_masked_array_is_refused(use):
    with pytest.raises(TypeError, match=r"(?i)masked"):
        use(values([1, 2]))


def test_a_masked_array_is_not_changed_as_if_it_had_no_mask():
    state = MASKED.copy()

    def step(x):
        state[0] += x
        return state.sum()

    with pytest.raises(TypeError, match="masked"):
        jit(step)(1.0)


@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_a_matrix_is_not_taken_for_an_array_whose_star_means_something_else():
    m, x = np.matrix([[1.0, 2], [3, 4]]), np.eye(2)
    uses = [lambda x: x * m, lambda x: (x[0, 0] + m) ** 2, lambda x: x[0] @ m]
    for use in [*(lambda x, f=f: f(values(x)) for f in uses), *map(jit, [*uses, lambda x: m * x])]:
        with pytest.raises(TypeError, match=r"np\.matrix.*np\.asarray"):
            use(x)
    assert (jit(lambda x: np.asarray(m) @ x)(x) == m).all()
    assert (values(m).data == m).all() and type(floats(m)) is np.ndarray
    with pytest.raises(TypeError, match=r"np\.matrix"):
        grad(lambda x: (x * x).sum())(m)


def test_a_masked_arrays_own_arithmetic_keeps_its_mask():
    x = values([3, 5])
    total = np.sum(MASKED * x)
    total.backward()
    assert (total.data, x.grad.tolist()) == (3, [1, 0])


def jvp_of_sum(v):
    return engine.jvp(np.sum, [1, 2], v)


def store(x):
    out = np.zeros(2)
    out[0] = x
    return out.sum()


def add_into(x):
    out = np.zeros(2)
    out += x * np.array([1, 0])
    return out.sum()


@pytest.mark.parametrize("f", [math.expm1, float, store, add_into, lambda x: math.fsum([x])])
def test_what_would_drop_a_gradient_offers_jit_and_that_works(f):
    with pytest.raises(TypeError, match="jit"):
        f(Value(0))
    assert jit(grad(f))(0.0) == 1


@pytest.mark.parametrize("f", [special.logsumexp, special.softmax, special.log_softmax])
def test_scipys_functions_without_a_hook_are_right_or_raise_eagerly(f):
    x = np.array([0.5, 2.0])
    try:
        slopes = grad(lambda x: np.sum(f(x) ** 2))(x)
    except (TypeError, ValueError):  # SciPy 1.13 raises the second
        slopes = None
    assert slopes is None or slopes == pytest.approx(jit(grad(lambda x: np.sum(f(x) ** 2)))(x))


def test_batch_mean_outside_a_batch_says_what_to_do():
    with pytest.raises(ValueError, match=r"map.*eval\(\)"):
        engine.batch_mean(1.0)


@pytest.mark.parametrize("most", [0, 1000], ids=["LAPACK", "inline"])
def test_both_ways_to_factor_and_solve_have_the_slopes_of_a_general_solver(monkeypatch, most):
    monkeypatch.setattr(our_linalg, "MOST_FACTORED", most)
    rng = np.random.default_rng(0)
    x, b = rng.normal(size=(45, 45)), rng.normal(size=(45, 1 if most else 2))
    gram = x @ x.T / 45

    def by_factor(s):
        return np.sum(b * linalg.cho_solve(linalg.cho_factor(gram + s * np.eye(45)), b))

    once = np.linalg.solve(gram + np.eye(45), b)
    expected = [-np.sum(once**2), 2 * np.sum(once * np.linalg.solve(gram + np.eye(45), once))]
    np.testing.assert_allclose(jit(value_and_grad(grad(by_factor)))(1.0), expected, 1e-10)


def test_small_integers_widen_where_numpys_do():
    def f(x, y):
        wide = x.astype(np.int32)
        return [
            np.logaddexp(x, y), np.hypot.reduce(wide), np.divide.accumulate(wide), np.vander(x),
            special.log_expit(x), np.average(x, weights=y), np.polyval([1, 2, 3], x),
            np.linspace(x, y, 3), np.linalg.norm(np.stack([x, y]), 2), np.interp(x, y, x),
        ]  # fmt: skip

    x, y = np.array([[200, 21, 111], [32, 120, 250]], np.uint8)
    for ours, theirs in zip(jit(f)(x, y), f(x, y), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-6, 1e-30)


def test_float32_results_have_numpys_type():
    def f(x):
        return [
            np.median(x), np.percentile(x, 30), np.gradient(x), x.mean(where=x > 1), np.cov(x, x),
            np.linspace(0, x[0], 3), np.interp(x, x, x), np.float_power(x, 2),
            np.linalg.slogdet(np.diag(x)).sign, np.linalg.matrix_power(np.diag(x), 0),
        ]  # fmt: skip

    x = np.array([1, 2, 4], np.float32)
    assert [y.dtype for y in jit(f)(x)] == [y.dtype for y in f(x)]


def test_jit_sees_the_numbers_in_a_list():
    def f(a, b):
        x = [a, b]
        return np.isnan(x), np.fmax(x, 0), np.logical_or(x, 0), np.isposinf(x), np.nancumsum(x)

    np.testing.assert_equal(jit(f)(nan, inf), f(nan, inf))


@both
def test_an_error_names_the_function_of_scipy_that_was_called(run):
    with pytest.raises(TypeError, match=r"scipy\.stats\..*logpdf"):
        run(grad(lambda s: stats.truncnorm.logpdf(1.0, 0, 2, s)))(0.5)
