"""Collecting the evaluation items into a suite, and rejecting invalid input before anything is spent."""

import inspect
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from ..agents.execution import needs_simulator, validate_runnable_case
from ..agents.stubs import validate_stub_exceptions
from ..config import NO_JUDGE, is_configured
from ..engine.evaluation import validate_suite
from ..engine.planning import merge_stacks
from ..formats.loading import load_recordings
from ..gates.baseline import Baseline
from ..gates.initial_trials import plan_initial_trials
from ..gates.pairing import apply_renames
from ..model.base import compute_digest
from ..model.case import Case
from ..model.errors import InputError, raise_input_errors
from ..model.result import CaseStatus
from ..model.selection import Selection, get_case_file
from ..model.suite import CaseSpec, Suite
from . import pytest_internals
from .assertion_rewriting import register_evaluator_modules
from .detection import is_evaluation
from .markers import add_case_markers, build_sync_wrapper, get_marked_cases, load_marked_cases, read_marks
from .results import ResultSender
from .selection import SelectionTracker
from .state import ITEM_STATE, ItemState, PluginState
lazy from .reference_recording import plan_reference_recording


class Collection:
    def __init__(self, config: pytest.Config, state: PluginState, sender: ResultSender) -> None:
        self._config = config
        self._state = state
        self._sender = sender
        self._project = state.project
        self._tracker = SelectionTracker(config, state.project)
        config.pluginmanager.register(self._tracker, "agenteval-selection")
        self._own_directories = {state.project.config.root, *state.project.config.root.parents}
        self._has_finished_collecting = False

    def pytest_plugin_registered(self, plugin: object) -> None:
        self._project.registry.register_if_plugin(plugin)

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(
        self, collector: pytest.Module | pytest.Class, name: str, obj: object
    ) -> Any:
        if collector.istestfunction(obj, name) and (wrapper := build_sync_wrapper(collector, obj)):
            setattr(collector.obj, name, wrapper)
            return collector.ihook.pytest_pycollect_makeitem(collector=collector, name=name, obj=wrapper)
        return None

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        node = metafunc.definition
        sources = get_marked_cases(node.iter_markers("agenteval"))
        if sources is None:
            return
        with self._state.collect_input_errors():
            if "case" not in metafunc.fixturenames:
                raise InputError(f"{node.nodeid}: has `cases`, so it must take an argument named `case`.")
            metafunc.parametrize("case", load_marked_cases(sources, node, self._project))

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if ITEM_STATE not in item.stash and not is_evaluation(item):
            return
        with self._state.collect_input_errors():
            self._validate_directory(item.path.parent)
            marks = read_marks(item, self._project)
            if ITEM_STATE not in item.stash:
                item.stash[ITEM_STATE] = self._build_item_state(item)
            item_state = item.stash[ITEM_STATE]
            item_state.stacks = marks.stacks
            item_state.trial_count = (item_state.case and item_state.case.trials) or marks.trial_count
            if item_state.case:
                item.extra_keyword_matches.update(item_state.case.tags)
                add_case_markers(item, item_state.case)
                register_evaluator_modules(item_state.case.stack)
            self._tracker.collected_items.append(item)

    def _validate_directory(self, directory: Path) -> None:
        """Raise `InputError` if `directory` belongs to a nested project with its own configuration."""
        if directory in self._own_directories:
            return
        if is_configured(directory):
            raise InputError(
                f"{directory} has a [tool.agenteval] of its own, which this run would ignore. "
                f"Run it by itself (pytest --agenteval {directory}), and leave it out here with --ignore."
            )
        self._validate_directory(directory.parent)
        self._own_directories.add(directory)

    def _build_item_state(self, item: pytest.Item) -> ItemState:
        if not isinstance(item, pytest.Function):
            raise InputError(f"{item.nodeid}: the agenteval marker goes on test functions only.")
        case = item.callspec.params.get("case") if hasattr(item, "callspec") else None
        case_id = f"{self._project.get_relative_path(item.path)}::{item.nodeid.partition('::')[2]}"
        if not isinstance(case, Case):
            return ItemState("interactive", case_id, item.name)
        is_interactive = "agenteval" in item.fixturenames or inspect.iscoroutinefunction(item.obj)
        return ItemState("interactive" if is_interactive else "returning", case_id, case.scenario_id, case)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self) -> Generator[None]:
        yield
        self._has_finished_collecting = True

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Build the suite here, after every other plugin has selected, marked and ordered the items."""
        if not self._has_finished_collecting:  # pytest also calls this hook after a usage error
            return
        state = self._state
        with state.collect_input_errors():
            self._project.validate()
        self._raise_input_errors()
        items = [item for item in session.items if ITEM_STATE in item.stash]
        selection = self._tracker.build_selection(items)
        if not items and not self._allows_empty_suite(session, selection):
            raise pytest.UsageError(
                "--agenteval found nothing to evaluate. Add a *.golden.yaml file or a test marked "
                "@pytest.mark.agenteval, or check the paths and filters. If this job skips every "
                "evaluation, omit --agenteval in it."
            )
        for item in items:
            with state.collect_input_errors():
                self._plan_item(item.stash[ITEM_STATE])
        self._raise_input_errors()
        state.items = {item.stash[ITEM_STATE].id: item for item in items}
        with state.collect_input_errors():
            state.suite = suite = self._build_suite(items, selection)
            if items:
                validate_suite(suite, state.baseline, self._project.baseline_path.name)
        self._raise_input_errors()
        requested_items = self._assign_initial_trials(session, suite)
        if not self._config.option.collectonly and not self._config.option.agenteval_dry_run:
            skipped_ids = {case.id for case in suite.cases if case.status == "skipped"}
            self._validate_agent_and_judges(
                [item for item in requested_items if item.stash[ITEM_STATE].id not in skipped_ids]
            )
        self._raise_input_errors()
        self._sender.send_suite(suite)

    def _allows_empty_suite(self, session: pytest.Session, selection: Selection) -> bool:
        if session.testsfailed or self._config.option.agenteval_suite_output:
            return True
        return bool(session.items) and self._tracker.is_meant_for_other_tests(selection)

    def _plan_item(self, item_state: ItemState) -> None:
        """Set the item's plan and fingerprint, and load its recorded sessions."""
        case = item_state.case
        if case is None:
            return
        if self._config.option.agenteval_record and item_state.kind == "golden":
            item_state.plan, item_state.fields_to_record = plan_reference_recording(
                case, item_state.stacks, self._project
            )
        else:
            item_state.plan = self._project.get_plan(case, item_state.stacks)
        item_state.fingerprint = case.compute_fingerprint()
        if not case.is_recorded:
            validate_stub_exceptions(case, self._project.config.root)
            if item_state.kind == "golden":
                validate_runnable_case(case)
        elif item_state.kind != "golden":
            raise InputError(
                f"{case.location}: is recorded, so it needs no test function. Put it in a golden file."
            )
        elif not self._config.option.agenteval_suite_output:
            item_state.recordings = load_recordings(case, self._project.config.root, self._project.hook)
            item_state.case = case.replace(session=None, sessions=item_state.recordings)  # frees the raw data

    def _build_suite(self, items: Sequence[pytest.Item], selection: Selection) -> Suite:
        item_states = [item.stash[ITEM_STATE] for item in items]
        plans = {item_state.plan for item_state in item_states if item_state.plan}
        rules = [rule for plan in plans for rule in plan.declared_rules]
        rules += [
            rule for item_state in item_states if not item_state.plan for rule in item_state.declared_rules
        ]
        options = self._state.options
        if not items:
            options = options.replace(mode="inspect")
        selection = selection.replace(
            shard=self._state.shard,
            omits_cases=selection.omits_cases or not items or self._config.option.agenteval_record,
            omits_checks=self._project.has_omitted_checks(plans),
        )
        cases = [self._build_case_spec(item) for item in items]
        if self._state.baseline:
            selection = self._account_for_renames(selection, cases, self._state.baseline)
        return Suite(
            cases=cases,
            rules={rule.id: rule for rule in rules},
            selection=selection,
            options=options,
        )

    def _account_for_renames(
        self, selection: Selection, cases: Sequence[CaseSpec], baseline: Baseline
    ) -> Selection:
        """Return `selection` with what lets a narrowed run recognize the baseline's moved cases."""
        files = sorted({get_case_file(case_id) for case_id in baseline.cases})
        selection = selection.replace(
            missing_files=[file for file in files if not (self._project.config.root / file).exists()]
        )
        unselected_ids = {*selection.deselected, *selection.dropped} - baseline.cases.keys()
        item_states = (item.stash[ITEM_STATE] for item in self._tracker.collected_items)
        unselected_cases = [
            CaseSpec(
                id=state.id,
                name=state.name,
                fingerprint=state.case.compute_fingerprint() if state.case else "",
            )
            for state in item_states
            if state.id in unselected_ids
        ]
        return apply_renames(selection, cases, unselected_cases, baseline) if unselected_cases else selection

    def _build_case_spec(self, item: pytest.Item) -> CaseSpec:
        item_state = item.stash[ITEM_STATE]
        case = item_state.case
        plan = item_state.plan
        trial_count = self._config.option.agenteval_trials or item_state.trial_count
        if case and case.is_recorded:
            trial_count = len(case.sessions) if case.sessions else 1
        return CaseSpec(
            id=item_state.id,
            name=item_state.name,
            fingerprint=item_state.fingerprint,
            rules=plan.rule_ids if plan else tuple(rule.id for rule in item_state.rules),
            waived=plan.waived if plan else (),
            live=item_state.is_live,
            trial_count=trial_count,
            status=_get_marker_status(item),
            is_interactive=item_state.kind == "interactive",
            metadata_digest=compute_digest(case.metadata) if case and case.metadata else "",
        )

    def _assign_initial_trials(self, session: pytest.Session, suite: Suite) -> list[pytest.Item]:
        """Give each item its request and deselect the items without one. Return the former."""
        state = self._state
        requests = plan_initial_trials(suite, state.baseline)
        if state.refused_trials and state.refused_trials.is_valid_for(suite, requests):
            requests = {}
        else:
            state.refused_trials = None
        for case_id, request in requests.items():
            state.items[case_id].stash[ITEM_STATE].request = request
        if unrequested_items := [item for case_id, item in state.items.items() if case_id not in requests]:
            self._config.hook.pytest_deselected(items=unrequested_items)
            unrequested = set(unrequested_items)
            session.items[:] = [item for item in session.items if item not in unrequested]
        return [state.items[case_id] for case_id in requests]

    def _validate_agent_and_judges(self, items: Sequence[pytest.Item]) -> None:
        """Collect an input error unless `items` have an agent to run and the judges that they need."""
        runner = self._state.runner
        item_states = [item.stash[ITEM_STATE] for item in items]
        with self._state.collect_input_errors():
            functions = [item for item in items if isinstance(item, pytest.Function)]
            for item in {
                id(pytest_internals.get_fixture_info(item)): item for item in reversed(functions)
            }.values():
                self._validate_agent_fixture(item)
        with self._state.collect_input_errors():
            config = self._project.config
            cases = (item_state.case for item_state in item_states if item_state.case)
            simulated_case = next(filter(needs_simulator, cases), None)
            if simulated_case and config.judge != NO_JUDGE:
                runner.judge_manager.require_judge(
                    config.simulator, f"{simulated_case.location}: its simulated user"
                )
        with self._state.collect_input_errors():
            runner.prepare((state.case, state.plan) for state in item_states if state.case and state.plan)
            unplanned_stacks = [item_state.stacks for item_state in item_states if not item_state.plan]
            runner.prepare_evaluators(
                {entry.evaluator: [] for stacks in unplanned_stacks for entry in merge_stacks(stacks)}
            )

    def _validate_agent_fixture(self, item: pytest.Function) -> None:
        """Raise `InputError` if `item` needs `agenteval_agent`, and that fixture cannot give it an agent."""
        item_state = item.stash[ITEM_STATE]
        definition = pytest_internals.get_fixture_definitions(item).get("agenteval_agent")
        if definition is None:
            return
        location = item_state.case.location if item_state.case else item_state.id
        if definition.func.__module__ == __package__ and self._project.agent is None:
            raise InputError(
                f"{location}: there is no agent to run. Set `agent` or `agent_factory` in "
                f"{self._project.config.format_location()}, or define the fixture `agenteval_agent`."
            )
        if item_state.kind == "golden" and pytest_internals.is_async_fixture(item, "agenteval_agent"):
            raise InputError(
                f"{location}: the fixture `agenteval_agent` is async, and its event loop does not run during "
                "a golden file's cases. Make it an async `agent_factory`, which may yield the agent. Or "
                "rename the file, and pass it as `cases=` to an async test that awaits "
                "`case.arun(agenteval_agent)`."
            )

    def _raise_input_errors(self) -> None:
        try:
            raise_input_errors(self._state.input_errors)
        except InputError as error:
            raise pytest.UsageError(str(error)) from None


def _get_marker_status(item: pytest.Item) -> CaseStatus:
    """Return "skipped" or "xfailed" if a marker of `item` says so, and otherwise "passed"."""
    if not any(mark.name in ("skip", "skipif", "xfail") for mark in item.iter_markers()):
        return "passed"
    if pytest_internals.is_skipped_by_marker(item):
        return "skipped"
    return "xfailed" if pytest_internals.is_expected_to_fail(item) else "passed"
