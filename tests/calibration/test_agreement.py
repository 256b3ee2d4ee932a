"""The agreement statistics."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_agenteval.calibration.agreement import (
    ConfusionMatrix,
    compute_kappa_interval,
    find_best_threshold,
)

SCORES = st.lists(st.tuples(st.booleans(), st.floats(-1e6, 1e6)), max_size=20).map(
    lambda scores: [*scores, (True, 0.5), (False, 0.25)]
)


@given(st.tuples(*[st.integers(1, 99)] * 4))
def test_kappa_matches_textbook_formula(counts):
    true_pass, false_pass, false_fail, true_fail = (count / sum(counts) for count in counts)
    chance_both_pass = (true_pass + false_pass) * (true_pass + false_fail)
    chance_both_fail = (false_fail + true_fail) * (false_pass + true_fail)
    chance = chance_both_pass + chance_both_fail
    expected_kappa = (true_pass + true_fail - chance) / (1 - chance)
    assert ConfusionMatrix(*counts).kappa == pytest.approx(expected_kappa, abs=1e-9)


def test_kappa_interval_has_95_percent_coverage():
    population = ConfusionMatrix(45, 8, 12, 35)
    generator = random.Random(0)
    covered_count = 0
    for _ in range(300):
        cells = generator.choices(range(4), population, k=60)
        low, high = compute_kappa_interval(ConfusionMatrix(*map(cells.count, range(4))), 60)
        covered_count += low <= population.kappa <= high
    assert 0.92 <= covered_count / 300 <= 0.98


def test_kappa_interval_stays_wide_for_few_examples_and_ignores_repeats():
    assert compute_kappa_interval(ConfusionMatrix(5, 0, 0, 5), 10)[0] < 0.6
    assert compute_kappa_interval(ConfusionMatrix(50, 0, 0, 50), 10) == compute_kappa_interval(
        ConfusionMatrix(5, 0, 0, 5), 10
    )


@given(SCORES, st.sampled_from(["higher", "lower"]), st.booleans())
def test_best_threshold_maximizes_kappa(scores, direction, continuous):
    def build_matrix(threshold):
        return ConfusionMatrix.from_outcomes(
            (should_pass, score >= threshold if direction == "higher" else score <= threshold)
            for should_pass, score in scores
        )

    threshold, best_matrix = find_best_threshold(scores, direction, continuous=continuous)
    assert build_matrix(threshold) == best_matrix
    assert best_matrix.kappa == max(build_matrix(score).kappa for _, score in scores)
