import array
import gc
import random
from collections import OrderedDict, defaultdict, deque
from types import CellType, SimpleNamespace

import numpy as np
import pytest

from engine import Leaves, Value, values
from engine.compiler.runtime.checker import checker
from engine.watching.likeness import ABSENT
from engine.watching.watch import Watch


def watching(container):
    watch = Watch()
    watch.contents(container, "it")
    return watch


def notices(watch, edit):
    unchanged, probed = watch.checker(), checker(watch.facts())
    assert unchanged() is probed() is True and watch.change() is None
    edit()
    assert unchanged() is probed() is checker(watch.facts())() is (watch.change() is None)
    return not unchanged()


def row(n):
    return [Value(1.0) for _ in range(n)]


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        (0.5, float("0.5"), False),
        (10**30, int("1" + "0" * 30), False),
        ("a b", " ".join("ab"), False),
        (float("nan"), float("nan"), False),
        (np.float32(2), np.float32(2), False),
        (1, 1.0, True),
        (1, True, True),
        (0.0, -0.0, True),
        (2.0, Value(2.0), True),
        (Value(2.0), Value(2.0), True),
        (2.0, np.array([2.0, 2.0]), True),
        ([1], [1], True),
    ],
)
def test_only_an_equal_number_or_string_may_take_anothers_place(old, new, changed):
    owner, mapping, cell, entries = SimpleNamespace(x=old), {"x": old}, CellType(old), [old]
    for record, edit in [
        (lambda w: w.attribute(owner, "x"), lambda: setattr(owner, "x", new)),
        (lambda w: w.item(mapping, "x"), lambda: mapping.update(x=new)),
        (lambda w: w.cell(cell), lambda: setattr(cell, "cell_contents", new)),
        (lambda w: w.contents(entries), lambda: entries.__setitem__(0, new)),
    ]:
        record(watch := Watch())
        assert notices(watch, edit) is changed


def test_absence_is_watched_both_ways():
    class Slotted:
        __slots__ = ("x",)

    for owner in (Slotted(), SimpleNamespace(), type("Empty", (), {})):
        assert (watch := Watch()).attribute(owner, "x") is ABSENT
        assert notices(watch, lambda owner=owner: setattr(owner, "x", 1))
        assert (watch := Watch()).attribute(owner, "x") == 1
        assert notices(watch, lambda owner=owner: delattr(owner, "x"))
    (watch := Watch()).cell(cell := CellType())
    assert notices(watch, lambda: setattr(cell, "cell_contents", None))


def test_checking_puts_nothing_back_into_a_defaultdict():
    counts = defaultdict(int, a=0)
    (watch := Watch()).item(counts, "a")
    assert notices(watch, counts.clear) and not counts


@pytest.mark.parametrize(
    ("container", "edit"),
    [
        ([1, 2], list.reverse),
        ([0.0] * 50, lambda x: x.__setitem__(30, -0.0)),
        ([2.0] * 50, lambda x: x.__setitem__(30, Value(2.0))),
        ([], lambda x: x.append(1)),
        ({"a": 1}, lambda x: x.update(b=x.pop("a"))),
        ({"a": Value(1.0)}, lambda x: x.update(a=Value(1.0))),
        (dict(enumerate(row(30))), lambda x: x.update({7: Value(1.0)})),
        (OrderedDict(enumerate(row(30))), lambda x: x.update({7: Value(1.0)})),
        (row(100), lambda x: x.__setitem__(50, Value(1.0))),
        (OrderedDict(a=1, b=1), lambda x: x.move_to_end("a")),
        ({1, 2}, lambda x: x.add(3)),
        (deque([1, 2]), deque.rotate),
        (bytearray(b"ab"), bytearray.reverse),
        (array.array("d", [1, 2]), lambda x: x.append(3)),
        (np.zeros(3), lambda x: x.fill(-0.0)),
        (np.zeros(4), lambda x: x.resize(2, 2, refcheck=False)),
        (np.zeros(9000), lambda x: x.put(8999, 1)),
        (np.zeros((90, 90), order="F"), lambda x: x.put(17, 1)),
        (np.zeros(9000)[::3], lambda x: x.put(17, 1)),
        (np.zeros(900, "datetime64[s]"), lambda x: x.fill(1)),
        (values(np.ones(3)), lambda x: x.put(1, Value(1.0))),
        (values(np.ones(3000)), lambda x: x.put(1, Value(1.0))),
        (row(100), lambda x: x.__setitem__(50, 1.0)),
        ([row(20), row(20)], lambda x: x.__setitem__(1, np.array(row(20)))),
        (Leaves(row(5)), Leaves.reverse),
    ],
)
def test_an_edit_in_place_is_noticed(container, edit):
    watch = watching(container)
    assert notices(watch, lambda: edit(container))
    assert watch.change() == "it changed"


def test_the_data_of_values_is_not_watched():
    for container in (row(3), Leaves(row(3)), values([1, 2])):
        assert not notices(watching(container), lambda c=container: setattr(c[0], "data", 7))


def test_an_edit_to_other_leaves_is_no_change_and_hides_none():
    ours, other = Leaves(row(3)), Leaves(row(3))
    unchanged = watching(ours).checker()
    other.pop()
    assert unchanged() and unchanged()
    ours[0] = Value(1.0)
    assert not unchanged() and not unchanged()


def test_the_checker_agrees_with_a_plain_comparison_after_random_edits():
    rng = random.Random(0)
    pool = [*row(3), 0.0, -0.0, 1.5, 2.5, "a", None, (1,), np.zeros(2)]
    for _ in range(60):
        kinds = rng.sample(pool, rng.randint(1, 3))
        lists = [rng.choices(kinds, k=rng.choice([1, 30])) for _ in range(rng.choice([2, 500]))]
        watch = Watch()
        for entries in lists:
            watch.contents(entries)
        entries, new = rng.choice(lists), rng.choice(pool)
        expected = entries[-1] is not new
        assert notices(watch, lambda e=entries, x=new: e.__setitem__(-1, x)) is expected


@pytest.mark.parametrize("name", ["own", "shared", "__class__"])
@pytest.mark.parametrize("which", [0, 17, 29])
def test_a_change_to_one_of_many_alike_objects_is_noticed(name, which):
    plain, other = type("Plain", (), {}), type("Other", (), {})
    owners, watch = [plain() for _ in range(30)], Watch()
    for owner in owners:
        owner.own, owner.shared = [], plain
        watch.kind(owner), watch.attribute(owner, "own"), watch.attribute(owner, "shared")
    assert notices(watch, lambda: setattr(owners[which], name, other))


def test_a_watch_and_its_checker_hold_no_cycle():
    watching(Leaves(row(3))).checker()()
    gc.collect()
    watching(Leaves(row(3))).checker()()
    assert gc.collect() == 0
