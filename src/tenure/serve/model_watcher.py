"""Loads, reloads and unloads models as their files change."""

import asyncio
import gc
import logging
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

import watchfiles

import tenure
from tenure.serve import loading
from tenure.serve.http_errors import explain, without_paths
from tenure.serve.metrics import Metrics
from tenure.serve.model_files import Files, ModelKey, RepositoryLayout
from tenure.serve.precompiler import Precompiler
from tenure.serve.repository import Repository, ServedModel
from tenure.serve.scheduler import Scheduler
from tenure.serve.settings import Settings

RESCAN_S = 1.0  # network folders and links to other places announce no change
SETTLE_S = 0.1  # how long files must be unchanged before they are read
GRACE_S = 2.0  # how long a file may be missing, since some tools delete before they write

T = TypeVar("T")

_log = logging.getLogger("tenure.serve")


class ModelWatcher:
    """Keeps the repository in step with the folder, doing the slow work on its own thread."""

    def __init__(
        self,
        layout: RepositoryLayout,
        repository: Repository,
        settings: Settings,
        metrics: Metrics,
        cluster: tenure.Cluster | None,
    ) -> None:
        self._cluster = cluster
        self._layout, self._repository = layout, repository
        self._settings, self._metrics = settings, metrics
        self._precompiler = Precompiler()
        self._missing_since: dict[ModelKey, float] = {}
        self._retiring: list[Scheduler] = []
        self._stopping = asyncio.Event()
        self._is_first_pass = True
        self._thread = ThreadPoolExecutor(1, "tenure-watcher")
        try:  # this starts the thread, so that no later shortage of threads can end the watcher
            scanned = self._thread.submit(layout.scan)
        except RuntimeError as error:
            raise tenure.errors.ResourceExhausted(f"the server could not start: {error}") from None
        for key in scanned.result():  # so that they are known as loading from the first request on
            repository.slot(key)
        if not repository.slots:
            _log.warning("there is no NAME.onnx or NAME/VERSION/model.onnx to serve yet")

    async def run(self) -> None:
        """Watch the folder until `stop` is called."""
        await self._reconcile()
        self._is_first_pass = False
        gc.freeze()  # or every full collection would walk all that has been imported
        async for _ in self._wakeups():
            await self._reconcile()
            await self._free_retired()
            self._precompiler.close_if_idle()

    def stop(self) -> None:
        self._stopping.set()
        self._precompiler.interrupt()

    async def close(self) -> None:
        """Close all models. Call this after `run` has returned and all requests have ended."""
        self._precompiler.close()
        for loaded in self._repository.serving():
            self._retire(loaded)
        for scheduler in self._retiring:
            await self._in_thread(scheduler.close)
        self._thread.shutdown()

    def _in_thread(self, work: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        return asyncio.wrap_future(self._thread.submit(work, *arguments))

    async def _wakeups(self) -> AsyncIterator[None]:
        yield
        try:
            async for _ in watchfiles.awatch(
                self._layout.folder,
                watch_filter=None,
                recursive=self._layout.is_folder,
                stop_event=self._stopping,
                rust_timeout=round(RESCAN_S * 1000),
                yield_on_timeout=True,
                ignore_permission_denied=True,
            ):
                yield
        except Exception as error:  # such as the system's limit on watches
            _log.warning("the folder is only polled from now on: %s", explain(error))
        while not self._stopping.is_set():
            yield
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), RESCAN_S)

    async def _reconcile(self) -> None:
        repository, found = self._repository, await self._scan()
        if found is None:
            return
        changed = [key for key in found if repository.slot(key).tried != found[key]]
        if changed and not self._is_first_pass:
            await asyncio.sleep(SETTLE_S)
        # Newest first, so that the default version never goes back.
        for key in sorted(changed, key=lambda key: (-key.version, key.name)):
            await self._free_retired()
            await self._load(key, found[key])
        repository.update_readiness()  # before any request can see the last load in the index
        self._drop_missing(await self._scan() if changed else found)
        repository.update_readiness()  # what held it back may have gone

    async def _scan(self) -> dict[ModelKey, Files] | None:
        # A folder that cannot be read for now says nothing about its models.
        with suppress(OSError, MemoryError):
            return await self._in_thread(self._layout.scan)
        return None

    async def _load(self, key: ModelKey, files: Files) -> None:
        """Load a model. If its files change meanwhile, drop the result: the next pass retries."""

        async def still_wanted() -> bool:
            is_settled = await self._in_thread(self._layout.is_settled, files)
            return is_settled and not self._stopping.is_set()

        begun, loaded, problem = time.monotonic(), None, ""
        shapes = self._repository.shapes.get(key.name, {})
        settings = self._settings
        request = loading.LoadRequest(
            files.model, settings.threads or 0, settings.providers, settings.memory_limit, shapes
        )
        try:
            if not await still_wanted():
                return
            files = await self._in_thread(self._layout.with_data, files.model)
            if not self._is_first_pass and await still_wanted():
                await self._in_thread(self._precompile, request)
            if not await still_wanted():
                return
            loaded = await self._in_thread(self._open, key, request)
        except Exception as error:
            problem = explain(error)
        if not await still_wanted():
            self._retire(loaded)
            return
        slot = self._repository.slot(key)
        slot.tried, slot.problem = files, without_paths(problem)
        self._metrics.loads.labels(key.name, "loaded" if loaded else "failed").inc()
        if loaded:
            slot.loaded, old = loaded, slot.loaded
            self._retire(old)
            _log.info("%r version %d is serving, after %.2f s", *key, time.monotonic() - begun)
        else:
            outcome = "serves on from its earlier file" if slot.loaded else "is unavailable"
            _log.warning("%r version %d %s: %s", *key, outcome, problem)

    def _precompile(self, request: loading.LoadRequest) -> None:
        """Compile in a child if the cache can pass the plan on. It holds none of a cluster's."""
        if not self._cluster and (cache := tenure.cache_info()) and cache.in_use:
            self._precompiler.compile(request)

    def _open(self, key: ModelKey, request: loading.LoadRequest) -> ServedModel:
        settings, cluster = self._settings, self._cluster
        concurrency = settings.concurrency or max(2, tenure.usable_cores(), 2 * settings.workers)
        session, signature = loading.load(request, cluster, settings.split if cluster else None)
        try:
            if settings.max_batch > 1 and session.batch_axes is None:
                _log.info("%r version %d is not batched: its rows may depend on each other", *key)
            scheduler = Scheduler(
                session,
                concurrency=concurrency,
                max_queue=settings.max_queue,
                max_batch=settings.max_batch,
                on_run=self._metrics.batches.labels(key.name).observe,
            )
        except BaseException:
            session.close()
            raise
        return ServedModel(key, signature, scheduler)

    def _drop_missing(self, found: dict[ModelKey, Files] | None) -> None:
        if found is None:
            return
        now, slots = time.monotonic(), self._repository.by_key()
        since = {key: self._missing_since.get(key, now) for key in slots.keys() - found}
        # A version that has been renamed serves until its successor has had its chance.
        awaited = {key.name for key in found if key not in slots or not slots[key].tried}
        for key in [*since]:
            if not slots[key].loaded or (now - since[key] >= GRACE_S and key.name not in awaited):
                del since[key]
                self._repository.remove(key)
                self._retire(slots[key].loaded)
                _log.info("%r version %d is gone", *key)
        self._missing_since = since

    def _retire(self, loaded: ServedModel | None) -> None:
        if loaded:
            self._retiring.append(loaded.scheduler)

    async def _free_retired(self) -> None:
        """Close the replaced models whose last request has ended."""
        for scheduler in [scheduler for scheduler in self._retiring if scheduler.is_idle]:
            self._retiring.remove(scheduler)
            await self._in_thread(scheduler.close)
