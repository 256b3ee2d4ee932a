"""The published accuracy figures are valid only if the held-out and tuning splits are disjoint."""

import runpy
from pathlib import Path

CONVERT_GLOBALS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/accuracy/convert.py"))


def test_spelling_variants_of_a_passage_share_one_split():
    spellings = ["Passage {}, in full.", "passage {}, in full.", "Passage\xa0{} , in full ."]
    keyed_examples = [(spelling.format(index), index) for index in range(100) for spelling in spellings]
    assignments = CONVERT_GLOBALS["assign_splits"](keyed_examples)
    tuning = {index for split, index in assignments if split == "tuning"}
    held_out = {index for split, index in assignments if split == "held-out"}
    assert tuning
    assert held_out
    assert not tuning & held_out
