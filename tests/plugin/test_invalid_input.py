"""Invalid input stops the run before any agent or judge call, with an error that gives location and fix."""

import pytest

VALID_GOLDEN = "scenarios:\n  - {scenario_id: fine, input: hi, expected_trajectory: []}\n"
AGENT_SETTING = 'agent = "bot:agent"\n'
MARKED_TEST = "import pytest\n@pytest.mark.agenteval({})\ndef test_it(case): return case.run(print)"


def build_golden_files(fields):
    return {"bad.golden.yaml": f"scenarios:\n  - scenario_id: x\n    input: hi\n    {fields}\n"}


def build_stack_settings(line):
    return f"{AGENT_SETTING}[tool.agenteval.stacks.main]\n{line}"


# Test id: (settings, additional files, expected error text)
INVALID_INPUTS = {
    "setting": (
        "concurency = 2",
        {},
        "[tool.agenteval]: unknown key 'concurency'. Did you mean 'concurrency'?",
    ),
    "zero trials": (
        f"{AGENT_SETTING}trials = 0",
        {},
        "trials: Input should be greater than or equal to 1, not 0.",
    ),
    "no agent": ("", {}, "good.golden.yaml, line 2: case 'fine': there is no agent to run. Set `agent`"),
    "agent": ('agent = "bot:agnet"', {}, "agent: cannot load 'bot:agnet': AttributeError"),
    "stack": (f'{AGENT_SETTING}stack = "custmer_support"', {}, "unknown stack 'custmer_support'"),
    "evaluator": (
        build_stack_settings('"Builtin.Corectness" = 1'),
        {},
        "stacks.main]: unknown evaluator 'Builtin.Corectness'. Did",
    ),
    "dimension": (
        build_stack_settings('"Check.Latency/privcy" = 1'),
        {},
        "unknown dimension 'Check.Latency/privcy'",
    ),
    "gate key": (
        build_stack_settings('"Check.Latency" = { maxx = 1 }'),
        {},
        "Check.Latency: unknown key 'maxx'. Did you mean 'max'?",
    ),
    "no threshold": (
        build_stack_settings('"Check.Latency" = true'),
        {},
        "Check.Latency: has no default threshold",
    ),
    "threshold out of range": (
        build_stack_settings('"Builtin.Correctness" = 80'),
        {},
        "min = 80 is outside 0 to 1",
    ),
    "percentage": (build_stack_settings('"Check.Contains" = { pass_rate = 90 }'), {}, "such as 0.9"),
    "label": (
        build_stack_settings('"Builtin.Correctness" = { labels = ["Corect"] }'),
        {},
        "Did you mean 'Correct'?",
    ),
    "case key": (
        AGENT_SETTING,
        build_golden_files("expected_trajectroy: []"),
        "bad.golden.yaml, line 2: case 'x': unknown key",
    ),
    "no judge": (
        AGENT_SETTING,
        build_golden_files("expected_response: a"),
        "Builtin.Correctness needs a judge. Set `judge`",
    ),
    "no reference": (
        AGENT_SETTING,
        build_golden_files("stack: Check.Contains"),
        "Check.Contains needs `expected_response`",
    ),
    "unused reference": (
        AGENT_SETTING,
        build_golden_files("assertions: [a]\n    stack: Check.ToolErrors"),
        'add ignore = ["assertions"]',
    ),
    "no check": (AGENT_SETTING, build_golden_files("tags: [a]"), "case 'x': has nothing to check"),
    "duplicate": (
        AGENT_SETTING,
        {"bad.golden.yaml": VALID_GOLDEN + VALID_GOLDEN[11:]},
        "line 3: case 'fine': duplicate id",
    ),
    "empty file": (AGENT_SETTING, {"bad.golden.yaml": ""}, "bad.golden.yaml: the file is empty"),
    "no scenarios": (
        AGENT_SETTING,
        {"bad.golden.json": {"scenarios": []}},
        "bad.golden.json: contains no scenarios",
    ),
    "no files": (
        AGENT_SETTING,
        {"test_it.py": MARKED_TEST.format("cases='*.jsonl'")},
        "no file matches '*.jsonl'",
    ),
    "no cases": (AGENT_SETTING, {"test_it.py": MARKED_TEST.format("cases=[]")}, "`cases` is empty"),
    "marker": (
        AGENT_SETTING,
        {"test_it.py": MARKED_TEST.format("case=[]")},
        "no argument 'case'. Did you mean 'cases'?",
    ),
}


@pytest.mark.parametrize(
    ("kind", "options"),
    [*((kind, []) for kind in INVALID_INPUTS), ("case key", ["-n", "2"]), ("no judge", ["-n", "2"])],
)
def test_invalid_input_exits_4_before_the_agent_runs(project, kind, options):
    settings, files, expected_message = INVALID_INPUTS[kind]
    project.configure(settings)
    project.write("bot.py", "def agent(text): open('agent-called', 'w')")
    for name, content in {"good.golden.yaml": VALID_GOLDEN, **files}.items():
        project.write(name, content)
    run = project.run(*options)
    assert expected_message in run.output
    assert (run.status, (project.directory / "agent-called").exists()) == (4, False)


@pytest.mark.usefixtures("with_and_without_xdist")
def test_run_without_cases_exits_4(project):
    project.write("test_plain.py", "def test_plain(): pass")
    run = project.run()
    assert (run.status, "found nothing to evaluate" in run.output) == (4, True)


def test_action_option_without_agenteval_flag_is_rejected(project):
    assert "needs --agenteval as well" in project.run_pytest("--agenteval-update-baseline").output
