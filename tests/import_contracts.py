"""A contract for `lint-imports`, whose `acyclic_siblings` ignores cycles through an `__init__.py`."""

import graphlib

from importlinter import Contract, ContractCheck, fields, output
from importlinter.application.contract_utils import AlertLevel, remove_ignored_imports


class AcyclicModulesContract(Contract):
    """Forbids import cycles, including those with lazy, local and type-checking imports."""

    ignored_imports = fields.SetField(subfield=fields.ImportExpressionField())

    def check(self, graph, verbose):
        remove_ignored_imports(graph, self.ignored_imports, AlertLevel.ERROR)
        importers = {module: graph.find_modules_that_directly_import(module) for module in graph.modules}
        try:
            graphlib.TopologicalSorter(importers).prepare()
        except graphlib.CycleError as error:
            return ContractCheck(kept=False, metadata={"cycle": error.args[1]})
        return ContractCheck(kept=True)

    def render_broken_contract(self, check):
        output.print_error(" -> ".join(check.metadata["cycle"]))
