"""A suite with a live agent whose score in each trial is scripted by the test."""

import json

AGENT_SOURCE = """
    import json, pathlib
    from pytest_agenteval import Turn, Usage, evaluator

    DIRECTORY = pathlib.Path(__file__).parent

    def make(case):
        script = json.loads((DIRECTORY / "script.json").read_text())
        scores = script.get(case.scenario_id, script["*"])
        for trial_index in range(1000):
            try:
                (DIRECTORY / "trials" / f"{case.scenario_id}.{trial_index}").touch(exist_ok=False)
                break
            except FileExistsError:
                continue
        return lambda text: Turn(response=str(scores[min(trial_index, len(scores) - 1)]))

    @evaluator
    def score(session):
        return float(session.turns[0].response)
"""


class NoisySuite:
    def __init__(self, project, cases=6, gate='{ min = 1, pass_rate = "baseline" }'):
        self.project = project
        self.baseline = project.directory / "agenteval-baseline.json"
        project.write("bot.py", AGENT_SOURCE)
        self.set_gate(gate)
        self.set_cases(*(f"c{i}" for i in range(cases)))
        self.set_scores()

    def set_gate(self, gate):
        self.project.configure(
            f'agent_factory = "bot:make"\nstack = "main"\nstacks.main."bot:score" = {gate}'
        )

    def set_cases(self, *names, **inputs):
        cases = {**dict.fromkeys(names, "Hello."), **inputs}
        self.project.write_golden(*({"scenario_id": name, "input": text} for name, text in cases.items()))

    def set_scores(self, default_scores=(1,), **scores):
        """Set the scores of each case's next trials, repeating the last, and reset the trial counts."""
        self.project.write("script.json", {"*": default_scores, **scores})
        trials_directory = self.project.directory / "trials"
        trials_directory.mkdir(exist_ok=True)
        for marker_file in trials_directory.iterdir():
            marker_file.unlink()

    def count_trials(self, case="*"):
        return len(list((self.project.directory / "trials").glob(f"{case}.*")))

    def record_baseline(self, *options):
        run = self.project.run("--agenteval-update-baseline", *options)
        assert run.status == 0, run
        self.set_scores()
        return run

    @property
    def baseline_scores(self):
        cases = json.loads(self.baseline.read_text())["cases"]
        return {name.partition("::")[2]: case["scores"]["score"] for name, case in cases.items()}
