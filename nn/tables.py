"""Turns the lists, arrays and DataFrames that people pass as data into arrays of numbers."""

from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine import Value, floats

_NUMBERS = (Real, np.bool_, Decimal)


def table(data: Any, name: str) -> NDArray[Any]:
    """Return `data` as a numeric array with a row for each sample. Arrays are not copied."""
    if type(data) is np.ndarray and data.ndim and data.dtype.kind in "fiub":
        return data
    if hasattr(data, "toarray"):
        raise TypeError(f"{name} is a sparse matrix: pass {name}.toarray()")
    try:
        array = _array(data)
    except ValueError:
        raise ValueError(f"the rows of {name} differ in length") from None
    if array.ndim == 0:
        raise TypeError(f"{name} must have a row for each sample, not be a {type(data).__name__}")
    if array.dtype.kind in "fiub":
        return array
    if array.dtype.kind in "US":  # one string among numbers has made strings of them all
        array = np.asarray(data, dtype=object)
    kinds = set(map(type, array.flat))
    if kinds and kinds <= {list, tuple, np.ndarray}:  # a column that holds a vector in each cell
        return table(array.tolist(), name)
    if strange := {
        k for k in kinds if k is np.timedelta64 or not issubclass(k, (*_NUMBERS, Value))
    }:
        place, entry = next(pair for pair in np.ndenumerate(array) if type(pair[1]) in strange)
        raise ValueError(
            f"{name} holds {entry!r} in {_where(data, place)}, which is not a number. "
            "Fill or drop missing values, and turn categories into numbers."
        )
    has_values = any(issubclass(kind, Value) for kind in kinds)
    return np.asarray(floats(array) if has_values else array, dtype=float)


def _array(data: Any) -> NDArray[Any]:
    if isinstance(data, np.ma.MaskedArray):
        return np.asarray(np.ma.filled(data.astype(float), np.nan))
    if column_names(data):
        # A mixture such as bool and float would otherwise become a Python object for each cell.
        types = set(data.dtypes)
        if len(types) > 1 and all(getattr(x, "kind", "O") in "fiub" for x in types):
            return np.asarray(data.to_numpy(float, na_value=np.nan))
    return np.asarray(data)


def column_names(data: Any) -> list[Any]:
    """Return the names of a DataFrame's columns. Other data has none."""
    return list(getattr(data, "columns", ()))


def require_order(data: Any, name: str, fitted: list[Any]) -> None:
    """Refuse a DataFrame that has the columns of the training data in another order."""
    if fitted and (names := column_names(data)) != fitted and set(names) == set(fitted):
        for found, wanted in zip(names, fitted, strict=False):
            if found != wanted:
                raise ValueError(
                    f"{name} has the column {found!r} where the training data has {wanted!r}. "
                    "Put the columns in the same order."
                )


def require_finite(array: NDArray[Any], name: str, source: Any, dtype: Any = float) -> None:
    """Name the first entry that is NaN, inf or too large for `dtype`, by its place in `source`."""
    step = max(1, 2**20 // max(1, array[:1].size))
    for start in range(0, len(array) * (array.dtype.kind == "f"), step):
        bad = ~(np.abs(array[start : start + step]) <= np.finfo(dtype).max)
        if bad.any():
            row, *rest = np.argwhere(bad)[0].tolist()
            entry = array[(start + row, *rest)]
            shown = "NaN" if np.isnan(entry) else str(entry)
            why = f", too large for {np.dtype(dtype)}" if np.isfinite(entry) else ""
            raise ValueError(f"{name} holds {shown} in {_where(source, (start + row, *rest))}{why}")


def _where(data: Any, place: tuple[int, ...]) -> str:
    if len(place) != 2:
        return f"row {place[0]}"
    column = names[place[1]] if (names := column_names(data)) else place[1]
    return f"row {place[0]}, column {column!r}"


def samples(X: Any, y: Any, prefix: str = "") -> tuple[NDArray[Any], NDArray[Any]]:
    """Return inputs and finite targets with as many rows as each other."""
    inputs, targets = table(X, f"{prefix}X"), table(y, f"{prefix}y")
    if len(inputs) != len(targets):
        raise ValueError(f"{prefix}X has {len(inputs)} rows but {prefix}y has {len(targets)}")
    if not len(inputs):
        raise ValueError(f"{prefix}X has no rows")
    require_finite(targets, f"{prefix}y", y)
    return inputs, targets
