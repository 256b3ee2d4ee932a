"""Builders of `Run` objects for the report tests."""

from pytest_agenteval.gates.verdicts import compute_verdicts
from pytest_agenteval.model.gate import YES_OR_NO, Metric, Rule
from pytest_agenteval.model.result import CaseResult, JudgeUsage, Result, Trial, sum_judge_usage
from pytest_agenteval.model.run import CaseChange, Comparison, Run
from pytest_agenteval.model.session import Session, ToolCall, Turn
from pytest_agenteval.model.suite import Suite
from pytest_agenteval.reports.commands import Commands
from pytest_agenteval.reports.explanation import explain_run


def build_rule(dimension, **fields):
    return Rule(
        **{"id": dimension, "stack": "support", "min": 1, "metric": Metric(scale=YES_OR_NO), **fields},
        dimension=dimension,
    )


def build_case_run(name, scores, *, reason="", session=None, **fields):
    """Return a case result. `scores` maps each dimension to its value per trial; None is an error."""
    trials = [
        Trial(
            number=number,
            session=session,
            results=[
                Result(
                    dimension=dimension,
                    outcome={None: "error", 1: "passed"}.get(value, "failed"),
                    value=value,
                    reason="" if value == 1 else reason,
                )
                for dimension, value in zip(scores, values, strict=True)
            ],
        )
        for number, values in enumerate(zip(*scores.values(), strict=True), 1)
    ]
    distinct_values = {value for values in scores.values() for value in values}
    if None in distinct_values:
        status = "error"
    elif distinct_values <= {1}:
        status = "passed"
    else:
        status = "failed"
    fields = {"id": f"cases.golden.yaml::{name}", "status": status, **fields}
    return CaseResult(name=name, rules=list(scores), trials=trials, **fields)


def build_run(rules, cases, **fields):
    cases = sorted(cases, key=lambda case: case.id)
    run = Run(rules={rule.id: rule for rule in rules}, cases=cases, **fields)
    usage_records = [usage for case in cases for trial in case.trials for usage in trial.spend]
    run = run.replace(gates=compute_verdicts(run), spend=sum_judge_usage(usage_records))
    return explain_run(run, Suite(), Commands())


def _add_comparisons(run, /, **comparisons):
    """Return a copy of `run` with `comparisons` attached to its gates, by dimension."""
    gates = []
    for gate in run.gates:
        if comparison := comparisons.get(gate.dimension):
            outcome = "failed" if comparison.outcome == "regressed" else gate.outcome
            gate = gate.replace(comparison=comparison, outcome=outcome)
        gates.append(gate)
    return run.replace(gates=gates)


def _build_case_change(name, baseline, candidate):
    return CaseChange(
        case=f"cases.golden.yaml::{name}",
        baseline=baseline,
        candidate=candidate,
        baseline_trials=5,
        candidate_trials=2,
    )


def build_mixed_run(**fields):
    """Return a run in which the policy dimension regressed and the tone dimension improved."""
    rules = [
        build_rule(
            "policy", pass_rate="baseline", behaviour="Refunds within 30 days", protects="Fair refunds"
        ),
        build_rule("tone", pass_rate="baseline", protects="Fair refunds"),
    ]
    lookup = ToolCall(name="lookup_order", arguments={"order": 9007199254740993}, result=float("nan"))
    session = Session(
        system_prompt="Be brief.",
        turns=[Turn(input="Refund my order.", tool_calls=[lookup], response="It is on its way.")],
    )
    tolerated_fields = {"session": session, "reason": "The order was 45 days old.", "status": "tolerated"}
    cases = [
        build_case_run("old_order", {"policy": [0, 0], "tone": [1, 1]}, tags=["refunds"], **tolerated_fields),
        build_case_run("wavering", {"policy": [1, 0], "tone": [1, 1]}, **tolerated_fields),
        build_case_run("greeting", {"policy": [1, 1], "tone": [1, 1]}, session=session),
    ]
    policy = Comparison(
        outcome="regressed",
        summary="It fell by more than chance explains.",
        baseline=0.9,
        candidate=0.5,
        baseline_interval=(0.7, 1),
        candidate_interval=(0.2, 0.8),
        worse=[_build_case_change("old_order", 1, 0)],
        broken=["cases.golden.yaml::old_order"],
    )
    tone = Comparison(
        outcome="improved",
        summary="It rose.",
        baseline=0.6,
        candidate=1,
        better=[_build_case_change("greeting", 0.2, 1)],
    )
    return _add_comparisons(build_run(rules, cases, **fields), policy=policy, tone=tone)


def build_run_with_text(text):
    """Return a failed run with `text` in every field that a user or an agent controls."""
    call = ToolCall(name=text, arguments={text: text}, result=text, error=text, preamble=text)
    turn = Turn(input=text, response=text, tool_calls=[call])
    session = Session(turns=[turn], system_prompt=text, greeting=text)
    gate = build_rule(text, stack=text, behaviour=text, protects=text, tags=[text], labels=[text])
    failed_case = build_case_run(text, {text: [0]}, reason=text, session=session, tags=[text])
    comparison = Comparison(
        outcome="regressed",
        summary=text,
        baseline=1,
        candidate=0,
        worse=[_build_case_change(text, 1, 0)],
        removed=[text],
    )
    run = build_run([gate], [failed_case], gate_changes=[text], notes=[text], incomplete=[text])
    return _add_comparisons(run, **{text: comparison}).replace(spend=[JudgeUsage(evaluator=text, model=text)])
