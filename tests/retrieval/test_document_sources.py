"""`Turn.documents` from tools, returned turns, LangChain retrievers and spans."""

import asyncio
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.documents import Document as LangChainDocument
from langchain_core.retrievers import BaseRetriever
from opentelemetry.sdk.trace import TracerProvider

from harness.catalog import get_single_result
from harness.traffic import build_span, build_turn_spans, format_otlp_line
from pytest_agenteval import Case, Session, ToolCall, Turn, capture_spans, evaluate, load_sessions, tool
from pytest_agenteval.cli import main

CASE = Case(scenario_id="case", input="a b")
SETTINGS = '[tool.agenteval.retrieval]\nsearch = { documents = "hits.0", id = "meta.key", text = "snippet" }'
RESULT = {"hits": [[{"meta": {"key": 7}, "snippet": "Seven."}, {"meta": {"key": "b"}, "snippet": "Bee."}]]}
GENAI_ATTRIBUTES = {
    "gen_ai.operation.name": "retrieval",
    "gen_ai.retrieval.documents": json.dumps([{"id": key, "content": f"Text {key}."} for key in "ab"]),
}


def list_ids(turn):
    return [document.id for document in turn.documents]


def score_call(call):
    session = Session(turns=[Turn(response="Done.", tool_calls=[call])])
    return get_single_result(evaluate(session, expected_documents=[7, "c"]))


@pytest.mark.parametrize(
    "result",
    [
        RESULT,
        json.dumps(RESULT),
        [{"type": "text", "text": json.dumps(RESULT)}],
        {"content": [{"type": "text", "text": json.dumps(RESULT)}], "isError": False},
    ],
    ids=["mapping", "json", "blocks", "mcp"],
)
def test_named_tool_result_gives_documents(project, result):
    project.configure(SETTINGS)
    score = score_call(ToolCall(name="search", result=result))
    assert (score.value, score.reason) == (0.5, "`expected_documents` has 7, c; retrieved: 7, b; missing: c")


@pytest.mark.parametrize(
    ("fields", "expected_outcome", "message"),
    [
        ({"result": {"hits": [[]]}}, "failed", "returned nothing"),
        ({"result": "Nothing found."}, "failed", "returned nothing"),
        ({"result": RESULT, "error": "Timeout"}, "failed", "search failed: Timeout"),
        ({"result": RESULT, "name": "other"}, "failed", "name it in [tool.agenteval.retrieval]"),
        ({"result": {"rows": []}}, "error", "`documents` is 'hits.0', but {\"rows\": []} has no value"),
        ({"result": {"hits": [[{"snippet": "."}]]}}, "error", "`id` is 'meta.key'"),
    ],
)
def test_call_without_documents_does_not_pass(project, fields, expected_outcome, message):
    project.configure(SETTINGS)
    result = score_call(ToolCall(**{"name": "search", **fields}))
    assert result.outcome == expected_outcome
    assert message in result.reason


def test_document_that_resembles_a_content_block_keeps_its_id(project):
    project.configure("retrieval = { search = {} }")
    documents = [{"type": "text", "id": key, "text": "Some text."} for key in (7, "c")]
    assert score_call(ToolCall(name="search", result=documents)).value == 1


def test_returned_turn_accepts_library_documents():
    documents = ["a", {"doc_id": 2, "body": "Two."}, LangChainDocument("Three.", metadata={"source": "c.md"})]
    (turn,) = CASE.run(lambda message: Turn(response="Done.", documents=documents)).turns
    assert [(document.id, document.text) for document in turn.documents] == [
        ("a", "a"),
        ("2", "Two."),
        ("c.md", "Three."),
    ]
    assert [Turn(documents=value).searched for value in (None, [])] == [False, True]
    assert not Turn().model_dump().keys() & {"documents", "searched", "documents_error"}


class WordRetriever(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        if query == "fail":
            raise ConnectionError
        return [LangChainDocument(f"Text {word}.", metadata={"doc_id": word}) for word in query.split()]


class LastResultRetriever(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return WordRetriever().invoke(query, {"callbacks": run_manager.get_child()})[-1:]


def test_langchain_retrievers_of_concurrent_trials_stay_separate():
    async def run_agent(message):
        await asyncio.sleep(0.02)
        await WordRetriever().ainvoke(message)
        return "Done."

    with ThreadPoolExecutor(4) as pool:
        sessions = pool.map(lambda word: CASE.replace(input=word).run(lambda text: run_agent(text)), "abcd")
        assert [list_ids(session.turns[0]) for session in sessions] == [["a"], ["b"], ["c"], ["d"]]


def test_langchain_nested_retriever_is_ignored_and_failure_is_a_search():
    def run_agent(message):
        try:
            return LastResultRetriever().invoke(message)[0].page_content
        except ConnectionError:
            return "Sorry."

    first_turn, second_turn = Case(scenario_id="case", turns=["a b", "fail"]).run(run_agent).turns
    assert list_ids(first_turn) == ["b"]
    assert (second_turn.searched, second_turn.documents) == (True, [])


def test_langgraph_node_retriever_gives_documents():
    from langgraph.graph import START, MessagesState, StateGraph

    def build_reply(state):
        WordRetriever().invoke(state["messages"][-1].content)
        return {"messages": [("assistant", "Done.")]}

    graph = StateGraph(MessagesState).add_node(build_reply).add_edge(START, "build_reply").compile()
    assert list_ids(CASE.run(graph).turns[0]) == ["a", "b"]


def test_named_tool_replaces_the_candidates_of_its_retriever(project):
    project.configure("[tool.agenteval.retrieval]\nsearch = {}")

    @tool
    def search(query):
        return WordRetriever().invoke(query)[:1]

    session = CASE.run(lambda message: search(message)[0].page_content)
    assert get_single_result(evaluate(session, expected_documents=["a", "b"])).value == 0.5


def test_live_retriever_span_gives_documents():
    provider = TracerProvider()
    capture_spans(provider)

    def run_agent(message):
        provider.get_tracer("test").start_span("retrieval", attributes=GENAI_ATTRIBUTES).end()
        return "Done."

    assert list_ids(CASE.run(run_agent).turns[0]) == ["a", "b"]


@pytest.mark.parametrize(
    ("package", "class_name"),
    [("openinference", "LangChainInstrumentor"), ("opentelemetry", "LangchainInstrumentor")],
)
def test_recorded_spans_of_real_instrumentation_give_outermost_documents(project, package, class_name):
    project.write(
        "record.py",
        f"""
        from pathlib import Path
        from {package}.instrumentation.langchain import {class_name} as Instrumentor
        from langchain_core.documents import Document
        from langchain_core.language_models import FakeListChatModel
        from langchain_core.retrievers import BaseRetriever
        from langchain_core.runnables import RunnableLambda
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=Path("spans.json").open("w"))))
        Instrumentor().instrument(tracer_provider=provider)

        class Inner(BaseRetriever):
            def _get_relevant_documents(self, query, *, run_manager):
                return [Document(f"Text {{key}}.", metadata={{"source": key}}) for key in "abc"]

        class Outer(BaseRetriever):
            def _get_relevant_documents(self, query, *, run_manager):
                return Inner().invoke(query, {{"callbacks": run_manager.get_child()}})[:0:-1]

        def build_reply(question):
            Outer().invoke(question)
            return FakeListChatModel(responses=["Done."]).invoke(question).content

        RunnableLambda(build_reply).invoke("Why?")
        """,
    )
    run = project.run_command([sys.executable, "record.py"])
    assert run.status == 0, run
    (turn,) = load_sessions("spans.json")[0].turns
    assert [(document.id, document.text) for document in turn.documents] == [
        ("c", "Text c."),
        ("b", "Text b."),
    ]


def build_trace(number, attributes, **fields):
    """Return the spans of a turn, with a retriever span under its root."""
    spans = build_turn_spans("session", number, reply="It has shipped [a].")
    start = number * 10
    retriever = build_span(("session", number), "search", attributes, at=(start, start + 0.1), **fields)
    return [{**retriever, "parentSpanId": spans[-1]["spanId"]}, *spans]


@pytest.mark.parametrize(
    ("attributes", "fields", "expected_outcome"),
    [
        (GENAI_ATTRIBUTES, {}, "passed"),
        ({"openinference.span.kind": "RETRIEVER"}, {}, "failed"),
        ({"gen_ai.operation.name": "retrieval", "error.type": "Timeout"}, {}, "failed"),
        ({"gen_ai.operation.name": "retrieval"}, {}, "error"),
        ({**GENAI_ATTRIBUTES, "gen_ai.retrieval.documents": '[{"id": "a", "con'}, {}, "error"),
        (GENAI_ATTRIBUTES, {"droppedAttributesCount": 3}, "error"),
    ],
    ids=["complete", "empty", "failed", "no_content", "truncated", "dropped"],
)
def test_incomplete_retriever_span_does_not_use_earlier_documents(
    project, attributes, fields, expected_outcome
):
    spans = [*build_trace(0, GENAI_ATTRIBUTES), *build_trace(1, attributes, **fields)]
    (session,) = load_sessions(project.write("spans.json", format_otlp_line(spans)))
    assert get_single_result(evaluate(session, expected_documents=["a"])).outcome == expected_outcome


@pytest.mark.parametrize(
    ("settings", "expected_reason"),
    [("", ""), ("retrieval = { lookup_order = {} }", "cited but not retrieved: a; retrieved: shipped")],
)
def test_monitor_reads_retriever_spans_and_named_tools(project, settings, expected_reason):
    project.configure(f'stack = "Retrieval.Citations"\n{settings}')
    project.write("traces.json", format_otlp_line(build_trace(0, GENAI_ATTRIBUTES)))
    main(["monitor", "traces.json", "--once", "--sample", "100"])
    record = json.loads((project.directory / "agenteval-monitor/results.jsonl").read_text())
    assert [result["reason"] for result in record["results"]] == [expected_reason]
