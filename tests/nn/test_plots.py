import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure

import nn

X = np.array([[-2.0, -1], [-1, 1], [3, -1], [4, 1]])


@pytest.fixture
def ax():
    return Figure().subplots()


def test_importing_nn_does_not_load_matplotlib():
    code = "import sys, nn; sys.exit('matplotlib' in sys.modules)"
    assert (
        subprocess.run([sys.executable, "-c", code], cwd=Path(nn.__file__).parents[1]).returncode
        == 0
    )


def test_the_loss_curve_shows_training_and_validation_by_epoch(ax):
    nn.plot_loss(SimpleNamespace(loss=[3.0, 2.0], val_loss=[4.0, 3.5]), ax=ax)
    curves = {line.get_label(): line.get_xydata().tolist() for line in ax.lines}
    assert curves == {"training": [[1, 3], [2, 2]], "validation": [[1, 4], [2, 3.5]]}


def test_a_list_of_losses_is_one_curve_and_an_empty_one_is_refused(ax):
    assert len(nn.plot_loss([3.0, 2.0], ax=ax).lines) == 1
    with pytest.raises(ValueError, match="empty"):
        nn.plot_loss(SimpleNamespace(loss=[], val_loss=[]), ax=ax)


@pytest.mark.parametrize(
    ("activation", "weights", "y", "options", "where"),
    [
        (None, [1, 0, -1], [-1, -1, 1, 1], {}, 1),
        (None, [1, 0, -1], [0, 0, 1, 1], {}, 1),  # a logit
        (None, [0.2, 0, 0.3], [0, 0, 1, 1], {}, 1),  # fitted to the labels themselves
        ("sigmoid", [1, 0, -1], [0, 0, 1, 1], {}, 1),
        (None, [1, 0, -1], [0, 0, 1, 1], {"threshold": 1}, 2),
        (None, [0, 0, 2, 1, 0, 0], np.eye(2)[[0, 0, 1, 1]], {}, 2),
    ],
)
def test_the_boundary_lies_where_the_class_changes(activation, weights, y, options, where, ax):
    model = nn.Layer(2, len(weights) // 3, activation=activation)
    model.parameters().data = weights
    nn.plot_boundary(model, X, y, ax=ax, **options)
    lines = [c for c in ax.collections if getattr(c, "filled", None) is False]
    across = np.concatenate([path.vertices[:, 0] for c in lines for path in c.get_paths()])
    np.testing.assert_allclose(across, where, atol=1e-3)
    assert len(ax.get_legend().texts) == 2


@pytest.mark.parametrize(
    ("points", "y", "message"),
    [
        (np.ones((4, 3)), [0, 0, 1, 1], "two features"),
        (X, [0, 1], "4 rows"),
        (X * np.nan, [0, 0, 1, 1], "NaN"),
        (X, [1, 1, 2, 2], "not 2"),
    ],
)
def test_data_that_has_no_boundary_is_refused(points, y, message, ax):
    with pytest.raises(ValueError, match=message):
        nn.plot_boundary(nn.Layer(2, 1), points, y, ax=ax)
