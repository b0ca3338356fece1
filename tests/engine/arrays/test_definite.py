"""Systems that are large enough to look at their matrix's structure."""

import traceback

import numpy as np
import pytest

from engine import floats, grad, jit, jvp, value_and_grad, values
from engine.arrays import definite

N = 45
RNG = np.random.default_rng(0)
B, Y = RNG.normal(size=(N, N)) / N, RNG.normal(size=N)
MATRICES = {
    "definite": B @ B.T + np.eye(N),
    "indefinite": B + B.T + np.diag((-1.0) ** np.arange(N)),
    "lower": np.tril(B) + np.eye(N),
    "upper": np.triu(B) - np.eye(N),
    "general": B + np.eye(N),
}
each_matrix = pytest.mark.parametrize("a", MATRICES.values(), ids=MATRICES)


def likelihood(a):
    return Y @ np.linalg.solve(a, Y**2) + np.linalg.slogdet(a)[1] + np.linalg.inv(a)[0, 1]


def slopes(a):
    back = np.linalg.inv(a).T
    return back - np.outer(back @ Y, back.T @ Y**2) - np.outer(back[:, 0], back[1])


@each_matrix
@pytest.mark.parametrize("way", [jit, lambda f: f], ids=["compiled", "eager"])
def test_value_and_gradient_are_those_of_numpy(a, way):
    y, gradient = way(value_and_grad(likelihood))(a)
    assert y == pytest.approx(likelihood(a), rel=1e-12)
    np.testing.assert_allclose(gradient, slopes(a), atol=1e-11)


@each_matrix
def test_second_derivatives_may_leave_the_structure(a):
    found = jit(lambda a: jvp(grad(likelihood), a, B)[1])(a)
    np.testing.assert_allclose(
        found, (slopes(a + 1e-5 * B) - slopes(a - 1e-5 * B)) / 2e-5, atol=1e-7
    )


def test_one_factorization_serves_until_the_matrix_changes(monkeypatch):
    def twice(a):
        a = a * 1.0
        first = likelihood(a)
        a[0, 0] += 1
        return first + likelihood(a)

    calls, root_of, a = [], definite.root_of, MATRICES["definite"]
    monkeypatch.setattr(definite, "root_of", lambda a: calls.append(1) or root_of(a))
    assert jit(twice)(a) == pytest.approx(twice(a))
    assert len(calls) == 2
    calls.clear()
    jit(grad(lambda a: likelihood(2 * a)))(a)
    assert len(calls) == 1
    changed = a + np.diag(np.arange(N) == 0)
    np.testing.assert_allclose(jit(grad(twice))(a), slopes(a) + slopes(changed), atol=1e-11)


def test_backward_runs_through_a_compiled_system():
    a = values(MATRICES["definite"])
    jit(lambda: likelihood(a * 1.0))().backward()
    np.testing.assert_allclose(a.grad, slopes(floats(a)), atol=1e-11)


@pytest.mark.parametrize("a", [np.full((N, N), 0.3), np.tril(B, -1), np.zeros((N, N))])
def test_a_singular_matrix_raises_and_leaves_no_view_of_freed_memory(a):
    with pytest.raises(np.linalg.LinAlgError) as caught:
        jit(lambda a: np.linalg.solve(a, Y))(a)
    frames = [frame for frame, _ in traceback.walk_tb(caught.tb)]
    assert frames[-1].f_code.co_filename.endswith("linalg.py")
    assert not any(frame.f_locals for frame in frames[-3:])


def diffuse(a, u):
    for _ in range(30):
        u = np.linalg.solve(a + 0.1 * np.eye(N), np.tanh(u))
    return u @ u


@each_matrix
def test_a_loop_inverts_a_steady_matrix_once(a, monkeypatch):
    calls, invert = [], definite.invert
    monkeypatch.setattr(definite, "invert", lambda *given: calls.append(1) or invert(*given))
    y, gradient = jit(value_and_grad(diffuse))(a, Y)
    assert len(calls) == 1
    assert y == pytest.approx(diffuse(a, Y), rel=1e-12)
    change = (diffuse(a + 1e-6 * B, Y) - diffuse(a - 1e-6 * B, Y)) / 2e-6
    assert np.sum(gradient * B) == pytest.approx(change, rel=1e-6)


def test_rows_share_an_inverse_and_keep_small_residuals():
    u, _, v = np.linalg.svd(B)
    a = u * np.logspace(0, -9, N) @ v
    rows = RNG.normal(size=(20, N)) @ a.T
    found = jit(lambda b: np.linalg.solve(a, b)).map(rows)
    np.testing.assert_allclose(found @ a.T, rows, atol=1e-13)
