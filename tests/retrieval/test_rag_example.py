"""examples/rag and the example in docs/retrieval.md, in real pytest runs."""

import json
import shutil

import pytest

from harness.data import REPOSITORY
from harness.docs import read_code_blocks

RECALL = "recall_at_2"
CITATIONS = "Retrieval.Citations"
OUTPUT = "Check.Output"


@pytest.fixture(autouse=True)
def example(project):
    ignore_caches = shutil.ignore_patterns("__pycache__", ".*")
    shutil.copytree(REPOSITORY / "examples/rag", project.directory, dirs_exist_ok=True, ignore=ignore_caches)


def test_example_passes_and_saved_sessions_keep_documents(project):
    run = project.run("--agenteval-sessions", "saved")
    assert run.status == 0, run
    assert run.get_outcomes(RECALL)["greeting_then_expenses"] == ["not_applicable", "passed"]
    first_case = json.loads((project.directory / "saved/sessions.jsonl").read_text().splitlines()[1])
    (document,) = first_case["trials"][0]["session"]["turns"][0]["documents"]
    assert (document["id"], document["rank"]) == ("leave-policy", 1)

    settings = project.directory / "pyproject.toml"
    settings.write_text(settings.read_text().replace("search_kb =", "# search_kb ="))
    rescored = project.run_cli("evaluate", "saved")
    assert rescored.status == 0, rescored


@pytest.mark.parametrize(
    ("old_code", "new_code", "failed_dimensions", "message"),
    [
        ("MAX_RESULTS = 2", "MAX_RESULTS = 1", {RECALL}, "missing: leave-policy"),
        (" [{result['doc_id']}]", "", {CITATIONS}, "the reply has no citation"),
        ("[{result['doc_id']}]", "[faq]", {CITATIONS}, "cited but not retrieved: faq"),
        ('answer, "escalate": False', 'answer, "escalate": True', {OUTPUT}, "expected false, got true"),
        ('search_kb(message)["results"]', "[]", {RECALL, CITATIONS, OUTPUT}, "no search was observed"),
        (
            "    query_terms =",
            "    raise ConnectionError('index is down')\n    query_terms =",
            {RECALL, CITATIONS, OUTPUT},
            "search_kb failed: ConnectionError: index is down",
        ),
    ],
    ids=["too_few_results", "no_citation", "invented_citation", "escalation", "no_search", "search_down"],
)
def test_broken_behaviour_fails_its_gate(project, old_code, new_code, failed_dimensions, message):
    agent = project.directory / "handbook.py"
    agent.write_text(agent.read_text().replace(old_code, new_code))
    run = project.run()
    assert run.status == 1, run
    assert {
        gate["dimension"] for gate in run.report["gates"] if gate["outcome"] != "passed"
    } == failed_dimensions
    assert any(message in result["reason"] for result in run.report["results"])


def test_documented_example_passes(project):
    settings = read_code_blocks("docs/retrieval.md", "toml")[0].text
    project.configure(f'agent = "handbook:run_agent"\n{settings}')
    documented_cases = read_code_blocks("docs/retrieval.md", "yaml")[0].text
    project.write("handbook.golden.yaml", documented_cases)
    run = project.run()
    assert run.status == 0, run
