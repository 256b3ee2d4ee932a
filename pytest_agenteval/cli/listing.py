"""`agenteval list`: list the available evaluators and stacks."""

import argparse
import json
from typing import Any

from ..engine.project import Project
from ..evaluators.base import Evaluator, get_dimension_name
from ..evaluators.internals import get_internals
from ..model.gate import Metric

FORMAT_VERSION = 1


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, with each evaluator's scales")


def run_command(arguments: argparse.Namespace) -> int:
    """Print the evaluators and the stack names, as a table or as JSON."""
    project = Project.from_cwd()
    evaluators = {**project.catalog.list_plugin_evaluators(), **project.catalog.list_project_evaluators()}
    stack_names = list(project.stacks.get_named_specs())
    if arguments.json:
        records = [_serialize_evaluator(evaluator) for evaluator in evaluators.values()]
        print(json.dumps({"format": FORMAT_VERSION, "evaluators": records, "stacks": stack_names}, indent=2))
        return 0
    rows = [["ID", "LEVEL", "REFERENCES", "GOOD IS", "JUDGE REQUESTS"]]
    for evaluator in evaluators.values():
        references = format_references(evaluator)
        direction = _get_evaluator_direction(evaluator)
        rows.append([evaluator.name, evaluator.level, references, direction, evaluator.calls])
    print(format_table(rows))
    print(f"\nStacks: {', '.join(stack_names)}\nFor a definition, scale and prompt: agenteval show ID")
    return 0


def _serialize_evaluator(evaluator: Evaluator) -> dict[str, Any]:
    """Return the record of `evaluator` in the output of `agenteval list --json`."""
    return {
        "id": evaluator.name,
        "description": evaluator.description,
        "level": evaluator.level,
        "references": sorted(evaluator.needs),
        "optional_references": sorted(evaluator.reads - evaluator.needs),
        "direction": _get_evaluator_direction(evaluator),
        "calls": evaluator.calls,
        "dimensions": [
            {
                "name": get_dimension_name(evaluator, part),
                "gated_by_default": part in get_internals(evaluator).default_parts,
                **metric.model_dump(include={"scale", "low", "high", "threshold"}),
                "direction": _get_metric_direction(metric),
            }
            for part, metric in evaluator.parts.items()
        ],
    }


def _get_evaluator_direction(evaluator: Evaluator) -> str:
    """Return the direction that all of the evaluator's metrics have, or "mixed"."""
    directions = {_get_metric_direction(metric) for metric in evaluator.parts.values()}
    return directions.pop() if len(directions) == 1 else "mixed"


def _get_metric_direction(metric: Metric) -> str:
    """Return which scores are better: "higher", "lower", "neither", or "labels" if categorical."""
    return "labels" if metric.is_categorical else metric.direction or "neither"


def format_references(evaluator: Evaluator) -> str:
    """Return the required, then the optional, reference fields of `evaluator`, or "-" if it has none."""
    optional = [f"{name} (optional)" for name in sorted(evaluator.reads - evaluator.needs)]
    return ", ".join([*sorted(evaluator.needs), *optional]) or "-"


def format_table(rows: list[list[str]], indent: str = "") -> str:
    """Return `rows` as left-aligned columns, with `indent` before each line."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [indent + "  ".join(map(str.ljust, row, widths, strict=True)) for row in rows]
    return "\n".join(line.rstrip() for line in lines)
