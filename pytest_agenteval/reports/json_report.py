"""The JSON report. It contains the complete run, so that runs can be compared and merged."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from ..model.base import to_jsonable
from ..model.errors import InputError
from ..model.run import Run
from ..model.selection import Selection

FORMAT_VERSION = 2
"""Format 1 lacks the findings, and most fields of the selection. Their defaults stand in for them."""


def render_json(run: Run) -> str:
    """Serialize `run` with one line per result, gate and case, which is fast to write and to search."""
    run_fields = run.model_dump(exclude={"cases"})
    run_fields |= run_fields.pop("selection")
    cases = [case.model_dump() for case in run.cases]
    results = [
        {"case": case["name"], "test": case["id"], "trial": trial["number"], **result}
        for case in cases
        for trial in case["trials"]
        for result in trial.pop("results")
    ]
    leading_fields = {
        "format": FORMAT_VERSION,
        "status": run.status,
        "gates": run_fields["gates"],
        "results": results,
    }
    report = {**leading_fields, **run_fields, "cases": cases}
    encode = json.JSONEncoder(default=to_jsonable).encode
    sections = []
    for key, value in report.items():
        if isinstance(value, list) and value:
            encoded_value = "[\n  " + ",\n  ".join(map(encode, value)) + "\n ]"
        else:
            encoded_value = encode(value)
        sections.append(f' "{key}": {encoded_value}')
    return "{\n" + ",\n".join(sections) + "\n}\n"


def read_json_report(path: Path) -> Run:
    """Load the run that `render_json` wrote to `path`. Raise `InputError` if it is unreadable or invalid."""
    try:
        return _parse_report(json.loads(path.read_bytes()), path)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}. Check the path.") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{path}: is not a report from --agenteval-json, or is damaged ({error!r})."
        ) from None


def _parse_report(report: dict[str, Any], path: Path) -> Run:
    """Build a `Run` from a decoded `report`, moving its top-level results back into their trials."""
    version = report.pop("format")
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"{path}: is in report format {version}. Upgrade pytest-agenteval to read it.")
    del report["status"]  # derived from the other fields
    report["selection"] = {name: report.pop(name) for name in Selection.model_fields if name in report}
    report["selection"].setdefault("omits_cases", report["partial"])
    results_by_trial = defaultdict(list)
    for result in report.pop("results"):
        del result["case"]
        case_id = result.pop("test")
        trial_number = result.pop("trial")
        results_by_trial[case_id, trial_number].append(result)
    for case in report["cases"]:
        for trial in case["trials"]:
            trial["results"] = results_by_trial[case["id"], trial["number"]]
    return Run.parse(report, str(path))
