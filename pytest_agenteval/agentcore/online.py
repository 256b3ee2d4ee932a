"""The `[tool.agenteval.online.NAME]` tables: the stack and the sampling rate for live traffic."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import Field

from ..config import Config
from ..engine.stacks import StackEntry
from ..evaluators.base import Evaluator
from ..evaluators.evidence import REFERENCE_BY_PLACEHOLDER
from ..evaluators.llm import LLMJudge
from ..evaluators.rubric import PLACEHOLDER_PATTERN, Rubric
from ..model.base import FrozenModel
from ..model.errors import InputError, format_suggestion
from .settings import LogGroups, ServiceName, build_pattern_validator

RoleArn = Annotated[
    str, build_pattern_validator(r"arn:aws(-[^:]+)?:iam::[0-9]{12}:role/.+", "the ARN of an IAM role")
]


class OnlineConfig(FrozenModel):
    stack: Any = None
    """Defaults to the project's stack."""
    sampling_percentage: Annotated[float, Field(strict=True, ge=0.01, le=100)] = 10
    """A percentage, not a fraction: 1 samples one session in 100."""
    log_groups: LogGroups = Field(default_factory=list)
    service_name: ServiceName | None = None
    role_arn: RoleArn | None = None
    session_timeout_minutes: Annotated[int, Field(strict=True, ge=1, le=1440)] = 15
    """The idle time after which a session counts as ended."""
    description: Annotated[str, Field(max_length=200)] = ""
    enabled: Annotated[bool, Field(strict=True)] = True


def read_online_config(config: Config, name: str) -> OnlineConfig:
    """Parse the table `online.<name>`. Its `stack` defaults to `config.stack`."""
    if name not in config.online:
        raise InputError(
            f"{config.format_location('online')}: no online configuration is named {name!r}. "
            f"{format_suggestion(name, config.online)}"
        )
    location = config.format_location("online", name)
    online_config = OnlineConfig.parse({"stack": config.stack, **config.online[name]}, location)
    if online_config.stack is None:
        raise InputError(f"{location}: 'stack' is missing. Add it.")
    return online_config


def validate_no_references(entries: Iterable[StackEntry], location: str = "the online stack") -> None:
    """Raise `InputError` if an evaluator in `entries` needs a reference, which live traffic does not have."""
    evaluators = dict.fromkeys(entry.evaluator for entry in entries if entry.evaluator.needs)
    messages = [
        f"{location}: {format_reference_error(evaluator, REFERENCE_BY_PLACEHOLDER)}"
        for evaluator in evaluators
    ]
    if messages:
        raise InputError("\n".join(messages))


def format_reference_error(evaluator: Evaluator, forbidden_placeholders: Iterable[str]) -> str:
    """Return a message that names the references or `forbidden_placeholders` of `evaluator`, and a fix."""
    fix = f'Remove it from this stack, or extend the stack with "{evaluator.name}" = false'
    requirements = [f"`{name}`" for name in sorted(evaluator.needs)]
    local = getattr(evaluator, "local", evaluator)  # Unwrap a `RemoteEvaluator`.
    if isinstance(local, LLMJudge):
        forbidden = set(forbidden_placeholders)
        used_placeholders = [f"{{{name}}}" for name in local.rubric.placeholders if name in forbidden]
        requirements = used_placeholders or requirements
        if split_fix := _format_split_fix(local.rubric, forbidden):
            fix = split_fix
        elif evaluator.name == "Builtin.Correctness":
            fix = "Use an evaluator derived from it with `reference = false`"
    return f"{evaluator.name} needs {' and '.join(requirements)}, and live traffic has no references. {fix}."


def _format_split_fix(rubric: Rubric, forbidden_placeholders: set[str]) -> str | None:
    """Return advice to split `rubric` if only some of its dimensions use `forbidden_placeholders`."""

    def has_forbidden_placeholder(instructions: str) -> bool:
        return not forbidden_placeholders.isdisjoint(PLACEHOLDER_PATTERN.findall(instructions))

    offline_parts = [
        part
        for part, dimension in rubric.dimensions.items()
        if has_forbidden_placeholder(dimension.instructions)
    ]
    online_parts = [part for part in rubric.dimensions if part not in offline_parts]
    if not offline_parts or not online_parts or has_forbidden_placeholder(rubric.instructions):
        return None
    return (
        f"Move {', '.join(offline_parts)} to another evaluator, so that {', '.join(online_parts)} "
        "can run online"
    )
