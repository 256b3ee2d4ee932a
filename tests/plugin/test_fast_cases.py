"""Tests of the switch between background threads and the main thread for cases without a judge."""

# Trials are timed as on an idle machine, where only the process's own threads can delay them.
AGENT = """
import threading, time, types
from pytest_agenteval.engine import trial_runner

slow_seconds = []

def read_clock():
    return time.process_time() + sum(slow_seconds)

trial_runner.time = types.SimpleNamespace(perf_counter=read_clock, process_time=time.process_time)

def create_agent():
    def agent(text):
        if text == "slow":
            slow_seconds.append(0.2)
        time.sleep(0.001)  # lets the other trials take the GIL
        with open("threads.log", "a") as log:
            log.write(f"{text} {threading.current_thread().name}\\n")
        return "Done."
    return agent
"""


def test_instant_cases_move_to_main_thread_until_one_is_slow(project):
    project.configure('agent_factory = "bot:create_agent"\nstack = "Check.PII"\njudge_concurrency = 1')
    project.write("bot.py", AGENT)
    inputs = [*["instant"] * 250, "slow", "after_slow"]
    project.write_golden(*({"scenario_id": f"c{index}", "input": text} for index, text in enumerate(inputs)))
    assert project.run().status == 0
    lines = (project.directory / "threads.log").read_text().splitlines()
    assert lines[0] != "instant MainThread"
    assert lines[-2:] == ["slow MainThread", "after_slow agenteval-background"]
