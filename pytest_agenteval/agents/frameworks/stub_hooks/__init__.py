"""Intercepts each framework's tool calls for stubs. A process without stubs installs none of these hooks."""

import functools
import importlib
import sys
import threading

from .. import is_openai_agents_imported

# The framework's package -> the submodule that intercepts its calls.
_HOOK_MODULES = frozendict(
    {
        "strands": "strands",
        "langchain_core": "langchain",
        "agents": "openai_agents",
        "pydantic_ai": "pydantic_ai",
        "google.adk": "adk",
    }
)
STUBBED_PACKAGES = frozenset({*_HOOK_MODULES, "langchain", "langgraph"})
_lock = threading.Lock()


def install_stub_hooks() -> None:
    """Intercept the tool calls of each framework that the user's code has imported."""
    with _lock:
        for package_name, module_name in _HOOK_MODULES.items():
            if package_name in sys.modules and (package_name != "agents" or is_openai_agents_imported()):
                _install_once(module_name)


@functools.cache
def _install_once(module_name: str) -> None:
    importlib.import_module(f"{__name__}.{module_name}").install_hook()
