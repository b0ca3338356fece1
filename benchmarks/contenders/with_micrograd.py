"""micrograd."""

from functools import partial

from micrograd.engine import Value
from micrograd.nn import MLP

from benchmarks.contenders import eager

operators = partial(eager.operators, Value)
eager_training = partial(eager.train, MLP)
