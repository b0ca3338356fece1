"""Each layer, given PyTorch's weights, has its outputs and gradients, eager and compiled."""

from operator import attrgetter

import numpy as np
import pytest

import engine
import nn
from engine import floats, values

CAUSAL = np.triu(np.ones((3, 3), bool), 1)
SAME = [(3, 4)] * 3

# The layer, its arguments and options, the shapes of its inputs, and the options of the call.
CASES = [
    ("Linear", (3, 2), {}, [(3,)], {}),
    ("Linear", (3, 2), {"bias": False}, [(2, 4, 3)], {}),
    ("Conv2d", (2, 3, 3), {"padding": 1}, [(2, 4, 5)], {}),
    ("Conv2d", (2, 2, (2, 3), (2, 1), (1, 0), (2, 1)), {"bias": False}, [(2, 5, 4)], {}),
    ("Conv2d", (4, 2, 2), {"groups": 2, "padding": "same"}, [(4, 3, 3)], {}),
    ("Conv2d", (1, 1, 3), {"padding": 1, "padding_mode": "circular"}, [(1, 3, 4)], {}),
    ("MaxPool2d", (2,), {}, [(2, 5, 4)], {}),
    ("MaxPool2d", (3, 2, 1), {"ceil_mode": True}, [(1, 6, 5)], {}),
    ("AvgPool2d", (2,), {}, [(2, 5, 4)], {}),
    ("AvgPool2d", (3, 2, 1, True), {}, [(1, 6, 5)], {}),
    ("AvgPool2d", (3, 2, 1), {"count_include_pad": False}, [(1, 6, 5)], {}),
    ("Dropout", (0.5,), {}, [(2, 3)], {}),
    ("LayerNorm", (4,), {}, [(2, 4)], {}),
    ("LayerNorm", ((2, 3), 0.1, False), {}, [(2, 3)], {}),
    ("BatchNorm1d", (3,), {}, [(3,)], {}),
    ("BatchNorm1d", (3,), {"affine": False}, [(3, 2)], {}),
    ("BatchNorm2d", (2,), {}, [(2, 3, 3)], {}),
    ("RNN", (2, 3), {}, [(12, 2)], {}),
    ("RNN", (2, 3, 2, "relu", False), {}, [(3, 2), (2, 3)], {}),
    ("GRU", (2, 3), {}, [(12, 2), (1, 3)], {}),
    ("LSTM", (2, 3), {}, [(12, 2)], {}),
    ("LSTM", (2, 2, 2), {"bidirectional": True, "dropout": 0.5}, [(3, 2)], {}),
    ("MultiheadAttention", (4, 2), {}, SAME, {"attn_mask": CAUSAL, "is_causal": True}),
    ("MultiheadAttention", (4, 2), {}, SAME, {"key_padding_mask": CAUSAL[1]}),
    (
        "MultiheadAttention",
        (4, 2),
        {"bias": False, "kdim": 3, "vdim": 2},
        [(2, 4), (3, 3), (3, 2)],
        {"attn_mask": np.arange(12.0).reshape(2, 2, 3), "average_attn_weights": False},
    ),
]
each_case = pytest.mark.parametrize(
    ("name", "arguments", "options", "shapes", "call"), CASES, ids=[case[0] for case in CASES]
)


def parts(result):
    return [x for part in result for x in parts(part)] if isinstance(result, tuple) else [result]


def total(result, convert=lambda x: x):
    sizes = [(part.reshape(-1), int(np.prod(part.shape))) for part in parts(result)]
    return sum((part * convert(np.cos(np.arange(size)))).sum() for part, size in sizes)


def drawn(shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape) for shape in shapes]


@each_case
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_outputs_and_gradients_are_pytorchs(name, arguments, options, shapes, call, tmp_path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file, save_file

    torch.manual_seed(0)
    theirs = getattr(torch.nn, name)(*arguments, **options).double().eval()
    for tensor in theirs.state_dict().values():
        if tensor.is_floating_point():
            tensor.add_(torch.rand(tensor.shape) / 4)
    save_file(theirs.state_dict(), tmp_path / "theirs")
    ours = nn.load(tmp_path / "theirs", into=getattr(nn, name)(*arguments, **options)).eval()
    nn.save(ours, tmp_path / "ours")
    theirs.load_state_dict(load_file(tmp_path / "ours"), strict=True)

    tensors = [torch.tensor(x, requires_grad=True) for x in drawn(shapes)]
    masks = {key: torch.tensor(x) if np.ndim(x) else x for key, x in call.items()}
    expected = theirs(tensors[0][None])[0] if "Batch" in name else theirs(*tensors, **masks)
    total(expected, torch.tensor).backward()

    def run(*inputs):
        return ours(*inputs, **call)

    for route in (run, engine.jit(run)):
        ours.zero_grad()
        result = route(*(inputs := [values(x) for x in drawn(shapes)]))
        total(result).backward()
        for found, wanted in zip(parts(result), parts(expected), strict=True):
            np.testing.assert_allclose(floats(found), wanted.detach(), atol=1e-12, strict=True)
        for leaves, tensor in zip(inputs, tensors, strict=True):
            np.testing.assert_allclose(leaves.grad, tensor.grad, atol=1e-11)
        for key, tensor in theirs.named_parameters():
            np.testing.assert_allclose(attrgetter(key)(ours).grad, tensor.grad, atol=1e-11)


@each_case
def test_a_layer_is_rebuilt_from_its_file(name, arguments, options, shapes, call, tmp_path):
    layer = getattr(nn, name)(*arguments, **options, seed=1, dtype="float32")
    nn.save(layer, tmp_path / "layer")
    loaded = nn.load(tmp_path / "layer")
    assert (repr(loaded), loaded.training) == (repr(layer), False)
    results = [model(*drawn(shapes), **call) for model in (layer.eval(), loaded)]
    assert floats(total(results[0])) == floats(total(results[1]))


@pytest.mark.parametrize("case", {case[0]: case for case in CASES}.values(), ids=lambda c: c[0])
def test_a_layer_passes_gradcheck_and_can_be_stepped_through(case):
    name, arguments, options, shapes, call = case
    layer, (first, *rest) = getattr(nn, name)(*arguments, **options, seed=0).eval(), drawn(shapes)
    first = first[:4]  # a few steps of a sequence will do
    assert engine.gradcheck(lambda x: total(layer(x, *rest, **call)), first)
    assert "Step" in engine.walk(total(layer(values(first), *rest, **call)))._repr_html_()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Linear(3, 2)([1, 2]), r"Linear .* \(\.\.\., 3\), not \(2,\)"),
        (lambda: nn.Conv2d(1, 2, 3)(np.ones((5, 5))), r"\(1, height, width\), not \(5, 5\)"),
        (lambda: nn.Conv2d(1, 2, 3)(np.ones((4, 1, 5, 5))), r"\(4, 1, 5, 5\).*nn\.predict"),
        (lambda: nn.MaxPool2d(3)(np.ones((1, 2, 5))), r"\(3, 3\) .* \(1, 2, 5\)"),
        (lambda: nn.LayerNorm((2, 3))([1, 2, 3]), r"\(\.\.\., 2, 3\), not \(3,\)"),
        (lambda: nn.BatchNorm1d(3)([1, 2]), r"\(3\), not \(2,\)"),
        (lambda: nn.BatchNorm1d(3)(np.ones((8, 3))), r"\(3\), not \(8, 3\).*nn\.predict"),
        (lambda: nn.Linear(3, 2)(nn.GRU(2, 3)(np.ones((4, 2)))), r"a pair.*\[0\]"),
        (lambda: nn.predict(nn.Sequential(nn.LSTM(1, 1), nn.Linear(1, 1)), [[[1]]]), "a pair"),
        (lambda: type("Habit", (nn.Linear,), {"forward": abs}), "rename it __call__"),
        (lambda: nn.Sequential(nn.Dropout), "not <class"),
        (lambda: nn.GRU(2, 3)(np.ones((0, 2))), r"\(steps, 2\), not \(0, 2\)"),
        (lambda: nn.RNN(2, 3)(np.ones((4, 2)), np.ones(3)), r"state .* \(1, 3\), not \(3,\)"),
        (lambda: nn.LSTM(2, 3)(np.ones((4, 2)), np.ones((1, 3))), "a pair"),
        (lambda: nn.MultiheadAttention(4, 2)(*drawn([(3, 4)] * 2 + [(2, 4)])), r"\(3, 4\), not"),
        (lambda: nn.MultiheadAttention(4, 2)(*drawn(SAME), attn_mask=1 * CAUSAL), "integers"),
        (lambda: nn.Linear(2, 2)([1, "2"]), "not '2'"),
        (lambda: nn.MultiheadAttention(5, 2), "must divide"),
        (lambda: nn.Conv2d(1, 1, 0), "kernel_size must be"),
        (lambda: nn.Conv2d(1, 1, 3, 2, "same"), "stride of 1"),
        (lambda: nn.Dropout(1.5), "from 0 to 1"),
        (lambda: nn.Linear(10**5, 10**5), "at most"),
    ],
)
def test_a_mistake_is_named_with_both_shapes(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("seed", range(40))
def test_pools_have_pytorchs_windows_at_any_size(seed):
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(seed)
    size, stride = rng.integers(1, 5, (2, 2)).tolist()
    arguments = size, stride, [int(rng.integers(k // 2 + 1)) for k in size]
    x = rng.normal(size=(1, *rng.integers(4, 9, 2)))
    for name, more in (("MaxPool2d", {}), ("AvgPool2d", {"count_include_pad": seed % 4 < 2})):
        ours, theirs = (
            getattr(library, name)(*arguments, ceil_mode=seed % 2 == 0, **more)
            for library in (nn, torch.nn)
        )
        np.testing.assert_allclose(ours(x), theirs(torch.tensor(x)), atol=1e-14, strict=True)


@pytest.mark.parametrize("options", [(2,), (3, 2, 1), ((1, 5), 1)])
def test_max_pooling_gives_a_tie_to_the_first_entry(options):
    torch = pytest.importorskip("torch")
    x = np.random.default_rng(0).integers(0, 2, (2, 4, 6)).astype(float)
    theirs = torch.tensor(x, requires_grad=True)
    torch.nn.MaxPool2d(*options)(theirs).sum().backward()
    pool = nn.MaxPool2d(*options)
    slope = engine.grad(lambda x: pool(x).sum())
    assert slope(x).tolist() == engine.jit(slope)(x).tolist() == theirs.grad.tolist()
    x[0, 1, 1] = np.nan
    np.testing.assert_array_equal(pool(x), torch.nn.MaxPool2d(*options)(torch.tensor(x)))


def test_compiled_attention_over_the_unpadded_positions_equals_masking_the_padding():
    layer, X = nn.MultiheadAttention(4, 2, seed=0), np.random.default_rng(0).normal(size=(3, 5, 4))
    lengths, found = np.array([5, 1, 3]), []

    def cut(x, n):
        return (layer(x[:n], x[:n], x[:n])[0] ** 2).sum()

    def masked(x, n):
        return (layer(x, x, x, key_padding_mask=np.arange(5) >= n)[0][:n] ** 2).sum()

    for loss in (engine.jit(cut).mean(X, lengths), sum(map(masked, X, lengths)) / 3):
        layer.zero_grad()
        loss.backward()
        found.append([loss.data, *layer.parameters().grad])
    np.testing.assert_allclose(*found, atol=1e-12)
