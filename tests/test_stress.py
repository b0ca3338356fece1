"""Long use, threads, forks, signals and exits. Each scenario runs in an interpreter of its own."""

import faulthandler
import gc
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import engine
import nn
from engine import Value, floats, grad, gradient, jit

SCALE = int(os.environ.get("GRADWALK_STRESS", "1"))  # 10 makes each scenario ten times as long
SCENARIOS = {}
X = np.random.default_rng(0).normal(size=(512, 64))
Y = X[:, 0] > 0

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, and forks")


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def python(*arguments):
    path = str(Path(engine.__file__).parents[1])
    command, env = [sys.executable, *arguments], os.environ | {"PYTHONPATH": path}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120 * SCALE)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def megabytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def program(seed, length=12):
    """Make a function of one number that no other seed shares code with."""
    rng = random.Random(seed)
    steps = [(rng.randrange(3), rng.randrange(k + 1), rng.random()) for k in range(length)]

    def f(x):
        made = [x]
        for op, k, c in steps:
            a, b = made[-1], made[k]
            made.append(c * a + (1 - c) * b if op == 0 else a * b if op == 1 else a / (1 + b))
        return made[-1]

    return f


def check_compiling(seed):
    f = grad(program(seed))
    assert jit(f)(0.9) == pytest.approx(f(0.9), rel=1e-9)


def network():
    """Make a model large enough for its steps to be shared among threads."""
    return nn.MLP(64, [128, 2], activation="relu", seed=0)


def train(model, optimizer=None, epochs=1, **options):
    options = {"batch_size": 128, "shuffle": False, "progress": False} | options
    return nn.fit(model, X, Y, optimizer=optimizer, epochs=epochs, **options).loss


def weights(model):
    return floats(list(model.parameters()))


def interrupt(work, delay):
    """Call `work` again and again until a Ctrl-C, sent after `delay` seconds, stops it."""
    timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        while True:
            work()
    timer.join()


def in_child(work):
    if pid := os.fork():
        return pid
    try:
        signal.alarm(60)
        work()
        os._exit(0)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(1)


@scenario
def compiled_functions_that_are_dropped_give_their_memory_back():
    from engine.compiler.cpu import native

    native._recent = type(native._recent)(maxlen=8)  # fills at once, so all growth is a leak
    for seed in range(30):
        check_compiling(seed)
    before = megabytes()
    for seed in range(30, 30 + 80 * SCALE):
        gc.collect(1 if seed % 10 else 2)  # cycles would raise the high-water mark
        check_compiling(seed)
    assert megabytes() - before < 2 * SCALE


@scenario
def fitting_again_and_again_takes_no_more_memory():
    model = network()
    for _ in range(20):
        train(model)
    before = megabytes()
    for _ in range(100 * SCALE):
        train(model)
    assert megabytes() - before < 4


@scenario
def a_deep_graph_is_differentiated_compiled_and_freed():
    def deep(x):
        for _ in range(10_000 * SCALE):
            x = 0.5 * x + 0.5 * x
        return x

    assert gradient(deep, 3.0) == (1.0,)
    assert jit(grad(deep))(3.0) == 1.0


@scenario
def threads_call_map_compile_fit_and_draw_at_once():
    losses, shared = train(network()), network()
    fast = jit(lambda x: floats(shared(x)[0]))
    expected = [shared(x)[0].data for x in X[:4]]

    def work(k):
        check_compiling(k)
        assert fast(X[k % 4]) == pytest.approx(expected[k % 4], rel=1e-9)
        assert fast.map(X)[:4] == pytest.approx(expected, rel=1e-9)
        assert train(network()) == losses
        assert f"leaf{k}" in engine.draw(Value(1.0, f"leaf{k}").exp()).pipe(encoding="utf-8")

    sys.setswitchinterval(1e-4)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8 * SCALE)))


def fork_during(work, child):
    """Run `child` in a process that is forked while another thread waits inside `work(pause)`."""
    inside, leave = threading.Event(), threading.Event()

    def pause():
        inside.set()
        leave.wait()

    threading.Thread(target=work, args=(pause,)).start()
    inside.wait()
    pid = in_child(child)
    leave.set()
    assert os.waitpid(pid, 0)[1] == 0


@scenario
def a_forked_child_forgets_that_another_thread_was_tracing():
    def child():
        with ThreadPoolExecutor(1) as pool:  # its thread gets the identity that the tracer had
            assert not pool.submit(engine.is_tracing).result()

    fork_during(lambda pause: jit(lambda x: pause() or x)(1.0), child)


@scenario
def a_forked_child_compiles_what_another_thread_was_in_the_midst_of():
    from engine.compiler import pipeline

    def work(pause):
        def slowly(name, program):
            pipeline.observers.clear()
            pause()

        pipeline.observers.append(slowly)
        jit(abs).map([1.0])

    def child():
        assert jit(abs).map([-2.0]).tolist() == [2.0]

    fork_during(work, child)


@scenario
def a_forked_child_trains_and_compiles_while_the_parent_is_busy():
    model, losses, stop = network(), train(network()), threading.Event()
    assert any(thread.name.startswith("gradwalk") for thread in threading.enumerate())

    def busy():
        while not stop.is_set():
            train(model)
            check_compiling(random.Random().random())

    def child():
        check_compiling(-1)
        assert train(network()) == losses

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(busy)
        statuses = [os.waitpid(in_child(child), 0)[1] for _ in range(3 * SCALE)]
        stop.set()
        running.result()
    assert not any(statuses)


@scenario
def the_interpreter_exits_while_workers_are_running():
    model = network()
    train(model)
    threading.Thread(target=train, args=(model, None, 10**9), daemon=True).start()
    time.sleep(0.1)


@scenario
def a_thread_that_outlives_the_main_one_can_train():
    def late():
        threading.main_thread().join()
        train(network())

    threading.Thread(target=late).start()


@scenario
def ctrl_c_while_tracing_compiling_or_mapping_leaves_all_in_order():
    def endless(x):
        while True:
            x = x + 1

    rng, model = random.Random(0), network()
    outputs = nn.predict(model, X)
    for _ in range(10 * SCALE):
        for work in (
            partial(jit(endless), 1.0),
            lambda: jit(grad(program(rng.random())))(0.9),
            partial(nn.predict, model, X),
        ):
            interrupt(work, rng.uniform(0, 0.02))
            assert not engine.is_tracing()
        assert (nn.predict(model, X) == outputs).all()
    with ThreadPoolExecutor(1) as pool:  # another thread would hang on a lock that was kept
        pool.submit(check_compiling, -1).result()


@scenario
def ctrl_c_in_training_leaves_the_model_as_after_a_whole_step():
    rng, model, twin = random.Random(0), network(), network()
    ours, theirs = (nn.Adam(m.parameters(), lr=1e-5) for m in (model, twin))
    train(model, ours, batch_size=len(X))
    for _ in range(20 * SCALE):
        interrupt(partial(train, model, ours, 100, batch_size=len(X)), rng.uniform(0, 0.02))
        train(twin, theirs, ours.compiled.steps - theirs.compiled.steps, batch_size=len(X))
        assert (weights(model) == weights(twin)).all()


@scenario
def a_kill_during_save_leaves_a_whole_file():
    models = [nn.MLP(100, [100], seed=seed) for seed in (0, 1)]

    def save_for_ever():
        while True:
            for model in models:
                nn.save(model, path)

    with tempfile.TemporaryDirectory() as folder:
        path, rng = Path(folder, "model.safetensors"), random.Random(0)
        nn.save(models[0], path)
        for _ in range(10 * SCALE):
            pid = in_child(save_for_ever)
            time.sleep(rng.uniform(0.01, 0.04))
            os.kill(pid, signal.SIGKILL)
            assert os.waitpid(pid, 0)[1] == signal.SIGKILL
            loaded = weights(nn.load(path))
            assert any((loaded == weights(model)).all() for model in models)


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(name):
    assert python("-W", "ignore:This process", __file__, name) == ""  # a warning about forks


def test_importing_prints_nothing_and_loads_neither_llvm_nor_graphviz():
    heavy = {"llvmlite", "graphviz", "pygraphviz", "matplotlib", "tqdm"}
    assert python("-c", f"import engine, nn, sys; assert not {heavy} & set(sys.modules)") == ""


if __name__ == "__main__":
    faulthandler.enable()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    engine.set_threads(2)
    SCENARIOS[sys.argv[1]]()
