"""The models that the server has, and their states."""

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
    """A loaded version of a model. Requests in its queue stay with it, even across a reload."""

    key: ModelKey
    signature: Signature
    scheduler: Scheduler


@dataclass
class Slot:
    """The state of one version of a model."""

    loaded: ServedModel | None = None
    tried: Files | None = None  # the files at the latest load, whether or not it succeeded
    problem: str = ""  # why that load failed, if it did


@dataclass
class Repository:
    """The models by name and version. Only the event loop touches it."""

    slots: dict[str, dict[int, Slot]] = field(default_factory=dict)
    shapes: dict[str, Shapes] = field(default_factory=dict)  # the latest input shapes, by model
    is_ready: bool = False

    def find(self, name: str, version: str | None = None) -> ServedModel:
        """Find a version that is serving: by default, the highest."""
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
        """Become ready once every model serves, for good: a later bad file must not undo that."""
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
