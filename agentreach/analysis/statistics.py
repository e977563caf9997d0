"""Tests and intervals whose unit is the case, so that repeats never pass for new evidence.

The interval is a score interval: a mean is ruled out when the observed one lies too many standard
errors away, with the variance of the likeliest distribution that has that mean. That distribution
may put weight on the ends of the range, so the interval stays open when all values are equal. For
pass or fail it is Wilson's interval, and for paired differences it is Tango's.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from statistics import NormalDist

lazy from scipy.special import betainc

Sample = Mapping[float, float]
"""How many cases have each value."""
Interval = tuple[float, float]

MOST_CASES = 10_000_000
LARGEST_K = 32


def mean(sample: Sample) -> float:
    return sum(value * cases for value, cases in sample.items()) / sum(sample.values())


def share_interval(sample: Sample, alpha: float = 0.05) -> Interval:
    """For the mean of values between 0 and 1."""
    return _interval(sample, 0, alpha)


def difference_interval(sample: Sample, alpha: float = 0.05) -> Interval:
    """For the mean of values between -1 and 1."""
    return _interval(sample, -1, alpha)


def _interval(sample: Sample, floor: float, alpha: float) -> Interval:
    if not sum(sample.values()):
        return floor, 1
    z = NormalDist().inv_cdf(1 - alpha / 2)
    return _lower_bound(sample, floor, z), 0 - _lower_bound(_mirrored(sample), -1, z)


def _mirrored(sample: Sample) -> Sample:
    return {-value: cases for value, cases in sample.items()}


def _lower_bound(sample: Sample, floor: float, z: float) -> float:
    return _last_true(lambda null: _rules_out(sample, null, floor, z), floor, mean(sample))


def _rules_out(sample: Sample, null: float, floor: float, z: float) -> bool:
    """Whether the mean is more than `z` standard errors above `null`.

    The likeliest distribution with mean `null` weighs a value by 1 / (1 + tilt * (value - null)),
    and the squared score is then tilt * excess. So ask if its tilt exceeds the one that gives `z`.
    """
    excess = sum(cases * (value - null) for value, cases in sample.items())
    if excess <= 0 or (tilt := z * z / excess) * (null - floor) >= 1 - 1e-12:
        return False
    return sum(n * (v - null) / (1 + tilt * (v - null)) for v, n in sample.items()) > 0


def _last_true(holds: Callable[[float], bool], low: float, high: float) -> float:
    for _ in range(45):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


def mcnemar(worse: float, better: float) -> float:
    """The two-sided p-value of the exact test on the cases that flipped."""
    if worse == better:
        return 1.0
    fewer, more = sorted((worse, better))
    return min(1.0, 2 * float(betainc(more, fewer + 1, 0.5)))


def is_binary(differences: Sample) -> bool:
    return all(value in (-1, 0, 1) for value in differences)


def paired_p_value(differences: Sample) -> float:
    """McNemar's, or the score test behind the interval when some case's repeats disagree."""
    if is_binary(differences):
        return mcnemar(differences.get(-1, 0), differences.get(1, 0))
    rising = differences if mean(differences) > 0 else _mirrored(differences)
    return 2 * NormalDist().cdf(-_last_true(lambda z: _rules_out(rising, 0, -1, z), 0, 40))


def is_significant_drop(differences: Sample, alpha: float) -> bool:
    return bool(differences) and mean(differences) < 0 and paired_p_value(differences) < alpha


def rules_out_drop(differences: Sample, margin: float, alpha: float) -> bool:
    return _rules_out(differences, -margin, -1, NormalDist().inv_cdf(1 - alpha / 2))


def cases_to_settle(differences: Sample, margin: float, alpha: float) -> int | None:
    """How many more cases would give a verdict, if they flipped as often as these did."""
    have = round(sum(differences.values()))
    shares = {value: cases / have for value, cases in differences.items()} or {0.0: 1.0}

    def open_at(total: float) -> bool:
        sample = {value: share * total for value, share in shares.items()}
        return not (rules_out_drop(sample, margin, alpha) or is_significant_drop(sample, alpha))

    if open_at(MOST_CASES):
        return None
    return math.floor(_last_true(open_at, have, MOST_CASES)) + 1 - have


def pass_hat_k(tallies: Mapping[tuple[int, int], int]) -> dict[int, float]:
    """The chance that k tries all pass, from how many cases have each (passes, scored tries).

    A case counts for each k that it has the tries for, and k goes on while most cases count.
    """
    scored = sum(cases for (_, tries), cases in tallies.items() if tries)
    figures = {}
    for k in range(1, LARGEST_K + 1):
        able = [(c, n, cases) for (c, n), cases in tallies.items() if n >= k]
        if 2 * (counted := sum(cases for _, _, cases in able)) <= scored:
            break
        figures[k] = sum(m * math.comb(c, k) / math.comb(n, k) for c, n, m in able) / counted
    return figures


def quantile(values: Iterable[float], share: float) -> float | None:
    if not (ordered := sorted(values)):
        return None
    below, fraction = divmod(share * (len(ordered) - 1), 1)
    near = ordered[int(below) : int(below) + 2]
    return near[0] + fraction * (near[-1] - near[0])
