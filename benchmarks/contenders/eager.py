"""The eager jobs. micrograd and gradwalk run the very same code, each with its own classes."""

from typing import Any

from benchmarks import models
from benchmarks.contenders import Trial, flat


def operators(Value: Any, model: str, settings: Any, x: Any) -> Trial:
    f, numbers = getattr(models, model), x.tolist()

    def run() -> Any:
        leaves = [Value(number) for number in numbers]
        out = f(leaves, **settings)
        out.backward()
        return out.data, [leaf.grad for leaf in leaves]

    return Trial(run)


def train(MLP: Any, layers: Any, X: Any, y: Any) -> Trial:
    model = MLP(X.shape[1], [len(biases) for _, biases in layers])
    for weight, number in zip(model.parameters(), flat(layers).tolist(), strict=True):
        weight.data = number
    samples = list(zip(X.tolist(), y.tolist(), strict=True))

    def run() -> Any:
        loss: Any = sum((1 - label * model(x)).relu() for x, label in samples) / len(samples)
        model.zero_grad()
        loss.backward()
        for weight in model.parameters():
            weight.data -= 0.05 * weight.grad
        return loss.data

    return Trial(run, lambda loss: (loss, [weight.data for weight in model.parameters()]))
