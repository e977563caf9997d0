"""agentreach beside its peers, in one run: `python -m benchmarks.peers`.

It needs the peers' scripts in ../shared/peers, and makes an environment for each under --venvs.
Rounds are interleaved, and each figure is the median over them.
"""

import argparse
import json
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
PEERS = ROOT.parent / "shared" / "peers"
DEFINE_AN_AGENT = (
    "import agentreach as ar; "
    "ar.Agent('a', 'openai:gpt-4.1', tools=[ar.tool(effect='read', name='t')(lambda x: x)])"
)

# label: the peer's environment (None for ours), and the arguments for Python
RUNS: dict[str, tuple[str | None, list[str]]] = {
    "w1 agentreach": (None, ["-m", "benchmarks.w1_agent"]),
    "w1 agentreach, all writes": (None, ["-m", "benchmarks.w1_agent", "--writes", "--long", "300"]),
    "w1 langgraph": ("langgraph", ["w1_langgraph.py", "--long", "300"]),
    "w1 dbos": ("dbos", ["w1_dbos.py", "--long", "300"]),
    "w1 dbos wal": ("dbos", ["w1_dbos.py", "--sqlite", "wal-full", "--long", "300"]),
    "w1 burr wal": ("burr", ["w1_burr.py", "--sqlite", "wal-full", "--long", "300"]),
    "w1 burr wal, no fsync": ("burr", ["w1_burr.py", "--sqlite", "wal-normal", "--long"]),
    "w1 langgraph, no fsync": (
        "langgraph",
        ["w1_langgraph.py", "--sqlite", "wal-normal", "--long"],
    ),
    "w1 bare sqlite": ("burr", ["w1_sqlite_floor.py", "--sqlite", "wal-normal", "--long", "300"]),
    "w2 agentreach": (None, ["-m", "benchmarks.w1_agent", "--evaluate"]),
    "w2 pydantic-evals": ("pydantic_evals", ["w2_pydantic_evals.py"]),
    "w4 agentreach": (None, [str(PEERS / "w4_import.py"), "agentreach", DEFINE_AN_AGENT]),
    "w4 dbos": ("dbos", ["w4_import.py", "dbos", "import dbos"]),
    "w4 burr": ("burr", ["w4_import.py", "apache-burr", "import burr.core"]),
}
_NOT_FIGURES = ("options", "versions", "load_1m", "installed_mb", "installed_mb_without_pyc")


def python_of(peer: str, venvs: Path) -> Path:
    python = venvs / peer / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", venvs / peer], check=True)
        requirements = PEERS / f"requirements-{peer}.txt"
        subprocess.run([python, "-m", "pip", "install", "-q", "-r", requirements], check=True)
    return python


def measure(label: str, venvs: Path) -> dict[str, float]:
    peer, arguments = RUNS[label]
    python = python_of(peer, venvs) if peer else sys.executable
    output = subprocess.check_output([python, *arguments], cwd=PEERS if peer else ROOT, text=True)
    return _flattened(json.loads(output.splitlines()[-1]))


def _flattened(figures: dict[str, Any], prefix: str = "") -> dict[str, float]:
    flat = {}
    for name, value in figures.items():
        if name == "imports":
            flat["import_ms"] = next(iter(value.values()))["median_ms"]
        elif isinstance(value, dict) and name not in _NOT_FIGURES:
            flat |= _flattened(value, f"{name}.")
        elif isinstance(value, int | float) and name not in _NOT_FIGURES:
            flat[prefix + name] = value
    return flat


def ratios(medians: dict[str, dict[str, float]]) -> dict[str, dict[str, float]]:
    """Each other row's figure over ours, so that above 1 we are quicker or smaller."""
    compared = ("ms_per_step", "turns300.wall_s", "seq.bytes_per_task", "import_ms", "peak_rss_mb")
    found = {}
    for label, theirs in medians.items():
        ours = medians.get(f"{label.split()[0]} agentreach", theirs)
        if ours is not theirs:
            names = [n for n in theirs if n in ours and (n == "wall_s" or n.endswith(compared))]
            found[label] = {name: round(theirs[name] / ours[name], 2) for name in names}
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--venvs", type=Path, default=Path.home() / ".cache" / "agentreach-peers")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="*", default=["w1", "w2", "w4"], help="labels' beginnings")
    options = parser.parse_args()
    labels = [label for label in RUNS if label.startswith(tuple(options.only))]
    rounds = defaultdict(list)
    for label in labels * options.rounds:
        print(label, file=sys.stderr)
        rounds[label].append(measure(label, options.venvs.absolute()))
    medians = {
        label: {name: statistics.median(run[name] for run in runs) for name in runs[0]}
        for label, runs in rounds.items()
    }
    print(json.dumps({"medians": medians, "theirs_over_ours": ratios(medians)}, indent=1))


if __name__ == "__main__":
    main()
