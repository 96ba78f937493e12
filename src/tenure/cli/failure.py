"""What a command says when it cannot do its job."""

from tenure.errors import Error


class CommandError(Exception):
    """Its message is complete, and meant for the user."""


def explain(error: Exception) -> str:
    match error:
        case Error():
            return error.detail
        case CommandError() | ImportError() | OSError():
            return str(error)
        case MemoryError():
            return f"out of memory. {error}".strip()
    return f"{type(error).__name__}: {error}".strip()
