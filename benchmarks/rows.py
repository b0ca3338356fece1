"""The table: each piece of work, who runs it, and the ratios that we hold ourselves to."""

from math import inf
from typing import Any, NamedTuple

from benchmarks import formulas

US = "gradwalk"
Settings = tuple[tuple[str, Any], ...]


class Problem(NamedTuple):
    maker: str  # a function in inputs.py
    settings: Settings


class Entry(NamedTuple):
    """One contender on one problem. Rows that hold equal entries share their measurements."""

    name: str
    library: str
    job: str  # a function in contenders/with_<library>.py
    problem: Problem
    options: Settings = ()
    cores: str = "all"


class Row(NamedTuple):
    name: str
    work: str
    ours: Entry
    peers: list[Entry]
    floor: float | None = None
    target: float | None = None
    time: str = "warm"  # or "first", or "start", which is the import and the first call
    tolerance: float = 1e-9
    scale: float = 1  # our work, as a multiple of the peers'


def problem(maker: str, **settings: Any) -> Problem:
    return Problem(maker, tuple(sorted(settings.items())))


CONTENDERS: dict[str, tuple[str, dict[str, Any]]] = {
    US: ("gradwalk", {}),
    "micrograd": ("micrograd", {}),
    "NumPy": ("numpy", {}),
    "PyTorch": ("torch", {}),
    "JAX": ("jax", {}),
    "JAX scan": ("jax", {"scan": True}),
    "heyoka": ("heyoka", {}),
    "heyoka compact": ("heyoka", {"compact_mode": True}),
    "heyoka fast-math": ("heyoka", {"fast_math": True, "force_avx512": True}),
    "Dr.Jit": ("drjit", {}),
    "CasADi": ("casadi", {}),
    "CasADi C": ("casadi", {"as_c": True}),
}
ARRAYS = ["JAX", "PyTorch", "NumPy"]
HEYOKA = ["heyoka", "heyoka compact"]
SYMBOLIC = [*HEYOKA, "CasADi", "JAX"]
SCALARS = [*SYMBOLIC, "heyoka fast-math", "Dr.Jit", "CasADi C"]


def entry(name: str, job: str, given: Problem, **options: Any) -> Entry:
    library, usual = CONTENDERS[name]
    return Entry(name, library, job, given, tuple({**usual, **options}.items()))


def row(
    name: str, work: str, job: str, given: Problem, peers: list[str], *goals: float, **rest: Any
) -> Row:
    """Make a row with its floor and target."""
    floor, target = goals or (None, None)
    rivals = [entry(peer, job, given) for peer in peers]
    return Row(name, work, entry(US, job, given), rivals, floor, target, **rest)


# Over two epochs, rounding moves the peers' mean losses apart by up to 5e-6, or 6e-4 with Adam.
FLOAT32, FLOAT32_ADAM = 2e-4, 5e-3
MNIST, FLOAT64 = problem("digits"), problem("digits", dtype="float64")


def fit(name: str, work: str, *goals: float, tolerance: float = FLOAT32, **settings: Any) -> Row:
    given = problem("digits", **settings)
    return row(name, f"`fit`, {work}", "fit", given, ARRAYS, *goals, tolerance=tolerance)


def by_hand(spelling: str, work: str) -> Row:
    ours = entry(US, "fit", FLOAT64, spelling=spelling)
    mlp = entry(US, "fit", FLOAT64)._replace(name="nn.MLP")
    return Row(f"hand-{spelling}", f"784-128-10 by hand: {work}", ours, [mlp], 0.5, 0.8)


def crowded(cores: str, work: str, floor: float) -> Row:
    ours = entry(US, "fit", MNIST)._replace(cores=cores)
    alone = entry(US, "fit", MNIST, threads=1)._replace(name="one thread")
    return Row(f"threads-{cores}", work, ours, [alone], floor, tolerance=FLOAT32)


def scalar(short: str, work: str, model: str, size: int, tenfold: int) -> list[Row]:
    one, many = (problem("points", model=model, size=size, rows=rows) for rows in (None, 8192))
    large = entry(US, "compile_again", problem("points", model=model, size=tenfold))
    small = entry(US, "compile_again", one)._replace(name="a tenth, × 10")
    return [
        row(f"call-{short}", f"Value and gradient, {work}", "gradient", one, SCALARS, 0.7, 1),
        row(f"map-{short}", f"`map` over 8,192 rows, {work}",
            "gradients", many, SCALARS, 1, 2),
        row(f"compile-{short}", f"First call, {work}",
            "gradient", one, HEYOKA, 1, 2, time="first"),
        row(f"first-{short}", f"First call against interpreters too, {work}",
            "gradient", one, SCALARS, time="first"),
        Row(f"tenfold-{short}", f"First call at ten times the size, {work}",
            large, [small], floor=1, scale=10, time="first"),
        Row(f"passes-{short}", f"Compiling again at ten times the size, {work}",
            large, [small], scale=10),
    ]  # fmt: skip


def course(
    name: str, work: str, network: str, batch: int, steps: int, first: bool = False,
    spellings: tuple[str, ...] = (), **sizes: int,
) -> list[Row]:  # fmt: skip
    """Make the row for some Adam steps, and those for the first step and for layers by hand."""
    given, one = (
        problem("course", network=network, batch=batch, steps=n, **sizes) for n in (steps, 1)
    )
    options: Any = {"tolerance": 0.02 if network == "vae" else FLOAT32_ADAM}  # noise
    peers = ["JAX", "JAX scan", "PyTorch"]
    rows = [
        row(f"course-{name}", f"{work}, {steps} steps", "course", given, peers, 1.2, 2, **options)
    ]
    if first:
        title = f"{work}: from building it to the end of its first step"
        rows += [
            row(f"begin-{name}", title, "course", one, ["JAX"], 0.25, 1, time="first", **options)
        ]
    for spelling in spellings:
        ours, work = entry(US, "course", given, spelling=spelling), SPELLINGS[spelling]
        if spelling == "batches":
            rows += [rows[0]._replace(name=f"course-{spelling}", work=work, ours=ours)]
        else:
            layers = rows[0].ours._replace(name="nn's layers")
            rows += [Row(f"spelled-{spelling}", work, ours, [layers], 0.8, 0.8, **options)]
    return rows


SPELLINGS = {
    "loops": "LeNet with convolution as six nested loops",
    "shifts": "LeNet with convolution as NumPy slices and `@`",
    "edges": "LeNet with an `if` on each term of a convolution, in place of padding",
    "taps": "32/64 channels with convolution as a sum of nine `einsum`s",
    "memory": "An LSTM written in NumPy",
    "heads": "A transformer with attention written in NumPy",
    "batches": "Character MLP on whole batches in NumPy, in your own loop",
}


def program(name: str, work: str, tenfold: bool = True, tolerance: float = 1e-7) -> list[Row]:
    """Make the row for a value and gradient, and that for compiling it at ten times the size."""
    given, large = problem("program", name=name), problem("program", name=name, scale=10)
    rows = [row(f"program-{name}", work, "programs", given, ["JAX"], 1, 2, tolerance=tolerance)]
    small, work = rows[0].ours._replace(name="a tenth"), f"{work}: compiling at ten times the size"
    larger = Row(f"larger-{name}", work, entry(US, "programs", large), [small], time="compiling")
    return rows + [larger] * tenfold


def formula(name: str, n: int) -> list[Row]:
    """Make a row for each interface."""
    one, many, each = (
        problem("formula", model=name, n=n, summed=summed, rows=rows)
        for summed, rows in ((True, None), (True, 8192), (False, None))
    )
    peers, work = ["heyoka fast-math", "CasADi"], f"{name}, {n} results"
    return [
        row(f"formula-{way}-{name}-{n}", f"{title}: {work}", job, given, rivals, 1, target)
        for way, title, job, given, rivals, target in (
            ("call", "Value and gradient", "gradient", one, peers, 1.3),
            ("map", "`map`", "gradients", many, ["heyoka fast-math", "Dr.Jit"], 2),
            ("jacobian", "`jacobian`", "jacobian", each, peers, 1.3),
            ("hessian", "`hessian`", "hessian", one, peers, 1.3),
        )
    ]


def curvature() -> Row:
    given = problem("program", name="rosenbrock", scale=0.01)
    ours = entry(US, "programs", given, curvature=True)
    gradient = entry(US, "programs", given)._replace(name="its gradient")
    work = "A Hessian-vector product on 10,000 inputs"
    return Row("program-curvature", work, ours, [gradient], 1 / 3, tolerance=inf)


def rosenbrock(inputs: int) -> Problem:
    return problem("points", model="rosenbrock", size=inputs)


NAMES, LARGE = problem("names"), problem("network", widths=(784, 500, 300, 10))
PATH = problem("points", model="trajectory", size=20)
ORBIT = problem("points", model="lotka_volterra", size=10)
MILLIONS = problem("points", model="lotka_volterra", size=10, rows=2_000_000)

# fmt: off
ROWS = [
    row("eager-100", "Eager operators, 100 nodes",
        "operators", rosenbrock(15), ["micrograd"], 1.5, 2),
    row("eager-1000", "Eager operators, 1,000 nodes",
        "operators", rosenbrock(144), ["micrograd"], 1.5, 2),
    row("eager-mlp", "Eager 2-16-16-1, a step on 100 samples",
        "eager_training", problem("quadrants"), ["micrograd"], 10, 20),
    fit("fit-sgd", "MNIST 784-128-10, batch 64, SGD", 1.2, 2),
    fit("fit-adam", "MNIST 784-128-10, batch 64, Adam", 1.2, 2, adam=True, tolerance=FLOAT32_ADAM),
    fit("fit-large", "MNIST 784-500-300-10, batch 50", 1.2, 2, hidden=(500, 300), batch=50),
    fit("fit-small", "MNIST 784-32-10, batch 32", 1.2, 2, hidden=(32,), batch=32),
    fit("fit-fashion", "Fashion-MNIST 784-128-10", 1, 1.3, pictures="fashion"),
    fit("fit-dense", "784-128-10 on standardised MNIST", 1, 1.3, pictures="standardised"),
    row("loop", "MNIST 784-128-10 in your own loop, against PyTorch's",
        "loop", MNIST, ["PyTorch"], 1.5, 2, tolerance=FLOAT32),
    row("loop-jitted", "MNIST 784-128-10 in your own loop, against a loop over a jitted step",
        "loop", MNIST, ["JAX"], tolerance=FLOAT32),
    row("start", "MNIST 784-128-10, from import to the end of the first epoch",
        "fit", MNIST, ["JAX", "PyTorch"], 1, 2, time="start", tolerance=FLOAT32),
    by_hand("generator", "`sum(w * x ...) + b`"),
    by_hand("flipped", "`sum((x * w ...), b)`"),
    by_hand("loops", "`+=`, outputs in the outer loop"),
    by_hand("swapped", "`+=`, inputs in the outer loop"),
    by_hand("matmul", "NumPy's `@`"),
    *scalar("lv", "Lotka-Volterra, 100 RK4 steps", "lotka_volterra", 100, tenfold=1000),
    *scalar("lj", "Lennard-Jones, 20 atoms", "lennard_jones", 20, tenfold=62),
    *program("oscillator", "A forced oscillator, 200,000 steps in a `for` loop"),
    *program("kalman", "A Kalman filter with 2 × 2 matrices, 10,000 observations"),
    *program("markov", "A hidden Markov model with 8 states, 10,000 observations"),
    *program("heat", "A stencil in nested loops, 100 × 100 for 200 steps"),
    *program("pairs", "Pair energies with a cut-off, 1,000 bodies"),
    *program("kepler", "Newton's method in a `while` loop, 10,000 points"),
    *program("adaptive", "An ODE with adaptive steps, 10,000 points"),
    *program("warping", "Dynamic time warping, 500 × 500"),
    *program("groups", "A likelihood with 3,000 groups, 200,000 rows"),
    *program("barrier", "Monte Carlo with a barrier, 100,000 paths of 50 steps", tolerance=0.1),
    *program("rosenbrock", "Rosenbrock's function in NumPy, 1,000,000 inputs"),
    *program("counts", "A negative-binomial regression, 10,000 rows", False),
    *program("tracking", "A Kalman filter with `np.linalg.solve`, 1,000 observations", False),
    *program("process", "A Gaussian process with `cholesky`, 300 points", False),
    *program("solved", "A Gaussian process with `solve` and `slogdet`, 300 points", False),
    curvature(),
    *(each for name in formulas.ALL for n in (8, 40) for each in formula(name, n)),
    *course("lenet", "LeNet, batch 64", "lenet", 64, 50, True, ("loops", "shifts", "edges")),
    *course("convnet", "32/64 channels with batch norm, batch 64", "convnet", 64, 10, True,
            ("taps",)),
    *course("rnn", "RNN, 128 wide, 100 long, batch 32", "rnn", 32, 20, width=128, context=100),
    *course("gru", "GRU, 128 wide, 100 long, batch 32", "gru", 32, 10, width=128, context=100),
    *course("lstm-64", "LSTM, 64 wide, 500 long, batch 16", "lstm", 16, 10, True,
            width=64, context=500),
    *course("lstm-256", "LSTM, 256 wide, 32 long, batch 32", "lstm", 32, 10, False, ("memory",),
            width=256, context=32),
    *course("gpt-small", "Transformer, 2 × 64, context 32, batch 32", "transformer", 32, 20, True,
            ("heads",), layers=2, width=64, context=32),
    *course("gpt-large", "Transformer, 4 × 128, context 128, batch 16", "transformer", 16, 3, True,
            layers=4, width=128, context=128),
    *course("bigram", "Bigram table, all 228,146 pairs in a batch", "bigram", 0, 10),
    *course("makemore", "Character MLP with batch norm, batch 32", "makemore", 32, 1000, True,
            ("batches",)),
    *course("vae", "VAE 784-400-20, batch 128", "vae", 128, 50, True),
    *course("pinn", "Burgers' equation, 2-32-32-32-1, batch 256", "pinn", 256, 200, True),
    row("names-steps", "A scalar transformer on names, 1,000 steps",
        "transformer", NAMES, ["JAX"], 1, 2, tolerance=1e-6),
    row("names-first", "A scalar transformer on names, its first 1,000 steps",
        "transformer", NAMES, ["JAX"], 1, 2, tolerance=1e-6, time="first"),
    row("names-scan", "A scalar transformer on names, against one padded scan",
        "transformer", NAMES, ["JAX scan"], tolerance=1e-6),
    fit("fit-shuffled", "MNIST 784-128-10, shuffled", shuffle=True),
    fit("fit-odd", "MNIST 784-101-37-10, 20,000 rows", hidden=(101, 37), rows=20_000),
    fit("fit-batch-1", "MNIST 784-128-10, batch 1, 2,000 rows", batch=1, rows=2000),
    fit("fit-batch-7", "MNIST 784-128-10, batch 7, 7,000 rows", batch=7, rows=7000),
    fit("fit-batch-1000", "MNIST 784-128-10, batch 1,000", batch=1000),
    fit("fit-float64", "MNIST 784-128-10, float64", dtype="float64", tolerance=1e-9),
    fit("fit-linear", "MNIST 784-10, shuffled", hidden=(), shuffle=True),
    row("predict-many", "`predict`, 10,000 rows",
        "predict", problem("unlabelled", rows=10_000), ARRAYS, tolerance=1e-4),
    row("predict-one", "`predict`, one row",
        "predict", problem("unlabelled", rows=1), ARRAYS, tolerance=1e-4),
    row("jacobian", "`jacobian`, 40 × 6, 20 RK4 steps", "jacobian", PATH, SYMBOLIC),
    row("hessian", "`hessian`, 6 × 6, 10 RK4 steps", "hessian", ORBIT, SYMBOLIC),
    row("tiny-call", "A two-input function", "gradient", rosenbrock(2), SYMBOLIC),
    row("tiny-once", "A two-input function, compiled and called once",
        "gradient", rosenbrock(2), SYMBOLIC, time="first"),
    row("map-millions", "`map`, 2,000,000 rows (112 MB of output)",
        "gradients", MILLIONS, ["heyoka", "Dr.Jit"]),
    row("model-build", "Building 546,000 weights", "build", LARGE, ["PyTorch"]),
    row("model-save", "Saving 546,000 weights again", "save", LARGE, ["PyTorch"]),
    row("model-load", "Loading 546,000 weights", "load", LARGE, ["PyTorch"]),
    crowded("all", "`fit` on all cores", 1),
    crowded("busy", "`fit` with one of two cores busy", 1 / 1.5),
    crowded("pinned", "`fit` pinned to one core", 1 / 1.5),
]
# fmt: on
