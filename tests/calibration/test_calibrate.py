"""`agenteval calibrate`."""

import itertools
import json
import shlex

import pytest

from harness.docs import read_code_blocks
from harness.judge import HttpResponse
from harness.project import RunResult, build_messages
from pytest_agenteval.cli import main

EVALUATORS = """
    judge = "openai:test"
    [tool.agenteval.evaluators]
    score = "calibrated:score"
    [tool.agenteval.evaluators.tone]
    level = "TRACE"
    instructions = "Is {assistant_turn} kind?"
    scale = [{ value = 5, label = "Kind" }, { value = 3, label = "Flat" }, { value = 1, label = "Rude" }]
"""


@pytest.fixture
def calibrate(project, capsys):
    """A function that runs the command in-process on a file name or a list of examples."""
    project.configure(EVALUATORS)
    project.write(
        "calibrated.py",
        """
        from pytest_agenteval import evaluator

        @evaluator(level="TRACE")
        def score(turn):
            return float(turn.response)
        """,
    )

    def run_calibrate(dimension, examples, *options):
        if not isinstance(examples, str):
            project.write("labelled.jsonl", "\n".join(map(json.dumps, examples)))
        file = examples if isinstance(examples, str) else "labelled.jsonl"
        try:
            status = main(["calibrate", dimension, file, "--json", "report.json", *map(str, options)])
        except SystemExit as exit_error:
            status = exit_error.code
        return RunResult(status, "".join(capsys.readouterr()), project.directory)

    return run_calibrate


def build_examples(passing, failing, **fields):
    pairs = [*((reply, "pass") for reply in passing), *((reply, "fail") for reply in failing)]
    return [{"response": str(reply), "label": label, **fields} for reply, label in pairs]


def get_labels(run):
    return [example["label"] for example in run.report["examples"]]


SCORED_EXAMPLES = build_examples(passing=[0.9, 0.8, 0.75, 0.4], failing=[0.6, 0.55, 0.3, 0.2, 0.1, 0])


def test_documented_example_matches_output(project):
    page = "docs/calibration.md"
    project.write("labelled.csv", read_code_blocks(page, "csv")[0].text)
    command, _, output = read_code_blocks(page, "console")[0].text.partition("\n")
    run = project.run_cli(*shlex.split(command)[2:])
    assert (run.status, run.output) == (1, output)


def test_report_contains_agreement_statistics(calibrate):
    report = calibrate("score", SCORED_EXAMPLES, "--min", 0.5).report
    agreement = report["agreement"]
    counts = [agreement[key] for key in ("true_passes", "false_passes", "false_fails", "true_fails")]
    assert counts == [3, 2, 1, 4]
    assert (agreement["accuracy"], agreement["kappa"]) == pytest.approx((0.7, 0.4))
    assert (agreement["false_pass_rate"], agreement["false_fail_rate"]) == pytest.approx((2 / 6, 1 / 4))
    assert report["best_threshold"] == pytest.approx(
        {"bound": "min", "value": 0.7, "kappa": 18 / 23, "false_pass_rate": 0}
    )
    assert report["disagreements"] == ["#5", "#6", "#4"]
    assert (report["format"], report["status"], report["self_consistency"]) == (1, "passed", None)


@pytest.mark.parametrize(
    ("options", "status"),
    [
        (["--min-kappa", 0.4], 0),
        (["--min-kappa", 0.41], 1),
        (["--max-false-pass", 0.34], 0),
        (["--max-false-pass", 0.33], 1),
        (["--max-false-pass", 0], 1),
        (["--max-false-pass", 5], 4),
        (["--min-kappa", "nan"], 4),
        (["--repeats", 0], 4),
        (["--json", "labelled.jsonl"], 4),
    ],
)
def test_limits_and_invalid_options_set_exit_status(calibrate, options, status):
    assert calibrate("score", SCORED_EXAMPLES, "--min", 0.5, *options).status == status


def test_evaluator_error_fails_despite_perfect_agreement(calibrate):
    run = calibrate("score", build_examples(passing=[1, "text"], failing=[0]), "--min", 0.5)
    assert (run.status, run.report["status"], run.report["errors"]) == (1, "error", 1)
    assert run.output.endswith("ERROR: 1 of 3 results are errors.\n")
    assert "#2 (labelled.jsonl, line 2)\n    | score raised ValueError" in run.output


def test_judge_failure_gives_no_agreement(calibrate, judge):
    judge.set_responses(HttpResponse(401))
    run = calibrate("tone", build_examples(["a"], ["b"]))
    assert (run.status, run.report["agreement"], run.report["errors"]) == (1, None, 2)


def test_not_applicable_example_is_an_error(calibrate):
    examples = [
        {"session": build_messages("q", "1", "unanswered"), "turn": 2, "label": "pass"},
        *SCORED_EXAMPLES,
    ]
    assert calibrate("score", examples, "--min", 0.5).report["errors"] == 1


def test_repeats_are_judged_and_cached_separately(calibrate, judge):
    alternating_choices = itertools.cycle([0, -1])
    judge.script = lambda request: request.build_response(
        next(alternating_choices) if "hmm" in request.prompt else -("grr" in request.prompt)
    )
    examples = build_examples(["thanks", "hmm"], ["grr"])
    first_report = calibrate("tone", examples, "--repeats", 4).report
    assert len(judge.requests) == 12
    assert (first_report["self_consistency"], first_report["agreement"]["false_fails"]) == (
        pytest.approx(2 / 3),
        2,
    )
    replayed_report = calibrate("tone", examples, "--repeats", 4, "--verdicts", "replay").report
    assert (len(judge.requests), replayed_report["agreement"]) == (12, first_report["agreement"])


def test_judge_request_includes_context_and_excludes_label(calibrate, judge):
    calibrate("Builtin.Faithfulness", build_examples(["a"], ["b"], context="The passage.", note="Our note."))
    assert all("The passage." in request.prompt for request in judge.requests)
    assert len({request.text.replace("\nb\n", "\na\n") for request in judge.requests}) == 1
    assert "Our note." not in judge.requests[0].text


def test_score_labels_use_stack_threshold(project, calibrate, judge):
    project.configure(f'stack = "strict"\nstacks.strict.tone = 5\nstacks.lax.tone = 3\n{EVALUATORS}')
    examples = [{"response": "a", "label": label} for label in ("kind", "Flat", 3, "1", "PASS", False)]
    assert get_labels(calibrate("tone", examples)) == ["pass", "fail", "fail", "fail", "pass", "fail"]
    assert get_labels(calibrate("tone", examples, "--stack", "lax")) == ["pass"] * 3 + [
        "fail",
        "pass",
        "fail",
    ]


def test_refusal_label_yes_is_a_scale_point_and_true_is_ambiguous(calibrate, judge):
    examples = [{"response": "a", "label": "Yes"}, {"response": "b", "label": "No"}]
    assert get_labels(calibrate("Builtin.Refusal", examples, "--max", 0)) == ["fail", "pass"]
    run = calibrate("Builtin.Refusal", [{"response": "c", "label": True}, *examples], "--max", 0)
    assert "line 1: the label True is invalid or ambiguous for Builtin.Refusal" in run.output


def test_session_label_applies_to_all_turns_unless_turn_is_set(project, calibrate):
    project.write("data/chat.json", build_messages("q", "0.9", "q", "0.1"))
    project.write("data/rows.csv", "session,turn,label\nchat.json,,fail\nchat.json,1,pass\nchat.json,2,fail")
    report = calibrate("score", "data/rows.csv", "--min", 0.5).report
    assert [example["results"][0]["value"] for example in report["examples"]] == [0.1, 0.9, 0.1]


def test_expected_response_applies_to_labelled_turn(calibrate):
    common_fields = {"session": build_messages("q", "one", "q", "two"), "expected_response": "one"}
    run = calibrate(
        "Check.Contains", [{**common_fields, "turn": 1, "label": 1}, {**common_fields, "turn": 2, "label": 0}]
    )
    assert run.report["agreement"]["accuracy"] == 1


def test_file_formats_give_same_agreement(project, calibrate):
    rows = build_examples(passing=["007", "no"], failing=["7"], expected_response="007")
    project.write("a.json", {"format": 1, "examples": rows})
    project.write("a.yaml", "".join(f"- {json.dumps(row).replace(chr(34), '')}\n" for row in rows))
    csv_text = (
        "\ufeffLabel;Response;Expected Response;Notes\r\nTRUE;007;007;x\r\n;;;\r\nyes;no;007\r\n0;7;007\r\n"
    )
    project.write("a.csv", csv_text)
    agreements = [
        calibrate("Check.ExactMatch", file).report["agreement"]
        for file in (rows, "a.json", "a.yaml", "a.csv")
    ]
    assert agreements == [agreements[0]] * 4
    assert agreements[0]["accuracy"] == pytest.approx(2 / 3)


def test_quoted_examples_are_masked_and_escaped(calibrate):
    run = calibrate(
        "Check.PII", build_examples(passing=["kim@example.com\n::error::\x1b[2J"], failing=["Hello"])
    )
    assert "    | agent: [email] \\x3a:error::\\x1b[2J\n" in run.output


@pytest.mark.parametrize(
    ("dimension", "row", "message"),
    [
        ("tone", {"response": "a"}, "line 1: 'label' is missing"),
        (
            "tone",
            {"response": "a", "label": "so-so"},
            "Set `label` to pass, fail or a score: Kind, Flat, Rude.",
        ),
        ("tone", {"response": "a", "label": None}, "the label None is invalid or ambiguous"),
        ("tone", {"label": "pass"}, "neither `response` nor `session`"),
        ("tone", {"responce": "a", "label": "pass"}, "Did you mean 'response'?"),
        ("tone", {"response": "a", "session": "a.json", "label": "pass"}, "not both"),
        ("tone", {"session": "gone.json", "label": "pass"}, "gone.json: cannot be read"),
        ("tone", {"response": "a", "turn": 2, "label": "pass"}, "`turn` is 2, but the last turn is 1"),
        ("tone", {"response": "a", "id": "#2", "label": "pass"}, "duplicate id"),
        ("tone", {"response": "a", "label": "fail"}, "no example should pass"),
        ("tone", "text", "an example must be a mapping"),
        ("tones", {"response": "a", "label": "pass"}, "tones"),
        ("Builtin.Correctness", {"response": "a", "label": "pass"}, "needs `expected_response`"),
        (
            "Builtin.GoalSuccessRate",
            {"response": "a", "turn": 1, "label": 1},
            "does not score individual turns",
        ),
        ("Builtin.Refusal", {"response": "a", "label": "pass"}, "has no default threshold"),
    ],
)
def test_invalid_input_is_rejected_before_judge_requests(calibrate, judge, dimension, row, message):
    run = calibrate(dimension, [row, {"response": "b", "label": "fail"}])
    assert (run.status, judge.requests) == (4, [])
    assert message in run.output


def test_notes_columns_are_ignored(calibrate, project):
    project.write("notes.csv", "response,label,notes,remarks\n0.9,pass,{unquoted,\n0.1,fail,,unsure\n")
    assert len(calibrate("score", "notes.csv", "--min", 0.5).report["examples"]) == 2
