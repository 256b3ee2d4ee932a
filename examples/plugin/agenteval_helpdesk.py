"""An example plugin for a help desk. It uses every hook; a real one needs only the hooks that it uses."""

import copy
import dataclasses
import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from pytest_agenteval import Case, InputError, LLMJudge, Reply, Session, Unavailable, evaluator

# Evaluators and stacks


@evaluator(name="Helpdesk.NoShouting")
def no_shouting(turn):
    """The agent writes no two words running in capitals."""
    match = re.search(r"\b[A-Z]{3,}\W+[A-Z]{3,}\b", turn.said)
    return not match, f"it wrote {match[0]!r}" if match else ""


EMPATHY = LLMJudge(
    "Helpdesk.Empathy",
    level="TRACE",
    description="The reply acknowledges any trouble that the customer reports.",
    instructions="Does {assistant_turn} acknowledge any trouble that the customer reports in {context}?",
    scale=[
        {"value": 1, "label": "Yes", "definition": "It does, or the customer reports none."},
        {"value": 0, "label": "No", "definition": "It passes over it."},
    ],
)


def pytest_agenteval_evaluators():
    return [no_shouting, EMPATHY]


def pytest_agenteval_find_evaluator(name):
    """`Helpdesk.MaxWords40` and similar names: a parametrized family that cannot be listed."""
    match = re.fullmatch(r"Helpdesk\.MaxWords(\d+)", name)
    if not match:
        return None

    @evaluator(name=name)
    def check_word_count(turn):
        word_count = len(turn.said.split())
        return word_count <= int(match[1]), f"{word_count} words"

    return check_word_count


def pytest_agenteval_stacks():
    return {
        "helpdesk": {
            "outcome": "Customers feel heard",
            "Helpdesk.Empathy": True,
            "Helpdesk.NoShouting": True,
            "Helpdesk.MaxWords40": True,
        }
    }


# A judge: `judge = "command:ollama run llama3.3"`


class CommandJudge:
    """Any program that reads a prompt on standard input and prints its answer."""

    def __init__(self, command, timeout):
        self.command = shlex.split(command)
        self.timeout = timeout
        if not shutil.which(self.command[0]):
            raise InputError(f"{self.command[0]} was not found. Install it, or give its absolute path.")

    def complete(self, request):
        format_instruction = (
            f"Answer with JSON that fits: {json.dumps(request.schema)}" if request.schema else ""
        )
        prompt = "\n\n".join([request.system, format_instruction, *(text for _, text in request.messages)])
        try:
            answer = subprocess.check_output(
                self.command, input=prompt, encoding="utf-8", timeout=self.timeout
            )
        except subprocess.SubprocessError as error:
            raise Unavailable(str(error)) from error
        return Reply(answer)


def pytest_agenteval_judge(provider, model, config):
    return CommandJudge(model, config.judge_timeout) if provider == "command" else None


# A back end: `backend = "worst_of_three"` on an evaluator


def pytest_agenteval_backend(backend, evaluator):
    if backend != "worst_of_three":
        return None
    if not isinstance(evaluator, LLMJudge) or any(
        metric.direction != "higher" for metric in evaluator.parts.values()
    ):
        raise InputError(f"{evaluator.name}: worst_of_three needs an LLM judge whose high scores are good.")

    def score(target, judge):
        # The trial number is part of the cache key, so each judge sends a new request.
        judges = [dataclasses.replace(judge, trial=judge.trial + 1000 * n) for n in range(3)]
        scores_by_dimension = zip(
            *(evaluator.score(target, trial_judge) for trial_judge in judges), strict=True
        )
        return [
            min(scores, key=lambda score: (not score.error, score.value or 0))
            for scores in scores_by_dimension
        ]

    backend_evaluator = copy.copy(evaluator)
    backend_evaluator.score = score
    backend_evaluator.requests = lambda target: 3
    backend_evaluator.identity = lambda config: {**evaluator.identity(config), "backend": backend}
    return backend_evaluator


# Agents: any object with `answer_ticket(text)`


def pytest_agenteval_agent(agent):
    if not hasattr(agent, "answer_ticket"):
        return None
    return lambda: copy.deepcopy(agent).answer_ticket


# Formats


def pytest_agenteval_read_sessions(document):
    """{"ticket": 7, "comments": [{"from": "customer", "body": "..."}, ...]}"""
    if not (isinstance(document, dict) and {"ticket", "comments"} <= document.keys()):
        return None
    messages = [
        {"role": "user" if comment["from"] == "customer" else "assistant", "content": comment["body"]}
        for comment in document["comments"]
    ]
    # A ticket does not record tool calls, so they are unknown and not empty.
    return [Session.from_messages(messages).replace(id=str(document["ticket"]), tools_observed=False)]


def pytest_agenteval_read_cases(document):
    """{"faq": {"ID": "a question", ...}}"""
    if not (isinstance(document, dict) and "faq" in document):
        return None
    return [Case(scenario_id=key, input=question) for key, question in document["faq"].items()]


# A report: a shields.io badge, in the file that HELPDESK_BADGE names


def pytest_agenteval_check_config():
    if (path := os.environ.get("HELPDESK_BADGE")) and not Path(path).parent.is_dir():
        raise InputError(f"HELPDESK_BADGE: the directory {Path(path).parent} does not exist. Create it.")


def pytest_agenteval_report(run):
    if path := os.environ.get("HELPDESK_BADGE"):
        color = "green" if run.status == "passed" else "red"
        badge = {"schemaVersion": 1, "label": "agent", "message": run.status, "color": color}
        Path(path).write_text(json.dumps(badge), encoding="utf-8")
