"""`FunctionLibrary`: the ONNX functions of a context or a session."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, TypeAlias

from tenure.core.exhaustion import naming_exhaustion
from tenure.core.locks import ProcessLock
from tenure.core.system.imports import atomic_import
from tenure.plan.functions import Definitions, FunctionId, reachable, with_added, with_replaced

if TYPE_CHECKING:
    from tenure.frontends.onnx.functions import FunctionProto

Name: TypeAlias = "str | tuple[str, str] | tuple[str, str, str] | FunctionProto"
Change: TypeAlias = Callable[[Definitions], Definitions]


class FunctionLibrary:
    """ONNX functions by name. Any thread may use it, and a call that fails changes nothing.

    A name is "domain::name", with ":overload" after it if there is one, or a tuple of those parts.
    """

    def __init__(self) -> None:
        self._definitions: Definitions = {}
        self._lock = ProcessLock()

    @naming_exhaustion("the update")
    def add(self, *functions: FunctionProto | FunctionLibrary) -> None:
        """Add all the functions, or none. Any that the library already has is skipped."""
        with atomic_import():
            from tenure.frontends.onnx.functions import define

        groups = (
            f.snapshot().values() if isinstance(f, FunctionLibrary) else [define(f)]
            for f in functions
        )
        new = [*itertools.chain.from_iterable(groups)]
        self._change(lambda library: with_added(library, new))

    @naming_exhaustion("the update")
    def replace(self, function: FunctionProto) -> None:
        """Give a function another body with the same signature.

        A call sees wholly the old body or the new, and the new if it begins after this returns.
        """
        with atomic_import():
            from tenure.frontends.onnx.functions import define

        definition = define(function)
        self._change(lambda library: with_replaced(library, definition))

    def find(self, name: Name, *more: str) -> FunctionProto | None:
        """A copy of the function, or None. The parts of the name may also be given one by one."""
        with atomic_import():
            from tenure.frontends.onnx.functions import to_proto

        key = FunctionId(name, *more) if more and isinstance(name, str) else identify(name)
        definition = self.snapshot().get(key)
        return None if definition is None else to_proto(definition)

    def copy(self, *roots: Name) -> FunctionLibrary:
        """Copy the whole library, or the named functions and all that they call."""
        library, now = FunctionLibrary(), self.snapshot()
        library._definitions = reachable(now, map(identify, roots)) if roots else now
        return library

    def unique_name(self, prefix: str) -> str:
        """A free name: the prefix and the lowest unused number. The name is not reserved."""
        return next(name for n in itertools.count() if (name := f"{prefix}{n}") not in self)

    def __contains__(self, name: Name) -> bool:
        return identify(name) in self.snapshot()

    def __iter__(self) -> Iterator[str]:
        return map(str, self.snapshot())

    def __len__(self) -> int:
        return len(self.snapshot())

    def __repr__(self) -> str:
        return f"FunctionLibrary({list(self)})"

    def snapshot(self) -> Definitions:
        """The current definitions, which never change. This is for Tenure's own use."""
        return self._definitions

    def _change(self, change: Change) -> None:
        with self._lock.held():
            self._definitions = change(self._definitions)


class BoundLibrary(FunctionLibrary):
    """A library that reads and changes the functions of a session's current version."""

    def __init__(self, read: Callable[[], Definitions], change: Callable[[Change], None]) -> None:
        self._read = read
        self._commit = change

    def snapshot(self) -> Definitions:
        return self._read()

    def _change(self, change: Change) -> None:
        self._commit(change)


def identify(name: Name) -> FunctionId:
    if isinstance(name, str):
        return FunctionId.parse(name)
    if isinstance(name, tuple):
        return FunctionId(*name)
    return FunctionId(name.domain, name.name, name.overload)
