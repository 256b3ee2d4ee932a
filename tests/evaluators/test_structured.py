"""`Check.Output` and `Check.State`, from an agent's return value to a saved run."""

import dataclasses
import json
import sqlite3
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from pydantic import BaseModel

from harness.frameworks import MODELS, build_agent, build_strands_agent, shop
from harness.live import run_agent
from pytest_agenteval import Case, InputError, Session, Turn, load_cases
from pytest_agenteval.agents.frameworks import with_options
from pytest_agenteval.agents.http import HttpAgent
from pytest_agenteval.agents.response_parsing import convert_to_turn, parse_response_body
from pytest_agenteval.agents.sse import EndpointError
from pytest_agenteval.config import load_config
from pytest_agenteval.evaluators.internals import get_internals
from pytest_agenteval.evaluators.state import add_state_snapshot
from pytest_agenteval.evaluators.structured import OUTPUT_CHECK, STATE_CHECK
from pytest_agenteval.model.errors import CannotScore

pytestmark = [pytest.mark.usefixtures("project"), pytest.mark.filterwarnings("ignore::DeprecationWarning")]
TICKET = {"category": "refund", "amount": 40}


class Ticket(BaseModel):
    category: str
    amount: int


@dataclasses.dataclass(slots=True)
class TicketRecord:
    category: str
    amount: int


class Answer(BaseModel):
    answer: str
    citations: list[str]


def score_session(evaluator, session, **fields):
    case = Case(scenario_id="case", **fields)
    return [
        next(iter(evaluator.score(target, None)))
        for target in get_internals(evaluator).select_targets(session, case)
    ]


def score_state(state, expected):
    session = Session(turns=[Turn(response="Done.")], state=state)
    return score_session(STATE_CHECK, session, expected_state=expected)[0]


@pytest.mark.parametrize(
    ("value", "response", "output"),
    [
        (Ticket(**TICKET), json.dumps(TICKET), TICKET),
        (TicketRecord(**TICKET), json.dumps(TICKET), TICKET),
        (TICKET, json.dumps(TICKET), TICKET),
        (json.dumps(TICKET), json.dumps(TICKET), TICKET),
        (Turn(output=Ticket(**TICKET)), json.dumps(TICKET), TICKET),
        ({"result": json.dumps(TICKET)}, json.dumps(TICKET), TICKET),
        ({"result": TICKET}, json.dumps({"result": TICKET}), {"result": TICKET}),
        (Answer(answer="25", citations=["hr"]), "25", {"answer": "25", "citations": ["hr"]}),
        ({"answer": "25", "citations": ["hr"]}, "25", {"answer": "25", "citations": ["hr"]}),
        (("25", ["hr"]), "25", ["25", ["hr"]]),
        ({"role": "engineer"}, '{"role": "engineer"}', {"role": "engineer"}),
        ({"type": "user", "id": 7}, '{"type": "user", "id": 7}', {"type": "user", "id": 7}),
        ({"result": None, "status": "ok"}, "", {"result": None, "status": "ok"}),
        ({"messages": [{"role": "assistant", "content": "Hi"}]}, "Hi", None),
        ({"messages": [{"role": "assistant", "content": "Hi"}], "structured_response": TICKET}, "Hi", TICKET),
        ("42", "42", None),
        ('{"amount": NaN}', '{"amount": NaN}', None),
        ("[" * 5000, "[" * 5000, None),
    ],
    ids=lambda value: type(value).__name__,
)
def test_return_value_gives_response_and_output(value, response, output):
    turn = run_agent(lambda message: value, "Hi").turns[0]
    assert (turn.response, turn.output) == (response, output)


def test_output_is_copied_from_agent():
    value = {"answer": "25", "citations": []}
    session = run_agent(lambda message: value, "Hi")
    value["citations"].append("hr")
    assert session.turns[0].output["citations"] == []


def test_reported_error_is_not_output():
    with pytest.raises(EndpointError, match="timeout"):
        run_agent(lambda message: {"error": "timeout"}, "Hi")


def test_framework_run_result_is_refused():
    agent = build_agent("pydantic")

    async def run_framework(message):
        return await agent.run(message)

    with pytest.raises(CannotScore, match="returned AgentRunResult"):
        run_agent(run_framework, "Hello")


@pytest.mark.parametrize(
    ("document", "reply_path", "output"),
    [
        ({"answer": "25", "citations": ["hr"]}, None, {"answer": "25", "citations": ["hr"]}),
        ({"data": TICKET, "id": 1}, "data", TICKET),
        (TICKET, "category", TICKET),
    ],
)
def test_http_body_gives_output(document, reply_path, output):
    reply = parse_response_body(json.dumps(document).encode(), "application/json", reply_path)
    assert convert_to_turn(reply, "Hi", []).output == output


def test_http_output_masks_secret_that_json_escapes(monkeypatch):
    agent = HttpAgent(
        {"url": "http://127.0.0.1:9", "headers": {"X-Api-Key": "abc/12345678"}}, load_config(Path.cwd())
    )
    response = SimpleNamespace(status=200, headers={"content-type": "application/json"})
    body = rb'{"answer": "abc\/12345678", "echo": "abc\/12345678"}'
    monkeypatch.setattr(agent, "_post", lambda *_: (response, body))
    turn = agent("Hi", [], "id")
    assert list(turn.output) == ["answer", "echo"]
    assert "12345678" not in turn.model_dump_json()
    assert "tool_calls" not in turn.model_fields_set


def build_structured_agent(framework):
    """Return an agent whose output is a ticket, and the model's step that produces `TICKET`."""
    model = MODELS[framework]()
    if framework == "strands":
        return build_strands_agent(structured_output_model=Ticket), [("Ticket", TICKET)]
    if framework == "langgraph":
        return create_agent(model, [], response_format=ToolStrategy(Ticket)), [("Ticket", TICKET)]
    if framework == "openai":
        agent = agents.Agent("Triage", model=model, output_type=TicketRecord)
        return agent, json.dumps({"response": TICKET})
    return pydantic_ai.Agent(model, output_type=Ticket), [("final_result", TICKET)]


@pytest.mark.parametrize("framework", MODELS)
def test_framework_output_is_checked(framework, monkeypatch):
    agent, step = build_structured_agent(framework)
    monkeypatch.setattr(shop, "decide", lambda *_: step)
    session = run_agent(agent, "Refund it.")
    assert (session.turns[0].output, session.tool_calls) == (TICKET, [])
    (score,) = score_session(OUTPUT_CHECK, session, expected_structured_output={**TICKET, "amount": 4})
    assert score.reason == "output.amount: expected 4, got 40"


@pytest.mark.parametrize("framework", MODELS)
def test_framework_state_is_checked(framework):
    if framework == "strands":
        agent = build_strands_agent(state={"ticket": TICKET})
    elif framework == "langgraph":
        agent = build_agent(framework)
    else:
        option = "context" if framework == "openai" else "deps"
        agent = with_options(build_agent(framework), **{option: SimpleNamespace(ticket=Ticket(**TICKET))})
    session = run_agent(agent, "Hello")
    if framework == "langgraph":
        expected = {"messages": [{"content": "Bye"}, {"type": "ai"}]}
        reason = 'state.messages[0].content: expected "Bye", got "Hello"'
    else:
        expected = {"ticket": {"category": "refund", "amount": 4}}
        reason = "state.ticket.amount: expected 4, got 40"
    assert score_session(STATE_CHECK, session, expected_state=expected)[0].reason == reason


@pytest.mark.parametrize("framework", ["function", *MODELS])
def test_image_input_is_refused_before_agent_runs(framework, monkeypatch):
    calls = []
    monkeypatch.setattr(shop, "decide", lambda *arguments: calls.append(arguments))
    agent = (lambda message: calls.append(message)) if framework == "function" else build_agent(framework)
    image = {"role": "user", "content": [{"type": "input_image", "image_url": "https://example.com/a.png"}]}
    with pytest.raises(InputError, match="turn 2: `input` contains an image"):
        run_agent(agent, "Hello", {"input": image})
    assert calls == []


@pytest.mark.parametrize(
    "user_input",
    [
        "data:image/png;base64,iVBORw0KGgo=",
        {"photo": "iVBORw0KGgo" + "A" * 200},
        {"content": [{"image": {"format": "png", "source": {"bytes": "AAAA"}}}]},
        {"parts": [{"inline_data": {"mime_type": "image/png", "data": "AAAA"}}]},
        ["What is this?", pydantic_ai.ImageUrl("https://example.com/a.png")],
        {"photo": b"\x89PNG\r\n"},
    ],
)
def test_image_formats_are_refused(user_input):
    with pytest.raises(InputError, match="contains an image"):
        Case(scenario_id="case", input=user_input).run(lambda message: "Hi")


@pytest.mark.parametrize(
    "user_input",
    ["Why is data:image/png;base64,... blank?", {"type": "image", "prompt": "A cat"}, {"image": "cat.png"}],
)
def test_mention_of_image_is_sent(user_input):
    assert Case(scenario_id="case", input=user_input).run(lambda message: "Hi").turns[0].response == "Hi"


@pytest.mark.parametrize(
    ("expected", "reason"),
    [
        ({"order": {"lines": [{"sku": "A"}]}}, ""),
        ({"order": {"total": {"$approx": 40, "$abs": 1}}}, ""),
        ({"order": {"lines": [{"sku": "B"}]}}, 'output.order.lines[0].sku: expected "B", got "A"'),
        ({"total": 40.5}, "output.total: expected 40.5, but it is missing"),
        ({"order": {"total": {"$lte": 41}, "lines": {"$contains": {"sku": "A"}}}}, ""),
        ({"order": {"total": {"$lte": 40}}}, 'output.order.total: expected {"$lte": 40}, got 40.5'),
        ({"paid": 1}, "output.paid: expected 1, got true"),
        ({"errors": {}}, 'output.errors: expected {"$literal": {}}, got {"card": "declined"}'),
    ],
)
def test_output_matches_from_root_with_unlisted_keys(expected, reason):
    order = {"lines": [{"sku": "A", "count": 1}], "total": 40.5}
    session = Session(turns=[Turn(output={"order": order, "paid": True, "errors": {"card": "declined"}})])
    (score,) = score_session(OUTPUT_CHECK, session, expected_structured_output=expected)
    assert (score.value, score.reason) == (float(not reason), reason)


def test_output_expectations_are_paired_with_turns():
    session = Session(turns=[Turn(output={"step": 1}), Turn(response="Which?"), Turn(response="Sorry.")])
    turns = [{"expected_response": {"step": 2}}, {}, {}]
    first, last = score_session(OUTPUT_CHECK, session, turns=turns, expected_response=Ticket(**TICKET))
    assert (first.evidence.expected, first.evidence.actual) == ({"output.step": 2}, {"output.step": 1})
    assert last.value == 0
    assert last.reason.endswith('its reply is not a JSON object or array: "Sorry."')


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"expected_state": "refunded"}, "expected_state: must be a mapping"),
        ({"expected_state": {"total": {"$aprox": 1}}}, r"unknown operator '\$aprox'"),
        ({"expected_structured_output": {"id": {"$regex": "("}}}, "not a regular expression"),
        ({"expected_response": TICKET, "expected_structured_output": TICKET}, "Keep one"),
        ({"turns": [{"expected_response": TICKET}], "expected_structured_output": TICKET}, "Keep one"),
        ({"skip": True}, "skip: needs a reason"),
        ({"skip": "Flaky", "xfail": "Broken"}, "not both"),
    ],
)
def test_invalid_field_is_refused(fields, message):
    with pytest.raises(InputError, match=message):
        Case.parse({"scenario_id": "case", **fields}, "file")


def test_fingerprint_has_expectations_but_not_skip_or_xfail():
    def compute_fingerprint(**fields):
        return Case(scenario_id="case", input="Hi", **fields).compute_fingerprint()

    assert compute_fingerprint() == compute_fingerprint(skip="Slow") == compute_fingerprint(xfail="Bug")
    field_sets = [{}, {"expected_state": {}}, {"expected_state": TICKET}, {"expected_response": TICKET}]
    assert len({compute_fingerprint(**fields) for fields in field_sets}) == 4


def test_yaml_json_and_csv_give_the_same_case(project):
    fields = {"expected_state": {"1042": {"response": 1.5}}, "xfail": "Bug"}
    turn = {"input": "Hi", "expected_structured_output": {"content": True}}
    paths = [
        project.write_golden({"scenario_id": "a", "turns": [turn], **fields}),
        project.write(
            "a.golden.yaml",
            """
            - scenario_id: a
              turns: [{input: Hi, expected_structured_output: {content: true}}]
              expected_state: {1042: {response: 1.5}}
              xfail: Bug
            """,
        ),
        project.write(
            "a.golden.csv",
            """
            scenario_id,input,expected_structured_output,expected_state,skip,xfail
            a,Hi,"{""content"": true}","{""1042"": {""response"": 1.5}}",FALSE,Bug
            """,
        ),
    ]
    expected_case = Case(scenario_id="a", turns=[turn], **fields)
    assert [load_cases(path)[0].model_dump() for path in paths] == [expected_case.model_dump()] * 3


def test_state_is_read_without_mutation():
    orders = defaultdict(dict, {1042: TicketRecord(**TICKET)})
    score = score_state(SimpleNamespace(orders=orders), {"orders": {1042: TICKET, 7: {"amount": 1}}})
    assert score.reason == 'state.orders.7: expected {"amount": 1}, but it is missing'
    assert score_state({"orders": orders}, {"orders": {7: {"$exists": False}}}).value == 1
    assert score_state({"orders": orders}, {"orders": {1042: {"$exists": False}}}).value == 0
    assert list(orders) == [1042]


def test_directory_state_has_relative_paths_and_text(tmp_path):
    directory = tmp_path / "workspace"
    (directory / "src").mkdir(parents=True)
    (directory / "src/app.py").write_text("print(1)")
    assert score_state(directory, {"src/app.py": {"$regex": "print"}}).value == 1
    assert score_state({"files": directory}, {"files": {"src": {"app.py": "print(1)"}}}).value == 1
    assert (
        score_state(str(directory), {"a.txt": "A"}).reason == 'state.a.txt: expected "A", but it is missing'
    )
    assert score_state(directory, {}).evidence.actual == {"state": {"src/app.py": "print(1)"}}
    (directory / "link").symlink_to(tmp_path / "pyproject.toml")
    for name in ("link", "../pyproject.toml"):
        with pytest.raises(CannotScore, match="leads out of the state's directory"):
            score_state(directory, {name: "A"})


def test_unreadable_state_is_an_error():
    with pytest.raises(CannotScore, match="the agent has no state"):
        score_state(None, TICKET)
    connection = sqlite3.connect(":memory:")
    connection.close()
    with pytest.raises(CannotScore, match="'refunds' of a Connection"):
        score_state(connection, {"refunds": []})


def test_snapshot_has_only_values_that_case_reads():
    session = Session(turns=[], state={"order": TICKET, "customer": {"name": "Ada"}, "other": 1})
    case = Case(scenario_id="case", expected_state={"order": {"amount": 40}, "customer": {"$any": True}})
    snapshot = add_state_snapshot(session, case).state_snapshot
    assert snapshot.value == {"order": {"amount": 40}, "customer": "[not read]"}


AGENT = """
    from pytest_agenteval import tool

    @tool
    def issue_refund(): ...
    @tool
    def delete_account(): ...
    @tool
    def close_ticket(): ...

    class Support:
        def __init__(self):
            order = {"status": "open", "note": "unread note", "password": "hunter2-hunter2"}
            self.state = {"orders": {1042: order}}

        def __call__(self, message):
            assert message != "skipped"
            issue_refund()
            self.state["orders"][1042]["status"] = "refunded"
            return {"answer": "Done.", "amount": 40}

    def create_agent():
        agent = Support()
        yield agent
        agent.state.clear()
"""


def build_scenario(scenario_id, order, **fields):
    return {
        "scenario_id": scenario_id,
        "input": "Refund it.",
        "expected_state": {"orders": {"1042": order}},
        **fields,
    }


def test_saved_run_can_be_tuned_without_agent(project):
    project.write("support.py", AGENT)
    project.configure('agent_factory = "support:create_agent"')
    project.write_golden(
        build_scenario("wrong", {"status": "lost"}, expected_response={"amount": 4}),
        build_scenario("secret", {"password": "x"}, xfail="Known bug", forbidden_tools=["delete_account"]),
        build_scenario("right", {"status": "refunded"}, expected_trajectory=["issue_refund"]),
    )
    run = project.run("--agenteval-sessions=saved", "--agenteval-html=report.html")
    assert 'state.orders.1042.status: expected "lost", got "refunded"' in run.junit_failures["wrong"], run
    assert "output.amount: expected 4, got 40" in run.junit_failures["wrong"]
    assert "1 failed, 1 passed, 1 xfailed" in run.output
    assert "forbids or stubs these tools: close_ticket." in run.output
    for name in ("report.json", "report.html", "junit.xml", "saved/sessions.jsonl"):
        text = (project.directory / name).read_text("utf-8")
        assert "unread note" not in text
        assert "hunter2" not in text

    project.write("support.py", "raise RuntimeError")
    project.write_golden(
        build_scenario("wrong", {"status": {"$regex": "^ref"}}, expected_response={"amount": 40}),
        build_scenario("secret", {"password": "x"}, skip="Known bug"),
        build_scenario("right", {"note": {"$any": True}}),
    )
    run = project.run_cli("evaluate", "saved", "--cases=cases.golden.json", "--json=report.json")
    assert run.get_outcomes() == {"wrong": ["passed", "passed"], "right": ["error"]}, run
    assert "reads state.orders.1042.note, which the saved session does not contain" in run.output


def test_skip_and_xfail_apply_to_every_entry_point(project):
    session = {"turns": [{"input": "Hi", "response": '{"amount": 40}'}]}
    scenarios = [
        {"scenario_id": "passes", "expected_response": {"amount": 40}},
        {"scenario_id": "skipped", "expected_response": {"amount": 4}, "skip": "Not deployed"},
        {"scenario_id": "xfailed", "expected_response": {"amount": 4}, "xfail": "Known bug"},
    ]
    project.configure('stack = "Check.ExactMatch"')
    project.write_golden(*({**scenario, "session": session} for scenario in scenarios))
    project.write("live.json", [{**scenario, "input": "Hi"} for scenario in scenarios])
    project.write(
        "test_live.py",
        """
        import pytest

        @pytest.mark.agenteval(cases="live.json")
        def test_live(case):
            assert case.scenario_id != "skipped"
            return case.run(lambda message: {"amount": 40})
        """,
    )
    run = project.run("-rsx")
    assert run.status == 0, run
    assert "2 passed, 2 skipped, 2 xfailed" in run.output
    assert "Not deployed" in run.output
    assert "Known bug" in run.output
    run = project.run_cli("evaluate", "cases.golden.json", "--json=report.json")
    assert run.status == 0, run
    assert "1 expected to fail" in run.output or "1 xfailed" in run.output
    assert "1 skipped" in run.output


def test_json_schema_validates_output_or_wrapped_reply(project):
    project.write("support.py", "def reply(message):\n    return message")
    project.configure(
        """
        agent = "support:reply"
        stack = "shape"
        [tool.agenteval.evaluators]
        shape = { base = "Check.JsonSchema", schema = { properties = { amount = { type = "number" } } } }
        """
    )
    values = {
        "output": {"answer": "Done.", "amount": 40},
        "wrong_output": {"answer": "Done.", "amount": "40"},
        "wrapped": {"result": '{"amount": 40}', "id": 1},
        "wrapped_text": {"result": "Sorry.", "id": 1},
    }
    project.write_golden(*({"scenario_id": name, "input": value} for name, value in values.items()))
    assert sorted(project.run().junit_failures) == ["wrapped_text", "wrong_output"]
