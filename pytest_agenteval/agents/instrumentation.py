"""Installs the process-wide hooks that observe trials. Outside a trial they have no effect."""

import functools
import sys
import threading

from .attribution import open_child_call_log
from .background_work import track_threads
from .frameworks import list_imported_adapters
from .working_directory import audit_directory_change
lazy from .langchain_retrievers import register_retriever_hook

_lock = threading.Lock()
_instrumented_adapters: set[object] = set()


def instrument_process() -> None:
    """Observe threads, child processes and the working directory. Later calls do nothing."""
    with _lock:
        _install_process_hooks()


@functools.cache
def _install_process_hooks() -> None:
    track_threads()
    open_child_call_log()
    sys.addaudithook(audit_directory_change)


def instrument_frameworks() -> None:
    """Observe the sub-agents and retrievers of each framework that the user's code has imported."""
    adapter_classes = list_imported_adapters()
    with _lock:
        if "langchain_core" in sys.modules:
            register_retriever_hook()
        for adapter_class in adapter_classes:
            if adapter_class not in _instrumented_adapters:
                _instrumented_adapters.add(adapter_class)
                adapter_class.instrument_subagents()
