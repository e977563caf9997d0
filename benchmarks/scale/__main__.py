"""Time everything that users call on workspaces of several sizes, and print a Markdown table.

The workspaces are built in the folder if they are not there, and kept. Each figure is added to
results.jsonl in the folder as it comes.
"""

import argparse
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.scale import workspaces
from benchmarks.scale.measuring import OPERATIONS, measure
from benchmarks.scale.table import Figures, table

ODD = "odd"
SMALLER = 100_000


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "scale")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1_000, 100_000, 1_000_000])
    parser.add_argument("--kinds", nargs="+", default=["synthetic", "real", ODD])
    parser.add_argument("--only", default="", metavar="REGEX", help="the operations to time")
    parser.add_argument("--limit", type=float, default=600, help="seconds for each operation")
    parser.add_argument("--all", action="store_true", help="time everything at every size")
    parser.add_argument("--table", action="store_true", help="only print the latest figures")
    return parser.parse_args()


def sweep(options: argparse.Namespace) -> Iterator[Figures]:
    """The small workspaces come first, so that a sweep that is cut short has the most to show."""
    places = [(ODD, 0)] * (ODD in options.kinds)
    places += [(k, size) for size in sorted(options.sizes) for k in options.kinds if k != ODD]
    smallest = next((place for place in places if place[0] != ODD), None)
    for kind, tasks in places:
        wanted = {ODD} if kind == ODD else {"every size"}
        if kind != ODD and (options.all or tasks <= SMALLER):
            wanted.add("smaller")
        if (kind, tasks) == smallest or (options.all and smallest and kind == smallest[0]):
            wanted.add("smallest")
        names = [n for n, o in OPERATIONS.items() if o.on in wanted and re.search(options.only, n)]
        if not names:
            continue
        folder = options.folder.resolve() / (f"{kind}-{tasks}" if tasks else kind)
        workspaces.build(folder, kind, tasks)
        for name, figures in _measured(names, folder, options.limit):
            yield {"operation": name, "kind": kind, "tasks": tasks} | figures


def _measured(names: list[str], folder: Path, limit: float) -> Iterator[tuple[str, Figures]]:
    changing = [name for name in names if OPERATIONS[name].changes]
    yield from ((name, measure(name, folder, limit)) for name in names if name not in changing)
    if changing:
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            copy = Path(shutil.copytree(folder, Path(scratch) / folder.name))
            yield from ((name, measure(name, copy, limit)) for name in changing)


def main() -> None:
    options = parse()
    options.folder.mkdir(parents=True, exist_ok=True)
    log, results = options.folder / "results.jsonl", []
    if options.table:
        results = [json.loads(line) for line in log.read_text().splitlines()]
    for result in () if options.table else sweep(options):
        results.append(result)
        with log.open("a") as file:
            print(json.dumps(result), file=file)
        print(*result.values(), file=sys.stderr)
    print(table(results, {n: o for n, o in OPERATIONS.items() if re.search(options.only, n)}))


if __name__ == "__main__":
    main()
