"""The programs in JAX: vectorised where they can be, and with `lax.scan` where they cannot."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import gammaln

from benchmarks.contenders import Trial
from benchmarks.contenders.with_jax import compiled


def programs(name: str, arguments: Any, settings: Any) -> Trial:
    return compiled(jax.value_and_grad(partial(globals()[name], **settings)), *arguments)


def oscillator(p: Any, steps: int = 200_000, dt: float = 0.001) -> Any:
    damping, stiffness, cubic, force, frequency = p

    def step(state: Any, push: Any) -> Any:
        x, v = state
        v += dt * (push - damping * v - stiffness * x - cubic * x**3)
        x += dt * v
        return (x, v), x

    _, xs = lax.scan(step, (1.0, 0.0), force * jnp.cos(frequency * jnp.arange(steps) * dt))
    return jnp.mean(xs**2)


def kalman(p: Any, observations: Any) -> Any:
    """Entry by entry, which lets XLA make one kernel of the loop."""

    def step(state: Any, y: Any) -> Any:
        level, trend, a, b, c = state
        level, trend = level + trend, p[0] * trend
        a, b, c = a + 2 * b + c + p[1] ** 2, p[0] * (b + c), p[0] ** 2 * c + p[2] ** 2
        error, variance = y - level, a + p[3] ** 2
        first, second = a / variance, b / variance
        means = level + first * error, trend + second * error
        return (*means, a - first * a, b - first * b, c - second * b), (error, variance)

    _, (error, variance) = lax.scan(step, (0.0, 0.0, 1.0, 0.0, 1.0), observations)
    return 0.5 * jnp.sum(jnp.log(variance) + error**2 / variance)


def markov(logits: Any, observations: Any) -> Any:
    T = jax.nn.softmax(logits[:-1])

    def step(belief: Any, likelihood: Any) -> Any:
        belief = (belief[:, None] * T).sum(0) * likelihood
        return belief / belief.sum(), belief.sum()

    likelihoods = jnp.exp(-0.5 * (observations[:, None] - logits[-1]) ** 2)
    return -jnp.log(lax.scan(step, jnp.ones(len(T)) / len(T), likelihoods)[1]).sum()


def heat(start: Any, steps: int = 200, rate: float = 0.2) -> Any:
    def step(u: Any, _: Any) -> Any:
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        return jnp.pad(u[1:-1, 1:-1] + rate * (around - 4 * u[1:-1, 1:-1]), 1), None

    return jnp.sum(lax.scan(step, start, length=steps)[0] ** 2)


def pairs(x: Any, cutoff: float = 2.5) -> Any:
    squared = sum((x[:, None, k] - x[None, :, k]) ** 2 for k in range(3))
    near = jnp.tri(len(x), k=-1, dtype=bool) & (squared < cutoff**2)
    sixth = 1 / jnp.where(near, squared, 1) ** 3
    return jnp.sum(jnp.where(near, 4 * (sixth * sixth - sixth), 0))


def kepler(p: Any, times: Any) -> Any:
    """Newton's steps without a gradient, and one more with it."""

    def step(anomaly: Any, eccentricity: Any, mean: Any) -> Any:
        return anomaly - (anomaly - eccentricity * jnp.sin(anomaly) - mean) / (
            1 - eccentricity * jnp.cos(anomaly)
        )

    mean = 2 * jnp.pi * times / p[1]
    e, m = lax.stop_gradient((p[0], mean))
    root = lax.while_loop(
        lambda x: jnp.abs(x - e * jnp.sin(x) - m).max() > 1e-10, lambda x: step(x, e, m), m
    )
    return jnp.sum((1 - p[0] * jnp.cos(step(root, p[0], mean))) ** 2)


def adaptive(p: Any, starts: Any, most: int = 24) -> Any:
    def step(state: Any, _: Any) -> Any:
        t, y, h = state
        h = jnp.minimum(h, 2.0 - t)
        first = p[0] * y * (1 - y / p[1])
        guess = y + h * first
        second = p[0] * guess * (1 - guess / p[1])
        good = jnp.abs(h * (second - first) / 2) < 1e-2
        return (
            jnp.where(good, t + h, t),
            jnp.where(good, y + h * (first + second) / 2, y),
            jnp.where(good, h * 1.3, h / 2),
        ), None

    return lax.scan(step, (0 * starts, starts, 0 * starts + 0.1), length=most)[0][1].sum()


def warping(a: Any, b: Any) -> Any:
    """By anti-diagonals."""
    n, m = len(a), len(b)
    j = jnp.arange(n + m - 1)[:, None] - jnp.arange(n)
    costs = jnp.where((j >= 0) & (j < m), (a - b[jnp.clip(j, 0, m - 1)]) ** 2, 1e30)

    def step(state: Any, cost: Any) -> Any:
        older, old = state
        new = cost + jnp.minimum(jnp.minimum(old[:-1], old[1:]), older[:-1])
        return (old, jnp.pad(new, (1, 0), constant_values=1e30)), None

    far = jnp.full(n + 1, 1e30)
    return lax.scan(step, (far.at[0].set(0), far), costs)[0][1][-1]


def groups(p: Any, group: Any, x: Any, y: Any) -> Any:
    z = p[group, 0] + p[group, 1] * x
    return jnp.sum(jnp.log(1 + jnp.exp(z)) - y * z)


def barrier(p: Any, paths: int = 100_000, steps: int = 50) -> Any:
    spot, rate, volatility = p
    dt = 1 / steps

    def step(state: Any, key: Any) -> Any:
        log_s = (
            state[0]
            + (rate - volatility**2 / 2) * dt
            + volatility * dt**0.5 * jax.random.normal(key, (paths,))
        )
        return (log_s, state[1] & (log_s <= jnp.log(140.0))), None

    (log_s, alive), _ = lax.scan(
        step,
        (jnp.full(paths, jnp.log(spot)), jnp.ones(paths, bool)),
        jax.random.split(_key(p), steps),
    )
    return jnp.exp(-rate) * jnp.mean(alive * jnp.maximum(jnp.exp(log_s) - 100, 0))


def _key(p: Any) -> Any:
    """Make a key from the argument, so that XLA cannot draw the numbers while it compiles."""
    return jax.random.key(lax.stop_gradient(p[0]).astype(int))


def rosenbrock(x: Any) -> Any:
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def counts(p: Any, X: Any, y: Any) -> Any:
    mean, r = jnp.exp(X @ p[:-1]), jnp.exp(p[-1])
    ways = gammaln(y + r) - gammaln(r) - gammaln(y + 1)
    return -jnp.sum(ways + r * jnp.log(r / (r + mean)) + y * jnp.log(mean / (r + mean)))


def tracking(p: Any, observations: Any) -> Any:
    F, Q, R = jnp.eye(4) + 0.1 * jnp.eye(4, k=2), jnp.diag(jnp.exp(p[:4])), jnp.diag(jnp.exp(p[4:]))

    def step(state: Any, y: Any) -> Any:
        x, P = F @ state[0], F @ state[1] @ F.T + Q
        error, ((a, b), (c, d)) = y - x[:2], P[:2, :2] + R
        inverse = jnp.array([[d, -b], [-c, a]]) / (a * d - b * c)  # quicker than a call of LAPACK
        gain = (inverse @ P[:2]).T
        loss = jnp.log(a * d - b * c) + error @ inverse @ error
        return (x + gain @ error, P - gain @ P[:2]), loss

    return 0.5 * lax.scan(step, (jnp.zeros(4), jnp.eye(4)), observations)[1].sum()


def process(p: Any, x: Any, y: Any) -> Any:
    height, length, noise = jnp.exp(p)
    K = height * jnp.exp(-0.5 * ((x[:, None] - x) / length) ** 2) + noise * jnp.eye(len(x))
    L = jnp.linalg.cholesky(K)
    white = solve_triangular(L, y, lower=True)
    return 0.5 * white @ white + jnp.sum(jnp.log(jnp.diag(L)))


def solved(p: Any, x: Any, y: Any) -> Any:
    height, length, noise = jnp.exp(p)
    K = height * jnp.exp(-0.5 * ((x[:, None] - x) / length) ** 2) + noise * jnp.eye(len(x))
    return 0.5 * (y @ jnp.linalg.solve(K, y) + jnp.linalg.slogdet(K)[1])
