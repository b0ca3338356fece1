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
    require_unmasked(data, name)
    try:
        array = _array(data)
    except ValueError:
        raise ValueError(
            f"the rows of {name} differ in length, or hold parts that do. Pad sequences to one "
            "length, and join a sample's parts in one array. Or write a loop of your own: "
            "jit(f).mean and jit(f).map take such rows."
        ) from None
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


def rows(data: Any, array: NDArray[Any]) -> Any:
    """Return what a model is given of `data`, whose `table` is `array`: a list stays a list."""
    if not (isinstance(data, (list, tuple)) and data and isinstance(data[0], (list, tuple))):
        return array
    entry = data[0]
    while isinstance(entry, (list, tuple)) and entry:
        entry = entry[0]
    return array.tolist() if isinstance(entry, (Value, Decimal)) else list(data)


def _array(data: Any) -> NDArray[Any]:
    if hasattr(data, "columns"):
        # A mixture such as bool and float would otherwise become a Python object for each cell.
        types = set(data.dtypes)
        if len(types) > 1 and all(getattr(x, "kind", "O") in "fiub" for x in types):
            return np.asarray(data.to_numpy(float, na_value=np.nan))
    return np.asarray(data)


def require_unmasked(data: Any, name: str) -> None:
    """Refuse a masked entry: the number that it hides would be used like any other."""
    pending = [data]
    while pending:
        item = pending.pop()
        if isinstance(item, (list, tuple)):
            if any(issubclass(k, (list, tuple, np.ma.MaskedArray)) for k in set(map(type, item))):
                pending += item
        elif isinstance(item, np.ma.MaskedArray) and np.ma.is_masked(item):
            raise ValueError(
                f"{name} has masked entries, whose hidden numbers would be used. "
                "Drop those rows, or fill them with np.ma.filled(data, value)."
            )


def column_names(data: Any) -> list[str]:
    """Return the names of the columns of a DataFrame, or of a list of its rows."""
    if isinstance(data, (list, tuple)) and data and hasattr(data[0], "iloc"):
        return list(map(str, data[0].index)) if data[0].ndim == 1 else []
    return list(map(str, getattr(data, "columns", ())))


def require_columns(data: Any, name: str, fitted: list[str]) -> None:
    """Refuse a DataFrame whose columns are not those of the training data, in that order."""
    if not fitted or (names := column_names(data)) == fitted:
        return
    unnamed = any(x == list(map(str, range(len(x)))) for x in (names, fitted))
    if sorted(names) == sorted(fitted) or not unnamed:
        raise ValueError(
            f"{name} has the columns {_shown(names, fitted)} where the training data has "
            f"{_shown(fitted, names)}. Select the same columns in the same order, or pass "
            "np.asarray of it to go by position."
        )


def _shown(names: list[str], others: list[str]) -> str:
    first = next((k for k, x in enumerate(names) if [x] != others[k : k + 1]), len(names))
    start = max(0, min(first, len(names) - 8))
    shown = [*map(repr, names[start : start + 8])]
    return ", ".join(["..."] * (start > 0) + shown + ["..."] * (start + 8 < len(names)))


def _require_same_rows(X: Any, y: Any, prefix: str) -> None:
    if hasattr(X, "iloc") and hasattr(y, "iloc") and not X.index.equals(y.index):  # noqa: SIM102
        if X.index.isin(y.index).all() and y.index.isin(X.index).all():
            raise ValueError(
                f"{prefix}X and {prefix}y have the same index in different orders. Pass "
                "y.loc[X.index] to pair the rows by index, or np.asarray(y) to go by position."
            )


def require_finite(array: NDArray[Any], name: str, source: Any, dtype: Any = float) -> None:
    """Name the first entry that is NaN, inf or too large for `dtype`, by its place in `source`."""
    step, most = max(1, 2**17 // max(1, array[:1].size)), np.finfo(dtype).max
    for start in range(0, len(array) * (array.dtype.kind == "f"), step):
        part = array[start : start + step]
        if not (-most <= part.min(initial=0) and part.max(initial=0) <= most):
            row, *rest = np.argwhere(~(np.abs(part) <= most))[0].tolist()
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
    _require_same_rows(X, y, prefix)
    require_finite(targets, f"{prefix}y", y)
    return inputs, targets
