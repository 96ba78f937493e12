"""Devices and their names, such as `/job:worker/replica:0/task:1/device:CPU:0`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import total_ordering
from typing import Any, Literal, overload

from tenure.core.budget import MACHINE_BYTES
from tenure.core.errors import InvalidArgument
from tenure.core.system.process import random_bytes

MergeMode = Literal["strict", "soft", "override", "fill"]

_WORD = "[A-Za-z][A-Za-z0-9_]*"
_NUMBER = "[0-9]{1,18}"
_LOCAL = re.compile(f"({_WORD}):({_NUMBER})")
_LEGACY = re.compile("/(cpu|CPU|gpu|GPU):")
_PARTS = (
    re.compile(rf"job:(?P<job>{_WORD}|\*)"),
    re.compile(rf"replica:(?P<replica>{_NUMBER}|\*)"),
    re.compile(rf"task:(?P<task>{_NUMBER}|\*)"),
    re.compile(rf"device:(?P<type>{_WORD}|\*)(?::(?P<id>{_NUMBER}|\*))?"),
)


@total_ordering
@dataclass(frozen=True)
class DeviceName:
    """A device, or a pattern for several if fields are unset. Unset fields sort first."""

    job: str | None = None
    replica: int | None = None
    task: int | None = None
    type: str | None = None
    id: int | None = None

    @classmethod
    def parse(cls, text: str) -> DeviceName:
        """Parse a name in either the full or the local form."""
        return cls.parse_local(text) if _LOCAL.fullmatch(text) else cls.parse_full(text)

    @classmethod
    def parse_local(cls, text: str) -> DeviceName:
        """Parse a name such as `CPU:0`."""
        match = _LOCAL.fullmatch(text)
        if match is None:
            raise InvalidArgument(f"{text!r} is not a local device name, such as 'CPU:0'")
        return cls(type=match[1], id=int(match[2]))

    @classmethod
    def parse_full(cls, text: str) -> DeviceName:
        """Parse a name such as `/job:worker/cpu:*`. Parts come in any order, and the last wins."""
        if text == "/":
            return cls()
        lead, *parts = _LEGACY.sub(lambda old: f"/device:{old[1].upper()}:", text).split("/")
        matches = [match for part in parts for form in _PARTS if (match := form.fullmatch(part))]
        if lead or len(matches) != len(parts):
            raise InvalidArgument(
                f"{text!r} is not a device name, such as '/job:worker/task:1/device:CPU:0'"
            )
        fields: dict[str, Any] = {}
        for match in matches:
            for field, word in match.groupdict("*").items():
                fields[field] = None if word == "*" else int(word) if word.isdigit() else word
        return cls(**fields)

    def __str__(self) -> str:
        parts = zip(("job", "replica", "task"), self.address_space, strict=True)
        text = "".join(f"/{field}:{value}" for field, value in parts if value is not None)
        if self.type is None and self.id is None:
            return text
        return f"{text}/device:{self.type or '*'}:{'*' if self.id is None else self.id}"

    def __lt__(self, other: DeviceName) -> bool:
        mine, theirs = ([(v is not None, v) for v in name._fields] for name in (self, other))
        return mine < theirs

    @property
    def address_space(self) -> tuple[str | None, int | None, int | None]:
        """The fields that name a process."""
        return self.job, self.replica, self.task

    @property
    def is_complete(self) -> bool:
        return None not in self._fields

    def matches(self, name: DeviceName) -> bool:
        """Whether every field that this pattern sets is set and equal in `name`."""
        return all(a is None or a == b for a, b in zip(self._fields, name._fields, strict=True))

    def is_compatible(self, other: DeviceName) -> bool:
        """Whether some device could match both names."""
        return not self._conflicts(other)

    def same_address_space(self, other: DeviceName) -> bool:
        return None not in self.address_space and self.address_space == other.address_space

    def complete(self, base: DeviceName) -> DeviceName:
        """Fill the unset fields from a name that sets them all."""
        if not base.is_complete:
            raise InvalidArgument(f"cannot complete '{self}' from '{base}', which is partial")
        return self.merge(base, "fill")

    def merge(self, other: DeviceName, mode: MergeMode = "strict") -> DeviceName:
        """Combine the fields of two names.

        Where type or id conflict, "strict" fails, "soft" unsets them and "override" takes those
        of `other`. Other conflicts fail in all three. "fill" keeps every field that is set here.
        """
        merged = vars(other) | {field: v for field, v in vars(self).items() if v is not None}
        for field in [] if mode == "fill" else self._conflicts(other):
            if mode == "strict" or field not in ("type", "id"):
                raise InvalidArgument(f"cannot merge '{self}' and '{other}': their {field}s differ")
            if mode == "override":
                merged[field] = getattr(other, field)
            else:
                merged[field] = merged["id"] = None  # an id means nothing without its type
        return DeviceName(**merged)

    @property
    def _fields(self) -> tuple[str | int | None, ...]:
        return (*self.address_space, self.type, self.id)

    def _conflicts(self, other: DeviceName) -> list[str]:
        return [
            field
            for field, value in vars(self).items()
            if value is not None and getattr(other, field) not in (None, value)
        ]


@dataclass(frozen=True)
class Device:
    """A device's description, which holds nothing open. A restart changes its `incarnation`."""

    name: str
    incarnation: int
    memory_limit: int | None = None

    def __post_init__(self) -> None:
        parsed = DeviceName.parse_full(self.name)
        if not parsed.is_complete:
            raise InvalidArgument(f"{self.name!r} lacks a job, replica, task, type or id")
        object.__setattr__(self, "name", str(parsed))

    @property
    def type(self) -> str:
        return self.name.rsplit(":", 2)[1]


class _NoSuchIndex(InvalidArgument, IndexError):
    """An `InvalidArgument` that is also an `IndexError`, as Python expects of a sequence."""


class DeviceList(Sequence[Device]):
    """A snapshot of a context's devices, which stays readable after the context has closed."""

    def __init__(self, devices: Iterable[Device]) -> None:
        self._devices = tuple(devices)
        self._names = tuple(DeviceName.parse_full(device.name) for device in self._devices)
        if not any(device.type == "CPU" for device in self._devices):
            raise InvalidArgument("at least one CPU device is needed")

    def find(self, name: str | Device) -> Device:
        """The first device that a full, partial or local name matches."""
        text = name.name if isinstance(name, Device) else str(name)
        try:
            pattern = DeviceName.parse(text)
        except InvalidArgument:
            problem = f"{text!r} is not a device name"
        else:
            for device, candidate in zip(self._devices, self._names, strict=True):
                if pattern.matches(candidate):
                    return device
            problem = f"there is no device {text!r}"
        raise InvalidArgument(f"{problem}. The devices are {', '.join(map(str, self._names))}.")

    @overload
    def __getitem__(self, index: int) -> Device: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Device]: ...
    def __getitem__(self, index: int | slice) -> Device | Sequence[Device]:
        try:
            return self._devices[index]
        except IndexError:
            raise _NoSuchIndex(f"there is no device {index} in a list of {len(self)}") from None

    def __iter__(self) -> Iterator[Device]:
        return iter(self._devices)

    def __len__(self) -> int:
        return len(self._devices)

    def __repr__(self) -> str:
        return f"DeviceList({list(self._devices)})"


def listed(devices: Sequence[str | Device] | Device | None) -> Sequence[str | Device] | None:
    """Wrap a single device in a list, and leave anything else as it is."""
    return [devices] if isinstance(devices, str | Device) else devices


def local_name(full_name: str) -> str:
    return full_name.rpartition("/device:")[2]


def beside(full_name: str, local: str) -> str:
    """The full name of another device of the same process."""
    return str(DeviceName.parse_local(local).complete(DeviceName.parse_full(full_name)))


def local_devices(cpu_count: int) -> DeviceList:
    """CPU devices in this process. They share the machine's memory."""
    incarnation = int.from_bytes(random_bytes(8))
    return DeviceList(
        Device(f"/job:localhost/replica:0/task:0/device:CPU:{index}", incarnation, MACHINE_BYTES)
        for index in range(cpu_count)
    )
