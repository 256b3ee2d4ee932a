"""Gate releases of AI agents with pytest, one dimension at a time."""

# pytest imports this package on every run, so the public names load on first use.
lazy from .agents.frameworks import with_options
lazy from .agents.span_capture import capture_spans as capture_spans
lazy from .agents.tool_capture import tool
lazy from .api import evaluate, load_cases, load_sessions
lazy from .config import Config
lazy from .evaluators.base import Evaluator, Options, Score, Target
lazy from .evaluators.code import evaluator
lazy from .evaluators.llm import Dimension, LLMJudge
lazy from .evaluators.third_party.deepeval import DeepEval
lazy from .judges.manager import Judge, JudgeManager
lazy from .judges.protocol import JudgeClient, Rejected, Reply, Request, Throttled, Unavailable
lazy from .judges.response_parsing import InvalidAnswer
lazy from .model.case import Case
lazy from .model.documents import Document
lazy from .model.errors import CannotScore, EvaluationFailed, InputError, StopRun
lazy from .model.gate import Gate, Metric, ScalePoint
lazy from .model.result import Result
lazy from .model.run import Run
lazy from .model.session import Session, ToolCall, Turn, Usage

# `capture_spans` is omitted because it requires the `otel` extra.
__all__ = [
    "CannotScore",
    "Case",
    "Config",
    "DeepEval",
    "Dimension",
    "Document",
    "EvaluationFailed",
    "Evaluator",
    "Gate",
    "InputError",
    "InvalidAnswer",
    "Judge",
    "JudgeClient",
    "JudgeManager",
    "LLMJudge",
    "Metric",
    "Options",
    "Rejected",
    "Reply",
    "Request",
    "Result",
    "Run",
    "ScalePoint",
    "Score",
    "Session",
    "StopRun",
    "Target",
    "Throttled",
    "ToolCall",
    "Turn",
    "Unavailable",
    "Usage",
    "evaluate",
    "evaluator",
    "load_cases",
    "load_sessions",
    "tool",
    "with_options",
]
