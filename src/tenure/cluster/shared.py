"""The link between two processes on one host: a ring of shared memory, and a socket to announce
what is in it.

The memory has no name, and the socket has an abstract one, so both end with their processes.
"""

import hmac
import mmap
import os
import socket
import struct
from collections.abc import Sequence
from contextlib import ExitStack

from tenure.cluster.codec import Malformed
from tenure.cluster.frames import MAX_CONTENT, PREFIX, Deliver
from tenure.core.system import memory_files

_RING_BYTES = 8 * MAX_CONTENT
_START = mmap.PAGESIZE  # of the ring. Before it, the receiver notes how far it has read.
_MAX_INLINE = 8192  # of content that goes through the socket
_MAX_INLINE_PIECES = 16
_PLACE = struct.Struct("<QQ")  # position in the stream, and size; or zeros, if the content follows
_HEAD = PREFIX.size + _PLACE.size
_INLINE = _PLACE.pack(0, 0)
_KIND = socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK


def listen(name: str) -> socket.socket:
    with ExitStack() as undo:
        listener = undo.enter_context(socket.socket(socket.AF_UNIX, _KIND))
        listener.bind(f"\0{name}")
        listener.listen(socket.SOMAXCONN)
        undo.pop_all()
    return listener


class SharedLink:
    """The sending end. Making one raises `OSError` if the receiver is not on this host."""

    def __init__(self, name: str, password: bytes) -> None:
        with ExitStack() as undo:
            self._socket = undo.enter_context(socket.socket(socket.AF_UNIX, _KIND))
            self._socket.connect(f"\0{name}")
            with os.fdopen(memory_files.create("tenure-link"), "r+b", buffering=0) as file:
                file.truncate(_START + _RING_BYTES)
                memory_files.forbid_shrinking(file.fileno())
                self._memory = memoryview(mmap.mmap(file.fileno(), 0))
                socket.send_fds(self._socket, [password], [file.fileno()])
            undo.pop_all()
        self._read = self._memory[:8].cast("Q")
        self._written = 0

    def offer(self, prefix: bytes, pieces: Sequence[memoryview], size: int) -> bool:
        """Send a frame if there is room. Raises `OSError` if the receiver is gone."""
        position, record = self._written, [prefix, _INLINE, *pieces]
        if size > _MAX_INLINE or len(pieces) > _MAX_INLINE_PIECES:
            if position % _RING_BYTES + size > _RING_BYTES:
                position += -position % _RING_BYTES
            if position + size - self._read[0] > _RING_BYTES:
                return False
            at = _START + position % _RING_BYTES
            for piece in pieces:
                self._memory[at : at + len(piece)] = piece
                at += len(piece)
            record, position = [prefix, _PLACE.pack(position, size)], position + size
        before, self._written = self._written, position
        try:
            self._socket.sendmsg(record, (), socket.MSG_NOSIGNAL)  # type: ignore[arg-type]
        except BlockingIOError:
            self._written = before
            return False
        return True

    def close(self) -> None:
        self._socket.close()
        self._memory = self._read = memoryview(b"")


class SharedInlet:
    """The receiving end. It takes nothing from a sender that does not begin with the password."""

    def __init__(self, connection: socket.socket, password: bytes) -> None:
        connection.setblocking(False)
        self.socket = connection
        self.is_admitted = False
        self._password = password

    def take(self, deliver: Deliver) -> None:
        """Pass on the next frame's prefix and content, which are valid only during that call.

        Raises `OSError` if the link has ended.
        """
        if not self.is_admitted:
            self._admit()
            return
        record = memoryview(self.socket.recv(_HEAD + _MAX_INLINE))
        if len(record) < _HEAD:
            raise ConnectionResetError
        position, size = _PLACE.unpack_from(record, PREFIX.size)
        if not size:
            deliver(record, record[_HEAD:], False)
            return
        at = position % _RING_BYTES
        if at + size > _RING_BYTES or position + size >= 1 << 64:
            raise Malformed("a frame lies outside the ring")
        try:
            deliver(record, self._memory[_START + at : _START + at + size], False)
        finally:
            self._read[0] = position + size

    def _admit(self) -> None:
        password, files, _, _ = socket.recv_fds(self.socket, 256, 1)
        try:
            if not (hmac.compare_digest(password, self._password) and files):
                raise PermissionError
            # Reading a mapping whose file has shrunk would end the process.
            is_sealed = not memory_files.can_shrink(files[0])
            if not is_sealed or os.fstat(files[0]).st_size != _START + _RING_BYTES:
                raise PermissionError
            self._memory = memoryview(mmap.mmap(files[0], 0))
        finally:
            for file in files:
                os.close(file)
        self._read = self._memory[:8].cast("Q")
        self.is_admitted = True
