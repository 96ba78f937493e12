"""The link between hosts, over ZeroMQ."""

import hmac
from collections.abc import Sequence

import zmq

from tenure.cluster.codec import Malformed
from tenure.cluster.frames import MAX_CONTENT_BYTES, PREFIX, Deliver

_MAX_QUEUED_FRAMES = 32  # frames queued at each end of a link
_MIN_ZERO_COPY_BYTES = 1 << 16  # ZeroMQ gives a frame of this size an allocation of its own


class NetworkLink:
    """The sending end of a TCP link. It never reconnects, since that would lose frames silently."""

    def __init__(self, context: zmq.Context[zmq.Socket[bytes]], endpoint: str, password: bytes):
        self._socket = socket = context.socket(zmq.PUSH)
        socket.linger, socket.sndhwm, socket.reconnect_ivl = 0, _MAX_QUEUED_FRAMES, -1
        socket.ipv6 = "[" in endpoint
        socket.plain_username, socket.plain_password = b"tenure", password
        try:
            socket.connect(endpoint)
        except zmq.ZMQError:
            socket.close()
            raise

    def offer(self, prefix: bytes, pieces: Sequence[memoryview], size: int) -> bool:
        """Send a frame if there is room."""
        frame = b"".join((prefix, *pieces))
        try:
            self._socket.send(frame, zmq.DONTWAIT, copy=size < _MIN_ZERO_COPY_BYTES)
        except zmq.Again:
            return False
        return True

    def close(self) -> None:
        self._socket.close()


class NetworkInlet:
    """The receiving end of all TCP links, whose sockets close with their ZeroMQ context."""

    def __init__(self, context: zmq.Context[zmq.Socket[bytes]], host: str, password: bytes) -> None:
        self._password = password
        self.auth_socket = context.socket(zmq.REP)
        self.auth_socket.bind("inproc://zeromq.zap.01")
        self.socket = socket = context.socket(zmq.PULL)
        socket.rcvhwm, socket.maxmsgsize = _MAX_QUEUED_FRAMES, PREFIX.size + MAX_CONTENT_BYTES
        socket.plain_server, socket.zap_domain, socket.ipv6 = True, b"tenure", ":" in host
        socket.bind(f"tcp://[{host}]:*" if ":" in host else f"tcp://{host}:*")
        self.endpoint = socket.getsockopt_string(zmq.LAST_ENDPOINT)

    def authenticate(self) -> None:
        """Answer ZeroMQ's request to check the password of a new link, before it is read."""
        version, request, *_, password = self.auth_socket.recv_multipart()
        status = b"200" if hmac.compare_digest(password, self._password) else b"400"
        self.auth_socket.send_multipart([version, request, status, b"", b"", b""])

    def take(self, deliver: Deliver) -> None:
        """Pass on the next frame's prefix and content."""
        frame = self.socket.recv(zmq.DONTWAIT, copy=False).buffer
        if len(frame) < PREFIX.size:
            raise Malformed("a frame is shorter than its prefix")
        deliver(frame, frame[PREFIX.size :], len(frame) >= _MIN_ZERO_COPY_BYTES)
