"""Run one scripted conversation in each instrumented framework, and save the spans.

Run this in a subprocess, because instrumentation patches libraries permanently:

    record_traces.py OUTPUT_DIRECTORY
"""

import contextlib
import itertools
import json
import os
import sys
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from harness.judge import HttpResponse, ScriptedJudge

SYSTEM_PROMPT = "You are a support agent."
PROMPTS = ["Where are orders A1 and B2?", "Refund A1, s'il vous plaît.", "Thanks."]
MODEL_RESPONSES = [
    ("Let me look.", [("lookup_order", {"order": "A1"}), ("lookup_order", {"order": "B2"})]),
    ("Both have shipped.", []),
    ("", [("issue_refund", {"order": "A1", "amount": 40})]),
    ("The refund failed.", []),
    ('{"answer": "You are welcome.", "done": true}', []),
]
CALL_IDS = (f"call_{number}" for number in itertools.count())


def lookup_order(order: str) -> str:
    """Look up an order."""
    return f"{order} has shipped"


def issue_refund(order: str, amount: int) -> str:
    """Refund an order."""
    raise RuntimeError("the gateway is down")


def iter_model_responses():
    for text, calls in MODEL_RESPONSES:
        yield text, [(next(CALL_IDS), name, arguments) for name, arguments in calls]


def run_strands_agent(semconv_opt_in):
    from strands import Agent, tool
    from strands.models import Model
    from strands.telemetry import tracer

    os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = semconv_opt_in
    tracer._tracer_instance = None
    responses = iter_model_responses()

    class ScriptedModel(Model):
        update_config = structured_output = None

        def get_config(self):
            return {}

        async def stream(self, *args, **kwargs):
            text, calls = next(responses)
            yield {"messageStart": {"role": "assistant"}}
            if text:
                yield {"contentBlockDelta": {"delta": {"text": text}}}
                yield {"contentBlockStop": {}}
            for call_id, name, arguments in calls:
                yield {"contentBlockStart": {"start": {"toolUse": {"toolUseId": call_id, "name": name}}}}
                yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps(arguments)}}}}
                yield {"contentBlockStop": {}}
            yield {"messageStop": {"stopReason": "tool_use" if calls else "end_turn"}}
            usage = {"inputTokens": 10, "outputTokens": 5, "totalTokens": 15}
            yield {"metadata": {"usage": usage, "metrics": {"latencyMs": 1}}}

    tools = [tool(lookup_order), tool(issue_refund)]
    agent = Agent(model=ScriptedModel(), tools=tools, system_prompt=SYSTEM_PROMPT, callback_handler=None)
    for prompt in PROMPTS:
        agent(prompt)
    del os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"]


def run_pydantic_ai_agent(**settings):
    from pydantic_ai import Agent, ModelRetry, Tool
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai.models.instrumented import InstrumentationSettings
    from pydantic_ai.usage import RequestUsage

    responses = iter_model_responses()

    def generate_response(messages, info):
        text, calls = next(responses)
        parts = [ToolCallPart(name, arguments, call_id) for call_id, name, arguments in calls]
        usage = RequestUsage(input_tokens=10, output_tokens=5)
        return ModelResponse([TextPart(text), *parts] if text else parts, usage=usage)

    def issue_refund_with_retry(order: str, amount: int) -> str:
        """Refund an order."""
        raise ModelRetry("the gateway is down")

    Agent.instrument_all(InstrumentationSettings(**settings))
    tools = [lookup_order, Tool(issue_refund_with_retry, name="issue_refund")]
    agent = Agent(FunctionModel(generate_response), instructions=SYSTEM_PROMPT, tools=tools)
    history = []
    for prompt in PROMPTS:
        history = agent.run_sync(prompt, message_history=history).all_messages()


def run_langgraph_agent():
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage, SystemMessage
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    model = GenericFakeChatModel(
        messages=(
            AIMessage(
                text,
                tool_calls=[
                    {"id": call_id, "name": name, "args": arguments} for call_id, name, arguments in calls
                ],
                usage_metadata={"input_tokens": 10, "output_tokens": 5, "total_tokens": 15},
            )
            for text, calls in iter_model_responses()
        )
    )
    graph = StateGraph(MessagesState)
    graph.add_node(
        "model",
        lambda state: {"messages": [model.invoke([SystemMessage(SYSTEM_PROMPT), *state["messages"]])]},
    )
    graph.add_node("tools", ToolNode([lookup_order, issue_refund], handle_tool_errors=True))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    agent = graph.compile(checkpointer=InMemorySaver())
    for prompt in PROMPTS:
        agent.invoke({"messages": [("user", prompt)]}, {"configurable": {"thread_id": "thread-1"}})


@contextlib.contextmanager
def start_openai_server():
    responses = iter_model_responses()
    server = ScriptedJudge()

    def build_response(request):
        text, calls = next(responses)
        common_fields = {"id": next(CALL_IDS), "model": "scripted"}
        if request.path.endswith("/responses"):
            content = [{"type": "output_text", "text": text, "annotations": []}]
            message = {"type": "message", "id": "m", "role": "assistant", "status": "completed"}
            output = [message | {"content": content}] if text else []
            for call_id, name, arguments in calls:
                call = {"call_id": call_id, "name": name, "arguments": json.dumps(arguments)}
                output.append({"type": "function_call", **call})
            usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
            usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
            usage["output_tokens_details"] = {"reasoning_tokens": 0}
            response_fields = {
                "object": "response",
                "instructions": request.body["instructions"],
                "created_at": 0,
            }
            return HttpResponse(
                200,
                {
                    **common_fields,
                    **response_fields,
                    "output": output,
                    "usage": usage,
                    "tools": request.body["tools"],
                },
            )
        tool_calls = [
            {
                "id": call_id,
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for call_id, name, arguments in calls
        ]
        message = {"role": "assistant", "content": text or None, "tool_calls": tool_calls or None}
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
        usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
        return HttpResponse(200, {**common_fields, "choices": [choice], "usage": usage})

    server.script = build_response
    with contextlib.closing(server):
        yield {"base_url": f"{server.url}/v1", "api_key": "dummy"}


def run_openai_agents_agent(api, *, one_trace=False):
    import agents
    import openai

    agents.set_tracing_disabled(False)
    with (
        start_openai_server() as client_options,
        agents.trace("chat") if one_trace else contextlib.nullcontext(),
    ):
        model = getattr(agents, f"OpenAI{api}Model")("scripted", openai.AsyncOpenAI(**client_options))
        tools = [agents.function_tool(lookup_order), agents.function_tool(issue_refund)]
        agent = agents.Agent("support", instructions=SYSTEM_PROMPT, model=model, tools=tools)
        history = []
        for prompt in PROMPTS:
            history.append({"role": "user", "content": prompt})
            history = agents.Runner.run_sync(agent, history).to_input_list()


def run_openai_client_loop():
    """Run the conversation with only the client instrumented, so that each request is a trace."""
    import openai

    with start_openai_server() as client_options:
        client = openai.OpenAI(**client_options)
        messages = [{"role": "system", "content": SYSTEM_PROMPT}]
        for prompt in PROMPTS:
            messages.append({"role": "user", "content": prompt})
            while True:
                message = (
                    client.chat.completions.create(model="scripted", messages=messages).choices[0].message
                )
                messages.append(message.model_dump(exclude_none=True))
                if not message.tool_calls:
                    break
                for call in message.tool_calls:
                    try:
                        result = globals()[call.function.name](**json.loads(call.function.arguments))
                    except RuntimeError as error:
                        result = str(error)
                    messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def main(output_directory):
    import agents
    from openinference.instrumentation import TraceConfig
    from openinference.instrumentation import langchain as openinference_langchain
    from openinference.instrumentation import openai as openinference_openai
    from openinference.instrumentation import openai_agents as openinference_agents
    from opentelemetry.instrumentation import langchain as openllmetry_langchain
    from opentelemetry.instrumentation import openai_agents as openllmetry_agents

    exporter = InMemorySpanExporter()
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)

    def record_trace(name, run_agent, instrumentor=None, **options):
        agents.set_trace_processors([])  # The default processor would upload to OpenAI.
        if instrumentor:
            instrumentor.instrument(tracer_provider=provider, skip_dep_check=True, **options)
        run_agent()
        if instrumentor:
            instrumentor.uninstrument()
        spans = [
            json.loads(span.to_json()) | {"scope": {"name": span.instrumentation_scope.name}}
            for span in exporter.get_finished_spans()
        ]
        (output_directory / f"{name}.json").write_text(json.dumps(spans), encoding="utf-8")
        exporter.clear()

    record_trace("strands", lambda: run_strands_agent(""))
    record_trace(
        "strands-latest", lambda: run_strands_agent("gen_ai_latest_experimental,gen_ai_tool_definitions")
    )
    record_trace("pydantic-ai", run_pydantic_ai_agent)
    record_trace("pydantic-ai-no-content", lambda: run_pydantic_ai_agent(include_content=False))
    no_content_config = TraceConfig(hide_inputs=True, hide_outputs=True)
    record_trace(
        "langgraph-openinference", run_langgraph_agent, openinference_langchain.LangChainInstrumentor()
    )
    record_trace(
        "langgraph-no-content",
        run_langgraph_agent,
        openinference_langchain.LangChainInstrumentor(),
        config=no_content_config,
    )
    record_trace("langgraph-openllmetry", run_langgraph_agent, openllmetry_langchain.LangchainInstrumentor())
    for convention, module in {
        "openinference": openinference_agents,
        "openllmetry": openllmetry_agents,
    }.items():
        for api in ("Responses", "ChatCompletions"):
            name = f"openai-agents-{api.lower()}-{convention}"
            record_trace(
                name, lambda api=api: run_openai_agents_agent(api), module.OpenAIAgentsInstrumentor()
            )
    record_trace(
        "openai-agents-one-trace",
        lambda: run_openai_agents_agent("Responses", one_trace=True),
        openinference_agents.OpenAIAgentsInstrumentor(),
    )
    record_trace("openai-client", run_openai_client_loop, openinference_openai.OpenAIInstrumentor())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
