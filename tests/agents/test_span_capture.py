"""Tool call capture from spans. The tracer provider is global, so each test runs in a subprocess."""

import shutil

import pytest

from harness.live import EXAMPLES

MODULE_PRELUDE = """
    import contextvars, threading
    from concurrent.futures import ThreadPoolExecutor
    import pytest
    from opentelemetry import context, trace
    from opentelemetry.sdk.trace import TracerProvider, sampling
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
    from pytest_agenteval import Case
    from pytest_agenteval.agents.span_capture import capture_spans

    tracer = trace.get_tracer("test")
    AGENT, MODEL = ({"gen_ai.operation.name": name} for name in ("invoke_agent", "chat"))

    def emit_tool_span(name, tracer=tracer, arguments="{}"):
        content = {"gen_ai.tool.call.arguments": arguments} if arguments else {}
        tracer.start_span(name, attributes={"gen_ai.tool.name": name, **content}).end()

    def traced_agent(message):
        with tracer.start_as_current_span("agent", attributes=AGENT):
            for name in message.split():
                emit_tool_span(name)

    def get_tool_names(agent, *turns):
        session = Case(scenario_id="case", turns=list(turns)).run(agent)
        return [call.name for call in session.tool_calls] if session.tools_observed else "unobserved"

    def set_global_provider(**settings):
        provider = TracerProvider(**settings)
        exporter = InMemorySpanExporter()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        trace.set_tracer_provider(provider)
        return provider, exporter
"""


def assert_tests_pass(project, tests):
    project.write("test_it.py", MODULE_PRELUDE + tests)
    run = project.run_pytest("-q")
    assert f"{tests.count('def test_')} passed" in run.output, run


def test_tools_are_observed_only_with_sufficient_instrumentation(project):
    assert_tests_pass(
        project,
        """
    def test_fallback_provider_records_only_during_turns():
        assert get_tool_names(traced_agent, "a b", "c") == ["a", "b", "c"]
        assert get_tool_names(traced_agent, " ") == []
        assert not tracer.start_span("outside a turn").is_recording()

    def test_user_provider_replaces_fallback_and_exports_only_later_spans():
        provider, exporter = set_global_provider()
        assert get_tool_names(traced_agent, "a") == ["a"]
        assert trace.get_tracer_provider() is provider
        assert [span.name for span in exporter.get_finished_spans()] == ["a", "agent"]

    def test_without_agent_or_tool_spans_tools_are_unobserved():
        assert get_tool_names(lambda message: "Hello.", "Hi") == "unobserved"
        for attributes in ({"http.request.method": "POST"}, MODEL):
            agent = lambda _: tracer.start_span("s", attributes=attributes).end()
            assert get_tool_names(agent, "Hi") == "unobserved"

    def test_without_tool_arguments_tools_are_unobserved():
        agent = lambda message: emit_tool_span("a", arguments=message.strip())
        assert get_tool_names(agent, "{}", " ") == "unobserved"

    def test_non_global_provider_requires_capture_spans():
        local_provider = TracerProvider()
        agent = lambda message: emit_tool_span(message, local_provider.get_tracer("local_provider"))
        assert get_tool_names(agent, "a") == "unobserved"
        capture_spans(local_provider)
        capture_spans(local_provider)
        assert get_tool_names(agent, "a") == ["a"]

    @pytest.fixture
    def run_in_threads():
        def run(propagates_trace):
            barrier = threading.Barrier(2)

            def run_one_case(name):
                def call_tool_in_thread(parent):
                    context.attach(parent if propagates_trace else context.Context())
                    emit_tool_span(name)

                def agent(message):
                    with tracer.start_as_current_span("agent", attributes=AGENT):
                        parent = context.get_current()
                        args = [call_tool_in_thread, parent]
                        thread = threading.Thread(target=contextvars.Context().run, args=args)
                        barrier.wait(30)
                        thread.start()
                        thread.join()
                        barrier.wait(30)

                return get_tool_names(agent, "Hi")

            with ThreadPoolExecutor() as pool:
                return [pool.submit(run_one_case, name) for name in "ab"]

        return run

    def test_span_from_thread_is_attributed_only_with_trace_context(run_in_threads):
        assert [future.result() for future in run_in_threads(True)] == [["a"], ["b"]]
        assert all("cannot be attributed" in str(future.exception()) for future in run_in_threads(False))
    """,
    )


@pytest.mark.parametrize(
    ("sampler", "expected_results"),
    [
        ("sampling.ALWAYS_OFF", ["unobserved"]),
        ("sampling.ParentBasedTraceIdRatio(0.5)", [["a", "b"], "unobserved"]),
        ("ToolDroppingSampler(sampling.Decision.RECORD_AND_SAMPLE)", ["unobserved"]),
    ],
)
def test_spans_dropped_by_sampler_leave_tools_unobserved(project, sampler, expected_results):
    assert_tests_pass(
        project,
        f"""
    class ToolDroppingSampler(sampling.StaticSampler):
        def should_sample(self, parent, trace_id, name, *args, **kwargs):
            sampler = sampling.ALWAYS_ON if name == "agent" else sampling.ALWAYS_OFF
            return sampler.should_sample(parent, trace_id, name, *args, **kwargs)

    def test_it():
        import random
        random.seed(1)
        set_global_provider(sampler={sampler})
        results = {{str(get_tool_names(traced_agent, "a", "b")) for _ in range(40)}}
        assert results == set(map(str, {expected_results!r}))
    """,
    )


def test_framework_agent_wrapped_in_function_is_captured_from_spans(project):
    shutil.copytree(
        EXAMPLES, project.directory, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*", "__*")
    )
    project.write(
        "test_it.py",
        """
        import runpy, sys
        import pytest
        from pytest_agenteval import Case

        def load_agent(directory):
            sys.path.insert(0, directory)
            sys.modules.pop("offline", None)
            return runpy.run_path(f"{directory}/support.py")["agent"]

        strands = load_agent("strands_agent")
        pydantic = load_agent("pydantic_agent")
        pydantic.instrument = True

        async def call_pydantic_agent(message):
            return (await pydantic.run(message)).output

        @pytest.mark.parametrize("agent", [lambda message: str(strands(message)), call_pydantic_agent])
        def test_it(agent):
            session = Case(scenario_id="case", turns=["1042 and 9001?", "Thanks."]).run(agent)
            assert session.tools_observed
            assert [(call.name, call.arguments, bool(call.error)) for call in session.tool_calls] == [
                ("lookup_order", {"order": "1042"}, False),
                ("lookup_order", {"order": "9001"}, True),
            ]
            assert [sum(usage.total_tokens for usage in turn.usage) for turn in session.turns] == [50, 25]
            assert session.system_prompt == "You answer questions about orders."
        """,
    )
    run = project.run_pytest("-q", "test_it.py")
    assert "2 passed" in run.output, run
