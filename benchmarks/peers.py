"""agentreach beside its peers, in one run: `python -m benchmarks.peers`.

It needs the peers' scripts in ../shared/peers, and makes an environment for each under --venvs.
Rounds are interleaved, and each figure is the median over them. It prints the figures, then each
goal with its ratio, and exits with 1 if a ratio that we must reach is missed.
"""

import argparse
import json
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
PEERS = ROOT.parent / "shared" / "peers"
DEFINE_AN_AGENT = (
    "import agentreach as ar; "
    "ar.Agent('a', 'openai:gpt-4.1', tools=[ar.tool(effect='read', name='t')(lambda x: x)])"
)
OURS = "agentreach"
ON_OLDER_PYTHON = ("mlflow", "phoenix")
"""The libraries that these pin have no builds for Python 3.15."""

Figures = dict[str, float]

# label: the peer's environment (None for ours), and the arguments for Python
RUNS: dict[str, tuple[str | None, list[str]]] = {
    "W1 agentreach": (None, ["-m", "benchmarks.w1_agent"]),
    "W1 agentreach, all writes": (None, ["-m", "benchmarks.w1_agent", "--writes", "--long", "300"]),
    "W1 LangGraph": ("langgraph", ["w1_langgraph.py", "--long", "300"]),
    "W1 LangGraph, no fsync": (
        "langgraph",
        ["w1_langgraph.py", "--sqlite", "wal-normal", "--long"],
    ),
    "W1 DBOS": ("dbos", ["w1_dbos.py", "--long", "300"]),
    "W1 DBOS with WAL": ("dbos", ["w1_dbos.py", "--sqlite", "wal-full", "--long", "300"]),
    "W1 Burr with WAL": ("burr", ["w1_burr.py", "--sqlite", "wal-full", "--long", "300"]),
    "W1 Burr, no fsync": ("burr", ["w1_burr.py", "--sqlite", "wal-normal", "--long"]),
    "W1 bare SQLite": ("burr", ["w1_sqlite_floor.py", "--sqlite", "wal-normal", "--long", "300"]),
    "W2 agentreach": (None, ["-m", "benchmarks.w1_agent", "--evaluate"]),
    "W2 pydantic-evals": ("pydantic_evals", ["w2_pydantic_evals.py"]),
    "W3 agentreach": (None, ["-m", "benchmarks.w3_ingest"]),
    "W3 MLflow": ("mlflow", ["w3_mlflow.py"]),
    "W3 Phoenix": ("phoenix", ["w3_phoenix.py"]),
    "W4 agentreach": (None, [str(PEERS / "w4_import.py"), OURS, DEFINE_AN_AGENT]),
    "W4 DBOS": ("dbos", ["w4_import.py", "dbos", "import dbos"]),
    "W4 Burr": ("burr", ["w4_import.py", "apache-burr", "import burr.core"]),
}
SHOWN = {
    "W1": [
        "seq.ms_per_step",
        "seq.ms_per_step_with_load",
        "conc20.ms_per_step",
        "turns100.wall_s",
        "turns300.wall_s",
        "turns1000.wall_s",
        "seq.bytes_per_task",
        "seq.state_bytes_per_task",
    ],
    "W2": ["cases_per_s", "peak_rss_mb"],
    "W3": ["spans_per_s", "cpu_ms_per_span", "db_bytes", "query_api.median_s"],
    "W4": ["import_ms"],
}


@dataclass(frozen=True)
class Goal:
    """The peer's figure over ours, so that above 1 we are quicker or smaller."""

    what: str
    peer: str
    figure: str
    must: float | None
    aim: float | None = None

    def ratio(self, medians: dict[str, Figures]) -> float:
        workload = self.peer.split()[0]
        return medians[self.peer][self.figure] / medians[f"{workload} {OURS}"][self.figure]


GOALS = [
    *(
        Goal(what, peer, figure, must, aim)
        for what, figure in [("A step", "seq.ms_per_step"), ("20 at a time", "conc20.ms_per_step")]
        for peer, must, aim in [
            ("W1 LangGraph", 4, None),
            ("W1 DBOS with WAL", 4, None),
            ("W1 Burr with WAL", 1, 2),
        ]
    ),
    Goal("300 turns", "W1 DBOS with WAL", "turns300.wall_s", 4, 8),
    Goal("Trace bytes a task", "W1 DBOS", "seq.bytes_per_task", 2, 4),
    Goal("Cases a second", "W2 pydantic-evals", "wall_s", 5, 10),
    Goal("Ingest over OTLP/HTTP", "W3 MLflow", "ingest_s", 3, 5),
    Goal("Bytes", "W3 Phoenix", "db_bytes", 4, 10),
    Goal("Tokens by name", "W3 Phoenix", "query_api.median_s", 10, 20),
    Goal("Import and define an agent", "W4 DBOS", "import_ms", 2),
    Goal("Import and define an agent", "W4 Burr", "import_ms", None, 1),
]


def python_of(peer: str, venvs: Path) -> Path:
    python, installed = venvs / peer / "bin" / "python", venvs / peer / "installed"
    if not installed.exists():
        making = [sys.executable, "-m", "venv"]
        if peer in ON_OLDER_PYTHON:
            making = [
                "micromamba",
                "create",
                "-qy",
                "-c",
                "conda-forge",
                "python=3.14",
                "pip",
                "-p",
            ]
        subprocess.run([*making, venvs / peer], check=True)
        requirements = PEERS / f"requirements-{peer}.txt"
        subprocess.run([python, "-m", "pip", "install", "-q", "-r", requirements], check=True)
        installed.touch()
    return python


def measure(label: str, venvs: Path) -> Figures:
    peer, arguments = RUNS[label]
    python = python_of(peer, venvs) if peer else sys.executable
    output = subprocess.check_output([python, *arguments], cwd=PEERS if peer else ROOT, text=True)
    return dict(_numbers(json.loads(output.splitlines()[-1])))


def _numbers(figures: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in figures.items():
        if name == "imports":
            yield "import_ms", next(iter(value.values()))["median_ms"]
        elif isinstance(value, dict):
            yield from _numbers(value, f"{name}.")
        elif isinstance(value, int | float):
            yield prefix + name, value


def _print_table(header: list[str], rows: Iterable[list[str]]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print(f"| {' | '.join(row)} |")
    print()


def _judged(ratio: float, target: float | None) -> str:
    if target is None:
        return ""
    return f"{target}×" if ratio >= target else f"{target}×, missed by {1 - ratio / target:.0%}"


def report(medians: dict[str, Figures]) -> bool:
    """Print the tables, and say whether every ratio that we must reach was reached."""
    for workload, names in SHOWN.items():
        runs = {label: run for label, run in medians.items() if label.startswith(workload)}
        rows = [[label, *(str(run.get(name, "")) for name in names)] for label, run in runs.items()]
        if rows:
            _print_table(["", *names], rows)
    ratios = {goal: goal.ratio(medians) for goal in GOALS if goal.peer in medians}
    _print_table(
        ["Goal", "Against", "Measured", "Must", "Aim"],
        (
            [goal.what, goal.peer, f"{r:.1f}×", _judged(r, goal.must), _judged(r, goal.aim)]
            for goal, r in ratios.items()
        ),
    )
    return all(ratio >= (goal.must or 0) for goal, ratio in ratios.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--venvs", type=Path, default=Path.home() / ".cache" / "agentreach-peers")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=SHOWN, default=list(SHOWN))
    options = parser.parse_args()
    if not PEERS.is_dir():
        parser.error(f"the peers' scripts are not in {PEERS}")
    labels = [label for label in RUNS if label.startswith(tuple(options.only))]
    rounds = defaultdict(list)
    for label in labels * options.rounds:
        rounds[label].append(measure(label, options.venvs.absolute()))
        print(label, json.dumps(rounds[label][-1]), file=sys.stderr)
    medians = {
        label: {name: statistics.median(run[name] for run in runs) for name in runs[0]}
        for label, runs in rounds.items()
    }
    raise SystemExit(not report(medians))


if __name__ == "__main__":
    main()
