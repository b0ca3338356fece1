import ctypes
import dataclasses
import math
import platform

import numpy as np
import pytest

from engine import ops
from engine.compiler.cpu import instructions, native, vector_math
from engine.compiler.cpu.builder import I64, POINTER, Code, kind
from engine.compiler.cpu.vector_special import IN_LANES
from engine.compiler.ir.builder import literal

ELEMENTS = {np.float32: "float", np.float64: "double"}
NAMES = ["exp", "expm1", "log", "log1p", "tanh", "sigmoid", "softplus", "sin", "cos"]
each_dtype = pytest.mark.parametrize("dtype", ELEMENTS)


def run(function, lanes, *arrays, fused=True):
    """Apply a function of registers to arrays, `lanes` entries at a time."""
    type = kind(ELEMENTS[arrays[0].dtype.type], lanes)
    code = Code(I64, *[POINTER] * (1 + len(arrays)))
    count, output, *inputs = code.parameters
    with code.loop(count, lanes) as i:
        output.at(type, i).store(function(*(x.at(type, i).load(type) for x in inputs)))
    source = code.finish()
    if not fused:
        source = dataclasses.replace(source, text=source.text.replace(" contract ", " "))
    machine_code = native.compiled([source])[source]
    size = -(-len(arrays[0]) // lanes) * lanes
    buffers = [np.resize(array, size) for array in (arrays[0], *arrays)]
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(buffers))
    signature(machine_code.address)(size, *(buffer.ctypes.data for buffer in buffers))
    return buffers[0][: len(arrays[0])]


def landmarks(dtype):
    info = np.finfo(dtype)
    sizes = [0, 0.5, 1, 2, 3, math.inf, math.nan, info.max, info.tiny, info.smallest_subnormal]
    return np.array([*sizes, *(-size for size in sizes)], dtype)


def samples(dtype, count=2000):
    """Numbers of every size, and those beside each place where a function changes its method."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    limits = [math.log(x) for x in (info.max, info.tiny, info.smallest_subnormal)]
    turns = np.round(2 ** rng.uniform(0, 24, count // 2)) * (math.pi / 2)
    edges = np.array([*limits, 1, 0.5**0.5, 2**0.5, 2**0.5 - 1, math.log(2) / 2, *turns], dtype)
    sizes = [
        np.exp2(rng.uniform(info.minexp - info.nmant, info.maxexp - 0.01, count)),
        np.exp2(rng.uniform(-12, 10, 2 * count)),
        *(abs(limit) + rng.uniform(-2, 2, count // 10) for limit in limits),
        1 + rng.normal(size=count // 10) * 1e-4,
        *(edges, np.nextafter(edges, 0), np.nextafter(edges, math.inf)),
    ]
    sizes = np.concatenate(sizes).astype(dtype)
    return np.concatenate([landmarks(dtype), sizes, -sizes])


def eager(op, *arrays):
    return np.array([op.forward(*row) for row in zip(*(x.tolist() for x in arrays), strict=True)])


def assert_within(ulps, got, exact, x):
    with np.errstate(all="ignore"):
        want = exact.astype(got.dtype)
        spacing = np.spacing(np.minimum(abs(want), np.finfo(got.dtype).max / 2))
        close = (abs(got - exact) / spacing <= ulps) & np.isfinite(want) | (got == want)
    right = close & (np.signbit(got) == np.signbit(want)) | np.isnan(got) & np.isnan(want)
    assert right.all(), list(zip(x[~right], got[~right], want[~right], strict=True))[:5]


@each_dtype
@pytest.mark.parametrize("name", NAMES)
def test_functions_match_the_eager_ones_at_every_width_fused_or_not(name, dtype):
    x = samples(dtype)
    exact = eager(ops.BUILT_IN[name], x)
    for lanes, fused in [*((2**k, True) for k in range(6)), (1, False), (4, False)]:
        assert_within(4, run(getattr(vector_math, name), lanes, x, fused=fused), exact, x)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="pretends to be an older x86")
@each_dtype
def test_a_processor_without_avx_needs_no_missing_symbol(dtype, monkeypatch):
    old = native.Processor(native.host().triple, "x86-64", "")
    monkeypatch.setattr(native, "host", lambda: old)
    monkeypatch.setattr(native, "_alive", {})
    x = samples(dtype, 100)
    for name in NAMES:
        assert_within(4, run(getattr(vector_math, name), 8, x), eager(ops.BUILT_IN[name], x), x)


@each_dtype
@pytest.mark.parametrize(
    ("name", "x", "y"),
    [
        *[("exp", 0, 1), ("exp", -1000, 0), ("expm1", -50, -1), ("log", 1, 0), ("cos", 0, 1)],
        *[("sin", math.pi / 2, 1), ("cos", math.pi, -1), ("tanh", 400, 1), ("tanh", -25, -1)],
        *[("sigmoid", 0, 0.5), ("sigmoid", -1000, 0), ("sigmoid", 50, 1), ("softplus", 99, 99)],
    ],
)
def test_well_known_values_are_exact(name, x, y, dtype):
    assert run(getattr(vector_math, name), 4, np.array([x], dtype)) == y


@each_dtype
@pytest.mark.parametrize("name", ["sin", "cos", "tanh", "sigmoid"])
def test_bounded_functions_never_pass_one(name, dtype):
    assert np.nanmax(abs(run(getattr(vector_math, name), 8, samples(dtype)))) <= 1


@each_dtype
def test_a_huge_angle_does_not_change_the_lanes_beside_it(dtype):
    x = np.linspace(-9, 9, 400, dtype=dtype)
    mixed = np.where(np.arange(400) % 4, x, dtype(1e30))
    alone, beside = run(vector_math.sin, 4, x), run(vector_math.sin, 4, mixed)
    assert (alone == beside)[x == mixed].all()


@each_dtype
@pytest.mark.parametrize("name", sorted(IN_LANES.keys() - {"lgamma"}))
def test_c_functions_match_the_eager_ones_alone_and_in_lanes(name, dtype):
    x = samples(dtype, 500)
    arrays = [x]
    if name in ("pow", "atan2", "hypot"):
        pairs = np.meshgrid(landmarks(dtype), landmarks(dtype))
        arrays = [np.append(pairs[0], x), np.append(pairs[1], np.roll(x, 150))]
    exact = eager(ops.BUILT_IN["arc" + name[1:] if name[0] == "a" else name], *arrays)
    for lanes, fused in [(1, True), (8, True), (4, False)]:
        got = run(lambda *xs: instructions.c_maths(name, *xs), lanes, *arrays, fused=fused)
        assert_within(2 if lanes == 1 else 5, got, exact, arrays[0])


@each_dtype
def test_whole_powers_and_their_roots_are_exact(dtype):
    x, y = np.array([(x, y) for x in range(1, 21) for y in range(6)], dtype).T.copy()
    assert (run(IN_LANES["pow"], 8, x, y) == x.astype(int) ** y.astype(int)).all()
    assert (run(IN_LANES["pow"], 8, x**4, 0 * x + 0.25) == x).all()


@each_dtype
def test_lgamma_in_lanes(dtype):
    x = np.concatenate([np.arange(1, 300) / 8, np.geomspace(1e-35, 1e35, 99), [-2.5]]).astype(dtype)
    got, tolerance = run(IN_LANES["lgamma"], 8, x), 4 * np.finfo(dtype).eps
    np.testing.assert_allclose(got, [*map(math.lgamma, x)], rtol=tolerance, atol=1e-14)
    assert (got[(x == 1) | (x == 2)] == 0).all()


def test_an_unknown_c_function_is_refused_before_it_reaches_the_linker():
    with pytest.raises(ValueError, match="has no function arctan"):
        run(lambda x: vector_math.libm("arctan", x), 1, np.ones(1))


@each_dtype
@pytest.mark.parametrize(
    "n",
    [
        *[0, 1, 2, 3, 7, 16, 17, -1, -2, -3, -16, -17, 0.5, 1.5, 2.5, -0.5, -1.5, -7.5],
        *[1 / 3, -0.1, 2**24 + 1, 1e300, 1e-300, math.inf, -math.inf, math.nan],
    ],
)
def test_constant_powers_match_pow(n, dtype):
    x, n = samples(dtype, 500), literal(n, np.dtype(dtype)).value
    exact = eager(ops.POWER, x, np.full(len(x), float(n)))
    ulps = 1 + 1.5 * abs(n) if abs(n) <= 16 else 4
    for lanes in (1, 8):
        assert_within(ulps, run(lambda x: instructions.power(x, n), lanes, x), exact, x)


@pytest.mark.parametrize("n", [2, -3, 16, 0.5, -2.5])
def test_small_powers_do_not_call_pow(n):
    code = Code(kind("double", 4))
    instructions.power(code.parameters[0], n)
    assert "pow" not in code.finish().text
