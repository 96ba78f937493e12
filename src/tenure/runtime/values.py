"""What applies alike to tensors and to containers."""

from typing import Any

import numpy as np


def shape_of(value: Any) -> tuple[int, ...]:
    return value.shape if isinstance(value, np.ndarray) else ()


def holds_maps(value: Any) -> bool:
    """A sequence of maps is always made for one run, and holds nothing but Python's values."""
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def copied(value: Any) -> Any:
    """Writable, row-major, and sharing nothing with the original."""
    if isinstance(value, list):
        return [copied(element) for element in value]
    if isinstance(value, dict):
        return value.copy()  # maps hold numbers and strings
    return None if value is None else np.array(value, order="C")
