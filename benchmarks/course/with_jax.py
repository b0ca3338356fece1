"""JAX: one compiled step with donated buffers, or one scan over all of them; channels last."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.contenders import Trial

HEADS, LATENT, VISCOSITY = 4, 20, 0.01


def _laid_out(name: str, array: Any) -> Any:
    """Turn PyTorch's layout into the one that JAX's products like."""
    if array.ndim == 4:
        return array.transpose(2, 3, 1, 0).copy()
    return array.T.copy() if array.ndim == 2 and not _is_table(name) else array


def _is_table(name: str) -> bool:
    return name in ("weight", "letters.weight", "places.weight", "0.weight")


def _dense(w: Any, name: str, x: Any) -> Any:
    return x @ w[f"{name}.weight"] + w.get(f"{name}.bias", 0)


def _conv(w: Any, name: str, x: Any, padding: str) -> Any:
    order = ("NHWC", "HWIO", "NHWC")
    y = lax.conv_general_dilated(x, w[f"{name}.weight"], (1, 1), padding, dimension_numbers=order)
    return y + w.get(f"{name}.bias", 0)


def _pool(x: Any) -> Any:
    rows, height, width, channels = x.shape
    return x.reshape(rows, height // 2, 2, width // 2, 2, channels).max((2, 4))


def _norm(w: Any, name: str, x: Any, axes: Any = -1) -> Any:
    centred = x - x.mean(axes, keepdims=True)
    scale = lax.rsqrt((centred * centred).mean(axes, keepdims=True) + 1e-5)
    return centred * scale * w[f"{name}.weight"] + w[f"{name}.bias"]


def _flat(x: Any) -> Any:
    return x.transpose(0, 3, 1, 2).reshape(len(x), -1)


def lenet(w: Any, x: Any) -> Any:
    x = _pool(jax.nn.relu(_conv(w, "0", x, "SAME")))
    x = _flat(_pool(jax.nn.relu(_conv(w, "3", x, "VALID"))))
    return _dense(w, "11", jax.nn.relu(_dense(w, "9", jax.nn.relu(_dense(w, "7", x)))))


def convnet(w: Any, x: Any) -> Any:
    for conv, norm in ("01", "45"):
        x = _pool(jax.nn.relu(_norm(w, norm, _conv(w, conv, x, "SAME"), (0, 1, 2))))
    return _dense(w, "9", _flat(x))


def _rnn(a: Any, b: Any, h: Any, c: Any) -> Any:
    return jnp.tanh(a + b), c


def _gru(a: Any, b: Any, h: Any, c: Any) -> Any:
    (a_reset, a_keep, a_new), (b_reset, b_keep, b_new) = jnp.split(a, 3, 1), jnp.split(b, 3, 1)
    new = jnp.tanh(a_new + jax.nn.sigmoid(a_reset + b_reset) * b_new)
    return new + jax.nn.sigmoid(a_keep + b_keep) * (h - new), c


def _lstm(a: Any, b: Any, h: Any, c: Any) -> Any:
    write, keep, new, read = jnp.split(a + b, 4, 1)
    c = jax.nn.sigmoid(keep) * c + jax.nn.sigmoid(write) * jnp.tanh(new)
    return jax.nn.sigmoid(read) * jnp.tanh(c), c


def recurrent(cell: Any, w: Any, tokens: Any) -> Any:
    def step(state: Any, from_input: Any) -> Any:
        state = cell(from_input, state[0] @ w["core.weight_hh_l0"] + w["core.bias_hh_l0"], *state)
        return state, state[0]

    inputs = w["letters.weight"][tokens.T] @ w["core.weight_ih_l0"] + w["core.bias_ih_l0"]
    zeros = jnp.zeros((len(tokens), len(w["core.weight_hh_l0"])), np.float32)
    return _dense(w, "head", lax.scan(step, (zeros, zeros), inputs)[1]).swapaxes(0, 1)


def transformer(w: Any, tokens: Any) -> Any:
    (rows, steps), width = tokens.shape, w["places.weight"].shape[1]
    x = (w["letters.weight"][tokens] + w["places.weight"]).reshape(-1, width)
    for block in sorted({name.rsplit(".", 2)[0] for name in w if ".first." in name}):
        both = _norm(w, f"{block}.first", x) @ w[f"{block}.attention.in_proj_weight"]
        both += w[f"{block}.attention.in_proj_bias"]
        q, k, v = both.reshape(rows, steps, 3, HEADS, -1).transpose(2, 0, 3, 1, 4)
        scores = q @ k.swapaxes(2, 3) * (width // HEADS) ** -0.5
        shares = jax.nn.softmax(jnp.where(np.tri(steps, dtype=bool), scores, -np.inf))
        x += _dense(w, f"{block}.attention.out_proj", (shares @ v).swapaxes(1, 2).reshape(x.shape))
        hidden = jax.nn.relu(_dense(w, f"{block}.up", _norm(w, f"{block}.second", x)))
        x += _dense(w, f"{block}.down", hidden)
    return _dense(w, "head", _norm(w, "last", x)).reshape(rows, steps, -1)


def makemore(w: Any, x: Any) -> Any:
    hidden = _dense(w, "2", w["0.weight"][x].reshape(len(x), -1))
    return _dense(w, "5", jnp.tanh(_norm(w, "3", hidden, 0)))


def _surprise(network: Any, w: Any, x: Any, labels: Any, key: Any) -> Any:
    logs = jax.nn.log_softmax(network(w, x))
    return -(logs * (labels[..., None] == jnp.arange(logs.shape[-1]))).sum(-1).mean()


def vae(w: Any, x: Any, _: Any, key: Any) -> Any:
    mean, log_variance = jnp.split(_dense(w, "code", jax.nn.relu(_dense(w, "encode", x))), 2, 1)
    z = mean + jnp.exp(log_variance / 2) * jax.random.normal(key, mean.shape, np.float32)
    logits = _dense(w, "draw", jax.nn.relu(_dense(w, "decode", z)))
    divergence = (mean**2 + jnp.exp(log_variance) - 1 - log_variance).sum() / 2
    return ((jax.nn.softplus(logits) - x * logits).sum() + divergence) / len(x)


def pinn(w: Any, points: Any, forcing: Any, key: Any) -> Any:
    def u(x: Any) -> Any:
        for name in "024":
            x = jnp.tanh(_dense(w, f"net.{name}", x))
        return _dense(w, "net.6", x)[:, 0]

    along_x, along_t = (jnp.broadcast_to(e, points.shape) for e in np.eye(2, dtype=np.float32))
    (value, u_x), (_, u_xx) = jax.jvp(lambda p: jax.jvp(u, (p,), (along_x,)), (points,), (along_x,))
    u_t = jax.jvp(u, (points,), (along_t,))[1]
    return ((u_t + value * u_x - VISCOSITY * u_xx - forcing) ** 2).mean()


_CLASSIFIERS = {
    "lenet": lenet,
    "convnet": convnet,
    "rnn": partial(recurrent, _rnn),
    "gru": partial(recurrent, _gru),
    "lstm": partial(recurrent, _lstm),
    "transformer": transformer,
    "bigram": lambda w, x: w["weight"][x],
    "makemore": makemore,
}
LOSSES: dict[str, Any] = {name: partial(_surprise, f) for name, f in _CLASSIFIERS.items()}
LOSSES |= {"vae": vae, "pinn": pinn}


def course(
    network: str, sizes: Any, weights: Any, X: Any, y: Any, batch: int, epochs: int, lr: float,
    scan: bool = False,
) -> Trial:  # fmt: skip
    from benchmarks.contenders.with_jax import _finished, _start, _stepping, _update

    def step(state: Any, item: Any) -> Any:
        key = jax.random.fold_in(jax.random.key(0), state[1][2].astype(np.uint32))
        loss, slopes = jax.value_and_grad(LOSSES[network])(state[0], *item, key)
        return _update(state, slopes, lr), loss

    trained = {name: _laid_out(name, x) for name, x in weights.items() if "running" not in name}
    state = _start({name: x for name, x in trained.items() if x.ndim}, adam=True)
    X = X.transpose(0, 2, 3, 1) if X.ndim == 4 else X
    X, y = (x.astype(np.int32) if x.dtype.kind == "i" else x for x in (X, y))
    columns = [x.reshape(-1, batch, *x.shape[1:]) for x in (X, y)]
    items = jax.device_put(tuple(columns) if scan else list(zip(*columns, strict=True)))
    advance = jax.jit(partial(lax.scan, step), donate_argnums=0) if scan else _stepping(step)

    def run() -> Any:
        nonlocal state
        for _ in range(epochs):
            state, losses = advance(state, items)
        return _finished(losses)

    return Trial(run, lambda losses: np.mean(np.asarray(losses)))
