"""Regular expressions. ONNX writes them for RE2, which matches in time linear in the text."""

import os
from functools import cache
from typing import Any

from tenure.core.system.imports import atomic_import


def compile_pattern(pattern: str, *, longest: bool = False) -> Any:
    """It matches UTF-8 bytes. With `longest`, an earlier alternative has no priority."""
    re2 = _engine()
    options = re2.Options()
    options.longest_match, options.never_capture, options.log_errors = longest, True, False
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise ValueError(f"the pattern {pattern!r} cannot be used: {cause}") from None


@cache
def _engine() -> Any:
    with atomic_import():
        import re2

    # It keeps compiled patterns. Each has a lock, which a thread that a child lacks may hold.
    os.register_at_fork(after_in_child=re2.purge)
    return re2
