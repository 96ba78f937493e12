"""Memory that the host cannot read, such as a GPU's, and the tensors in it.

A tensor here is complete from the moment that a method or a step returns it. No work is left
running on the device, so whatever lease covers the call covers that work too.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from tenure.core.dtypes import Array, DType


class DeviceKind(NamedTuple):
    """The names of a provider's devices in Tenure, onnxruntime and DLPack."""

    type: str  # in a device's name, such as "GPU"
    label: str  # in onnxruntime's interface, such as "cuda"
    dlpack: int  # in DLPack's `DLDeviceType`


class OnDevice(str):
    """The name of a value to fetch, which is to stay on the device that computed it."""

    __slots__ = ()


class DeviceArray(ABC):
    """A tensor on a device. It owns its memory, and outlives the provider that made it."""

    def __init__(self, memory: DeviceMemory, dtype: DType, shape: tuple[int, ...]) -> None:
        self.memory = memory
        self.dtype = dtype
        self.shape = shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    @abstractmethod
    def address(self) -> int: ...

    @abstractmethod
    def numpy(self) -> Array:
        """Copy the tensor to the host."""

    @abstractmethod
    def copy(self) -> DeviceArray:
        """Make a row-major copy on the same device."""

    @abstractmethod
    def assign(self, source: Array | DeviceArray) -> None:
        """Overwrite the tensor with one of the same size and dtype."""

    @abstractmethod
    def __dlpack__(self, **keywords: Any) -> Any: ...

    @abstractmethod
    def __dlpack_device__(self) -> tuple[int, int]: ...

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError(f"a tensor on {self.memory.device} cannot be read without a copy")
        return np.asarray(self.numpy(), dtype)

    def __deepcopy__(self, _: object) -> DeviceArray:
        return self.copy()


class DeviceMemory(ABC):
    """The memory of one device. It raises `ResourceExhausted` when it is full."""

    def __init__(self, kind: DeviceKind, index: int) -> None:
        self.kind = kind
        self.index = index
        self.device = f"{kind.type}:{index}"

    @abstractmethod
    def holds(self, dtype: DType) -> bool:
        """Whether the device can hold tensors of this dtype."""

    @abstractmethod
    def wait(self) -> None:
        """Wait until the device has finished what other libraries have queued."""

    @abstractmethod
    def receive(self, tensor: Array | DeviceArray) -> DeviceArray:
        """Copy a tensor to this device, unless it is there already."""

    @abstractmethod
    def from_dlpack(self, tensor: Any) -> DeviceArray:
        """Share another library's tensor on this device. One that is not row-major is copied."""

    @abstractmethod
    def at_address(
        self, address: int, dtype: DType, shape: tuple[int, ...], owner: DeviceArray | None
    ) -> DeviceArray:
        """Share memory that starts where `owner` does, or else that the caller keeps alive."""
