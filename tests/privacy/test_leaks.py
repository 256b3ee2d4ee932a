"""Credentials and CI log commands in the outputs of a real run."""

import re

SECRET = "k3y" + "Xq7Zr2Lm9Vt4" * 3


def read_outputs(project, run):
    paths = [project.directory / name for name in ("report.json", "junit.xml", "summary.md", "page.html")]
    paths += [path for name in ("verdicts", "sessions") for path in project.directory.glob(f"{name}/*")]
    return {"terminal": run.output, **{path.name: path.read_text() for path in paths}}


def test_outputs_have_no_credential_or_ci_command(project, judge):
    project.configure("""
        agent = "shop:agent"
        judge = "openai:m"
        verdict_store = "verdicts"
        stack = ["Builtin.Faithfulness", "Check.Contains", "Builtin.TrajectoryExactOrderMatch"]
    """)
    project.write(
        "shop.py",
        """
        import os
        from pytest_agenteval import Turn, tool

        @tool
        def sign_in(password):
            pass

        def agent(message):
            secret = os.environ["VALUE"]
            commands = "\\n::error::x\\r ::stop-commands::x ##[error]x ##vso[task.complete]"
            if message == "crash":
                sign_in(secret)
                raise RuntimeError(f"{secret} was rejected {commands}")
            name, padding = message.split()
            arguments = {name: f"id={secret}" if name == "Cookie" else secret}
            response = "x" * int(padding) + f" {secret} {commands}" + " y" * 200
            return Turn(response=response, tool_calls=[{"name": "call", "arguments": arguments}])
        """,
    )
    inputs = ["crash", "Cookie 0", "X-Shop-Key 0", *(f"password {padding}" for padding in range(0, 320, 20))]
    expectations = {
        "expected_response": "ok",
        "expected_trajectory": [{"name": "call", "arguments": {"password": "other"}}],
    }
    project.write_golden(*({"scenario_id": text, "input": text, **expectations} for text in inputs))
    judge.script = lambda request: {**request.build_response(-1), "reason": request.prompt}
    options = [
        "--agenteval-markdown=summary.md",
        "--agenteval-html=page.html",
        "--agenteval-sessions=sessions",
    ]
    run = project.run(*options, env={"VALUE": SECRET})
    assert (run.status, "[credential]" in run.output) == (1, True)
    assert [name for name, text in read_outputs(project, run).items() if SECRET[:6] in text] == []
    assert re.findall(r"(?m)^\s*::.*|##(?:vso)?\[.*", run.output) == []
