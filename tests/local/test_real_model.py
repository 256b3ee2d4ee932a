"""Tests on the default model. It is a 0.9 GB download, so they run only under `tox -e local`."""

import json
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from harness.docs import read_code_blocks
from harness.project import build_messages
from pytest_agenteval import Session, ToolCall, Turn, evaluate
from pytest_agenteval.evaluators.local.entailment import load_model
from pytest_agenteval.evaluators.local.models import DEFAULT_MODEL, DEFAULT_REVISION
from pytest_agenteval.model.errors import CannotScore, InputError

pytestmark = [
    pytest.mark.skipif(
        not os.environ.get("AGENTEVAL_TEST_MODEL"),
        reason="needs the `local` extra and downloads a model; run `tox -e local`",
    ),
    pytest.mark.usefixtures("project"),
]
REPLIES = yaml.safe_load(Path(__file__).with_name("replies.yaml").read_bytes())
KNOWN_FAILURES = {
    "Refunds are issued within 5 business days of delivery.": "the model combines two adjacent facts",
    "Your plan includes cross-region replication.": "the model interprets a rule as a fact about the user",
    "Take one tablet daily with meals.": "the model misses an omitted word",
}


def build_reply_parameters(section):
    """Return the (group, reply, expected outcome) parameters in a section of replies.yaml."""

    def get_marks(reply):
        return (
            [pytest.mark.xfail(reason=KNOWN_FAILURES[reply], strict=True)] if reply in KNOWN_FAILURES else []
        )

    return [
        pytest.param(group, reply, f"{label}ed", id=f"{label}-{reply[:50]}", marks=get_marks(reply))
        for group in REPLIES[section]
        for label in ("pass", "fail")
        for reply in group[label]
    ]


def build_session(question, reply, *calls):
    return Session(turns=[Turn(input=question, response=reply, tool_calls=list(calls))])


@pytest.fixture
def model():
    return load_model(DEFAULT_MODEL, DEFAULT_REVISION)


@pytest.mark.parametrize(("group", "reply", "outcome"), build_reply_parameters("correctness"))
def test_correctness_matches_labelled_outcome(group, reply, outcome):
    session = build_session(group["input"], reply)
    (result,) = evaluate(session, "Local.Correctness", expected_response=group["expected_response"])
    assert result.outcome == outcome, result


@pytest.mark.parametrize(("group", "reply", "outcome"), build_reply_parameters("faithfulness"))
def test_faithfulness_matches_labelled_outcome(group, reply, outcome):
    session = build_session(group["input"], reply, *(ToolCall(**call) for call in group["calls"]))
    (result,) = evaluate(session, "Local.Faithfulness")
    assert result.outcome == outcome, result


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        ("In Italy.", "passed"),
        ("In Europe.", "passed"),
        ("In Rome, Italy.", "failed"),
        ("No idea.", "failed"),
    ],
)
def test_lower_threshold_accepts_imprecise_answer(project, reply, outcome):
    project.configure(
        read_code_blocks("docs/local-evaluators.md", "toml")[1].text.removeprefix("[tool.agenteval]")
    )
    (result,) = evaluate(
        build_session("Where is my parcel?", reply), "facts", expected_response="Milan, Italy"
    )
    assert result.outcome == outcome, result


@pytest.mark.parametrize(("status", "outcome"), [("cancelled", "passed"), ("on time", "failed")])
def test_faithfulness_uses_last_record_of_long_result(status, outcome):
    flights = [{"flight": f"QX{index:04}", "status": "on time"} for index in range(3000)]
    result = json.dumps([*flights, {"flight": "ZZ1234", "status": "cancelled"}])
    session = build_session(
        "And mine?", f"Flight ZZ1234 is {status}.", ToolCall(name="flights", result=result)
    )
    results = evaluate(session, "Local.Faithfulness")
    assert [result.outcome for result in results] == [outcome]


@pytest.mark.parametrize("sentence_count", [8, 20, 42])
@pytest.mark.parametrize("expected", ["The parcel was lost at sea.", "Lost at sea"])
def test_long_reply_passes_only_if_it_contains_the_answer(sentence_count, expected):
    filler = "The warehouse is open on weekdays and has a large car park. " * sentence_count
    for ending, outcome in [("", "failed"), ("The parcel was lost at sea.", "passed")]:
        (result,) = evaluate(
            build_messages("Well?", filler + ending), "Local.Correctness", expected_response=expected
        )
        assert result.outcome == outcome, result


def test_concurrent_predictions_match_sequential_and_isolate_errors(model):
    pairs = [
        (f"It costs {index} euros{' in all' * index}.", f"It costs {index // 2 * 2} euros.")
        for index in range(6)
    ]
    sequential_results = [model.predict([pair])[0].entailment for pair in pairs]
    with ThreadPoolExecutor(7) as pool:
        futures = [pool.submit(model.predict, [pair]) for pair in [*pairs, ("Short.", "word " * 600)]]
    assert [future.result()[0].entailment for future in futures[:-1]] == pytest.approx(
        sequential_results, abs=1e-4
    )
    with pytest.raises(CannotScore, match="too long for the local model"):
        futures[-1].result()


def test_directory_without_entailment_model_is_rejected(project):
    import transformers

    config = transformers.RobertaConfig(num_hidden_layers=1, hidden_size=12, intermediate_size=12)
    transformers.RobertaForSequenceClassification(config).save_pretrained("sentiment")
    tokenizer = transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL, revision=DEFAULT_REVISION)
    tokenizer.save_pretrained("sentiment")
    (project.directory / "empty").mkdir()
    for directory, message in [("sentiment", "is not an entailment model"), ("empty", "cannot be loaded")]:
        project.configure(f'evaluators.mine = {{ base = "Local.Correctness", model = "{directory}" }}')
        with pytest.raises(InputError, match=message):
            evaluate(build_messages("Hi", "Hello"), "mine", expected_response="Hello")


@pytest.mark.usefixtures("with_and_without_xdist")
def test_documented_example_passes_with_warnings_as_errors(project):
    project.write("cases.golden.yaml", read_code_blocks("docs/local-evaluators.md", "yaml")[0].text)
    run = project.run("-W", "error")
    assert run.get_outcomes() == {"shipped": ["passed"] * 3, "invented": ["failed", "failed", "passed"]}, run


def test_sigint_during_inference_exits_as_interrupted(project):
    cases = [
        {
            "scenario_id": f"c{index}",
            "session": build_messages("Well?", "It rained. " * index),
            "expected_response": "Dry.",
        }
        for index in range(60)
    ]
    project.write_golden(*cases, stack="Local.Correctness")
    command = project.build_pytest_command("--agenteval", "-v")
    with subprocess.Popen(
        command, env=project.build_environment(), stdout=subprocess.PIPE, text=True
    ) as process:
        next(line for line in process.stdout if "FAILED" in line)
        # Delay the signal so that it arrives during inference, and not during pytest's own setup.
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=120)
    assert process.returncode == pytest.ExitCode.INTERRUPTED
