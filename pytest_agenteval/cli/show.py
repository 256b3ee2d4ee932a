"""`agenteval show`: print the definition of an evaluator, a dimension or a stack."""

import argparse
from collections.abc import Iterator

from ..engine.project import Project
from ..evaluators.base import Evaluator, get_dimension_name
from ..evaluators.internals import get_internals
from ..model.errors import InputError, format_suggestion
from ..model.gate import Metric
from .listing import format_references, format_table

_ERROR_LOCATION = "show"


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="an evaluator, one of its dimensions, or a stack")


def run_command(arguments: argparse.Namespace) -> int:
    """Print the definition of the evaluator, dimension or stack that `arguments.id` names."""
    project = Project.from_cwd()
    name, _, part = arguments.id.partition("/")
    if arguments.id in project.stacks.get_named_specs() and name not in project.config.evaluators:
        paragraphs = _describe_stack(project, arguments.id)
    else:
        evaluator = project.catalog.get(name, _ERROR_LOCATION)
        if part and part not in evaluator.parts:
            suggestion = format_suggestion(
                arguments.id, [get_dimension_name(evaluator, name) for name in evaluator.parts]
            )
            raise InputError(f"{_ERROR_LOCATION}: unknown dimension {arguments.id!r}. {suggestion}")
        paragraphs = _describe_evaluator(project, evaluator, [part] if part else list(evaluator.parts))
    print("\n\n".join(filter(None, paragraphs)))
    return 0


def _describe_evaluator(project: Project, evaluator: Evaluator, parts: list[str]) -> Iterator[str]:
    """Yield paragraphs with the evaluator's properties, the scale of each of `parts`, and its prompts."""
    yield f"{evaluator.name}\n{evaluator.description}".strip()
    properties = {
        "Level": evaluator.level,
        "Derived from": evaluator.base and evaluator.base.name,
        "References": format_references(evaluator),
        "Judge": evaluator.uses_judge and (evaluator.judge or project.config.judge or "none is set"),
        "Judge requests": evaluator.calls,
        "Options": ", ".join(
            name if value is None else f"{name} = {value!r}"
            for name, value in evaluator.options.model_dump(by_alias=True).items()
        ),
    }
    yield format_table([[f"{title}:", str(value)] for title, value in properties.items() if value])
    for part in parts:
        metric = evaluator.parts[part]
        note = "" if part in get_internals(evaluator).default_parts else " (gated only when a stack names it)"
        heading = f"Scale of {get_dimension_name(evaluator, part)}{note}:" if part else "Scale:"
        yield f"{heading}\n{_format_scale(metric)}\nDefault threshold: {_format_default_threshold(metric)}"
    for title, text in evaluator.prompts().items():
        yield f"--- {title} ---\n{text.strip()}"


def _format_scale(metric: Metric) -> str:
    """Return a table of the metric's scale points, or its numeric range and unit if it has no points."""
    if metric.scale:
        rows = [
            ["" if point.value is None else f"{point.value:g}", point.label, point.definition]
            for point in metric.scale
        ]
        return format_table(rows, indent="  ")
    text = "  a number"
    if metric.low is not None:
        text += f" from {metric.low:g}"
    if metric.high is not None:
        text += f" to {metric.high:g}"
    if metric.unit:
        text += f", in{metric.unit}"
    return text


def _format_default_threshold(metric: Metric) -> str:
    if metric.threshold is None:
        gate_keys = "`labels`" if metric.is_categorical else "`min` or `max`"
        return f"none. Give {gate_keys} in the stack."
    operator = "<=" if metric.direction == "lower" else ">="
    return f"{operator} {metric.threshold:g}"


def _describe_stack(project: Project, name: str) -> Iterator[str]:
    """Yield paragraphs with the description of the stack `name` and a table of its rules."""
    stack = project.stacks.resolve(name, name, _ERROR_LOCATION)
    rules = [rule for entry in stack.entries.values() for rule in entry.rules]
    description = rules[0].protects if rules else ""
    yield f"{name}\n{description}".strip()
    yield format_table([[rule.title, rule.requirement, rule.behaviour] for rule in rules], indent="  ")
