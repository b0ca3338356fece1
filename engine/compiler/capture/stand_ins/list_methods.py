"""A list's methods in plain Python. Rewritten, their loops and branches compile."""

from typing import Any


def extend(target: Any, items: Any) -> None:
    if isinstance(items, list):  # which may be `target` itself
        for i in range(len(items)):
            target.append(items[i])
    else:
        for x in items:
            target.append(x)


def close_gap(items: Any, i: Any) -> None:
    for k in range(i % len(items), len(items) - 1):
        items[k] = items[k + 1]


def delete(items: Any, first: Any, step: int, count: Any) -> None:
    for k in range(count):
        items.pop(first + step * k)


def insert(items: Any, i: Any, x: Any) -> None:
    i = max(i + len(items), 0) if i < 0 else min(i, len(items))
    items.append(x)
    for k in range(len(items) - 1, i, -1):
        items[k] = items[k - 1]
    items[i] = x


def remove(items: Any, x: Any) -> None:
    items.pop(index(items, x))


def index(items: Any, x: Any) -> Any:
    for i in range(len(items)):
        if items[i] == x:
            return i
    raise ValueError(f"{x} is not in the list")


def joined(first: Any, second: Any) -> Any:
    both = first[:]
    both.extend(second)
    return both


def count(items: Any, x: Any) -> Any:
    return sum(item == x for item in items)


def reorder(ordered: Any, target: Any, /, **options: Any) -> None:
    for i, x in enumerate(list(ordered(target, **options))):
        target[i] = x
