"""CPU time and memory of loading a trace file, at two sizes and in three shapes.

python benchmarks/traces.py [--megabytes 100]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from harness.traffic import build_turn_spans, format_otlp_line

LOAD_SCRIPT = "import sys, pytest_agenteval; assert pytest_agenteval.load_sessions(sys.argv[1])"
SHAPES = {
    "many sessions": lambda number: build_turn_spans(f"s{number}"),
    "one session": lambda number: build_turn_spans("s", number),
    "one trace": lambda number: [span | {"traceId": "ab" * 16} for span in build_turn_spans("s", number)],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=100)
    max_megabytes = parser.parse_args().megabytes
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "traces.jsonl"
        for shape, build_spans in SHAPES.items():
            for megabytes in (max_megabytes / 10, max_megabytes):
                turn_count = int(megabytes * 2**20 / len(format_otlp_line(build_spans(0))))
                with path.open("w") as file:
                    file.writelines(format_otlp_line(build_spans(number)) for number in range(turn_count))
                process = subprocess.Popen([sys.executable, "-c", LOAD_SCRIPT, path], cwd=directory)
                _, status, usage = os.wait4(process.pid, 0)
                if status:
                    return 1
                peak_megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
                seconds = usage.ru_utime + usage.ru_stime
                print(
                    f"{shape}, {megabytes:g} MB, {4 * turn_count:,} spans: "
                    f"{seconds:.1f} s of CPU, {peak_megabytes:.0f} MB"
                )
    return 0


if __name__ == "__main__":
    sys.exit(main())
