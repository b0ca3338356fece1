import pytest

import nn

FIT = """
import nn
X, y = [[0.0], [1.0]], [0.0, 1.0]
history = nn.fit(nn.MLP(1, [1]), X, y, epochs=9, callback=lambda epoch, history: epoch == 2)
"""


def test_the_bar_says_why_training_stopped_early(capsys):
    model, data = nn.MLP(1, [1]), ([[0.0], [1.0]], [0.0, 1.0])
    history = nn.fit(model, *data, optimizer=nn.SGD(model, 0), validation=data, patience=2)
    assert history.stopped == "val_loss has not fallen since epoch 1"
    assert f"stopped early: {history.stopped}" in capsys.readouterr().err.split("\r")[-1]
    assert nn.fit(model, *data, progress=False).stopped is None


def test_a_notebook_gets_a_bar_of_its_own_and_nothing_on_stderr():
    nbclient, v4 = pytest.importorskip("nbclient"), pytest.importorskip("nbformat.v4")
    notebook = v4.new_notebook(cells=[v4.new_code_cell(FIT)])
    nbclient.execute(notebook, cwd=nn.__path__[0] + "/..")
    (output,) = notebook.cells[0].outputs
    for part in ('<progress value="3" max="9">', "epoch 3/9", "the callback returned True"):
        assert part in output.data["text/html"]
