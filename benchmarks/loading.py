"""CPU time to load large case files and recordings. Run: python benchmarks/loading.py"""

import json
import tempfile
import time
from pathlib import Path

from pytest_agenteval.formats.loading import load_cases, load_recordings, load_sessions
from pytest_agenteval.hooks import PluginRegistry

HOOK = PluginRegistry().hook


def build_messages(number, result="shipped"):
    call = {"id": "a", "function": {"name": "lookup", "arguments": json.dumps({"order": number})}}
    return [
        {"role": "user", "content": f"Where is order {number}?"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": result},
        {"role": "assistant", "content": "It shipped on Monday."},
    ]


def format_json_case(number):
    return json.dumps(
        {"scenario_id": number, "expected_trajectory": ["lookup"], "session": build_messages(number)}
    )


def format_yaml_case(number):
    return f"- scenario_id: c{number}\n  input: Where is order {number}?\n  expected_trajectory: [lookup]"


def format_csv_row(number):
    return f"c{number},Where is order {number}?,lookup" if number else "scenario_id,input,expected_trajectory"


def format_transcript(number):
    return json.dumps({"messages": build_messages(number, "shipped " * 1250)})


def load_cases_with_recordings(path):
    loaded = load_cases(path, HOOK)
    return [load_recordings(case, path.parent, HOOK) if case.is_recorded else case for case in loaded]


def load_transcripts(path):
    return load_sessions(path, HOOK)


FILES = [
    (
        "10,000 JSON Lines cases with inline sessions",
        "jsonl",
        format_json_case,
        10_000,
        load_cases_with_recordings,
    ),
    ("100,000 of the same", "jsonl", format_json_case, 100_000, load_cases_with_recordings),
    ("100,000 YAML cases", "yaml", format_yaml_case, 100_000, load_cases_with_recordings),
    ("100,000 CSV cases", "csv", format_csv_row, 100_001, load_cases_with_recordings),
    ("10,000 transcripts in one file", "jsonl", format_transcript, 10_000, load_transcripts),
]

if __name__ == "__main__":
    print("| File | MB | Seconds |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        for title, suffix, format_line, count, load in FILES:
            path = Path(directory, f"file.{suffix}")
            path.write_text("\n".join(map(format_line, range(count))))
            start_time = time.process_time()
            load(path)
            print(f"| {title} | {path.stat().st_size / 1e6:.0f} | {time.process_time() - start_time:.1f} |")
