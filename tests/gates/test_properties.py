"""Seeded properties of the whole gate, on simulated suites of deterministic agents.

The suites run through `evaluate_suite`, the baseline update and the reports' messages, without pytest.
"""

import dataclasses
import random
import re
import shlex

from harness.runs import build_rule
from pytest_agenteval.engine.evaluation import evaluate_suite
from pytest_agenteval.gates.baseline import Baseline, parse_baseline, serialize_baseline
from pytest_agenteval.gates.baseline_update import list_refusals, update_baseline
from pytest_agenteval.gates.violations import compute_case_status, find_violations
from pytest_agenteval.model.result import Result, Trial
from pytest_agenteval.model.selection import Selection
from pytest_agenteval.model.suite import CaseSpec, GateOptions, RoundResult, Suite
from pytest_agenteval.reports.commands import Commands
from pytest_agenteval.reports.explanation import explain_run, format_refusal

FILE = "cases.golden.yaml"
SEEDS = range(100)


@dataclasses.dataclass
class SimulatedCase:
    fingerprint: str
    scores: dict
    """By dimension: 1, 0, or None where it has nothing to judge. The default is 1."""
    state: str = "runs"


class SimulatedProject:
    def __init__(self, rng):
        self.rng = rng
        self.rules = {}
        self.cases = {f"c{i}": SimulatedCase(f"content {i}", {}) for i in range(rng.randint(3, 12))}
        for _ in range(rng.randint(1, 3)):
            self.add_check(tolerates_failures=True)
        self.baseline = None
        assert self.run("update").status == "passed"

    def run_trials(self, requests):
        case_results = []
        for spec in self.suite.cases:
            if spec.id in requests:
                case = self.cases[spec.name]
                trials = [
                    self._run_trial(case, number, requests[spec.id].omitted)
                    for number in requests[spec.id].numbers
                ]
                status = compute_case_status(find_violations(self.rules.values(), trials), trials)
                result = spec.to_empty_result()
                case_results.append(
                    result if case.state == "skipped" else result.replace(trials=trials, status=status)
                )
        return RoundResult(case_results=case_results)

    def _run_trial(self, case, number, omitted):
        results = []
        for dimension in self.rules.keys() - set(omitted):
            value = case.scores.get(dimension, 1)
            outcome = (
                "error"
                if case.state == "crashes"
                else {1: "passed", 0: "failed"}.get(value, "not_applicable")
            )
            results.append(Result(dimension=dimension, outcome=outcome, value=value))
        return Trial(
            number=number,
            results=results,
            omitted=omitted,
            error="crash" if case.state == "crashes" else None,
        )

    def run(self, mode="gate", accepted=()):
        specs = [
            CaseSpec(
                id=f"{FILE}::{name}",
                name=name,
                fingerprint=case.fingerprint,
                rules=tuple(self.rules),
                status="skipped" if case.state == "skipped" else "passed",
            )
            for name, case in self.cases.items()
        ]
        self.suite = Suite(
            cases=specs,
            rules=self.rules,
            selection=Selection(scope=["."], collected_files=[FILE]),
            options=GateOptions(mode=mode, accepted=frozenset(accepted)),
        )
        run = evaluate_suite(self.suite, self, self.baseline)
        if mode != "gate" and list_refusals(run):
            run = run.replace(notes=[format_refusal(run, self.suite, "the baseline", Commands())])
        elif mode != "gate" and run.status != "incomplete":
            text = serialize_baseline(update_baseline(self.baseline or Baseline(), self.suite, run))
            self.baseline = parse_baseline(text.encode(), "the baseline")
        return explain_run(run, self.suite, Commands())

    def choose_name(self):
        return self.rng.choice(list(self.cases))

    def choose_case(self):
        return self.cases[self.choose_name()]

    def add_check(self, tolerates_failures=False):
        name = f"dimension{len(self.rules)}"
        gates = [{"pass_rate": "baseline"}, {"pass_rate": "baseline", "tolerance": 0.5}]
        gate = self.rng.choice(gates if tolerates_failures else [*gates, {}, {"blocking": False}])
        self.rules[name] = build_rule(name, identity=self.rng.choice([{}, {"judge": "a"}]), **gate)

    def break_case(self):
        self.choose_case().scores[self.rng.choice(list(self.baseline.dimensions))] = 0

    def silence_case(self):
        self.choose_case().scores[self.rng.choice(list(self.baseline.dimensions))] = None

    def add_failing_case(self):
        self.cases[f"new{self.rng.random()}"] = SimulatedCase(str(self.rng.random()), {"dimension0": 0})

    def crash_case(self):
        self.choose_case().state = "crashes"

    def skip_case(self):
        self.choose_case().state = "skipped"

    def remove_case(self):
        names = [name for name in self.cases if f"{FILE}::{name}" in self.baseline.cases]
        if len(names) > 1:
            del self.cases[self.rng.choice(names)]
        else:
            self.crash_case()

    def edit_case(self):
        self.choose_case().fingerprint += " edited"

    def rename_case(self):
        self.cases[f"renamed{self.rng.random()}"] = self.cases.pop(self.choose_name())

    def change_judge(self):
        name = self.rng.choice(list(self.rules))
        self.rules[name] = self.rules[name].replace(identity={"judge": "b"})


def test_further_changes_never_make_a_failing_suite_pass():
    for rng in map(random.Random, SEEDS):
        project = SimulatedProject(rng)
        rng.choice([project.break_case, project.silence_case, project.skip_case, project.remove_case])()
        assert project.run().status != "passed"
        changes = [
            project.crash_case,
            project.skip_case,
            project.remove_case,
            project.edit_case,
            project.add_check,
        ]
        for change in rng.choices([*changes, project.rename_case, project.break_case], k=3):
            change()
            assert project.run().status != "passed", (rng, change)


def list_offered_commands(run):
    """Return the mode and accepted names of each command that the messages of `run` offer."""
    texts = [
        *(gate.reason for gate in run.gates if gate.fails_build),
        *(f.message for f in run.findings),
        *run.notes,
    ]
    commands = re.findall(r"pytest --agenteval --agenteval-(\w+)-baseline(.*)", "\n".join(texts))
    return [(mode, shlex.split(arguments)[1::2]) for mode, arguments in commands]


def test_offered_commands_lead_to_a_pass():
    resolved_count = 0
    for rng in map(random.Random, SEEDS):
        project = SimulatedProject(rng)
        # One sound case keeps every dimension meaningful, so that an honest pass exists.
        sound_case = project.cases.pop("c0")
        changes = [project.break_case, project.silence_case, project.add_failing_case, project.skip_case]
        changes += [
            project.remove_case,
            project.edit_case,
            project.rename_case,
            project.add_check,
            project.change_judge,
        ]
        chosen_changes = rng.sample(changes, rng.randint(1, 3))
        for change in chosen_changes:
            change()
        project.cases["c0"] = sound_case
        run = project.run()
        for _ in chosen_changes:
            if run.status == "passed":
                break
            recording_run = project.run(*list_offered_commands(run)[0])
            if list_refusals(recording_run):
                assert len(chosen_changes) > 1
                assert not list_refusals(project.run(*list_offered_commands(recording_run)[-1]))
            run = project.run()
            resolved_count += run.status == "passed"
        assert run.status == "passed", (chosen_changes, run.findings, run.gates)
    assert resolved_count > len(SEEDS) / 2
