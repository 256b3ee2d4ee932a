"""The registry of plugins, which is the same under pytest, the CLI and the library."""

import importlib
from typing import Any

import pluggy

from . import hookspecs

PREFIX = "pytest_agenteval_"
# pluggy calls the last first, so other packages take precedence over these.
BUILT_IN = (
    "formats",
    "formats.spans",
    "judges",
    "agents",
    "evaluators",
    "evaluators.local",
    "reports",
    "agentcore",
)


class PluginRegistry(pluggy.PluginManager):
    def __init__(self) -> None:
        super().__init__("pytest")
        self.add_hookspecs(hookspecs)
        for package in BUILT_IN:
            self.register(importlib.import_module(f"{__package__}.{package}.hookimpls"))
        self.load_setuptools_entrypoints("pytest_agenteval")

    def parse_hookimpl_opts(self, plugin: object, name: str) -> Any:
        if not name.startswith(PREFIX):
            return None
        return super().parse_hookimpl_opts(plugin, name) or {}

    def register_if_plugin(self, plugin: object) -> None:
        """Register `plugin` if it implements any of our hooks."""
        if not self.is_registered(plugin) and any(name.startswith(PREFIX) for name in dir(plugin)):
            self.register(plugin, name=str(id(plugin)))
