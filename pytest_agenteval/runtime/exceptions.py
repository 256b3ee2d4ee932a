"""Inspection and formatting of exceptions, including the members of exception groups."""

from collections.abc import Iterator

_MAX_DESCRIBED_LEAVES = 5


def iter_leaf_exceptions(error: BaseException) -> Iterator[BaseException]:
    """Yield the non-group exceptions in `error`, depth first, or `error` itself if it is not a group."""
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from iter_leaf_exceptions(member)
    else:
        yield error


def describe_exception(error: BaseException) -> str:
    """Return "Type: message" with the message's first line. For a group, append its distinct leaves."""
    if not isinstance(error, BaseExceptionGroup):
        return _format_first_line(error, str(error))
    leaves = list(dict.fromkeys(map(describe_exception, iter_leaf_exceptions(error))))
    if len(leaves) > _MAX_DESCRIBED_LEAVES:
        omitted_count = len(leaves) - _MAX_DESCRIBED_LEAVES
        leaves[_MAX_DESCRIBED_LEAVES:] = [f"and {omitted_count} more"]
    return f"{_format_first_line(error, error.message)} ({'; '.join(leaves)})"


def format_exception_message(error: BaseException) -> str:
    """Return "Type: message" with every line of the message, or `describe_exception` of a group."""
    if isinstance(error, BaseExceptionGroup):
        return describe_exception(error)
    return f"{type(error).__name__}: {error}"


def _format_first_line(error: BaseException, message: str) -> str:
    return f"{type(error).__name__}: {message}".splitlines()[0].removesuffix(": ")
