"""Gets a session its source: from the cache if it is there, and only otherwise through ONNX."""

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from tenure.api.cache_entry import Entry
from tenure.api.options import DATA_FOLDER, SessionOptions
from tenure.core.cache.files import Witness
from tenure.core.cache.names import name
from tenure.core.dtypes import Array
from tenure.core.errors import Error
from tenure.runtime.constants import fingerprint
from tenure.runtime.external import DataFiles
from tenure.runtime.functions import Definitions
from tenure.runtime.source import Source


def open_model(
    model: object,
    options: SessionOptions,
    library: Definitions,
    memory_limit: int | None,
    entry: Entry,
) -> Source:
    path = Path(os.fsdecode(model)) if isinstance(model, str | os.PathLike) else None
    folder = options._entries.get(DATA_FOLDER)
    beside = Path(folder, "model.onnx") if folder else path
    changes = (
        options._lengths_by_name,
        options._lengths_by_denotation,
        options._shared_weights,
        options._external_weights,
        options._files,
    )

    def load(data: DataFiles) -> Source:
        from tenure.graph.load import load_parsed, parse
        from tenure.graph.overrides import Overrides

        proto, _ = parse(model)
        Overrides(*changes).apply(proto)
        return load_parsed(proto, data, library)

    if entry.folder is None:
        return load(DataFiles(beside))
    witness = Witness(entry.folder)
    data = DataFiles(beside, witness.digest)
    if (content := witness.digest(path) if path else _digest(model)) is None:
        return load(data)
    functions = [definition.serialised for definition in library.values()]
    identity = content, [*map(fingerprint, changes)], functions, memory_limit

    def with_data(locations: Iterable[str]) -> str:
        digests = [witness.digest(data.locate(location)) for location in locations]
        return name("model", identity, digests)

    # Only ONNX can say which files the model refers to, so the cache remembers that too.
    index = name("digest", identity)
    with suppress(Error):  # the load will tell it better
        if source := entry.find_source(with_data(entry.read(index) or ())):
            return source
    source = load(data)
    if witness.saw_no_change():
        label = str(path.absolute()) if path else source.metadata.graph_name
        digests = [*map(witness.digest, data.opened.values())]
        listing = {index: [*data.opened]} if digests else {}
        entry.keep_source(name("model", identity, digests), source, label, listing)
    return source


def open_pickled(
    skeleton: bytes, weights: Mapping[str, Array], memory_limit: int | None, entry: Entry
) -> Source:
    key = entry.folder and name("model", _digest(skeleton), fingerprint(weights), memory_limit)
    if key and (source := entry.find_source(key)):
        return source
    from tenure.graph.load import restore

    source = restore(skeleton, weights)
    if key:
        entry.keep_source(key, source, source.metadata.graph_name, {})
    return source


def _digest(model: object) -> bytes | None:
    if type(model).__name__ == "ModelProto":
        serialise: Callable[..., bytes] = model.SerializeToString  # type: ignore[attr-defined]
        with suppress(Exception):  # protobuf has several errors for a message of over 2 GiB
            model = serialise(deterministic=True)
    return hashlib.sha256(model).digest() if isinstance(model, bytes) else None
