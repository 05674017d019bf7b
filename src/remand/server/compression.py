"""Unpacking a compressed request body, up to a limit."""

from __future__ import annotations

import gzip
import io
import zlib

import zstandard

from remand.server.replies import Refusal

_MAX_WINDOW = 2**23  # bytes; RFC 9659 allows no more for zstd over HTTP


def unpacked(body: bytes, encoding: str, limit: int) -> bytes:
    """The body as it was before its `Content-Encoding`. No more than `limit` + 1 bytes are ever made."""
    encoding = encoding.strip().lower()
    try:
        if encoding in ("gzip", "x-gzip"):
            return gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit + 1)
        if encoding == "zstd":
            decompressor = zstandard.ZstdDecompressor(max_window_size=_MAX_WINDOW)
            with decompressor.stream_reader(body, read_across_frames=True) as reader:
                return io.BufferedReader(reader).read(limit + 1)
    except (OSError, EOFError, zlib.error, zstandard.ZstdError):
        raise Refusal(400, f"the body is not valid {encoding}") from None
    if encoding != "identity":
        raise Refusal(415, "send the body plain, or in gzip or zstd", {"accept-encoding": "gzip, zstd"})
    return body
