"""False positive rate, power and cost of the baseline gate, on seeded simulated suites.

Usage: python benchmarks/gate.py [--builds 2000] [--only TEXT]
"""

import argparse
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pytest_agenteval.gates.power import estimate_detectable_drop
from pytest_agenteval.gates.sequential_test import (
    MAX_CONFIRMING_TRIALS,
    Observation,
    Pair,
    Series,
    allocate_alpha,
    run_sequential_test,
)

CASE_COUNT = 50
SCALE_STEPS = 4


@dataclass(frozen=True)
class Setup:
    suite: str = "noisy"
    change: str = "none"
    dimensions: int = 1
    graded: bool = False
    baseline_trials: int = 5
    edited_count: int = 0
    """The number of cases whose content is edited, without any effect on their pass probability."""

    def __str__(self):
        kind = "graded" if self.graded else "pass/fail"
        edits = f", {self.edited_count} cases edited" if self.edited_count else ""
        suite = f"{self.suite}, {self.dimensions} x {kind}, baseline of {self.baseline_trials}"
        return f"{suite}{edits}: {self.change}"


def sample_pass_probabilities(suite, rng):
    if suite == "noisy":  # a Beta distribution fitted to gpt-4o's runs on tau-bench airline
        return rng.beta(0.64, 0.88, CASE_COUNT)
    return np.where(rng.random(CASE_COUNT) < 0.85, 0.995, rng.uniform(0.5, 0.95, CASE_COUNT))


def apply_change(probabilities, change, rng):
    """Return the pass probabilities after the regression that `change` names."""
    candidate = probabilities.copy()
    if change == "10-point drop":
        candidate *= 1 - 0.10 / probabilities.mean()
    elif change == "10-point drop, even over cases":
        shifts = np.linspace(0, 0.5, 501)
        mean_drops = np.minimum(probabilities, shifts[:, None]).mean(axis=1)
        candidate = np.maximum(0, probabilities - shifts[np.abs(mean_drops - 0.10).argmin()])
    elif change == "best case breaks":
        candidate[probabilities.argmax()] = 0
    elif change == "a reliable case breaks":
        reliable_indexes = np.flatnonzero(probabilities >= min(0.8, probabilities.max()))
        candidate[rng.choice(reliable_indexes)] = 0
    return candidate


def sample_trials(probabilities, count, setup, rng):
    steps = SCALE_STEPS if setup.graded else 1
    observations = [Observation(step / steps, step / steps >= 0.75) for step in range(steps + 1)]
    sampled_steps = rng.binomial(steps, probabilities[:, None], (CASE_COUNT, count))
    return [[observations[step] for step in row] for row in sampled_steps.tolist()]


def simulate_baseline(setup, rng):
    """Return each dimension's true pass probabilities, and baseline trials sampled from them."""
    probabilities = [sample_pass_probabilities(setup.suite, rng) for _ in range(setup.dimensions)]
    return probabilities, [
        sample_trials(values, setup.baseline_trials, setup, rng) for values in probabilities
    ]


class BuildResult(NamedTuple):
    regressed: bool
    trials_per_case: float
    series: Series
    """The paired cases of the first dimension."""
    level: float
    """The significance level of the first dimension."""


def simulate_build(setup, probabilities, baselines, rng):
    """Run the gate on one candidate, in which `setup.change` affects only the first dimension."""
    candidate_probabilities = [apply_change(probabilities[0], setup.change, rng), *probabilities[1:]]
    candidates = [
        sample_trials(values, MAX_CONFIRMING_TRIALS, setup, rng) for values in candidate_probabilities
    ]
    trial_counts = dict.fromkeys(map(str, range(CASE_COUNT)), 1)
    edited_cases = set(map(str, range(setup.edited_count)))
    while True:
        dimensions = [
            Series(
                [
                    Pair(
                        case,
                        baseline_trials,
                        candidate_trials[: trial_counts[case]],
                        1,
                        True,
                        True,
                        case in edited_cases,
                    )
                    for case, baseline_trials, candidate_trials in zip(trial_counts, *sides, strict=True)
                ]
            )
            for sides in zip(baselines, candidates, strict=True)
        ]
        levels = allocate_alpha(dimensions)
        results = [run_sequential_test(series, levels) for series in dimensions]
        trial_requests = [request for result in results for request in result.required_counts.items()]
        if not trial_requests:
            break
        for case, count in trial_requests:
            trial_counts[case] = max(trial_counts[case], count)
    # Without a change, a regression in any dimension is a false positive.
    counted_results = results if setup.change == "none" else results[:1]
    regressed = any(result.regressed for result in counted_results)
    return BuildResult(
        regressed, sum(trial_counts.values()) / CASE_COUNT, dimensions[0], results[0].final_alpha
    )


def measure_setup(setup, build_count):
    rng = np.random.default_rng(0)
    results = [simulate_build(setup, *simulate_baseline(setup, rng), rng) for _ in range(build_count)]
    failure_rate = np.mean([result.regressed for result in results])
    trials_per_case = np.mean([result.trials_per_case for result in results])
    detectable_drop = np.median(
        [estimate_detectable_drop(result.series, result.level) for result in results[:50]]
    )
    print(
        f"{setup!s:<70} failed {failure_rate:6.1%}   trials per case {trials_per_case:4.2f}   "
        f"detectable drop {detectable_drop:.3f}",
        flush=True,
    )


def measure_baseline_variation(setup, build_count):
    """Print how the false positive rate varies by baseline, since many builds share one baseline."""
    rng = np.random.default_rng(0)
    rates = []
    for _ in range(100):
        baseline = simulate_baseline(setup, rng)
        rates.append(
            np.mean([simulate_build(setup, *baseline, rng).regressed for _ in range(build_count // 20)])
        )
    median, percentile_90, worst = np.quantile(rates, [0.5, 0.9, 1])
    print(
        f"100 baselines, {setup}: median {median:.1%}, 90th percentile {percentile_90:.1%}, worst {worst:.1%}"
    )


CHANGES = ["none", "10-point drop", "best case breaks", "a reliable case breaks"]
SETUPS = [
    *(Setup(change=change) for change in [*CHANGES, "10-point drop, even over cases"]),
    *(Setup(suite="mature", change=change) for change in CHANGES),
    *(Setup(dimensions=5, change=change) for change in CHANGES[:3]),
    *(Setup(graded=True, change=change) for change in CHANGES[:2]),
    Setup(graded=True, dimensions=5),
    *(Setup(baseline_trials=10, change=change) for change in CHANGES),
    *(Setup(edited_count=count, change=change) for count in (10, 25, 50) for change in CHANGES[:2]),
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--builds", type=int, default=2000)
    parser.add_argument("--only", default="", help="run only the rows whose name contains this text")
    options = parser.parse_args()
    for setup in SETUPS:
        if options.only in str(setup):
            measure_setup(setup, options.builds)
    if options.only in "spread":
        for count in (5, 10):
            measure_baseline_variation(Setup(baseline_trials=count), options.builds)
