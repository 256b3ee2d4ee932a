"""The `[tool.agenteval.aws]` table, validated against AWS's limits."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from ..config import Config, Seconds
from ..evaluators.rubric import NAME_PATTERN, NAME_RULE
from ..model.base import FrozenModel
from ..model.case import TextList
from ..model.errors import InputError, format_suggestion
from ..model.gate import Direction

MAX_LOG_GROUPS = 10
EVALUATOR_ID_PATTERN = re.compile(r"[a-zA-Z][a-zA-Z0-9_-]{0,99}-[a-zA-Z0-9]{10}")
MANAGED_PREFIXES = ("Builtin.", "ThirdParty.")
# The score direction of these differs between DeepEval versions, and AWS does not publish its version.
PROBED_EVALUATOR_IDS = (
    "ThirdParty.DeepEval.Bias",
    "ThirdParty.DeepEval.Toxicity",
    "ThirdParty.DeepEval.PIILeakage",
)


def build_pattern_validator(pattern: str, description: str) -> Any:
    """Return a pydantic validator that requires a string, or each string in a list, to match `pattern`.

    `description` completes the error message "<value> is not ...".
    """

    def validate_pattern(value: str | list[str]) -> str | list[str]:
        texts = [value] if isinstance(value, str) else value
        for text in texts:
            if not re.fullmatch(pattern, text):
                raise ValueError(f"{text!r} is not {description}.")
        return value

    return AfterValidator(validate_pattern)


LogGroups = Annotated[
    TextList,
    Field(max_length=MAX_LOG_GROUPS),
    build_pattern_validator(r"[.\-_/#A-Za-z0-9]{1,512}", "a log group's name"),
]
ServiceName = Annotated[
    str, build_pattern_validator(r"[a-zA-Z0-9._-]{1,256}", "a service name, such as support.DEFAULT")
]
LambdaArn = Annotated[
    str,
    build_pattern_validator(
        r"arn:aws[a-z-]*:lambda:[a-z0-9-]+:\d{12}:function:[\w.:$-]+", "a Lambda function's ARN"
    ),
]
Region = Annotated[str, build_pattern_validator(r"[a-z0-9]+(-[a-z0-9]+)+", "a region, such as us-east-1")]
BedrockJudge = Annotated[
    str, build_pattern_validator(r"bedrock:.+", "a Bedrock judge. Write bedrock:MODEL_ID")
]
NamePrefix = Annotated[str, build_pattern_validator(f"({NAME_PATTERN.pattern})?", f"a prefix: {NAME_RULE}")]


class LambdaSettings(FrozenModel):
    arn: LambdaArn
    timeout: Annotated[int, Field(strict=True, ge=1, le=300)] = 60


def _convert_arn_to_table(value: Any) -> Any:
    return {"arn": value} if isinstance(value, str) else value


class Settings(FrozenModel):
    region: Region | None = None
    judge: BedrockJudge | None = None
    """The model of deployed evaluators that set no `judge`. Defaults to the project's judge."""
    prefix: NamePrefix = ""
    """Prepended to each deployed name, to avoid collisions between projects in one account."""
    lambdas: dict[str, Annotated[LambdaSettings, BeforeValidator(_convert_arn_to_table)]] = Field(
        default_factory=dict
    )
    """The Lambda function of each code evaluator, by the evaluator's name."""
    directions: dict[str, Direction] = Field(default_factory=dict)
    """The score direction on AWS, by managed evaluator id. An entry disables that evaluator's probe."""
    log_groups: LogGroups = Field(default_factory=list)
    service_name: ServiceName | None = None
    ingestion_timeout: Seconds = 600
    """The maximum time to wait for spans and results to reach CloudWatch Logs."""
    poll_interval: Seconds = 10


def read_settings(config: Config) -> Settings:
    """Parse and validate `config.aws`."""
    settings = Settings.parse(config.aws, config.format_location("aws"))
    for name in settings.directions:
        if name not in PROBED_EVALUATOR_IDS:
            raise InputError(
                f"{config.format_location('aws', 'directions')}: the direction of {name!r} is not "
                f"configurable. {format_suggestion(name, PROBED_EVALUATOR_IDS)}"
            )
    return settings
