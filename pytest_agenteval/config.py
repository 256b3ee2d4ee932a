"""The `[tool.agenteval]` table."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, JsonValue, field_validator, model_validator

from .model.base import FrozenModel
from .model.case import TextList
from .model.errors import InputError

DEFAULT_CONCURRENCY = 8
BASELINE_NAME = "agenteval-baseline.json"
NO_JUDGE = "none"
VARIABLE_PATTERN = re.compile(r"\$\{(\w+)\}")
Count = Annotated[int, Field(strict=True, ge=1)]
Seconds = Annotated[float, Field(strict=True, gt=0)]


class JudgeSettings(FrozenModel):
    """A `[tool.agenteval.judges.NAME]` table. `base_url`, `api_key` and `headers` may contain `${NAME}`."""

    model: str
    base_url: str | None = None
    api_key: str | None = Field(default=None, repr=False)
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """Keys that are added to each request body."""

    @model_validator(mode="after")
    def _validate_model_and_options(self) -> JudgeSettings:
        if not all(self.model.partition(":")):
            raise ValueError(f"write `model` = {self.model!r} as PROVIDER:MODEL, such as openai:gpt-4.1.")
        if reserved_keys := self.options.keys() & {"model", "modelId", "messages", "system", "stream"}:
            raise ValueError(f"remove `{min(reserved_keys)}` from `options`, because the client sets it.")
        return self

    @property
    def variable_names(self) -> list[str]:
        """The sorted names of the environment variables that the table references."""
        templates = [self.base_url or "", self.api_key or "", *self.headers.values()]
        return sorted(set(VARIABLE_PATTERN.findall("\n".join(templates))))


class RetrievalSettings(FrozenModel):
    """An entry of `[tool.agenteval.retrieval]`: dotted paths in a tool's result and in each document."""

    documents: str | None = None
    id: str | None = None
    text: str | None = None


class Config(FrozenModel):
    agent: Any = None
    """`module:name`, a URL or an ARN, or a table that describes an endpoint."""
    agent_factory: str | None = None
    allow_shared_state: bool = False
    """Whether a trial may change the plain data of the object in `agent`."""
    judge: str | None = None
    """`provider:model`, or a key of `judges`."""
    judges: dict[str, JudgeSettings] = Field(default_factory=dict)
    stack: Any = None
    trials: Count | None = None
    concurrency: Count | None = None
    overlap_ignore: TextList = Field(default_factory=list)
    """Plugins and fixtures that trials do not depend on."""
    timeout: Seconds = 300
    retry_on: TextList = Field(default_factory=list)
    judge_concurrency: Count = 16
    judge_timeout: Seconds = 120
    judge_max_tokens: Count = 4096
    judge_session_tokens: Count = 5_000_000
    """The maximum estimated input tokens of all judge requests for one session."""
    judge_temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    simulator: str | None = None
    """The model that plays simulated users. By default, the judge."""
    verdict_store: str | None = None
    verdicts: Literal["use", "replay", "refresh"] = "use"
    backend: Literal["local", "agentcore"] = "local"
    budget: Annotated[float, Field(gt=0)] | None = None
    baseline: str = BASELINE_NAME
    plugins: TextList = Field(default_factory=list)
    stacks: dict[str, Any] = Field(default_factory=dict)
    evaluators: dict[str, Any] = Field(default_factory=dict)
    retrieval: dict[str, RetrievalSettings] = Field(default_factory=dict)
    """The tools whose results are retrieved documents, by name."""
    online: dict[str, dict[str, Any]] = Field(default_factory=dict)
    aws: dict[str, Any] = Field(default_factory=dict)
    root: Path = Field(default_factory=Path.cwd)
    """The directory that paths and `module:name` references resolve from."""
    dry_run: bool = False
    """Whether nothing may be called. Like `root`, it is not taken from the file."""

    @model_validator(mode="after")
    def _validate_single_agent(self) -> Config:
        if self.agent is not None and self.agent_factory is not None:
            raise ValueError("set `agent` or `agent_factory`, not both.")
        return self

    @field_validator("judges")
    @classmethod
    def _validate_judge_names(cls, judges: dict[str, JudgeSettings]) -> dict[str, JudgeSettings]:
        for name in judges:
            if name in ("", NO_JUDGE) or ":" in name:
                raise ValueError(f"rename {name!r}: a name cannot be empty, be {NO_JUDGE!r} or contain ':'.")
        return judges

    def get_judge_settings(self, spec: str) -> JudgeSettings:
        """Return the named judge `spec`, or else default settings whose `model` is `spec`."""
        return self.judges.get(spec) or JudgeSettings.model_construct(model=spec)

    def list_judge_specs(self) -> list[str]:
        """Return the distinct judges of `judge`, `simulator`, `judges` and the evaluators' tables."""
        tables = [table for table in self.evaluators.values() if isinstance(table, dict)]
        specs = [self.judge, self.simulator, *self.judges, *(table.get("judge") for table in tables)]
        return list(dict.fromkeys(spec for spec in specs if isinstance(spec, str) and spec != NO_JUDGE))

    @property
    def uses_agentcore_backend(self) -> bool:
        """Whether the project, or an evaluator's table, sets `backend = "agentcore"`."""
        tables = [table for table in self.evaluators.values() if isinstance(table, dict)]
        return "agentcore" in [self.backend, *(table.get("backend") for table in tables)]

    def format_location(self, *keys: str) -> str:
        """Return the location of the table `tool.agenteval.KEYS`, for error messages."""
        return f"{self.root / 'pyproject.toml'}, [{'.'.join(['tool.agenteval', *keys])}]"

    def override(self, **options: Any) -> Config:
        """Return a copy in which each of `options` that is not None replaces the setting of that name."""
        overrides = {name: value for name, value in options.items() if value is not None}
        return Config.parse({**dict(self), **overrides}, "command line")


def load_config(start: Path) -> Config:
    """Return the nearest `[tool.agenteval]` at or above `start`, or the defaults."""
    start = start.absolute()
    project_directories = [
        directory for directory in (start, *start.parents) if (directory / "pyproject.toml").is_file()
    ]
    for directory in project_directories:
        if config := parse_config((directory / "pyproject.toml").read_bytes(), directory):
            return config
    return Config(root=project_directories[0] if project_directories else start)


def is_configured(directory: Path) -> bool:
    """Return whether the pyproject.toml in `directory` has a `[tool.agenteval]` table."""
    path = directory / "pyproject.toml"
    return path.is_file() and parse_config(path.read_bytes(), directory) is not None


def parse_config(pyproject: bytes, root: Path) -> Config | None:
    """Return the configuration in the content of `root`'s pyproject.toml, or None if it has none."""
    path = root / "pyproject.toml"
    try:
        tools = tomllib.loads(pyproject.decode("utf-8-sig")).get("tool", {})
    except ValueError as error:
        raise InputError(f"{path} is not valid UTF-8 TOML: {error}") from None
    for misspelling in ("pytest-agenteval", "pytest_agenteval", "agent-eval", "agentevals"):
        if misspelling in tools and "agenteval" not in tools:
            raise InputError(f"{path}: rename [tool.{misspelling}] to [tool.agenteval].")
    if "agenteval" not in tools:
        return None
    return Config.parse(tools["agenteval"], f"{path}, [tool.agenteval]").replace(root=root, dry_run=False)
