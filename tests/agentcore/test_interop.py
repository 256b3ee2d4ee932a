"""Third-party parsers of the generated spans and template. They are large: run `tox -e aws-interop`."""

import json
import os
import textwrap

import pytest

from harness.docs import read_code_blocks
from pytest_agenteval import Session, ToolCall, Turn
from pytest_agenteval.agentcore.transcript import Transcript
from pytest_agenteval.model.session import ToolSpec

pytestmark = pytest.mark.skipif(not os.environ.get("AGENTEVAL_AWS_INTEROP"), reason="run tox -e aws-interop")


def convert_to_sdk_span(span):
    """Return `span` as an OpenTelemetry `ReadableSpan`, which is the mapper's input type."""
    from opentelemetry.sdk.trace import Event, ReadableSpan
    from opentelemetry.sdk.util.instrumentation import InstrumentationScope
    from opentelemetry.trace import SpanContext

    def build_span_context(key):
        return SpanContext(int(span["traceId"], 16), int(span[key], 16), False) if key in span else None

    return ReadableSpan(
        span["name"],
        build_span_context("spanId"),
        build_span_context("parentSpanId"),
        attributes=span["attributes"],
        events=[Event(event["name"], event["attributes"], event["timeUnixNano"]) for event in span["events"]],
        start_time=span["startTimeUnixNano"],
        end_time=span["endTimeUnixNano"],
        instrumentation_scope=InstrumentationScope(span["scope"]["name"]),
    )


def test_strands_evals_parses_transcript_spans_to_same_conversation():
    from strands_evals.mappers import StrandsInMemorySessionMapper

    turns = [
        Turn(
            input=f'Frage {turn_index}: "größer" <als>\n\\ 🙂',
            response=f"Reply {turn_index}\nwith two lines",
            tool_calls=[
                ToolCall(
                    name="look",
                    arguments={"n": turn_index, "i": [call_index]},
                    **{"error" if call_index else "result": f"r{turn_index}"},
                )
                for call_index in range(2 if turn_index < 15 else 1)
            ],
        )
        for turn_index in range(25)
    ]
    transcript = Transcript(Session(turns=turns, system_prompt="Be kind.", tools=[ToolSpec(name="look")]))
    spans = list(map(convert_to_sdk_span, json.loads(json.dumps(transcript.spans))))
    mapped_session = StrandsInMemorySessionMapper().map_to_session(spans, transcript.session_id)
    for turn, trace in zip(turns, mapped_session.traces, strict=True):
        agent, *tools = trace.spans
        assert agent.user_prompt == turn.input
        assert agent.agent_response == turn.response
        assert agent.system_prompt == "Be kind."
        assert [tool.name for tool in agent.available_tools] == ["look"]
        assert [
            (
                tool.tool_call.name,
                tool.tool_call.arguments,
                tool.tool_result.content,
                bool(tool.tool_result.error),
            )
            for tool in tools
        ] == [
            (call.name, call.arguments, call.error or call.result, bool(call.error))
            for call in turn.tool_calls
        ]


def test_documented_cdk_code_loads_template(project, cli, example):
    import aws_cdk
    from aws_cdk import assertions, aws_bedrockagentcore

    template = json.loads(project.write("evaluators.json", cli("aws", "template").output).read_text())
    (code,) = (
        block.text
        for block in read_code_blocks("docs/agentcore-deploy.md", "python")
        if "CfnInclude" in block.text
    )
    namespace = {
        "stack": aws_cdk.Stack(aws_cdk.App(outdir=str(project.directory / "cdk.out")), "Evaluations")
    }
    exec(textwrap.dedent(code), namespace)
    assert isinstance(namespace["quality"], aws_bedrockagentcore.CfnEvaluator)
    online = namespace["included"].get_resource("ProductionOnline")
    assert isinstance(online, aws_bedrockagentcore.CfnOnlineEvaluationConfig)
    assert assertions.Template.from_stack(namespace["stack"]).to_json()["Resources"] == template["Resources"]
