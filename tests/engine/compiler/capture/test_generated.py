"""Generated programs agree with the same functions on plain floats, in value and in gradient.

GRADWALK_PROGRAMS sets how many are tried.
"""

import os

import numpy as np
import pytest

from engine import TraceError, jit, value_and_grad

from .programs import program

COUNT = int(os.environ.get("GRADWALK_PROGRAMS", 12))


def disagreement(seed):
    """Return what is wrong with the compiled program, "refused", or None."""
    f, _ = program(seed)
    fast, rng = jit(value_and_grad(f)), np.random.default_rng(seed)
    for p in rng.uniform(-1, 1, (4, 9)):
        try:
            y, slopes = fast(p)
        except TraceError as error:
            if "whether two names mean the same" in str(error):
                return "refused"
            raise
        if y != pytest.approx(f(p), rel=1e-9, abs=1e-9):
            return f"value {y} for {f(p)}"
        v = rng.normal(size=9)
        near, far = ((f(p + h * v) - f(p - h * v)) / (2 * h) for h in (1e-7, 1e-6))
        is_smooth = near == pytest.approx(far, rel=1e-6, abs=1e-6)
        if is_smooth and slopes @ v != pytest.approx(far, rel=1e-5, abs=1e-5):
            return f"slope {slopes @ v} for {far}"
    return None


def test_generated_programs_agree_with_plain_floats():
    found = {seed: disagreement(seed) for seed in range(COUNT)}
    assert {seed: x for seed, x in found.items() if x not in (None, "refused")} == {}
    assert list(found.values()).count("refused") <= COUNT // 10
