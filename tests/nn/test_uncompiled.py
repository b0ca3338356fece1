import numpy as np
import pytest

import nn
from engine import Value, floats
from engine.compiler import pipeline


class Reader(nn.Module):
    def __init__(self, finish):
        self.table, self.gain, self.finish = nn.Embedding(5, 4, seed=0), Value(2.0), finish
        self.blocks = {"mix": [nn.MultiheadAttention(4, 2, seed=0), nn.Dropout(0.5)]}

    def __call__(self, tokens):
        x, (attention, dropout) = self.table(tokens), self.blocks["mix"]
        return self.finish(self.gain * dropout(attention(x, x, x)[0])[-1, 0])


@pytest.mark.parametrize(("finish", "compiles"), [(np.tanh, False), (lambda v: v.tanh(), True)])
def test_a_growing_prefix_is_right_and_compiles_only_if_it_must(finish, compiles, monkeypatch):
    model, passes = Reader(finish), []
    monkeypatch.setattr(pipeline, "observers", [lambda name, program: passes.append(name)])
    for length in range(1, 5):
        passes.clear()
        model.table.weight.data[1] += 0.5
        rows = [[1, 4, 0, 2][:length], [3] * length]
        found = nn.predict(model.train(), rows)
        np.testing.assert_allclose(found, floats([[model.eval()(x)] for x in rows]), strict=True)
        assert bool(passes) == (compiles or length <= 2)
    with pytest.raises(IndexError, match="outside 0 to 4"):
        nn.predict(model, [[7] * 5])


def test_what_an_uncompiled_call_assigns_reaches_the_model():
    class Counting(nn.Module):
        def __init__(self):
            self.w, self.calls, self.log = Value(2.0), 0.0, []

        def __call__(self, x):
            self.calls += 1
            self.log.append(len(x))
            return self.w * x.sum()

    model = Counting()
    assert [nn.predict(model, np.ones((1, n))).item() for n in (1, 2, 3, 4)] == [2, 4, 6, 8]
    assert (model.calls, model.log, len(model.parameters())) == (4, [1, 2, 3, 4], 1)
