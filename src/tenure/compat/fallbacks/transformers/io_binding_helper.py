"""A fallback for the helper with which libraries allocate the buffers that they bind."""

from functools import cache
from typing import Any

import numpy as np

from tenure import InferenceSession
from tenure.core.dtypes import BY_TYPE_NAME, CODES, DType
from tenure.core.system.imports import atomic_import


class TypeHelper:
    """Converts types such as "tensor(float)", as a session names them, to other libraries'."""

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type[np.generic]:
        scalar: type[np.generic] = _dtype(ort_type).type
        return scalar

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return CODES[_dtype(ort_type)]

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        if (dtype := getattr(_torch(), _dtype(ort_type).name, None)) is None:
            raise ValueError(f"PyTorch has no dtype for {ort_type}")
        return dtype

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, type[np.generic]]:
        ports = *ort_session.get_inputs(), *ort_session.get_outputs()
        return {port.name: TypeHelper.ort_type_to_numpy_type(port.type) for port in ports}


@cache
def _torch() -> Any:
    with atomic_import():
        import torch
    return torch


def _dtype(ort_type: str) -> DType:
    if ort_type not in BY_TYPE_NAME:
        raise ValueError(f"{ort_type} is not the type of a tensor")
    return BY_TYPE_NAME[ort_type]
