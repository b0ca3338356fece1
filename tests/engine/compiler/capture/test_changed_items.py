"""An item of a list that was changed under another name is never read as it was before."""

import numpy as np
import pytest

from engine import TraceError, jit

ITEMS = {
    "arrays": lambda i: np.arange(3.0) + i,
    "ragged": lambda i: np.arange(1.0 + i % 3),
    "lists": lambda i: [1.0 * i, 2.0],
    "dicts": lambda i: {0: 1.0 * i},
}
USES = {
    "loop": lambda rows, others, x: sum(row[0] for row in rows),
    "pick": lambda rows, others, x: rows[int(19 * x)][0],
    "spread": lambda rows, others, x: next(zip(*rows, strict=False))[-1],
    "stack": lambda rows, others, x: np.array([[rows]]).sum(),
    "add": lambda rows, others, x: np.sum(x * np.ones(3) + rows),
    "compare": lambda rows, others, x: rows == others,
}


def program(item, use, copies):
    def f(x):
        rows, others = [item(i) for i in range(20)], [item(i) for i in range(20)]
        chosen = rows[-1] if x > 0 else item(19)
        chosen = chosen.copy() if copies else chosen
        chosen[0] = 100.0
        return use(rows, others, x)

    return f


@pytest.mark.parametrize(
    ("items", "use"),
    [
        *(("arrays", use) for use in ("loop", "pick", "spread", "stack", "add")),
        *(("lists", use) for use in ("loop", "spread", "stack", "compare")),
        ("ragged", "loop"),
        ("ragged", "pick"),
        ("dicts", "compare"),
    ],
)
def test_it_is_refused_and_a_copy_compiles(items, use):
    with pytest.raises(TraceError, match="two names mean the same one"):
        jit(program(ITEMS[items], USES[use], copies=False))(1.0)
    f = program(ITEMS[items], USES[use], copies=True)
    assert jit(f)(1.0) == f(1.0)
