"""Calls between the driver and its workers.

A message is a list of notes, each a verb with its arguments. The empty list is a heartbeat.
"""

import itertools
import logging
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import copy
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from tenure.cluster.codec import as_error
from tenure.cluster.heartbeat import Heartbeat
from tenure.cluster.records import Address
from tenure.cluster.wire import LinkEnded, Wire
from tenure.core.cancellation import Cancellation
from tenure.core.errors import Closed, Error, ResourceExhausted

_log = logging.getLogger("tenure")
_POLL_S = 0.02
_MOST_CALLS = 1024  # in hand at once. Each has a thread, since it may wait for another worker.
_MOST_NOTES = 1024  # in a message


class Peer:
    """One life of another process."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.error: Error | None = None  # once it is lost
        self.notes: deque[tuple[Any, ...]] = deque()

    def tell(self, method: str, *arguments: Any) -> None:
        """It hears this before the next call, and soon in any case. A finaliser may do this."""
        if self.error is None:
            self.notes.append(("tell", method, arguments))

    def check(self) -> None:
        if self.error is not None:
            raise copy(self.error)


class Call(NamedTuple):
    peer: Peer
    method: str
    arguments: tuple[Any, ...]


class Switchboard:
    """Owns a wire, and a thread that reads it.

    A method that is called gets a `Cancellation` before its arguments, and a thread of its own.
    One that is told gets neither, and must not wait. `on_trouble` hears of a peer that is silent
    or out of reach, and why.
    """

    def __init__(
        self,
        wire: Wire,
        methods: Mapping[str, Callable[..., Any]],
        heartbeat_limit: float,
        on_trouble: Callable[[Peer, str], object],
    ) -> None:
        self._wire, self._methods, self._on_trouble = wire, methods, on_trouble
        self.address = wire.address
        self._heartbeat = Heartbeat(wire, heartbeat_limit)
        self._peers: dict[int, Peer] = {}
        self._numbers = itertools.count()
        self._awaited: dict[int, SimpleQueue[tuple[int, Any]]] = {}
        self._in_hand: dict[tuple[Peer, int], Cancellation] = {}
        self._threads = ThreadPoolExecutor(_MOST_CALLS, "tenure-call")
        self._closing = False
        self._reader = threading.Thread(target=self._read, name="tenure-wire", daemon=True)
        self._reader.start()

    def meet(self, address: Address) -> Peer:
        peer = self._peers[address.incarnation] = Peer(address)
        self.watch(peer)
        return peer

    def watch(self, peer: Peer) -> None:
        """Exchange heartbeats until it falls silent."""
        self._heartbeat.watch(peer.address)

    def lose(self, peer: Peer, error: Error) -> None:
        """Fail all calls to it, now and later, and cancel all from it."""
        peer.error = peer.error or error
        self._peers.pop(peer.address.incarnation, None)
        self._heartbeat.forget(peer.address)
        self._wire.cut(peer.address)
        for (caller, _), stop in self._in_hand.copy().items():
            if caller is peer:
                stop.cancel("its caller is gone")

    def ask(self, peer: Peer, stop: Cancellation, method: str, *arguments: Any) -> Any:
        return self.ask_all([Call(peer, method, arguments)], stop)[0]

    def ask_all(self, calls: Sequence[Call], stop: Cancellation) -> list[Any]:
        """The calls run side by side. The first to fail cancels the others, and is the one raised.

        This does not wait for those to end, since a peer may be frozen.
        """
        answers: SimpleQueue[tuple[int, Any]] = SimpleQueue()
        pending = {next(self._numbers): call for call in calls}
        results = dict.fromkeys(pending)

        def check() -> None:
            for call in pending.values():
                call.peer.check()
            stop.check()

        try:
            check()
            for number, (peer, method, arguments) in pending.items():
                self._awaited[number] = answers
                self._send(peer, ("call", number, method, arguments), check)
            while pending:
                if (arrived := _next_of(answers)) is None:
                    check()
                    continue
                number, answer = arrived
                if isinstance(answer, Exception):
                    raise copy(answer)
                results[number] = answer
                del pending[number]
            return [*results.values()]
        finally:
            for number, call in pending.items():
                if self._awaited.pop(number, None):
                    call.peer.notes.append(("cancel", number))
                    self._flush(call.peer)

    def close(self) -> None:
        self._closing = True
        if threading.current_thread() is not self._reader:
            self._reader.join()

    def _send(self, peer: Peer, note: tuple[Any, ...], stalled: Callable[[], None]) -> None:
        notes = _take_notes(peer)
        try:
            self._wire.send(peer.address, [*notes, note], stalled)
        except LinkEnded:
            self._on_trouble(peer, "its link has ended")
            peer.check()
            raise
        except BaseException:
            peer.notes.extendleft(reversed(notes))
            raise

    def _flush(self, peer: Peer) -> None:
        while peer.error is None and (notes := _take_notes(peer)):
            if not self._wire.try_send(peer.address, notes):
                peer.notes.extendleft(reversed(notes))
                return

    def _read(self) -> None:
        while not self._closing:
            try:
                self._take_turn()
            except Exception:
                _log.exception("%s could not handle a message", self.address.name)
        for peer in list(self._peers.values()):
            self.lose(peer, Closed("the cluster is closed"))
        self._threads.shutdown(wait=False)
        self._wire.close()

    def _take_turn(self) -> None:
        for sender, notes, _ in self._wire.receive(_POLL_S) or ():
            if peer := self._peers.get(sender):
                for note in notes:
                    self._act(peer, note)
        for peer in list(self._peers.values()):
            self._flush(peer)
        for address in self._heartbeat.beat([]):
            if peer := self._peers.get(address.incarnation):
                self._on_trouble(peer, f"it has been silent for {self._heartbeat.limit:g} s")

    def _act(self, peer: Peer, note: tuple[Any, ...]) -> None:
        match note:
            case ("answer", number, answer) if answers := self._awaited.pop(number, None):
                answers.put((number, answer))
            case ("call", number, _, _) if len(self._in_hand) >= _MOST_CALLS:
                busy = ResourceExhausted(f"{self.address.name} has {_MOST_CALLS} calls in hand")
                peer.notes.append(("answer", number, busy))
            case ("call", number, method, arguments):
                self._in_hand[peer, number] = Cancellation()
                self._threads.submit(self._answer, peer, number, method, arguments)
            case ("cancel", number) if stop := self._in_hand.get((peer, number)):
                stop.cancel("its caller gave up")
            case ("tell", method, arguments):
                self._methods[method](*arguments)

    def _answer(self, peer: Peer, number: int, method: str, arguments: Sequence[Any]) -> None:
        stop = self._in_hand[peer, number]
        try:
            self._send(
                peer, ("answer", number, self._methods[method](stop, *arguments)), stop.check
            )
        except BaseException as problem:
            failure = as_error(problem, self.address.name)
            with suppress(Error):
                self._send(peer, ("answer", number, failure), stop.check)
            del failure  # or it and this frame would keep each other alive
        finally:
            del self._in_hand[peer, number]


def _next_of(answers: SimpleQueue[tuple[int, Any]]) -> tuple[int, Any] | None:
    try:
        return answers.get(timeout=_POLL_S)
    except Empty:
        return None


def _take_notes(peer: Peer) -> list[tuple[Any, ...]]:
    notes: list[tuple[Any, ...]] = []
    if peer.notes:
        with suppress(IndexError):
            while len(notes) < _MOST_NOTES:
                notes.append(peer.notes.popleft())
    return notes
