import math

import numpy as np
import pytest
from scipy import special

import engine
import nn
from engine import Value, value_and_grad, values


def test_losses_have_their_textbook_values():
    assert nn.mse([1, 2], [3, 6]) == 10
    assert nn.cross_entropy([0, math.log(3)], 1) == pytest.approx(-math.log(0.75))
    assert nn.cross_entropy([0, math.log(3)], [0.5, 0.5]) == pytest.approx(math.log(16 / 3) / 2)
    assert nn.binary_cross_entropy(math.log(3), 0) == pytest.approx(math.log(4))
    assert nn.hinge([0.25, 3, 3], [1, 1, -1]) == pytest.approx(4.75 / 3)
    assert nn.softmax is engine.softmax


@pytest.mark.parametrize("seed", range(5))
def test_values_and_gradients_match_pytorch(seed):
    torch = pytest.importorskip("torch")
    functional, generator = torch.nn.functional, np.random.default_rng(seed)
    z, p = generator.normal(size=4) * 5, generator.dirichlet(np.ones(4))
    for ours, theirs, target in [
        (nn.mse, functional.mse_loss, p),
        (nn.cross_entropy, functional.cross_entropy, p),
        (nn.cross_entropy, functional.cross_entropy, seed % 4),
        (nn.binary_cross_entropy, functional.binary_cross_entropy_with_logits, p),
    ]:
        tensor = torch.tensor(z, requires_grad=True)
        expected = theirs(tensor, torch.tensor(target))
        expected.backward()
        value, slope = value_and_grad(lambda z, f=ours, t=target: f(z, t))(z)
        np.testing.assert_allclose([value, *slope], [expected.item(), *tensor.grad], atol=1e-12)


def test_extreme_logits_give_finite_losses_and_slopes():
    logits, z = values([0, 800]), Value(-800)
    loss = nn.cross_entropy(logits, 0) + nn.binary_cross_entropy(z, 1)
    loss.backward()
    assert (loss.data, logits[0].grad, logits[1].grad, z.grad) == (1600, -1, 1, -1)


def test_a_bare_number_matches_one_output():
    assert nn.mse(Value(3), [1]).data == nn.mse([Value(3)], np.array(1)).data == 4


def test_small_integer_types_do_not_wrap_around():
    assert nn.mse(np.uint8(0), np.uint8(200)) == nn.mse(np.uint8([0]), np.uint8([200])) == 40000


def test_a_target_may_be_a_value():
    assert nn.cross_entropy([0, 800], Value(0)) == 800
    assert nn.hinge(0.5, Value(-1)).data == 1.5


@pytest.mark.parametrize("loss", [nn.mse, nn.hinge, nn.binary_cross_entropy])
@pytest.mark.parametrize("shapes", [((3,), ()), ((), (3,)), ((3,), (3, 1)), ((2, 3), (3, 2))])
def test_shapes_are_never_broadcast(loss, shapes):
    with pytest.raises(ValueError, match=r"output has shape .* target has shape"):
        loss(values(np.ones(shapes[0])), np.ones(shapes[1]))


@pytest.mark.parametrize(
    ("loss", "outputs", "good", "bad", "message"),
    [
        (nn.hinge, 1, -1, 0, r"-1 or \+1, not 0"),
        (nn.binary_cross_entropy, 1, 0.3, -1, "from 0 to 1, not -1"),
        (nn.binary_cross_entropy, 2, [0, 1], [0, math.nan], "not nan"),
        (nn.cross_entropy, 3, 2, 3, "from 0 to 2, not 3"),
        (nn.cross_entropy, 3, 0, -1, "from 0 to 2, not -1"),
        (nn.cross_entropy, 3, 1, 0.5, "whole number"),
        (nn.cross_entropy, 3, [0.33] * 3, [1, 1, 0], "add up to 1, not 2"),
        (nn.cross_entropy, 2, [0, 1], [2, -1], "from 0 to 1, not 2"),
    ],
)
def test_wrong_labels_are_refused_singly_and_in_bulk(loss, outputs, good, bad, message):
    with pytest.raises(ValueError, match=message):
        loss(values(np.zeros(outputs)), bad)
    loss.check_targets(np.array([good, good], float), outputs)
    with pytest.raises(ValueError, match=f"{message}.*row 1"):
        loss.check_targets(np.array([good, bad], float), outputs)


@pytest.mark.parametrize(
    ("loss", "outputs", "shape", "message"),
    [
        (nn.mse, 3, (), "For class labels use cross_entropy|target has shape"),
        (nn.cross_entropy, 1, (), "use binary_cross_entropy"),
        (nn.cross_entropy, 3, (1,), "np.ravel"),
        (nn.cross_entropy, 3, (2,), "3 probabilities"),
    ],
)
def test_targets_of_the_wrong_width_are_refused(loss, outputs, shape, message):
    with pytest.raises(ValueError, match=message):
        loss(np.zeros(outputs), np.zeros(shape))
    with pytest.raises(ValueError, match=message):
        loss.check_targets(np.zeros((5, *shape)), outputs)


def test_text_is_no_target():
    with pytest.raises(TypeError, match="not '1'"):
        nn.cross_entropy([0, 1], "1")


def test_correct_marks_rows_and_never_a_nan():
    logits = np.array([[2, 1], [2, 1], [math.nan, 0]])
    for y in (np.array([0.0, 1, 0]), np.eye(2)[[0, 1, 0]]):
        assert nn.cross_entropy.correct(logits, y).tolist() == [True, False, False]
    scores, y = np.array([[0.2], [-1], [0.2], [math.nan]]), np.array([1.0, 0, 0, 0])
    assert nn.binary_cross_entropy.correct(scores, y).tolist() == [True, True, False, False]
    assert nn.hinge.correct(scores, 2 * y[:, None] - 1).tolist() == [True, True, False, False]
    assert not hasattr(nn.mse, "correct")


INF = math.inf


@pytest.mark.parametrize(
    ("loss", "output", "target", "expected", "slopes"),
    [
        (nn.cross_entropy, [-INF, 0, 0], [0, 1, 0], math.log(2), [0, -0.5, 0.5]),
        (nn.cross_entropy, [-INF, 0, 0], 1, math.log(2), [0, -0.5, 0.5]),
        (nn.cross_entropy, [INF, 0, 0], 0, 0, [0, 0, 0]),
        (nn.cross_entropy, [-INF, 0], 0, INF, [-1, 1]),
        (nn.cross_entropy, [40, 0], 0, math.exp(-40), [-math.exp(-40), math.exp(-40)]),
        (nn.binary_cross_entropy, [-INF], [0], 0, [0]),
        (nn.binary_cross_entropy, [INF], [1], 0, [0]),
        (nn.binary_cross_entropy, [INF], [0], INF, [1]),
        (nn.binary_cross_entropy, [40], [1], math.exp(-40), [-math.exp(-40)]),
        (nn.binary_cross_entropy, [-40], [0], math.exp(-40), [math.exp(-40)]),
    ],
)
def test_losses_are_right_at_and_near_infinity(loss, output, target, expected, slopes):
    assert loss(output, target) == pytest.approx(expected, rel=1e-12, abs=0)
    for route in (value_and_grad(loss), engine.jit(value_and_grad(loss))):
        value, slope = route(np.array(output, float), np.array(target, float))
        np.testing.assert_allclose([value, *slope], [expected, *slopes], rtol=1e-12)


@pytest.mark.parametrize(
    ("loss", "width", "squash", "name"),
    [
        (nn.binary_cross_entropy, 1, engine.sigmoid, "sigmoid"),
        (nn.binary_cross_entropy, 1, lambda z: 1 / (1 + engine.exp(-z)), "sigmoid"),
        (nn.binary_cross_entropy, 1, lambda z: special.expit(z), "expit"),
        (nn.hinge, 1, engine.sigmoid, "sigmoid"),
        (nn.cross_entropy, 3, nn.softmax, "softmax"),
        (nn.cross_entropy, 3, lambda z: np.exp(z) / np.exp(z).sum(), "softmax"),
        (nn.cross_entropy, 3, lambda z: [v.sigmoid() for v in z], "sigmoid"),
    ],
)
def test_probabilities_in_the_place_of_logits_are_refused(loss, width, squash, name):
    model = nn.Sequential(nn.Layer(2, width, nonlin=False), squash)
    with pytest.raises(ValueError, match=f"logits.*output of {name}"):
        loss(model([1, 2]), 1)
    with pytest.raises(ValueError, match=f"logits.*output of {name}"):
        nn.fit(model, [[1, 2]], [1], loss, progress=False)
    assert loss(model[0]([1, 2]), 1).data >= 0


@pytest.mark.parametrize("loss", [nn.mse, nn.binary_cross_entropy, nn.hinge])
@pytest.mark.parametrize("shape", [(4,), (4, 3)])
def test_a_compiled_loss_takes_the_entries_that_a_mask_picks(loss, shape):
    rng = np.random.default_rng(0)
    outputs, targets = rng.normal(size=(3, *shape)), np.ones((3, *shape))
    masks = np.array([[1, 0, 1, 1], [0, 0, 1, 0], [1, 1, 1, 1]], bool)
    masked = value_and_grad(lambda y, t, mask: loss(y[mask], t[mask]))
    plain = zip(*map(masked, outputs, targets, masks), strict=True)
    for found, wanted in zip(engine.jit(masked).map(outputs, targets, masks), plain, strict=True):
        np.testing.assert_allclose(found, wanted)


def test_compiled_cross_entropy_takes_the_classes_that_a_mask_allows():
    legal = engine.jit(lambda z, label: nn.cross_entropy(z[z != 5], label))
    assert legal(np.array([0, 5, math.log(3)]), 1) == pytest.approx(-math.log(0.75))
    with pytest.raises(IndexError, match="0 to 1"):
        legal(np.array([0.0, 5, 1]), 2)
