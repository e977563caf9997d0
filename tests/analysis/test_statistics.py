import math
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentreach.analysis import statistics
from benchmarks.gate_errors import DESIGNS, simulate

Z = 1.959963984540054
counts = st.integers(0, 300)


def flips(broken, fixed, same):
    return +Counter({-1: broken, 1: fixed, 0: same})


def test_170_passes_of_200_means_79_to_89_percent():
    assert statistics.share_interval({1: 170, 0: 30}) == pytest.approx((0.7939, 0.8929), abs=1e-4)


def test_twelve_fixed_and_eight_broken_is_a_coin_toss():
    assert statistics.paired_p_value(flips(8, 12, 180)) == pytest.approx(0.5034, abs=1e-4)


@given(counts, counts)
def test_mcnemar_is_the_exact_binomial_tail(broken, fixed):
    n = broken + fixed
    tail = sum(math.comb(n, k) for k in range(min(broken, fixed) + 1)) / 2**n
    assert statistics.mcnemar(broken, fixed) == pytest.approx(min(1, 2 * tail))


@given(counts, counts, st.integers(1, 300))
def test_the_paired_interval_is_tangos(broken, fixed, same):
    n = broken + fixed + same

    def tango(null):
        b = -broken - fixed + (2 * n - fixed + broken) * null
        rate = (math.sqrt(b * b + 8 * n * broken * null * (1 - null)) - b) / (4 * n)
        return (fixed - broken - n * null) / math.sqrt(n * (2 * rate + null * (1 - null)))

    low, high = statistics.difference_interval(flips(broken, fixed, same))
    assert (tango(low), tango(high)) == pytest.approx((Z, -Z), abs=1e-4)


@pytest.mark.parametrize("cases", [1, 3, 500])
def test_the_interval_stays_open_when_nothing_flips(cases):
    reach = Z**2 / (cases + Z**2)
    assert statistics.difference_interval({0: cases}) == pytest.approx((-reach, reach))


@given(
    st.dictionaries(st.sampled_from([-1, -0.5, -0.25, 0, 0.25, 1]), st.integers(1, 60), min_size=1)
)
def test_with_repeats_the_p_value_agrees_with_the_interval(sample):
    low, high = statistics.difference_interval(sample)
    assert -1 <= low <= statistics.mean(sample) + 1e-9 <= high + 2e-9
    if statistics.paired_p_value(sample) < 0.05:
        assert not low <= 0 <= high


def test_the_estimate_of_more_cases_is_the_least_that_settles_it():
    more = statistics.cases_to_settle({0: 3}, 0.05, 0.05)
    assert statistics.rules_out_drop({0: 3 + more}, 0.05, 0.05)
    assert not statistics.rules_out_drop({0: 2 + more}, 0.05, 0.05)


def test_one_case_with_fewer_tries_does_not_hide_pass_hat_k():
    assert statistics.pass_hat_k({(2, 2): 1, (1, 2): 1, (1, 1): 1}) == pytest.approx(
        {1: 5 / 6, 2: 0.5}
    )


@pytest.mark.parametrize("design", DESIGNS)
def test_a_drop_at_the_margin_ships_at_most_one_time_in_twenty(design):
    assert simulate(300, 0.05, design, runs=600)["ship"] <= 0.05


@pytest.mark.parametrize("design", DESIGNS)
def test_an_equal_candidate_is_rarely_blocked_and_ships_given_enough_cases(design):
    verdicts = simulate(3000, 0, design, runs=150)
    assert verdicts["block"] <= 0.06
    assert verdicts["ship"] >= 0.9
