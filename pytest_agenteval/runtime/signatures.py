"""Signatures of user-defined callables."""

import annotationlib
import functools
import inspect
from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any


def get_signature(function: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
    """Return the signature of `function`, with each undefined name in an annotation as a `ForwardRef`.

    By default `inspect.signature` raises `NameError` for a `TYPE_CHECKING` import, or for a class whose
    body is still executing.
    """
    return inspect.signature(
        function, follow_wrapped=follow_wrapped, annotation_format=annotationlib.Format.FORWARDREF
    )


def cache_by_parameters[*Ts, R](
    inspect_function: Callable[[Callable[..., Any], *Ts], R],
) -> Callable[[Callable[..., Any], *Ts], R]:
    """Cache `inspect_function`, which may read its first argument's parameter names, kinds and optionality.

    The closures that a factory creates for each trial share one entry.
    """
    results: dict[Hashable, R] = {}

    @functools.wraps(inspect_function)
    def get_result(function: Callable[..., Any], /, *args: *Ts) -> R:
        # An attribute such as `__wrapped__` or `__signature__` overrides the code's parameters.
        if type(function) is not FunctionType or function.__dict__:
            return inspect_function(function, *args)
        key = (
            function.__code__,
            len(function.__defaults__ or ()),
            tuple(function.__kwdefaults__ or ()),
            args,
        )
        if key not in results:
            results[key] = inspect_function(function, *args)
        return results[key]

    return get_result
