"""Activating the plugin once `--agenteval` is given: building its state, and registering its objects."""

import contextlib

import pytest

from ..config import load_config
from ..engine.baseline_file import read_baseline
from ..engine.project import Project
from ..engine.report_files import validate_report_files
from ..engine.trial_runner import TrialRunner
from ..judges.store import STORE_DIRECTORY_NAME
from ..model.errors import InputError
from . import invocation, xdist_internals
from .assertion_rewriting import register_evaluator_modules
from .collection import Collection
from .controller import Controller
from .debugging import DebuggerCoordinator
from .options import SETTING_OPTIONS
from .prefetch import Prefetcher, compute_window_size
from .report_files import get_report_paths, invalidate_reports, is_running_trials, list_report_files
from .results import ResultCollector, ResultSender
from .rounds import ItemRerunner, LocalExecutor
from .runtest import Runtest
from .selection import find_config_search_start
from .state import PLUGIN_STATE, PluginState
lazy from .dry_run import DryRun
lazy from .gate_diff import SuiteWriter

_DEBUGGING_TIMEOUT_SECONDS = 7 * 24 * 3600


def activate_plugin(config: pytest.Config, runtest_plugin_name: str) -> None:
    writes_reports = is_running_trials(config.option) and not xdist_internals.is_worker(config)
    if writes_reports:
        invalidate_reports(config.option, config.invocation_params.dir)
    try:
        config.stash[PLUGIN_STATE] = state = _build_state(config)
        config.add_cleanup(state.runner.close)
        _register_plugins(config, state, runtest_plugin_name, writes_reports=writes_reports)
    except InputError as error:
        raise pytest.UsageError(str(error)) from None


def _build_state(config: pytest.Config) -> PluginState:
    option = config.option
    overrides = {name: getattr(option, f"agenteval_{name}") for name in (*SETTING_OPTIONS, "dry_run")}
    if invocation.is_debugging(config):  # the debugger needs the main thread, and no time limit
        overrides |= {"concurrency": 1, "timeout": _DEBUGGING_TIMEOUT_SECONDS}
    settings = load_config(find_config_search_start(config))
    register_evaluator_modules([settings.stack, settings.stacks, settings.evaluators, option.agenteval_stack])
    project = Project(settings, **overrides)
    options = invocation.build_gate_options(config, project.config)
    shard = invocation.parse_shard(config)
    report_paths = get_report_paths(option, config.invocation_params.dir)
    if not xdist_internals.is_worker(config):
        validate_report_files(list_report_files(report_paths, shard), project.baseline_path.name)
    cache = None
    if hasattr(config, "cache"):
        with contextlib.suppress(OSError):  # as in a read-only checkout
            cache = config.cache.mkdir(STORE_DIRECTORY_NAME)
    return PluginState(
        project=project,
        options=options,
        baseline=None if option.agenteval_suite_output else read_baseline(project.baseline_path),
        shard=shard,
        commands=invocation.build_commands(config),
        report_paths=report_paths,
        reports_sessions=bool(report_paths.keys() & {"html", "sessions"} or shard or option.agenteval_record),
        is_verbose=config.get_verbosity() >= 2,
        runner=TrialRunner(project, cache, xdist_internals.get_worker_quota(config)),
    )


def _register_plugins(
    config: pytest.Config, state: PluginState, runtest_plugin_name: str, *, writes_reports: bool
) -> None:
    register = config.pluginmanager.register
    collector = ResultCollector()
    channel = xdist_internals.WorkerChannel(config) if xdist_internals.is_worker(config) else None
    sender = ResultSender(config, state, channel.send_message if channel else collector.receive_message)
    debugger = DebuggerCoordinator(config)
    prefetcher = Prefetcher(config, state, debugger)
    rerunner = ItemRerunner(state, sender, prefetcher)
    register(Collection(config, state, sender), "agenteval-collection")
    register(Runtest(config, state, prefetcher), runtest_plugin_name)
    for name, plugin in {
        "sender": sender,
        "debugger": debugger,
        "prefetcher": prefetcher,
        "rerunner": rerunner,
    }.items():
        register(plugin, f"agenteval-{name}")
    if channel:
        register(xdist_internals.WorkerLoop(channel, rerunner), "agenteval-worker")
        return
    register(collector, "agenteval-collector")
    if config.option.agenteval_suite_output:
        register(SuiteWriter(config, state), "agenteval-suite-writer")
    elif config.option.agenteval_dry_run:
        register(DryRun(state), "agenteval-dry-run")
    if not writes_reports:
        xdist_internals.disable_distribution(config)
        return
    controller = Controller(config, state, collector, rerunner)
    register(controller, "agenteval-controller")
    if state.refused_trials:
        xdist_internals.disable_distribution(config)
    if xdist_internals.is_distributed(config):
        window_size = compute_window_size(config, state)
        controller.executor = xdist_internals.DistributedExecutor(
            config, collector, window_size, controller.evaluate
        )
        register(controller.executor, "agenteval-distributed")
    else:
        controller.executor = LocalExecutor(collector, rerunner)
