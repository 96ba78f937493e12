"""Reads a request's body, up to a limit."""

import zlib
from http import HTTPStatus

from starlette.requests import ClientDisconnect, Request

from tenure.serve.refusals import HUNG_UP, Refusal, quote

_ZLIB_OR_GZIP = zlib.MAX_WBITS | 32


async def read_body(request: Request, limit: int) -> bytes:
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "deflate"):
        raise Refusal(
            f"Content-Encoding is {quote(encoding)}, but only gzip and deflate are understood",
            HTTPStatus.UNSUPPORTED_MEDIA_TYPE,
        )
    _check(int(request.headers.get("content-length", 0)), limit)
    chunks, size = [], 0
    try:
        async for chunk in request.stream():
            chunks.append(chunk)
            _check(size := size + len(chunk), limit)
    except ClientDisconnect:
        raise Refusal("the client hung up", HUNG_UP) from None
    body = b"".join(chunks)
    return body if encoding == "identity" else _inflate(body, encoding, limit)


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
