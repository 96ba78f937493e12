"""Gets a session its source: from the cache if it is there, and only otherwise through ONNX.

Whatever was given in memory may have been decrypted there. A model with any such part stays out of
the cache and the temporary folder, unless the session's options ask otherwise.
"""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from tenure.api.options import SessionOptions
from tenure.core.cache import digests
from tenure.core.cache.names import name
from tenure.core.dtypes import Array
from tenure.core.errors import Error
from tenure.core.limits import MAX_FILE_BYTES
from tenure.core.system.files import is_on_disk, open_regular
from tenure.core.system.imports import atomic_import
from tenure.engine.plan_cache import PlanCache
from tenure.plan.external import DataFiles
from tenure.plan.functions import Definitions
from tenure.plan.recipes import fingerprint
from tenure.plan.source import Source


def open_model(
    model: object,
    options: SessionOptions,
    library: Definitions,
    memory_limit: int | None,
    plan_cache: PlanCache,
) -> Source:
    path = Path(os.fsdecode(model)) if isinstance(model, str | os.PathLike) else None
    beside = Path(options.data_folder, "model.onnx") if options.data_folder else path
    changes = options.model_overrides
    weights = changes.shared_weights, changes.external_weights, changes.files
    is_all_in_files = path is not None and is_on_disk(path) and not any(weights) and not library
    on_disk = is_all_in_files or options.caches_in_memory_models

    def load(data: DataFiles, on_read: Callable[[bytes], object] = len) -> Source:
        with atomic_import():
            from tenure.frontends.onnx.load import load_parsed, parse
            from tenure.frontends.onnx.overrides import Overrides

        proto, _ = parse(model, on_read)
        Overrides(*changes).apply(proto)
        return load_parsed(proto, data, library, on_disk=on_disk)

    if not (on_disk and plan_cache.folder) or (content := _digest(path or model)) is None:
        return load(DataFiles(beside))
    functions = [definition.serialised for definition in library.values()]
    settings = [*map(fingerprint, changes)], functions, memory_limit
    data = DataFiles(beside, recording=True)
    with suppress(Error, OSError):  # the load will tell it better
        # Only ONNX can say which data the model refers to, so the cache remembers that too.
        found = data.survey(plan_cache.read(name("index", content, settings)) or {})
        if source := plan_cache.find_source(name("model", content, settings, found)):
            return source

    def note(read: bytes) -> None:
        nonlocal content
        content = digests.of_bytes(read)

    # The files may have changed since, so the entry is named after the bytes that the load reads.
    source = load(data, note)
    label = str(path.absolute()) if path else source.metadata.graph_name
    extents = {location: file.extents for location, file in data.seen.items()}
    index = {name("index", content, settings): extents} if extents else {}
    plan_cache.keep_source(name("model", content, settings, data.seen), source, label, index)
    return source


def open_pickled(
    skeleton: bytes,
    weights: Mapping[str, Array],
    memory_limit: int | None,
    plan_cache: PlanCache,
    options: SessionOptions,
) -> Source:
    on_disk = options.caches_in_memory_models
    is_cached = on_disk and plan_cache.folder is not None
    key = name("model", _digest(skeleton), fingerprint(weights), memory_limit) if is_cached else ""
    if key and (source := plan_cache.find_source(key)):
        return source
    with atomic_import():
        from tenure.frontends.onnx.load import restore

    source = restore(skeleton, weights, on_disk=on_disk)
    if key:
        plan_cache.keep_source(key, source, source.metadata.graph_name, {})
    return source


def _digest(model: object) -> bytes | None:
    """The digest of a model's bytes, or None if they cannot be had. The load then says why."""
    if isinstance(model, Path):
        with suppress(OSError, ValueError), open_regular(model) as file:
            if (size := os.fstat(file.fileno()).st_size) <= MAX_FILE_BYTES:
                return digests.of_ranges(file.fileno(), [range(size)])[0]
    elif type(model).__name__ == "ModelProto":
        serialise: Callable[..., bytes] = model.SerializeToString  # type: ignore[attr-defined]
        with suppress(Exception):  # protobuf has several errors for a message of over 2 GiB
            model = serialise(deterministic=True)
    return digests.of_bytes(model) if isinstance(model, bytes) else None
