"""The errors that commands report to the user."""

from tenure.errors import Error


class CommandError(Exception):
    """An error whose message is complete, and meant for the user."""


# Anything else is a bug, and keeps its traceback.
EXPECTED = CommandError, Error, ImportError, MemoryError, OSError


def explain(error: Exception) -> str:
    match error:
        case Error():
            return error.detail
        case MemoryError():
            return f"out of memory. {error}".strip()
    return str(error) if isinstance(error, EXPECTED) else f"{type(error).__name__}: {error}".strip()
