"""The command: choose rows, race them, and print the tables."""

import argparse
import compileall
import os
import sys
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarks import report
from benchmarks.inputs import Folders
from benchmarks.race import Outcome, Race
from benchmarks.rows import CONTENDERS, ROWS, US, Entry, Row


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Time gradwalk and each installed peer, and check that their results agree.",
        epilog="rows:\n" + "\n".join(f"  {row.name:32}{row.work}" for row in ROWS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("rows", nargs="*", help="names of rows, or their first words, such as fit (default: all)")
    add("--data", type=Path, metavar="DIR", default=os.environ.get("GRADWALK_DATA"),
        help="holds mnist/ and names.txt (default: $GRADWALK_DATA)")  # fmt: skip
    add("--fashion", type=Path, metavar="DIR", help="holds Fashion-MNIST's four IDX files")
    add("--only", action="append", metavar="NAME", type=str.lower,
        choices=[name.lower() for name in CONTENDERS],
        help=f"run just this contender; may be repeated: {', '.join(CONTENDERS)}")  # fmt: skip
    add("--rounds", type=int, metavar="N", default=3,
        help="go through all the rows N times, and take the median (default: 3)")  # fmt: skip
    return parser


def _named(row: Row, name: str) -> bool:
    return f"{row.name}-".startswith(f"{name}-")


def _entries(row: Row, only: list[str] | None) -> list[Entry]:
    """Where we are measured against ourselves, naming us picks both sides."""
    named = [(US if e.library == US else e.name.lower(), e) for e in (row.ours, *row.peers)]
    return [entry for name, entry in named if only is None or name in only]


def main(arguments: Sequence[str] | None = None) -> int:
    """Return 1 if any results differ or we could not run a row."""
    parser = _parser()
    options = parser.parse_args(arguments)
    for name in options.rows:
        if not any(_named(row, name) for row in ROWS):
            parser.error(f"no row is called {name}; --help lists them")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    rows = [r for r in ROWS if not options.rows or any(_named(r, name) for name in options.rows)]
    folders = Folders(*(path and path.resolve() for path in (options.data, options.fashion)))

    for package in ("engine", "nn"):  # as pip does when it installs a peer
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=2)
    outcomes = list(map(Outcome, rows))
    with TemporaryDirectory() as scratch:
        race = Race(folders, Path(scratch))
        for turn, outcome in product(range(options.rounds), outcomes):
            row, begin = outcome.row, perf_counter()
            race.run(outcome, _entries(row, options.only), turn)
            news = f"{row.name:32}{report.times(outcome.ratio):8}{report.verdict(outcome):16}"
            print(f"{news}({perf_counter() - begin:.0f} s)", file=sys.stderr)

    print(report.details(outcomes), report.summary(outcomes), report.setting(outcomes), sep="\n\n")
    return int(any(not o.agrees or o.row.ours in o.failures for o in outcomes))


if __name__ == "__main__":
    sys.exit(main())
