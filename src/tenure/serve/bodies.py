"""Reads the bodies of requests, up to a limit."""

import zlib
from http import HTTPStatus

from starlette.requests import ClientDisconnect, Request

from tenure.serve.refusals import HUNG_UP, Refusal, quote

_ZLIB_OR_GZIP = zlib.MAX_WBITS | 32
_ARRIVING_BYTES = 1 << 30


class Bodies:
    """Each is at most `limit` bytes, and all that are still arriving share a bound too."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._room = max(_ARRIVING_BYTES, 4 * limit)

    async def read(self, request: Request) -> bytes:
        headers = request.headers
        encoding = headers.get("content-encoding", "identity").lower()
        if encoding not in ("identity", "gzip", "deflate"):
            raise Refusal(
                f"Content-Encoding is {quote(encoding)}, but only gzip and deflate are understood",
                HTTPStatus.UNSUPPORTED_MEDIA_TYPE,
            )
        # The parser has checked the digits, but there may be more leading zeros than `int` takes.
        _check(int(headers.get("content-length", "").lstrip("0") or 0), self._limit)
        body = await self._receive(request)
        if not body and "upgrade" in headers:  # the parser takes it for the new protocol's
            raise Refusal("this server speaks only HTTP/1.1: send the request without 'Upgrade'")
        return body if encoding == "identity" else _inflate(body, encoding, self._limit)

    async def _receive(self, request: Request) -> bytes:
        chunks, size = [], 0
        try:
            async for chunk in request.stream():
                size += len(chunk)
                self._room -= len(chunk)
                _check(size, self._limit)
                if self._room < 0:
                    cause = "too many large bodies are arriving at once"
                    raise Refusal(cause, HTTPStatus.TOO_MANY_REQUESTS)
                chunks.append(chunk)
            return b"".join(chunks)
        except ClientDisconnect:
            raise Refusal("the client hung up", HUNG_UP) from None
        finally:
            self._room += size


def _inflate(packed: bytes, encoding: str, limit: int) -> bytes:
    inflater = zlib.decompressobj(_ZLIB_OR_GZIP)
    try:
        body = inflater.decompress(packed, limit + 1)
    except zlib.error as error:
        raise Refusal(f"the body is not {encoding} data: {error}") from None
    _check(len(body), limit)
    if not inflater.eof or inflater.unused_data:
        raise Refusal(f"the body is not one whole {encoding} stream")
    return body


def _check(size: int, limit: int) -> None:
    if size > limit:
        raise Refusal(
            f"the body is over this server's limit of {limit:,} bytes",
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
        )
