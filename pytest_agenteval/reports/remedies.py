"""Choosing the command that resolves a finding."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from ..gates.baseline_update import list_refusals
from ..model.run import Finding, Run
from ..model.selection import get_case_file
from ..model.suite import ACCEPT_ALL, Suite, list_case_aliases
from .commands import Commands

_MIN_CASES_FOR_FILE_NAME = 4
_MAX_CASES_FOR_REGRESSION = 2
"""A regression in this few cases is accepted by their names, which is narrower than its dimension."""


class Remedies:
    """Builds the shortest commands that accept exactly what a run's findings name."""

    def __init__(self, run: Run, suite: Suite, commands: Commands) -> None:
        self._run = run
        self._suite = suite
        self._commands = commands

    def format_refusal_command(self) -> str:
        """Return the command that records the baseline despite every regression that the run found."""
        options = self._suite.options
        dimensions = []
        case_ids = []
        for verdict, finding in list_refusals(self._run):
            worse_ids = [change.case for change in verdict.comparison.worse] if verdict.comparison else []
            if finding.kind == "regressed" and len(worse_ids) <= _MAX_CASES_FOR_REGRESSION:
                case_ids += worse_ids
            elif finding.kind in ("regressed", "incomparable"):
                dimensions.append(verdict.dimension)
            else:
                case_ids += finding.cases
        mode = options.mode if options.is_recording else "update" if dimensions else "fill"
        return self._commands.format_command(
            mode, [*sorted(options.accepted), *dimensions, *self._name_cases(case_ids)]
        )

    def format_fill_command(self, finding: Finding, accepted_ids: Sequence[str] = ()) -> str:
        """Return the command that records the cases of `finding`, and accepts `accepted_ids`."""
        mode = "fill"
        if finding.kind in ("new_dimension", "new_case_failed", "new_case_uncompared", "dimension_removed"):
            # Filling cannot know an interactive test's dimensions without running it.
            interactive_ids = {case.id for case in self._suite.cases if case.is_interactive}
            mode = "fill" if interactive_ids.isdisjoint(finding.cases) else "update"
        return self._commands.format_command(mode, [*finding.dimensions, *self._name_cases(accepted_ids)])

    def format_update_command(self) -> str:
        return self._commands.format_command("update")

    def _name_cases(self, case_ids: Sequence[str]) -> list[str]:
        """Return names that select exactly `case_ids`: a file for all its cases, else each unique name."""
        if not case_ids:
            return []
        names = {case_id: case_id.partition("::")[2] or case_id for case_id in case_ids}
        names |= {case.id: case.name for case in self._suite.cases}
        names |= {case_id: case_id.partition("::")[2] for case_id in self._run.selection.deselected}
        alias_counts = Counter(
            alias for case_id, name in names.items() for alias in {*list_case_aliases(case_id, name)}
        )
        alias_counts.update({ACCEPT_ALL, *(rule.dimension for rule in self._run.rules.values())})
        ids_by_file: defaultdict[str, list[str]] = defaultdict(list)
        for case_id in dict.fromkeys(case_ids):
            ids_by_file[get_case_file(case_id)].append(case_id)
        accepted_names = []
        for file, file_ids in ids_by_file.items():
            if len(file_ids) >= _MIN_CASES_FOR_FILE_NAME and alias_counts[file] == len(file_ids):
                accepted_names.append(file)
            else:
                accepted_names += [names[key] if alias_counts[names[key]] == 1 else key for key in file_ids]
        return accepted_names
