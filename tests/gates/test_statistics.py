"""The gate's statistics, compared with brute force and seeded simulation."""

import itertools
import runpy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.data import REPOSITORY
from pytest_agenteval.gates import permutation, rates
from pytest_agenteval.gates.sequential_test import (
    Observation,
    Pair,
    Series,
    allocate_alpha,
    count_failures_to_confirm,
    run_sequential_test,
)

benchmark = runpy.run_path(REPOSITORY / "benchmarks/gate.py")
trial_scores = st.lists(st.sampled_from([0, 0.25, 0.83, 1]), min_size=1, max_size=3)


def iter_permutations(baseline, candidate):
    pooled = [*baseline, *candidate]
    for candidate_indexes in itertools.combinations(range(len(pooled)), len(candidate)):
        yield (
            [score for i, score in enumerate(pooled) if i not in candidate_indexes],
            [pooled[i] for i in candidate_indexes],
        )


@given(st.lists(st.tuples(trial_scores, trial_scores), min_size=1, max_size=2), st.booleans())
def test_p_value_equals_fraction_of_permutations_at_least_as_extreme(cases, bounded):
    observed = permutation.compute_p_value(cases, bounded=bounded)
    p_values = [
        permutation.compute_p_value(permuted, bounded=bounded)
        for permuted in itertools.product(*(iter_permutations(*case) for case in cases))
    ]
    assert observed == pytest.approx(np.mean([p <= observed + 1e-12 for p in p_values]))


def test_p_value_with_one_trial_per_side_equals_mcnemars_test():
    cases = [([1], [0])] * 10 + [([0], [1])] + [([1], [1])] * 19
    assert permutation.compute_p_value(cases, bounded=True) == pytest.approx(0.005859, abs=1e-6)


def test_large_suite_approximation_is_close_to_exact_p_value(monkeypatch):
    rng = np.random.default_rng(1)
    cases = [(rng.binomial(1, p, 5).tolist(), rng.binomial(1, p * 0.95, 2).tolist()) for p in rng.random(500)]
    approximate = permutation.compute_p_value(cases, bounded=True)
    monkeypatch.setattr(permutation, "_MAX_EXACT_STRATA", 1000)
    assert approximate == pytest.approx(permutation.compute_p_value(cases, bounded=True), rel=0.1)


def test_lower_baseline_pass_rate_requires_more_failures_to_confirm():
    failure_counts = [count_failures_to_confirm(pass_count, 5, 0.01 / 50) for pass_count in (5, 4, 3, 0)]
    assert failure_counts == [10, 20, None, None]


def test_constant_dimensions_do_not_reduce_alpha_of_other_dimensions():
    passing = Observation(1, True)
    failing = Observation(0, False)
    dropped = Series([Pair(str(i), [passing], [failing], 1, False, False) for i in range(5)])
    constant = Series([Pair(str(i), [passing], [passing], 1, False, False) for i in range(5)])
    dimensions = [dropped, *[constant] * 9]
    results = [run_sequential_test(series, allocate_alpha(dimensions)) for series in dimensions]
    assert [result.regressed for result in results] == [True] + [False] * 9


@pytest.mark.parametrize(
    ("change", "low", "high"), [("none", 0, 0.06), ("10-point drop", 0.7, 1), ("best case breaks", 0.9, 1)]
)
def test_false_positive_rate_and_power_are_within_bounds(change, low, high):
    setup = benchmark["Setup"](change=change)
    rng = np.random.default_rng(0)
    regressions = []
    for _ in range(200):
        probabilities, baselines = benchmark["simulate_baseline"](setup, rng)
        regressions.append(benchmark["simulate_build"](setup, probabilities, baselines, rng).regressed)
    assert low <= np.mean(regressions) <= high


def test_repeating_constant_cases_does_not_narrow_the_interval():
    once, five_times = ([(n, n)] * 14 + [(0, n)] * 6 for n in (1, 5))
    assert rates.compute_rate_interval(five_times) == pytest.approx(rates.compute_rate_interval(once))


def test_interval_covers_the_true_rate():
    rng = np.random.default_rng(2)
    suites = (rng.binomial(5, rng.beta(0.64, 0.88, 30)) for _ in range(500))
    intervals = [rates.compute_rate_interval([(int(passed), 5) for passed in suite]) for suite in suites]
    assert np.mean([low <= 0.64 / 1.52 <= high for low, high in intervals]) >= 0.92
