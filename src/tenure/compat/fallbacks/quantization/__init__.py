"""A fallback for `onnxruntime.quantization`: names that libraries import long before any use."""

from enum import Enum
from typing import NoReturn

from tenure.compat.tools import refuse_tool


class QuantType(Enum):
    """The element types of a quantised model."""

    QInt8 = 0
    QUInt8 = 1
    QFLOAT8E4M3FN = 2
    QInt16 = 3
    QUInt16 = 4
    QInt4 = 5
    QUInt4 = 6


def quantize_dynamic(*arguments: object, **keywords: object) -> NoReturn:
    refuse_tool(f"{__name__}.quantize_dynamic")
