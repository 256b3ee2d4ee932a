"""Imports of user code and optional dependencies, and inspection of user callables."""

import functools
import importlib
import inspect
import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from ..model.errors import InputError
from .exceptions import format_exception_message
from .signatures import cache_by_parameters, get_signature


def import_reference(reference: str, root: Path, location: str) -> Any:
    """Import the object that `reference` (`module:name`) names, with `root` added to `sys.path`.

    `location` prefixes the message of the `InputError` that is raised if the import fails.
    """
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    try:
        return pkgutil.resolve_name(reference)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{location}: cannot load {reference!r}: {format_exception_message(error)}. "
            f"Write it as 'module:name', with the module in {root} or installed."
        ) from error


def import_extra(module: str, extra: str, needed_by: str) -> ModuleType:
    """Import the optional dependency `module`, or raise `InputError` with the command to install `extra`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{needed_by} needs the {extra!r} extra ({error}). Run: pip install 'pytest-agenteval[{extra}]'"
        ) from error


def get_named_parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Return the parameters of `function`, except `*args`, `**kwargs` and those that a `partial` binds."""
    try:
        parameters = get_signature(function).parameters
    except ValueError:  # some built-in callables have no signature
        return {}
    bound_names = function.keywords if isinstance(function, functools.partial) else {}
    variadic_kinds = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return {
        name: parameter
        for name, parameter in parameters.items()
        if parameter.kind not in variadic_kinds and name not in bound_names
    }


@cache_by_parameters
def get_parameter_names(function: Callable[..., Any]) -> frozenset[str]:
    """Return the keys of `get_named_parameters(function)`."""
    return frozenset(get_named_parameters(function))
