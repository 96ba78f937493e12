"""The devices that providers bring, such as GPUs, by the names that callers give them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tenure.core.devices import Device, beside
from tenure.core.errors import BindingFailed, EPFail
from tenure.engine.provider_choice import ProviderChoice
from tenure.plan.device_memory import DeviceArray, DeviceMemory
from tenure.providers.contract import Provider
from tenure.providers.registry import PROVIDERS


def accelerators(host: Device, choice: ProviderChoice) -> dict[Device, ProviderChoice]:
    """List the accelerators, each with its provider, whose options come from `choice`."""
    found = {}
    for name, provider in PROVIDERS.items():
        if provider.device_kind is not None:
            options = {**provider.default_options, **choice.get(name, {})}
            for index, limit in provider.devices(options).items():
                full_name = beside(host.name, f"{provider.device_kind.type}:{index}")
                device = Device(full_name, host.incarnation, limit)
                found[device] = {name: options | {"device_id": str(index)}}
    return found


def memory_named(
    label: str, index: int, in_use: Mapping[str, Provider] | None = None
) -> DeviceMemory | None:
    """Find a device's memory by onnxruntime's name for the device. The host's is None.

    Memory that belongs to no provider `in_use` needs no closing.
    """
    if label.lower() == "cpu":
        return None
    for provider in (in_use or {}).values():
        if (own := provider.memory) and (own.kind.label, own.index) == (label.lower(), index):
            return own
    kinds = {p.device_kind.label: p for p in PROVIDERS.values() if p.device_kind}
    if (kind := kinds.get(label.lower())) is None:
        raise BindingFailed(f"values cannot be kept on {label!r}, only on {['cpu', *kinds]}")
    options = {**kind.default_options, "device_id": str(index)}
    try:
        if (obstacle := kind.obstacle(options)) is None:
            return kind(options).memory
    except (ValueError, EPFail) as error:
        obstacle = str(error)
    raise BindingFailed(f"values cannot be kept on {label!r}: {obstacle}")


def shared_on_device(tensor: Any) -> DeviceArray | None:
    """Share another library's tensor if it is on a provider's device, or else return None."""
    if isinstance(tensor, DeviceArray):
        return tensor
    if not isinstance(tensor, np.ndarray) and hasattr(tensor, "__dlpack_device__"):
        number, index = tensor.__dlpack_device__()
        for kind in (provider.device_kind for provider in PROVIDERS.values()):
            if kind and kind.dlpack == number and (memory := memory_named(kind.label, index)):
                return memory.from_dlpack(tensor)
    return None
