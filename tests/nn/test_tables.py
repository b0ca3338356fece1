import copy
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import nn
from engine import values

X = np.array([[1.0, 0, 3], [2, 1, 5], [4, 1, 0], [0, 0, 2]])
Y = np.array([0, 1, 1, 0])
FRAME = pd.DataFrame(X, columns=["age", "member", "visits"], index=[7, 3, 9, 1])


@pytest.fixture(scope="module")
def outcome():
    model = nn.MLP(3, [2], seed=0)
    start = model.parameters().data

    def run(X, y):
        model.parameters().data = start
        history = nn.fit(model, X, y, epochs=2, seed=0, progress=False, validation=(X, y))
        return [*history.val_loss, *history.val_accuracy, *nn.predict(model, X).ravel()]

    return run


@pytest.mark.parametrize(
    ("inputs", "targets"),
    [
        (X.tolist(), Y.tolist()),
        (list(X), tuple(Y == 1)),
        (np.asfortranarray(X), Y.astype(np.uint8)),
        (X.astype(np.float16), Y.astype(">i4")),
        (values(X), values(Y)),
        ([[Decimal(x) for x in row] for row in X], Y),
        (FRAME, pd.Series(Y)),
        (FRAME.astype({"member": bool, "visits": int}), pd.DataFrame({"label": Y})),
        (FRAME.convert_dtypes(), pd.Series(Y, dtype="Int64")),
        (FRAME.astype({"member": "category"}), pd.Series(Y, dtype="category")),
        (pd.Series(list(X)), Y),
    ],
)
def test_data_in_any_form_trains_and_predicts_like_an_array(outcome, inputs, targets):
    assert outcome(inputs, targets) == pytest.approx(outcome(X, Y), abs=1e-12)


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ([[1, 2, 3]] * 3 + [[1, 2]], "rows of X differ in length"),
        ([([1, 2], 3)] * 4, r"Pad sequences .* jit\(f\)\.mean"),
        ([[1, 2, 3]] * 3 + [[1, "?", 3]], r"'\?' in row 3, column 1"),
        ([[1, 2, 3]] * 3 + [[1, 2, None]], "None in row 3, column 2"),
        (FRAME.assign(member=list("abab")), "'a' in row 0, column 'member'"),
        (FRAME.assign(age=[1, 2, np.nan, 4]), "NaN in row 2, column 'age'"),
        (FRAME.assign(age=pd.array([1, None, 2, 3])), "NaN in row 1, column 'age'"),
        (FRAME.assign(age=pd.Timestamp(0)), "column 'age', which is not a number"),
        (X.astype("m8[ns]"), "not a number"),
        (X * 1j, "not a number"),
        (np.ma.masked_equal(X, 5), "masked"),
        (iter(X), "a row for each sample"),
    ],
)
def test_an_entry_that_is_no_number_is_named(outcome, inputs, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        outcome(inputs, Y)


def test_the_training_columns_in_another_order_are_refused():
    model, swapped = nn.MLP(3, [2]), FRAME[["age", "visits", "member"]]
    cause = "'visits', 'member' where the training data has 'age', 'member', 'visits'"
    with pytest.raises(ValueError, match=cause):
        nn.fit(model, FRAME, Y, validation=(swapped, Y), progress=False)
    nn.fit(model, FRAME, Y, progress=False)
    with pytest.raises(ValueError, match=cause):
        nn.predict(model, swapped)


@pytest.mark.parametrize("names", ["x age member", "age member", "age member visits id"])
def test_other_columns_are_refused_by_copies_and_saved_models_too(names, tmp_path):
    model = nn.MLP(3, [2])
    nn.fit(model, FRAME, Y, epochs=1, progress=False)
    nn.save(model, tmp_path / "model")
    other = pd.DataFrame(1.0, index=[0], columns=names.split())
    into = nn.load(tmp_path / "model", into=nn.MLP(3, [2]))
    for twin in (model, copy.deepcopy(model), nn.load(tmp_path / "model"), into):
        for data in (other, [other.iloc[0]]):
            with pytest.raises(ValueError, match="training data has 'age', 'member', 'visits'"):
                nn.predict(twin, data)
    assert np.array_equal(nn.predict(model, pd.DataFrame(X)), nn.predict(model, FRAME))
    with pytest.raises(ValueError, match="same order"):
        nn.fit(model, FRAME[["member", "age", "visits"]], Y, progress=False)


def test_targets_with_the_same_index_in_another_order_are_refused():
    labels = pd.Series(Y, index=FRAME.index).sort_index()
    with pytest.raises(ValueError, match=r"y\.loc\[X\.index\]"):
        nn.fit(nn.MLP(3, [2]), FRAME, labels, progress=False)
    nn.fit(nn.MLP(3, [2]), FRAME, labels.loc[FRAME.index], epochs=1, progress=False)


def test_masked_entries_are_refused_by_every_route():
    model, rows, labels = nn.MLP(3, [2]), np.ma.masked_equal(X, 5), np.ma.masked_equal(Y, 1)
    for call in [
        lambda: nn.predict(model, rows),
        lambda: nn.predict(model, list(rows)),
        lambda: nn.fit(model, X, labels),
        lambda: nn.fit(model, X, list(labels)),
        lambda: nn.fit(model, X, Y, validation=(rows, Y)),
        lambda: model(rows[1]),
        lambda: model(list(rows[1])),
        lambda: nn.Embedding(2, 2)(labels),
        lambda: nn.mse(values([1, 2, 3]), rows[1]),
        lambda: nn.cross_entropy(rows[1], 0),
        lambda: nn.cross_entropy([0, 1], labels[1]),
        lambda: nn.binary_cross_entropy(np.zeros(4), labels),
    ]:
        with pytest.raises(ValueError, match="masked"):
            call()
    assert np.array_equal(nn.predict(model, np.ma.masked_array(X)), nn.predict(model, X))
