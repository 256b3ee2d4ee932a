"""Tests of the example plugin, installed with pip."""

import json
import os
import runpy
import subprocess
import sys

import pytest

from harness.data import REPOSITORY
from harness.docs import read_code_blocks
from pytest_agenteval import hookspecs

EXAMPLE_DIRECTORY = REPOSITORY / "examples" / "plugin"
HOOK_NAMES = {name for name in vars(hookspecs) if name.startswith("pytest_agenteval_")}


@pytest.fixture(scope="module")
def plugin_environment(tmp_path_factory):
    """Install the plugin in a temporary directory, and return the environment variables that enable it."""
    site_directory = tmp_path_factory.mktemp("site")
    offline_options = [
        "--no-index",
        "--no-build-isolation",
        "--no-deps",
        "--no-cache-dir",
        "--disable-pip-version-check",
    ]
    subprocess.run(
        [
            sys.executable,
            "-m",
            "pip",
            "install",
            "-q",
            *offline_options,
            "--target",
            site_directory,
            EXAMPLE_DIRECTORY,
        ],
        check=True,
    )
    path = os.pathsep.join(filter(None, [str(site_directory), os.environ.get("PYTHONPATH")]))
    return {"PYTHONPATH": path, "HELPDESK_BADGE": "badge.json"}


@pytest.fixture
def helpdesk(project):
    project.write(
        "model.py",
        """
        import json, sys
        open("request_log", "a").write(".")
        print(json.dumps({"reason": "Because.", "score": "Yes" if "Sorry" in sys.stdin.read() else "No"}))
        """,
    )
    project.write(
        "desk.py",
        """
        class Desk:
            answered = 0

            def answer_ticket(self, text):
                self.answered += 1
                assert self.answered == 1
                return "Sorry about that." if "late" in text else "READ THE MANUAL"

        desk = Desk()
        """,
    )
    project.configure(f"""
        agent = "desk:desk"
        judge = {json.dumps(f"command:'{sys.executable}' -S model.py")}
        stack = {{ extends = "helpdesk", "Helpdesk.Empathy" = false, sure = true }}
        evaluators.sure = {{ base = "Helpdesk.Empathy", backend = "worst_of_three" }}
    """)
    comments = [{"from": "customer", "body": "It broke."}, {"from": "bot", "body": "Sorry to hear it."}]
    project.write("ticket.json", {"ticket": 7, "comments": comments})


def read_badge_message(project):
    return json.loads((project.directory / "badge.json").read_bytes())["message"]


@pytest.mark.usefixtures("helpdesk", "with_and_without_xdist")
def test_example_plugin_works_under_pytest(project, plugin_environment):
    project.write("faq.golden.json", {"faq": {"late": "It is late.", "setup": "How do I set it up?"}})
    project.write_golden({"scenario_id": "ticket", "session": "ticket.json"})
    run = project.run(env=plugin_environment)
    assert run.status == 1, run
    assert run.get_outcomes("sure") == {"late": ["passed"], "setup": ["failed"], "ticket": ["passed"]}
    assert run.get_outcomes("Helpdesk.NoShouting") == run.get_outcomes("sure")
    assert run.get_gate("Helpdesk.MaxWords40")["outcome"] == "passed"
    assert (project.directory / "request_log").read_text() == "." * 9
    assert read_badge_message(project) == "failed"


@pytest.mark.usefixtures("helpdesk")
def test_example_plugin_works_under_cli(project, plugin_environment):
    run = project.run_cli("evaluate", "ticket.json", "--stack", "helpdesk", env=plugin_environment)
    assert (run.status, read_badge_message(project)) == (0, "passed"), run
    invalid_path_environment = {**plugin_environment, "HELPDESK_BADGE": "nowhere/badge.json"}
    assert (
        project.run_cli("evaluate", "ticket.json", "--stack", "helpdesk", env=invalid_path_environment).status
        == 4
    )
    list_output = project.run_cli("list", env=plugin_environment).output
    assert "Helpdesk.Empathy" in list_output
    assert "Stacks: customer_support, research, domain_content, helpdesk" in list_output


def test_example_and_docs_cover_every_hook():
    assert runpy.run_path(EXAMPLE_DIRECTORY / "agenteval_helpdesk.py").keys() >= HOOK_NAMES
    page = (REPOSITORY / "docs" / "extending.md").read_text("utf-8")
    assert [name for name in HOOK_NAMES if f"`{name}(" not in page] == []


def test_documented_evaluator_subclass_applies_options(project):
    project.write("house.py", read_code_blocks("docs/extending.md", "python")[0].text)
    project.configure('plugins = ["house"]\nevaluators.brief = { base = "House.Sentences", most = 1 }')
    project.write(
        "chat.json", [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hi. Bye."}]
    )
    assert project.run_cli("evaluate", "chat.json", "--stack", "House.Sentences").status == 0
    assert project.run_cli("evaluate", "chat.json", "--stack", "brief").status == 1
