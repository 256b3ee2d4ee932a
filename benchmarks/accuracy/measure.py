"""Measure the local evaluators, and their lexical baselines, with `agenteval calibrate`.

    python benchmarks/accuracy/measure.py DIRECTORY [SET ...]

DIRECTORY is the output directory of convert.py. This writes the JSON reports there, and prints a table.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

# The arguments of `agenteval calibrate` for each data set. 0.35 accepts imprecise answers,
# as NQ301's annotators do.
DIMENSIONS_BY_DATASET = {
    "nq301": ["correctness", "correctness --min 0.35", "substring"],
    "evouna-nq": ["correctness", "substring"],
    "evouna-tq": ["correctness", "substring"],
    "begin-wow": ["faithfulness", "word_overlap"],
}
CONFIGURATION = """
[tool.agenteval.evaluators]
correctness = {{ base = "Local.Correctness", separator = " | "{model} }}
faithfulness = {{ base = "Local.Faithfulness"{model} }}
substring = "baselines:match_substring"
word_overlap = "baselines:match_word_overlap"
"""


def run_calibration(directory, dimension, file_stem):
    """Run `agenteval calibrate` on `file_stem`.jsonl, and return the report. `dimension` may have options."""
    name, *options = dimension.split()
    report = directory / f"{file_stem}.{name}{''.join(options)}.json"
    report.unlink(missing_ok=True)
    command = [sys.executable, "-m", "pytest_agenteval", "calibrate", name, f"{file_stem}.jsonl", *options]
    python_path = os.pathsep.join(
        filter(None, [str(Path(__file__).resolve().parent), os.getenv("PYTHONPATH")])
    )
    subprocess.run(
        [*command, "--json", report.name],
        cwd=directory,
        env={**os.environ, "PYTHONPATH": python_path},
        stdout=subprocess.DEVNULL,
        check=False,
    )
    return json.loads(report.read_bytes())


def measure_accuracy(directory, dataset_names, part, model):
    """Print a table row for each dimension of each data set, on the split `part`."""
    model_option = f", model = {json.dumps(model)}" if model else ""
    (directory / "pyproject.toml").write_text(CONFIGURATION.format(model=model_option), encoding="utf-8")
    print("| Set | Dimension | n | Errors | Accuracy | Kappa | False passes | False fails | CPU seconds |")
    for name in dataset_names or DIMENSIONS_BY_DATASET:
        for dimension in DIMENSIONS_BY_DATASET[name]:
            start_seconds = get_cpu_seconds()
            report = run_calibration(directory, dimension, f"{name}.{part}")
            agreement = report["agreement"]
            low, high = agreement["kappa_interval"]
            print(
                f"| {name} | {dimension} | {len(report['examples'])} | {report['errors']} "
                f"| {agreement['accuracy']:.1%} | {agreement['kappa']:.3f} ({low:.2f} to {high:.2f}) "
                f"| {format_error_rate(agreement['false_passes'], agreement['true_fails'])} "
                f"| {format_error_rate(agreement['false_fails'], agreement['true_passes'])} "
                f"| {get_cpu_seconds() - start_seconds:.0f} |",
                flush=True,
            )


def get_cpu_seconds():
    return sum(os.times()[:4])


def format_error_rate(error_count, correct_count):
    total = error_count + correct_count
    return f"{error_count / total:.1%}, {error_count} of {total}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument(
        "dataset_names",
        nargs="*",
        metavar="SET",
        help=f"by default, all of: {', '.join(DIMENSIONS_BY_DATASET)}",
    )
    parser.add_argument("--part", choices=["held-out", "tuning"], default="held-out")
    parser.add_argument("--model", help="another entailment model")
    measure_accuracy(**vars(parser.parse_args()))
