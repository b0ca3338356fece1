"""JAX, in array style: data already on the device, loops in `lax.scan`, and buffers donated."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree

from benchmarks import models
from benchmarks.contenders import Trial, batches

# This allows float64; float32 inputs stay as they are.
jax.config.update("jax_enable_x64", True)  # type: ignore[no-untyped-call]
_finished: Any = jax.block_until_ready
_donating = partial(jax.jit, donate_argnums=0)


def _start(weights: Any, adam: bool) -> Any:
    """Return the weights, and Adam's two moments and count of steps."""
    zeros = partial(jax.tree.map, np.zeros_like, weights)
    clock = np.zeros((), jax.tree.leaves(weights)[0].dtype)
    return jax.device_put((weights, (zeros(), zeros(), clock) if adam else None))


def _update(state: Any, slopes: Any, lr: Any, b1: float = 0.9, b2: float = 0.999) -> Any:
    weights, moments = state
    if moments is None:
        return jax.tree.map(lambda w, g: w - lr * g, weights, slopes), None
    m, v, t = moments
    m = jax.tree.map(lambda m, g: b1 * m + (1 - b1) * g, m, slopes)
    v = jax.tree.map(lambda v, g: b2 * v + (1 - b2) * g * g, v, slopes)
    rate, unbias = lr / (1 - b1 ** (t + 1)), 1 / (1 - b2 ** (t + 1))
    new = jax.tree.map(lambda w, m, v: w - rate * m / (jnp.sqrt(v * unbias) + 1e-8), weights, m, v)
    return new, (m, v, t + 1)


def _training(advance: Any, state: Any, *data: Any) -> Trial:
    """Carry the state from one run to the next."""

    def run() -> Any:
        nonlocal state
        state, losses = advance(state, *data)
        return _finished(losses)

    return Trial(run)


def _stepping(step: Any) -> Any:
    """Do what `lax.scan` does, as a Python loop over a compiled step."""
    fast = _donating(step)

    def advance(state: Any, items: Any) -> Any:
        losses = []
        for item in items:
            state, loss = fast(state, item)
            losses.append(loss)
        return state, losses

    return advance


def _surprise(logits: Any, labels: Any) -> Any:
    return -(jax.nn.log_softmax(logits) * (labels[:, None] == jnp.arange(logits.shape[1]))).sum(1)


def _mlp(layers: Any, x: Any) -> Any:
    for W, b in layers[:-1]:
        x = jax.nn.relu(x @ W + b)
    return x @ layers[-1][0] + layers[-1][1]


def _mlp_step(lr: float, state: Any, batch: Any) -> Any:
    x, y = batch
    loss, slopes = jax.value_and_grad(lambda layers: _surprise(_mlp(layers, x), y).mean())(state[0])
    return _update(state, slopes, lr), loss


def _transposed(layers: Any) -> Any:
    return [(W.T.copy(), b) for W, b in layers]


def fit(layers: Any, X: Any, y: Any, batch: int, lr: float, adam: bool, shuffle: bool) -> Trial:
    def epoch(state: Any, X: Any, y: Any, order: Any) -> Any:
        step = partial(_mlp_step, lr)
        if shuffle:
            return lax.scan(lambda state, rows: step(state, (X[rows], y[rows])), state, order)
        return lax.scan(step, state, (X.reshape(*order.shape, -1), y.reshape(order.shape)))

    order = np.random.default_rng(0).permutation(len(X)).reshape(-1, batch)
    data = jax.device_put((X, y, order))
    run = _training(_donating(epoch), _start(_transposed(layers), adam), *data).run
    return Trial(run, np.mean)


def loop(layers: Any, X: Any, y: Any, batch: int, lr: float, adam: bool, shuffle: bool) -> Trial:
    data = list(batches(X, y, batch, shuffle))
    run = _training(_stepping(partial(_mlp_step, lr)), _start(_transposed(layers), adam), data).run
    return Trial(run, np.mean)


def compiled(f: Any, *arguments: Any) -> Trial:
    fast, arguments = jax.jit(f), jax.device_put(arguments)
    return Trial(lambda: _finished(fast(*arguments)))


def predict(layers: Any, X: Any) -> Trial:
    return compiled(_mlp, _transposed(layers), X)


def _trajectory(p: Any, steps: int) -> Any:
    *rates, x, y = p

    def step(populations: Any, _: None) -> Any:
        after = models.runge_kutta(rates, *populations)
        return after, after

    return jnp.stack(lax.scan(step, (x, y), length=steps)[1], axis=1).ravel()


def _lennard_jones(x: Any) -> Any:
    atoms = x.reshape(-1, 3)
    apart = ~np.eye(len(atoms), dtype=bool)
    squared = sum((axis[:, None] - axis) ** 2 for axis in atoms.T)
    return (apart * models.pair_energy(jnp.where(apart, squared, 1))).sum() / 2


_MODELS: dict[str, Any] = {
    "rosenbrock": models.rosenbrock,
    "trajectory": _trajectory,
    "lotka_volterra": lambda p, steps: ((_trajectory(p, steps) - 1) ** 2).sum(),
    "lennard_jones": _lennard_jones,
}


def _derivative(transform: Any, model: str, settings: Any, x: Any) -> Trial:
    return compiled(transform(partial(_MODELS[model], **settings)), x)


gradient = partial(_derivative, jax.value_and_grad)
gradients = partial(_derivative, lambda f: jax.vmap(jax.value_and_grad(f)))
jacobian = partial(_derivative, jax.jacfwd)
hessian = partial(_derivative, jax.hessian)


def _transformer_loss(w: Any, tokens: Any, shares: Any) -> Any:
    def norm(x: Any) -> Any:
        return x * lax.rsqrt((x * x).mean(axis=1, keepdims=True) + 1e-5)

    n = len(tokens) - 1
    x = norm(w["letters"][tokens[:-1]] + w["positions"][:n])
    q, k, v = ((norm(x) @ w[name].T).reshape(n, 4, 4) for name in ("query", "key", "value"))
    scores = jnp.where(np.tri(n, dtype=bool), jnp.einsum("ihd,jhd->hij", q, k) / 2, -jnp.inf)
    x += jnp.einsum("hij,jhd->ihd", jax.nn.softmax(scores), v).reshape(n, -1) @ w["merge"].T
    x += jax.nn.relu(norm(x) @ w["up"].T) @ w["down"].T
    return (shares * _surprise(x @ w["output"].T, tokens[1:])).sum()


def transformer(weights: Any, examples: Any, scan: bool = False) -> Trial:
    """One compiled step for each length of name; or, padded to one length, a single scan."""
    vector, unravel = ravel_pytree(weights)  # one buffer is quicker to pass and update than nine
    differentiate = jax.value_and_grad(lambda w, *rest: _transformer_loss(unravel(w), *rest))
    longest = max(map(len, examples))

    def step(state: Any, item: Any) -> Any:
        tokens, length = (item[:-1], item[-1]) if scan else (item, len(item))
        shares = jnp.where(jnp.arange(1, len(tokens)) < length, jnp.float64(1) / (length - 1), 0)
        vector, (_, _, clock) = state
        loss, slopes = differentiate(vector, tokens, shares)
        lr = 0.01 * (1 - clock % len(examples) / len(examples))
        return _update(state, slopes, lr, 0.85, 0.99), loss

    state = _start(vector, adam=True)
    if scan:
        padded = np.array([[*e, *[0] * (longest - len(e)), len(e)] for e in examples])
        return _training(_donating(partial(lax.scan, step)), state, jax.device_put(padded))
    return _training(_stepping(step), state, jax.device_put(list(map(np.array, examples))))
