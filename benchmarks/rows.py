"""The table: each piece of work, who runs it, and the ratios that we hold ourselves to."""

from typing import Any, NamedTuple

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
    rounds: int = 3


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
    """Make a row with its floor and target. One without them gets a single round."""
    floor, target = goals or (None, None)
    rest.setdefault("rounds", 3 if goals else 1)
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
    return Row(f"hand-{spelling}", f"By hand: {work}", ours, [mlp], 0.5, 0.8, rounds=1)


def crowded(cores: str, work: str, floor: float) -> Row:
    ours = entry(US, "fit", MNIST)._replace(cores=cores)
    alone = entry(US, "fit", MNIST, threads=1)._replace(name="one thread")
    return Row(f"threads-{cores}", work, ours, [alone], floor, tolerance=FLOAT32, rounds=1)


def scalar(short: str, work: str, model: str, size: int, tenfold: int) -> list[Row]:
    one, many = (problem("points", model=model, size=size, rows=rows) for rows in (None, 8192))
    large = entry(US, "compile_again", problem("points", model=model, size=tenfold))
    small = entry(US, "compile_again", one)._replace(name="a tenth, × 10")
    return [
        row(f"call-{short}", f"Value and gradient, {work}", "gradient", one, SCALARS, 0.7, 1),
        row(f"map-{short}", "`map` of that over 8,192 rows", "gradients", many, SCALARS, 1, 2),
        row(f"compile-{short}", "Tracing and compiling it",
            "gradient", one, HEYOKA, 1, 2, time="first"),
        row(f"first-{short}", "That, against slower code too",
            "gradient", one, SCALARS, time="first"),
        Row(f"tenfold-{short}", "That at ten times the size",
            large, [small], floor=1, scale=10, time="first"),
        Row(f"passes-{short}", "That again, so with no work for LLVM", large, [small], scale=10),
    ]  # fmt: skip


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
    fit("fit-adam", "the same with Adam", 1.2, 2, adam=True, tolerance=FLOAT32_ADAM),
    fit("fit-large", "784-500-300-10, batch 50", 1.2, 2, hidden=(500, 300), batch=50),
    fit("fit-small", "784-32-10, batch 32", 1.2, 2, hidden=(32,), batch=32),
    fit("fit-fashion", "Fashion-MNIST", 1, 1.3, pictures="fashion"),
    fit("fit-dense", "standardised, with no zeros", 1, 1.3, pictures="standardised"),
    row("loop", "An epoch of the user's own loop",
        "loop", MNIST, ["PyTorch"], 1.5, 2, tolerance=FLOAT32),
    row("loop-jitted", "That, against a loop over one jitted step",
        "loop", MNIST, ["JAX"], tolerance=FLOAT32, rounds=3),
    row("start", "From import to the end of the first epoch",
        "fit", MNIST, ["JAX", "PyTorch"], 1, 2, time="start", tolerance=FLOAT32),
    by_hand("generator", "`sum(w * x ...) + b`"),
    by_hand("flipped", "`sum((x * w ...), b)`"),
    by_hand("loops", "`+=`, outputs in the outer loop"),
    by_hand("swapped", "`+=`, inputs in the outer loop"),
    by_hand("matmul", "NumPy's `@`"),
    *scalar("lv", "Lotka-Volterra, 100 RK4 steps", "lotka_volterra", 100, tenfold=1000),
    *scalar("lj", "Lennard-Jones, 20 atoms", "lennard_jones", 20, tenfold=62),
    row("names-steps", "Transformer, 1,000 steps",
        "transformer", NAMES, ["JAX"], 1, 2, tolerance=1e-6, rounds=2),
    row("names-first", "Its first run, with compiling",
        "transformer", NAMES, ["JAX"], 1, 2, tolerance=1e-6, rounds=2, time="first"),
    row("names-scan", "Those steps, against one padded scan",
        "transformer", NAMES, ["JAX scan"], tolerance=1e-6),
    fit("fit-shuffled", "shuffled", shuffle=True),  # the peers take the order that our seed gives
    fit("fit-odd", "784-101-37-10, 20,000 rows", hidden=(101, 37), rows=20_000),
    fit("fit-batch-1", "batch 1, 2,000 rows", batch=1, rows=2000),
    fit("fit-batch-7", "batch 7, 7,000 rows", batch=7, rows=7000),
    fit("fit-batch-1000", "batch 1,000", batch=1000),
    fit("fit-float64", "float64", dtype="float64", tolerance=1e-9),
    fit("fit-linear", "784-10, shuffled", hidden=(), shuffle=True),
    row("predict-many", "`predict`, 10,000 rows",
        "predict", problem("unlabelled", rows=10_000), ARRAYS, tolerance=1e-4),
    row("predict-one", "`predict`, one row",
        "predict", problem("unlabelled", rows=1), ARRAYS, tolerance=1e-4),
    row("jacobian", "`jacobian`, 40 × 6, 20 RK4 steps", "jacobian", PATH, SYMBOLIC),
    row("hessian", "`hessian`, 6 × 6, 10 RK4 steps", "hessian", ORBIT, SYMBOLIC),
    row("tiny-call", "A two-input function", "gradient", rosenbrock(2), SYMBOLIC),
    row("tiny-once", "That, compiled and called once",
        "gradient", rosenbrock(2), SYMBOLIC, time="first"),
    row("map-millions", "`map`, 2,000,000 rows (112 MB of output)",
        "gradients", MILLIONS, ["heyoka", "Dr.Jit"]),
    row("model-build", "Building 546,000 weights", "build", LARGE, ["PyTorch"]),
    row("model-save", "Saving them again", "save", LARGE, ["PyTorch"]),
    row("model-load", "Loading them", "load", LARGE, ["PyTorch"]),
    crowded("all", "`fit` on all cores", 1),
    crowded("busy", "`fit` with one of two cores busy", 1 / 1.5),
    crowded("pinned", "`fit` pinned to one core", 1 / 1.5),
]
# fmt: on
