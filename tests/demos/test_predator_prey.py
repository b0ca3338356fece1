import numpy as np
import pytest
from PIL import Image
from scipy.integrate import solve_ivp
from scipy.optimize import curve_fit

from demos import predator_prey as demo

OTHER = np.array([0.7, 0.3, 1.3, 0.45, 4.0, 1.0])


def test_the_simulation_solves_the_equations():
    a, b, c, d, *start = OTHER
    times = demo.DT * np.arange(demo.STEPS + 1)
    exact = solve_ivp(
        lambda t, z: [z[0] * (a - b * z[1]), z[1] * (d * z[0] - c)],
        (0, times[-1]), start, t_eval=times, rtol=1e-10, atol=1e-10,
    )  # fmt: skip
    np.testing.assert_allclose(demo.simulate(OTHER), exact.y.T, rtol=1e-3)


def test_the_fit_finds_the_parameters_that_made_the_counts_with_scipys_standard_errors():
    rng = np.random.default_rng(1)
    counts = demo.observe(OTHER, noise=0.02, rng=rng)
    best = demo.fit(counts, rng)
    errors = demo.standard_errors(best, counts)
    assert best == pytest.approx(OTHER, rel=0.02)
    assert np.all(np.abs(best - OTHER) < 4 * errors)

    def model(_, *parameters):
        return np.ravel(demo.simulate(parameters)[:: demo.EVERY])

    _, covariance = curve_fit(model, None, counts.ravel(), p0=OTHER)
    assert errors == pytest.approx(np.sqrt(np.diag(covariance)), rel=0.02)


def test_the_demo_prints_its_fit_and_draws_it_under_out(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    demo.main([])
    lines = [line.split() for line in capsys.readouterr().out.splitlines() if "±" in line]
    fitted, errors = np.array([(line[-3], line[-1]) for line in lines], dtype=float).T
    assert np.all(np.abs(fitted - demo.TRUTH) < 3 * errors)
    assert np.all(errors < 0.1 * demo.TRUTH)
    with Image.open(tmp_path / "out" / "predator_prey.png") as picture:
        assert picture.size == (1200, 600)
