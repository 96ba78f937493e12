"""Writes a session's part of the cache, in the background."""

import logging
import pickle
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress

from tenure.core.cache import files
from tenure.core.cache.folder import Folder
from tenure.core.cancellation import POLL_S, Cancellation
from tenure.core.errors import Cancelled, Closed
from tenure.core.ownership import Owner
from tenure.core.system.process import process_id
from tenure.plan import archive

_MAX_FINISH_WAIT_S = 5.0  # a finaliser may have interrupted something that the writer needs
_MAX_WRITERS = 4  # threads that write at once, since each holds file descriptors

_turns: dict[int, threading.Semaphore] = {}  # by process, since a fork may inherit one used up


class CacheWriter:
    """Writes each batch of cache files on a thread that leases `owner`.

    So `close` waits for a write or cancels it, the process does not exit before it is done, and
    a forked child leaves it to the parent.
    """

    def __init__(self, folder: Folder, owner: Owner) -> None:
        self._folder = folder
        self._owner = owner
        self._busy: dict[threading.Thread, int] = {}  # the process id of each writing thread

    def submit(self, batch: dict[str, object], nbytes: int, after: Callable[[], None]) -> None:
        """Write plain data under these names, in order, until one fails. `batch` is emptied."""
        cancellation, held = Cancellation(), ExitStack()
        lease = self._owner.lease(cancellation)

        def work() -> None:
            lease.thread = threading.get_ident()
            with held, suppress(OSError, MemoryError, Cancelled):
                try:
                    self._write(batch, nbytes, cancellation)
                finally:
                    batch.clear()
                    after()
            self._busy.pop(threading.current_thread(), None)

        thread = threading.Thread(target=work, name="tenure-cache", daemon=False)
        try:
            self._busy[thread] = process_id()
            held.enter_context(lease)
            lease.thread = None
            thread.start()
        except BaseException as error:
            cancellation.cancel("its thread did not start")  # or Ctrl-C came while it did
            self._busy.pop(thread, None)
            held.close()
            if not isinstance(error, Closed | RuntimeError | MemoryError):
                raise

    def finish(self) -> None:
        """Wait for the writes of a dropped session, so that dropping it frees its memory."""
        for thread, process in list(self._busy.items()):
            if process == process_id():
                with suppress(RuntimeError):  # it is this thread, or never started
                    thread.join(_MAX_FINISH_WAIT_S)

    def _write(self, batch: Mapping[str, object], nbytes: int, stop: Cancellation) -> None:
        turns = _turns.setdefault(process_id(), threading.Semaphore(_MAX_WRITERS))
        while not turns.acquire(timeout=POLL_S):
            stop.check()
        try:
            if self._folder.could_hold(nbytes):
                for name, data in batch.items():
                    if not files.write(self._folder, name, archive.dump(data), stop.check):
                        return
        except (pickle.PicklingError, RuntimeError) as error:  # such as recipes that are too deep
            logging.getLogger("tenure").debug("the plan is not cached: %s", str(error))
        finally:
            turns.release()
