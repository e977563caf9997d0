"""Simulate how often the gate ships a real drop, or blocks a candidate that is as good.

python -m benchmarks.gate_errors [RUNS]
"""

import json
import sys
from collections import Counter
from functools import cache
from typing import Any

import numpy as np

from agentreach.analysis.settings import GateSettings
from agentreach.analysis.statistics import is_significant_drop, rules_out_drop

GATE = GateSettings()
SIZES = (20, 50, 100, 300, 1000, 3000)
# The share of cases that pass only some of the time, and the tries of each case on each side.
DESIGNS = ((0.0, 1, 1), (0.1, 1, 1), (0.5, 1, 1), (0.5, 4, 4), (0.5, 1, 4))


@cache
def _verdict(changes: tuple[tuple[float, int], ...]) -> str:
    if is_significant_drop(dict(changes), GATE.alpha):
        return "block"
    return "ship" if rules_out_drop(dict(changes), GATE.margin, GATE.alpha) else "inconclusive"


def simulate(
    cases: int, drop: float, design: tuple[float, int, int], runs: int, seed: int = 0
) -> dict[str, float]:
    """The share of each verdict when the candidate's true pass rate is lower by `drop`."""
    flaky, tries_a, tries_b = design
    random = np.random.default_rng(seed)
    baseline_rate = flaky * 2 / 3 + (1 - flaky) * 0.9
    verdicts: Counter[str] = Counter()
    for _ in range(runs):
        steady = random.random(cases) < 0.9
        chance_a = np.where(random.random(cases) < flaky, random.beta(2, 1, cases), steady)
        # The drop breaks whole cases, which repeats must not mistake for many observations.
        chance_b = chance_a * (random.random(cases) >= drop / baseline_rate)
        changes = (
            random.binomial(tries_b, chance_b) / tries_b
            - random.binomial(tries_a, chance_a) / tries_a
        )
        values, counts = np.unique(changes, return_counts=True)
        verdicts[_verdict(tuple(zip(values.tolist(), counts.tolist(), strict=True)))] += 1
    return {name: verdicts[name] / runs for name in ("ship", "block", "inconclusive")}


def measure(runs: int) -> dict[str, Any]:
    rows = []
    for design in DESIGNS:
        for cases in SIZES:
            worse, equal = (simulate(cases, drop, design, runs) for drop in (GATE.margin, 0))
            rows.append(
                dict(zip(("flaky_share", "tries_a", "tries_b"), design, strict=True))
                | {"cases": cases, "false_ship": worse["ship"], "false_block": equal["block"]}
                | {"equal_ships": equal["ship"]}
            )
    worst = {f"worst_{name}": max(r[name] for r in rows) for name in ("false_ship", "false_block")}
    return {"runs": runs, **worst, "rows": rows}


if __name__ == "__main__":
    print(json.dumps(measure(int(sys.argv[1]) if sys.argv[1:] else 4000), indent=2))
