"""Turns the lists, arrays and DataFrames that people pass as data into arrays of numbers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine import floats


def table(data: Any, name: str) -> NDArray[Any]:
    """Return `data` as a numeric array with a row for each sample. Arrays are not copied."""
    if isinstance(data, np.ma.MaskedArray):
        data = data.astype(float).filled(np.nan)
    if hasattr(data, "toarray"):
        raise TypeError(f"{name} is a sparse matrix: pass {name}.toarray()")
    try:
        array = np.asarray(data)
    except ValueError:
        raise ValueError(f"the rows of {name} differ in length") from None
    if array.ndim == 0:
        raise TypeError(f"{name} must have a row for each sample, not be a {type(data).__name__}")
    if array.dtype.kind in "fiub":
        return array
    for place, entry in np.ndenumerate(array):
        try:
            floats(entry)
        except TypeError:
            shown = entry.item() if isinstance(entry, np.generic) else entry
            raise ValueError(
                f"{name} holds {shown!r} in {_where(data, place)}, which is not a number. "
                "Fill or drop missing values, and turn categories into numbers."
            ) from None
    return np.asarray(floats(array))


def require_finite(data: Any, name: str, dtype: Any = float) -> None:
    """Name the first entry that is NaN or inf, or too large for `dtype`."""
    array = table(data, name)
    step = max(1, 2**20 // max(1, array[:1].size))
    for start in range(0, len(array) * (array.dtype.kind == "f"), step):
        bad = ~(np.abs(array[start : start + step]) <= np.finfo(dtype).max)
        if bad.any():
            row, *rest = np.argwhere(bad)[0].tolist()
            entry = array[(start + row, *rest)]
            shown = "NaN" if np.isnan(entry) else str(entry)
            why = f", too large for {np.dtype(dtype)}" if np.isfinite(entry) else ""
            raise ValueError(f"{name} holds {shown} in {_where(data, (start + row, *rest))}{why}")


def _where(data: Any, place: tuple[int, ...]) -> str:
    if len(place) != 2:
        return f"row {place[0]}"
    column = data.columns[place[1]] if hasattr(data, "columns") else place[1]
    return f"row {place[0]}, column {column!r}"


def samples(X: Any, y: Any, names: tuple[str, str] = ("X", "y")) -> tuple[NDArray[Any], ...]:
    """Return inputs and finite targets with as many rows as each other."""
    inputs, targets = table(X, names[0]), table(y, names[1])
    if len(inputs) != len(targets):
        raise ValueError(f"{names[0]} has {len(inputs)} rows but {names[1]} has {len(targets)}")
    if not len(inputs):
        raise ValueError(f"{names[0]} has no rows")
    require_finite(y, names[1])
    return inputs, targets
