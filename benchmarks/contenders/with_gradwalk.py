"""gradwalk, through its public interface."""

import math
import random
from functools import partial
from typing import Any

import engine
import nn
from benchmarks import models
from benchmarks.contenders import Trial, batches, eager, flat
from benchmarks.contenders.by_hand import Network

operators = partial(eager.operators, engine.Value)
eager_training = partial(eager.train, nn.MLP)


def _new_mlp(layers: Any) -> nn.MLP:
    first, widths = layers[0][0], [len(biases) for _, biases in layers]
    return nn.MLP(first.shape[1], widths, activation="relu", seed=0, dtype=first.dtype.name)


def _mlp(layers: Any) -> nn.MLP:
    model = _new_mlp(layers)
    model.parameters().data = flat(layers)
    return model


def _optimizer(model: nn.Module, lr: float, adam: bool) -> Any:
    return (nn.Adam if adam else nn.SGD)(model.parameters(), lr=lr)


def fit(
    layers: Any, X: Any, y: Any, batch: int, lr: float, adam: bool, shuffle: bool,
    spelling: str = "", threads: int = 0,
) -> Trial:  # fmt: skip
    if threads:
        engine.set_threads(threads)
    model = Network(layers, spelling) if spelling else _mlp(layers)
    epoch = partial(
        nn.fit, model, X, y, loss=nn.cross_entropy, optimizer=_optimizer(model, lr, adam),
        epochs=1, batch_size=batch, shuffle=shuffle, seed=0, progress=False,
    )  # fmt: skip
    return Trial(epoch, lambda history: history.loss[-1])


def loop(layers: Any, X: Any, y: Any, batch: int, lr: float, adam: bool, shuffle: bool) -> Trial:
    model = _mlp(layers)
    optimizer = _optimizer(model, lr, adam)
    fast = engine.jit(lambda x, label: nn.cross_entropy(model(x), label))

    def epoch() -> float:
        total = 0.0
        for xb, yb in batches(X, y, batch, shuffle):
            loss = fast.mean(xb, yb)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            total += loss.data
        return total * batch / len(X)

    return Trial(epoch)


def predict(layers: Any, X: Any) -> Trial:
    return Trial(partial(nn.predict, _mlp(layers), X))


def build(layers: Any) -> Trial:
    return Trial(partial(_new_mlp, layers), lambda model: len(model.parameters()))


def save(layers: Any) -> Trial:
    run = partial(nn.save, _mlp(layers), "model.safetensors")
    return Trial(run, lambda _: nn.load("model.safetensors").parameters().data)


def load(layers: Any) -> Trial:
    save(layers).run()
    return Trial(partial(nn.load, "model.safetensors"), lambda model: model.parameters().data)


def _compiled(derivative: Any, model: str, settings: Any) -> Any:
    return engine.jit(derivative(models.find(model, settings, math)))


def _one_call(derivative: Any, model: str, settings: Any, x: Any) -> Trial:
    return Trial(partial(_compiled(derivative, model, settings), x))


gradient = partial(_one_call, engine.value_and_grad)
jacobian = partial(_one_call, engine.jacobian)
hessian = partial(_one_call, engine.hessian)


def gradients(model: str, settings: Any, x: Any) -> Trial:
    return Trial(partial(_compiled(engine.value_and_grad, model, settings).map, x))


def compile_again(model: str, settings: Any, x: Any) -> Trial:
    """Its warm time is that of tracing and the passes alone, as the kernels are cached."""
    return Trial(lambda: gradient(model, settings, x).run())


def transformer(weights: Any, examples: Any) -> Trial:
    from demos import names

    model = names.Transformer(len(weights["letters"]), random.Random(0))
    for name, table in weights.items():
        setattr(model, name, [[engine.Value(w) for w in row] for row in table.tolist()])
    fast, optimizer = engine.jit(model.loss), names.adam(model)
    return Trial(lambda: list(names.train(fast, optimizer, examples, len(examples))))
