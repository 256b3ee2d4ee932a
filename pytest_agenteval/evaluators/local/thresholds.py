"""The default thresholds of the `Local.*` evaluators, which their scoring code also reads."""

CORRECTNESS_THRESHOLD = 0.5
# The highest score of an answer that is less precise than expected. It fails the default threshold.
MAX_IMPRECISE_SCORE = 0.4
FAITHFULNESS_THRESHOLD = 0.5
