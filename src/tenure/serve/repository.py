"""The models that are serving, by name and version. Only the event loop touches it."""

from dataclasses import dataclass, field
from http import HTTPStatus

from tenure.serve.http_errors import HttpError, quote
from tenure.serve.loading import Shapes
from tenure.serve.messages import IndexEntry
from tenure.serve.model_files import Files, ModelKey, is_name
from tenure.serve.scheduler import Scheduler
from tenure.serve.signature import Signature


@dataclass(frozen=True)
class ServedModel:
    """One load of one file. A request that has joined its queue stays with it to the end."""

    key: ModelKey
    signature: Signature
    scheduler: Scheduler


@dataclass
class Slot:
    """One version's place in the folder."""

    loaded: ServedModel | None = None
    tried: Files | None = None  # as they were at the latest load, good or bad
    problem: str = ""  # of that load


@dataclass
class Repository:
    slots: dict[str, dict[int, Slot]] = field(default_factory=dict)
    shapes: dict[str, Shapes] = field(default_factory=dict)  # of each model's latest request
    is_ready: bool = False

    def find(self, name: str, version: str | None = None) -> ServedModel:
        """Without a version, the highest that is serving."""
        if not is_name(name):
            raise HttpError(f"{quote(name)} is no model's name: it has path or control characters")
        if (slots := self.slots.get(name)) is None:
            raise HttpError(f"there is no model {quote(name)}", HTTPStatus.NOT_FOUND)
        wanted = [slots[n] for n in sorted(slots, reverse=True) if version in (None, str(n))]
        if not wanted:
            raise HttpError(
                f"model {name!r} has no version {quote(version)}, only {sorted(slots)}",
                HTTPStatus.NOT_FOUND,
            )
        for slot in wanted:
            if slot.loaded:
                return slot.loaded
        cause = wanted[0].problem or "it is loading"
        raise HttpError(f"model {name!r} is not ready: {cause}", HTTPStatus.SERVICE_UNAVAILABLE)

    def by_key(self) -> dict[ModelKey, Slot]:
        return {
            ModelKey(name, version): slots[version]
            for name, slots in sorted(self.slots.items())
            for version in sorted(slots)
        }

    def serving(self) -> list[ServedModel]:
        return [slot.loaded for slot in self.by_key().values() if slot.loaded]

    def update_readiness(self) -> None:
        """Once every model has served, it stays so: a bad file must not take the server away."""
        self.is_ready |= {loaded.key.name for loaded in self.serving()} == self.slots.keys()

    def index(self) -> list[IndexEntry]:
        return [
            IndexEntry(
                name=key.name,
                version=str(key.version),
                state="READY" if slot.loaded else "UNAVAILABLE" if slot.problem else "LOADING",
                reason=slot.problem,
            )
            for key, slot in self.by_key().items()
        ]

    def slot(self, key: ModelKey) -> Slot:
        return self.slots.setdefault(key.name, {}).setdefault(key.version, Slot())

    def remove(self, key: ModelKey) -> None:
        del self.slots[key.name][key.version]
        if not self.slots[key.name]:
            del self.slots[key.name]
            self.shapes.pop(key.name, None)
