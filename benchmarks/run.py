"""Run pytest-agenteval and its peers side by side against a loopback judge, and print the ratios.

Usage: python benchmarks/run.py [PART ...]. It needs a Unix, and installs the tools under .benchmarks/.
"""

import argparse
import os
import platform
import tempfile
from pathlib import Path

from bench import BENCHMARKS_DIRECTORY, Bench
from faults import measure_judge_faults, measure_process_faults
from scale import measure_growth, measure_interfaces, measure_judge_variants
from speed import measure_beside_plugins, measure_deepeval, measure_overhead, measure_peers

# Each function's docstring is printed as the heading of its results.
PARTS = {
    "peers": measure_peers,
    "plugins": measure_beside_plugins,
    "overhead": measure_overhead,
    "growth": measure_growth,
    "judge_faults": measure_judge_faults,
    "process_faults": measure_process_faults,
    "interfaces": measure_interfaces,
    "judged": measure_judge_variants,
    "deepeval": measure_deepeval,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"by default all of: {', '.join(PARTS)}")
    parser.add_argument("--repeats", type=int, default=3, help="runs of which the median is taken")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown PART {unknown.pop()!r}; choose from {', '.join(PARTS)}")
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
    with tempfile.TemporaryDirectory() as temp_directory:
        bench = Bench(BENCHMARKS_DIRECTORY.parent / ".benchmarks", Path(temp_directory), options.repeats)
        for name in options.parts or PARTS:
            print(f"\n{PARTS[name].__doc__}")
            PARTS[name](bench)
    print(
        f"\nMissed: {'; '.join(bench.missed_targets)}" if bench.missed_targets else "\nEvery target was met."
    )
    raise SystemExit(bool(bench.missed_targets))
