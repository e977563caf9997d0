"""The figures as Markdown, with each missed target in bold."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from benchmarks.scale import Operation

Figures = dict[str, Any]

MOST_GROWTH = 12
MOST_STEADY_GROWTH = 1.5
MOST_MB = 2000
MOST_ODD_KB = 1000
MOST_KB = 5000
"""A diff lists up to 10,000 flipped cases."""
NOISE_SECONDS = 0.1


def table(results: Sequence[Figures], operations: Mapping[str, Operation]) -> str:
    kinds = dict.fromkeys(result["kind"] for result in results)
    parts = (
        _of_kind(kind, [r for r in results if r["kind"] == kind], operations) for kind in kinds
    )
    legend = (
        "Seconds on the clock (of CPU). Growth is that of the time on the clock for ten times the "
        "tasks, between neighbouring sizes. Bold figures miss a target."
    )
    return "\n\n".join([legend, *("\n".join(lines) for lines in parts)])


def _of_kind(
    kind: str, results: list[Figures], operations: Mapping[str, Operation]
) -> Iterator[str]:
    sizes = sorted({result["tasks"] for result in results})
    times = [f"{size:,} tasks" if size else "Time" for size in sizes]
    head = [kind.capitalize(), *times, "Growth", "Peak MB", "Shown kB"]
    yield _line(head)
    yield _line(["---"] * len(head))
    for name, operation in operations.items():
        found = {result["tasks"]: result for result in results if result["operation"] == name}
        done = [found[size] for size in sorted(found) if "error" not in found[size]]
        if found:
            growth = ", ".join(_growth(*pair, operation.steady) for pair in pairwise(done))
            page_limit = MOST_ODD_KB if kind == "odd" else MOST_KB
            most = _most(done, "peak_mb", MOST_MB), _most(done, "shown_kb", page_limit)
            yield _line([name, *(_time(found.get(size)) for size in sizes), growth, *most])


def _time(result: Figures | None) -> str:
    if result is None:
        return ""
    if "error" in result:
        return _marked(" ".join(result["error"].replace("|", "/").split())[:60], missed=True)
    return f"{result['seconds']:.2f} ({result['cpu_seconds']:.2f})"


def _growth(small: Figures, large: Figures, steady: bool) -> str:
    tenfolds = math.log10(large["tasks"] / small["tasks"])
    before = max(small["seconds"], 0.001)
    allowed = before * (MOST_STEADY_GROWTH if steady else MOST_GROWTH) ** tenfolds
    growth = (large["seconds"] / before) ** (1 / tenfolds)
    return _marked(f"{growth:.1f}", large["seconds"] > allowed + NOISE_SECONDS)


def _most(results: list[Figures], figure: str, limit: int) -> str:
    values = [result[figure] for result in results if figure in result]
    return _marked(f"{max(values):,}", max(values) > limit) if values else ""


def _marked(text: str, missed: bool) -> str:
    return f"**{text}**" if missed else text


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
