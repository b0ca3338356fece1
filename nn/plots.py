"""Pictures of training, drawn with matplotlib: the loss curve and the decision boundary."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from engine import floats
from nn.fitting import predict
from nn.module import Module

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#555555")
_MARKERS = "o^sDvPX"
_GRID = 200
_MOST_CLASSES = 50


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("plots need matplotlib: pip install matplotlib") from error
    return pyplot.subplots(layout="constrained")[1]


def plot_loss(history: Any, *, ax: Axes | None = None) -> Axes:
    """Draw each epoch's loss, from what `fit` returned or a list of numbers. Return the axes."""
    curves = {
        "training": getattr(history, "loss", history),
        "validation": getattr(history, "val_loss", []),
    }
    drawn = {name: floats(list(losses)) for name, losses in curves.items() if len(losses)}
    if not drawn:
        raise ValueError("the history is empty, so there is no loss to plot")
    ax = _axes(ax)
    for (name, losses), colour, style in zip(drawn.items(), _COLOURS, ("-", "--"), strict=False):
        epochs, marker = np.arange(1, len(losses) + 1), "o" if len(losses) <= 30 else ""
        ax.plot(epochs, losses, style, marker=marker, markersize=4, color=colour, label=name)
    ax.set(xlabel="epoch", ylabel="loss")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.grid(alpha=0.3)
    if len(drawn) > 1:
        ax.legend()
    return ax


def plot_boundary(
    model: Module,
    X: ArrayLike,
    y: ArrayLike,
    *,
    threshold: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw points with two features over the regions of each class. Return the axes.

    With several outputs the largest wins. A single output is split at `threshold`. By default that
    is 0, as for a logit or a score, or 0.5 where the output estimates labels 0 and 1 directly.
    """
    points, labels = _points_and_labels(X, y)
    across, up = np.meshgrid(*map(_span, points.T))
    outputs = predict(model, np.column_stack([across.ravel(), up.ravel()])).astype(float)
    classes = _classes(labels, outputs.shape[1])
    if outputs.shape[1] == 1:
        if threshold is None:
            threshold = _threshold(outputs, predict(model, points)[:, 0], labels, classes)
        outputs = np.column_stack([np.full(len(outputs), threshold), outputs])
    ax = _axes(ax)
    for k, label in enumerate(classes):
        colour, marker = _COLOURS[k % len(_COLOURS)], _MARKERS[k % len(_MARKERS)]
        lead = (outputs[:, k] - np.delete(outputs, k, axis=1).max(axis=1)).reshape(across.shape)
        if (lead > 0).any():
            ax.contourf(across, up, lead, [0, np.inf], colors=[colour], alpha=0.2)
            if (lead < 0).any():
                ax.contour(across, up, lead, [0], colors="#444444", linewidths=1)
        if len(own := points[labels == label]):
            style: dict[str, Any] = {"edgecolors": "white", "linewidths": 0.5, "zorder": 3}
            ax.scatter(*own.T, color=colour, marker=marker, label=f"{label:g}", **style)
    names = [str(name).replace("$", r"\$") for name in getattr(X, "columns", ("x[0]", "x[1]"))]
    ax.set(xlabel=names[0], ylabel=names[1])
    ax.legend(title="class", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def _points_and_labels(X: ArrayLike, y: ArrayLike) -> tuple[NDArray[Any], NDArray[Any]]:
    points, labels = np.asarray(X, float), np.asarray(y, float)
    if points.ndim != 2 or points.shape[1] != 2 or not len(points):
        raise ValueError(f"a boundary needs rows of two features, not X of shape {points.shape}")
    if labels.ndim not in (1, 2) or len(labels) != len(points):
        raise ValueError(f"X has {len(points)} rows but y has shape {labels.shape}")
    if not (np.isfinite(points).all() and np.isfinite(labels).all()):
        raise ValueError("X or y holds NaN or inf")
    return points, labels.ravel() if labels.size == len(labels) else labels.argmax(axis=1)


def _span(column: NDArray[Any]) -> NDArray[Any]:
    margin = 0.1 * np.ptp(column) or 1.0
    return np.linspace(column.min() - margin, column.max() + margin, _GRID)


def _classes(labels: NDArray[Any], outputs: int) -> list[int]:
    """Return the label that each region stands for."""
    if outputs > _MOST_CLASSES:
        raise ValueError(f"a boundary shows at most {_MOST_CLASSES} classes, not {outputs}")
    classes = list(range(outputs)) if outputs > 1 else [-1 if labels.min() < 0 else 0, 1]
    if len(strays := np.setdiff1d(labels, classes)):
        need = f"0 to {outputs - 1}" if outputs > 1 else "0 and 1, or -1 and +1"
        raise ValueError(f"a model with {outputs} output(s) has labels {need}, not {strays[0]:g}")
    return classes


def _threshold(
    everywhere: NDArray[Any], at_points: NDArray[Any], labels: NDArray[Any], classes: list[int]
) -> float:
    is_probability = ((everywhere >= 0) & (everywhere <= 1)).all()
    fits_labels = np.mean((at_points - labels) ** 2) < labels.var()
    return 0.5 if classes == [0, 1] and (is_probability or fits_labels) else 0.0
