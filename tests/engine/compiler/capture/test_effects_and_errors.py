"""`jit(f)` means `f` in types, errors and effects, or is refused before anything changes."""

import collections
import contextlib
import math
import traceback
from types import SimpleNamespace

import numpy as np
import pytest

import engine
from engine import TraceError, Value, floats, grad, jit, value_and_grad, values


def same(f, *args):
    assert repr(jit(f)(*args)) == repr(f(*args))


def test_a_list_stays_a_list_and_bools_stay_bools():
    f = jit(lambda x: sum(x + [1.0]) + len(x + [1.0]))  # noqa: RUF005
    assert f.map([[1.0, 2.0], [3.0, 4.0]]).tolist() == [7, 11]
    assert f.map([[1.0] * 20]).tolist() == [42]
    assert jit(lambda m: (m + m).sum()).map(np.ones((2, 3), bool)).tolist() == [3, 3]


def test_float32_begins_only_where_a_number_meets_a_weight():
    w = values([0.5], dtype="float32")
    f = jit(lambda t, i, j: (w[0] * (t - 1_700_000_000), i == j, i))
    y, equal, i = f(1_700_000_030.0, 20_000_001, 20_000_000)
    assert (y.data, equal, i, type(i)) == (15, False, 20_000_001, int)
    assert floats(f.map([1_700_000_030.0], [1], [1])[0]).tolist() == [15]


@pytest.mark.parametrize("x", [2.5, 3, np.float32(2), np.uint8([200, 100]), np.array([2.0, 1])])
def test_code_that_asks_for_a_type_takes_the_plain_path(x):
    same(lambda x: (isinstance(x, float), isinstance(x, int), type(x).__name__, np.isscalar(x)), x)
    same(lambda x: x / 255 if getattr(x, "dtype", None) == np.uint8 else x + x, x)


@pytest.mark.parametrize("kind", [float, np.float64, np.float32, Value])
def test_round_to_digits_is_pythons_or_numpys_as_the_number_is(kind):
    for x, digits in [(0.15, 1), (0.35, 1), (2.675, 2), (25.0, -1)]:
        same(lambda x, digits: round(x, digits), kind(x), digits)


def test_round_to_digits_in_loops_and_at_the_ends():
    same(lambda xs: [round(float(x), 1) for x in xs], np.arange(500) / 100)
    same(lambda n: (round(0.15, n), round(np.float64(0.15), n), round(35, -n)), 1)
    same(lambda x, m: (round(x, 3), round(m, -1), round(m, 2)), 1e308, 35)
    assert jit(grad(lambda x: x * round(x, 1)))(0.15) == 0.1


def test_integers_and_bools_have_their_own_arithmetic():
    same(lambda m: (~m, m // -2, m % -3, m << 2, m**2, m / 2, abs(m), -m & 6), 7)
    same(lambda m: (~m, m // -2, m % 3, m * m, m.sum(), m.max()), np.array([7, -5]))
    same(lambda x, y: (x > 0) @ (y > 0), np.ones(2), np.ones(2))
    same(lambda x: (x + x, ~(x > 100)), np.uint8([200, 3]))
    same(lambda x: (round(x), int(x), math.floor(x), x // 1, x % 1), -2.5)
    with pytest.raises(TraceError, match="integer past"):
        jit(lambda n: n * n)(2**40)
    with pytest.raises(ZeroDivisionError):
        jit(lambda n: 1 // n)(0)


def test_an_error_that_the_function_would_catch_is_never_ignored():
    def inverse(x):
        try:
            return 1 / x
        except ZeroDivisionError:
            return 0.0

    def root(x):
        with contextlib.suppress(ValueError):
            return math.sqrt(x)
        return -1.0

    assert (jit(inverse)(4.0), jit(root)(4.0)) == (0.25, 2)
    for f, x in ((inverse, 0.0), (root, -4.0)):
        with pytest.raises(TraceError, match="handler at test_effects"):
            jit(f)(x)


def test_a_refusal_cannot_be_caught_and_turned_into_a_penalty():
    def f(x):
        try:
            return np.fft.fft(x).sum()
        except TypeError:
            return 1e9

    with pytest.raises(TraceError, match="fft"):
        jit(value_and_grad(f))(np.ones(2))


def test_text_with_a_traced_number_can_be_printed_but_not_returned(capsys):
    assert jit(lambda x: print(f"x is {x:.2f}", x) or x)(1.0) == 1
    assert "x is <traced" in capsys.readouterr().out
    for f in (lambda x: f"{x}", lambda x: len(str(x)), lambda x: x if f"{x}" == "1.0" else 0):
        with pytest.raises(TraceError, match="text"):
            jit(f)(1.0)


def test_the_users_error_is_raised_at_the_call_where_it_applies():
    class TooCold(Exception):
        pass

    def f(xs):
        assert xs[0] > 0, "the first must be positive"
        for k, x in enumerate(xs):
            if x < -1:
                raise TooCold(f"entry {k} is {x:.1f}")
        return xs.sum()

    fast, xs = jit(f), np.ones(20)
    assert fast(xs) == 20
    xs[13] = -2.25
    with pytest.raises(TooCold, match=r"^entry 13 is -2\.2$") as caught:
        fast(xs)
    assert "raise TooCold" in "".join(traceback.format_exception(caught.value))
    with pytest.raises(AssertionError, match="must be positive"):
        fast(-xs)
    assert fast.trace_count == 1


def test_a_traced_index_outside_its_table_raises():
    f = jit(lambda a, i: a[i] + [1.0, 2.0, 3.0][i])
    assert f(np.arange(3.0), -1) == 5
    for i in (3, -4, 2**50):
        with pytest.raises(IndexError, match=str(i)):
            f(np.arange(3.0), i)


def test_a_variable_that_one_side_leaves_unset_raises_as_in_python():
    def f(x):
        if x > 0:
            y = x
        return y

    fast = jit(f)
    assert fast(2.0) == 2
    with pytest.raises(UnboundLocalError):
        fast(-2.0)


def test_a_traceback_shows_the_users_own_lines():
    def f(x):
        for _ in range(2):
            x = x + {}["missing"]

    with pytest.raises(KeyError) as caught:
        jit(f)(1.0)
    frames = traceback.extract_tb(caught.value.__traceback__)
    assert ("f", 'x = x + {}["missing"]') in [(frame.name, frame.line) for frame in frames]


def test_assignments_and_appends_happen_at_every_call():
    w, model, log = Value(2.0), SimpleNamespace(total=0.0, calls=0, mean=np.zeros(2)), []

    def f(x):
        model.h = w * x
        model.total += x
        model.calls += 1
        model.mean *= 0.5
        model.mean[1] += x
        log.append((x, "ran"))
        return model.h * 2

    fast = jit(f)
    assert [fast(x).data for x in (1.0, 2.0, 3.0, 4.0)] == [4, 8, 12, 16]
    assert (model.h.data, model.total, model.calls) == (8, 10, 4)
    assert model.mean.tolist() == [0, 6.125]
    assert log == [(x, "ran") for x in (1.0, 2.0, 3.0, 4.0)]
    assert fast.trace_count <= 2
    fast.map([1.0, 1.0])
    assert (model.total, model.calls, len(log)) == (12, 6, 6)


def test_a_global_that_a_branch_changes_is_state():
    best = math.inf

    def f(x):
        nonlocal best
        if x < best:
            best = x
        return best

    fast = jit(f)
    assert [fast(x) for x in (3.0, 5.0, 1.0, 2.0)] == [3, 3, 1, 1]
    assert (best, fast.trace_count) == (1, 1)


def test_a_failed_trace_leaves_nothing_behind():
    model, log = SimpleNamespace(h=1.0, a=np.ones(2)), []

    def f(x):
        model.h, model.new, model.a[0] = x, x, x
        log.append(x)
        return {x: 1}

    with pytest.raises(TraceError, match="dict or set"):
        jit(f)(3.0)
    assert (vars(model).keys(), model.h, model.a.tolist(), log) == ({"h", "a"}, 1, [1, 1], [])


def test_a_function_with_no_source_leaves_no_stand_in():
    model = SimpleNamespace()
    f = jit(eval("lambda x: setattr(model, 'h', 2 * x) or model.h", {"model": model}))
    assert (f(1.0), f(2.0), model.h, type(model.h)) == (2, 4, 4, float)
    with pytest.raises(TraceError, match="source"):
        jit(eval("lambda x: x if x > 0 else -x"))(1.0)


def test_a_file_that_was_edited_since_its_import_is_not_trusted(tmp_path):
    path, namespace = tmp_path / "edited.py", {}
    path.write_text("def f(x):\n    return x + 1\n")
    exec(compile(path.read_text(), str(path), "exec"), namespace)
    path.write_text("def f(x):\n    return x - 1\n")
    assert jit(namespace["f"])(1.0) == 2


def test_data_is_the_number_with_no_gradient():
    assert jit(grad(lambda x: x * x.data if x.data > 0 else x))(3.0) == 3
    w = values([1.0, 2.0])
    jit(lambda: (w * w.data).sum() * max(v.data for v in w))().backward()
    assert w.grad.tolist() == [2, 4]


def test_an_integer_argument_may_count_a_loop_or_set_a_shape():
    counted = jit(lambda x, n: sum(x**k for k in range(n)))
    assert [counted(2.0, n) for n in (0, 3, 10)] == [0, 7, 1023]
    assert counted.trace_count == 1
    assert [jit(lambda x, n: x * np.ones(n))(2.0, n).tolist() for n in (1, 2)] == [[2], [2, 2]]


def halved(x):
    return x if x < 1 else halved(x / 2)


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda x: halved(x[0]), "recurses"),
        (lambda x: np.median(x[x > 0]), "size"),
        (lambda x: x[: int(x[0])], "length depends"),
        (lambda x: np.zeros(int(x[0])), "size"),
        (lambda x: [v for v in x if v > 0], "length depends"),
        (lambda x: x if x[0] > 0 else x[:2], "same shapes"),
        (lambda x: x.__iadd__(1), "in place"),
    ],
)
def test_what_has_no_fixed_form_is_refused_at_the_users_line(f, words):
    with pytest.raises(TraceError, match=rf"^test_effects_and_errors\.py:\d+ .*{words}"):
        jit(f)(np.full(9, 2.0))


def test_a_change_in_place_through_a_merged_name_is_never_lost():
    def f(x):
        a, b = np.zeros(2), np.ones(2)
        c = a if x > 0 else b
        c[0] = 5
        return a[0]

    with pytest.raises(TraceError, match="two names"):
        jit(f)(1.0)


def test_a_trace_that_is_bound_to_pass_the_limit_is_refused_at_once():
    def f(x):
        names = {}
        for k in range(10**8):
            x = names[k] = engine.sin(x)
        return x

    with pytest.raises(TraceError, match=r"limit of 2,000,000.*dict or set"):
        jit(f)(1.0)


def test_a_window_from_outside_slides():
    recent = collections.deque(maxlen=3)

    @jit
    def window(x):
        recent.append(x)
        return sum(recent)

    assert [window(float(x)) for x in range(6)] == [0, 1, 3, 6, 9, 12]


def test_what_comes_before_an_error_still_happens():
    account = SimpleNamespace(total=0.0, seen=[])

    def pay(x):
        account.total += x
        assert x > 0

    def note(x):
        account.seen.append(x)
        assert x > 0

    for f in (pay, note):
        with pytest.raises(AssertionError):
            jit(f).map([4.0, -1.0, 8.0])
    assert (account.total, account.seen) == (3, [4, -1])


def test_an_array_that_is_passed_and_also_changed_is_refused():
    counts = np.zeros(2)

    @jit
    def f(x):
        counts[0] += 1
        return x[0] + 0

    with pytest.raises(TraceError, match=r"\.copy\(\)"):
        f(counts)
    assert (f(counts.copy()), counts[0]) == (0, 1)


class Tally:
    def __init__(self):
        self.uses = 0

    def __neg__(self):
        self.uses += 1
        return 2.0

    def __getattr__(self, name):
        if name != "rate":
            raise AttributeError(name)
        self.uses += 10
        return 3.0


def test_a_unary_operator_and_a_missing_attribute_act_in_every_pass():
    def f(x):
        tally, total = Tally(), 0.0
        for _ in range(100):
            total += x * -tally + tally.rate
        return total, tally.uses

    assert jit(f)(1.0) == f(1.0) == (500, 1100)


def test_stores_through_nditer_are_refused_with_advice_that_works():
    def through(x):
        a = np.ones((5, 10))
        for entry in np.nditer(a, op_flags=["readwrite"]):
            entry[...] = x
        return a

    def advised(x):
        a = np.ones((5, 10))
        for i in np.ndindex(a.shape):
            a[i] = x
        return a

    with pytest.raises(TraceError, match=r"np\.ndindex"):
        jit(through)(2.0)
    assert (jit(advised)(2.0) == through(2.0)).all()


@pytest.mark.parametrize("text", [str, repr])
def test_the_text_of_a_captured_value_is_never_stale(text):
    w = Value(1.0)
    with pytest.raises(TraceError, match="text"):
        jit(lambda x: (x, text(w)))(1.0)


@pytest.mark.parametrize("method", ["normal", "exponential"])
def test_a_negative_scale_raises_as_numpy_does(method):
    draw = getattr(np.random.default_rng(0), method)
    fast = jit(lambda scale: draw(scale=scale))
    assert fast(0.0) == 0
    for call in (lambda: fast(-1.0), jit(lambda: draw(scale=-1.0))):
        with pytest.raises(ValueError, match="scale < 0"):
            call()
