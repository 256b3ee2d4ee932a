"""The examples in the README and in the pages on configuration, gates and pytest."""

import json
import re
import shutil

import pytest

from harness.data import REPOSITORY
from harness.docs import read_code_blocks
from pytest_agenteval.config import Config
from pytest_agenteval.engine.project import Project
from pytest_agenteval.gates.baseline import parse_baseline, serialize_baseline
from pytest_agenteval.model.gate import Gate

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (REPOSITORY / "docs").glob("*.md"))]


@pytest.fixture
def support(project):
    shutil.copytree(REPOSITORY / "examples/support", project.directory, dirs_exist_ok=True)
    (project.directory / "support.golden.yaml").unlink()


@pytest.mark.usefixtures("support")
def test_readme_diff_produces_the_documented_failure(project):
    project.write("readme.golden.yaml", read_code_blocks("README.md", "yaml")[0].text)
    assert project.run().status == 0
    old_line, new_line = (line[1:] for line in read_code_blocks("README.md", "diff")[0].text.splitlines())
    agent = project.directory / "support.py"
    agent.write_text(agent.read_text().replace(old_line, new_line))
    assert read_code_blocks("README.md", "text")[0].text in project.run().output


@pytest.mark.usefixtures("support", "judge")
def test_readme_configuration_and_commands_succeed(project):
    project.write("readme.golden.yaml", read_code_blocks("README.md", "yaml")[0].text)
    project.write("pyproject.toml", read_code_blocks("README.md", "toml")[0].text)
    for line in read_code_blocks("README.md", "sh")[1].text.splitlines():
        run = project.run_pytest(*line.partition("#")[0].split()[1:])
        assert run.status == 0, run
    assert (project.directory / "report.html").exists()


@pytest.mark.usefixtures("support")
def test_pytest_page_examples_pass(project):
    marker_example, fixture_example, library_example = (
        block.text for block in read_code_blocks("docs/pytest.md", "python")
    )
    project.configure("")
    project.write("test_marked.py", marker_example)
    project.write("test_by_hand.py", fixture_example)
    assert "2 passed" in project.run().output
    exec(library_example, {})


@pytest.mark.parametrize("page", ["docs/configuration.md", "docs/gates.md"])
def test_documented_configuration_is_valid(project, page):
    project.write("pyproject.toml", read_code_blocks(page, "toml")[0].text)
    loaded_project = Project.from_cwd()
    loaded_project.validate()
    assert "support" in loaded_project.config.stacks


def test_documented_baseline_matches_serializer_output():
    example = read_code_blocks("docs/baseline.md", "json")[0].text
    assert serialize_baseline(parse_baseline(example.encode(), "the page")) == example
    assert json.loads(example)["format"] == 2


@pytest.mark.parametrize(("model", "page"), [(Config, "docs/configuration.md"), (Gate, "docs/gates.md")])
def test_every_configuration_key_is_documented(model, page):
    text = (REPOSITORY / page).read_text("utf-8")
    public_keys = [key for key in model.model_fields if key not in ("root", "dry_run")]
    assert [key for key in public_keys if f"`{key}" not in text] == []


def read_anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    source = REPOSITORY / page
    broken_links = []
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", source.read_text("utf-8")):
        target = source.parent / file if file else source
        if not target.exists() or (anchor and anchor not in read_anchors(target)):
            broken_links.append(f"{file}#{anchor}")
    assert broken_links == []
