"""One client's connection. uvicorn's own would wait for a request's head of any length, forever."""

import asyncio
from http import HTTPStatus

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from tenure.serve.gate import refuse
from tenure.serve.refusals import Refusal

MOST_HEAD_BYTES = 64 << 10


class Connection(HttpToolsProtocol):
    """The head of each request has to come within the time for which a connection is kept alive."""

    _room = MOST_HEAD_BYTES  # for more bytes that are not of a body

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._patience = self.loop.call_later(self.timeout_keep_alive, self._close_if_idle)

    def connection_lost(self, exc: Exception | None) -> None:
        self._patience.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest and not self.transport.is_closing():
            piece, rest = rest[: self._room], rest[self._room :]
            self._room -= len(piece)
            super().data_received(piece)  # type: ignore[arg-type]
            if not self._room:
                self._refuse_head()

    def on_headers_complete(self) -> None:
        self._room = MOST_HEAD_BYTES
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._room = MOST_HEAD_BYTES
        super().on_body(body)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._patience.cancel()
        if not self.transport.is_closing():
            self._patience = self.loop.call_later(self.timeout_keep_alive, self._close_if_idle)

    def _close_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.close()

    def _refuse_head(self) -> None:
        status = HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE
        cause = f"the URL and headers are over this server's limit of {MOST_HEAD_BYTES:,} bytes"
        response = refuse(Refusal(cause, status), {"Connection": "close"})
        head = [
            f"HTTP/1.1 {status} {status.phrase}".encode(),
            *map(b": ".join, response.raw_headers),
        ]
        self.transport.write(b"\r\n".join([*head, b"", response.body]))
        self.transport.close()
