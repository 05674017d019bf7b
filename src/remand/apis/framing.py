"""How a stream's events travel as bytes: server-sent events, and Bedrock's binary event stream."""

from __future__ import annotations

import base64
import json
import struct
import zlib
from dataclasses import dataclass
from typing import Protocol

from remand.apis.base import Json
from remand.apis.errors import UnreadableReply, parsing

_DONE = b"[DONE]"
_STRING_HEADER = 7  # the event stream's code for a header whose value is text
_FRAME_OVERHEAD = 16  # two lengths and two checksums, of four bytes each


class Decoder(Protocol):
    """Reads one stream, in pieces of any size."""

    done: bool  # whether the stream has marked its own end, which only chat completions do

    def feed(self, piece: bytes) -> list[Json]:
        """The events that this piece completes. Raises `UnreadableReply` for a damaged one."""


class Framing(Protocol):
    @property
    def media_type(self) -> str: ...

    @property
    def end(self) -> bytes:
        """What follows the last event."""

    @property
    def keep_alive(self) -> bytes:
        """What fills a silence. Clients skip it."""

    def encode(self, event: Json) -> bytes: ...

    def decoder(self) -> Decoder: ...


def encode_json(value: object) -> bytes:
    """Compact JSON. It is ASCII, so that half a surrogate pair survives, and bytes become base64."""
    return _ENCODER.encode(value).encode()


_ENCODER = json.JSONEncoder(separators=(",", ":"), default=lambda raw: base64.b64encode(raw).decode())


def _decode_event(data: bytes) -> Json:
    with parsing("stream"):
        event = json.loads(data)
    if not isinstance(event, dict):
        raise UnreadableReply("the stream can't be read: an event is not a JSON object")
    return event


@dataclass(frozen=True)
class ServerSentEvents:
    """With `named`, an `event:` line repeats each event's type. Without it, the stream ends in `[DONE]`."""

    named: bool
    keep_alive: bytes = b": keep-alive\n\n"
    media_type = "text/event-stream"

    @property
    def end(self) -> bytes:
        return b"" if self.named else b"data: " + _DONE + b"\n\n"

    def encode(self, event: Json) -> bytes:
        name = f"event: {event['type']}\n".encode() if self.named else b""
        return name + b"data: " + encode_json(event) + b"\n\n"

    def decoder(self) -> Decoder:
        return _ServerSentEventDecoder()


class _ServerSentEventDecoder:
    def __init__(self) -> None:
        self.done = False
        self._line = bytearray()
        self._data: list[bytes] = []
        self._ended_in_return = False

    def feed(self, piece: bytes) -> list[Json]:
        if not piece:
            return []
        # A line may end in CR, LF or both, and the two may arrive in different pieces.
        unread = piece.removeprefix(b"\n") if self._ended_in_return else piece
        self._ended_in_return = piece.endswith(b"\r")
        events = []
        for part in unread.splitlines(keepends=True):
            self._line += part
            if part.endswith((b"\n", b"\r")) and (event := self._end_line()) is not None:
                events.append(event)
        return events

    def _end_line(self) -> Json | None:
        line = bytes(self._line).strip()
        self._line.clear()
        if line.startswith(b"data:"):
            self._data.append(line.removeprefix(b"data:"))
        if line:
            return None
        data = b"\n".join(self._data).strip()
        self._data.clear()
        if data == _DONE:
            self.done = True
            return None
        return _decode_event(data) if data else None


class AwsEventStream:
    """An event is `{kind: payload}`, as boto3 gives it. A kind that ends in `Exception` is an error."""

    media_type = "application/vnd.amazon.eventstream"
    end = b""

    @property
    def keep_alive(self) -> bytes:
        """AWS's SDKs skip an event of a kind that they don't know."""
        return AwsEventStream().encode({"keepAlive": {}})

    def encode(self, event: Json) -> bytes:
        ((kind, payload),) = event.items()
        message_type = "exception" if kind.endswith("Exception") else "event"
        headers = b"".join(
            [
                _string_header(f":{message_type}-type", kind),
                _string_header(":content-type", "application/json"),
                _string_header(":message-type", message_type),
            ]
        )
        body = encode_json(payload)
        lengths = struct.pack(">II", _FRAME_OVERHEAD + len(headers) + len(body), len(headers))
        return _with_checksum(_with_checksum(lengths) + headers + body)

    def decoder(self) -> Decoder:
        return _AwsEventDecoder()


class AwsChunkStream(AwsEventStream):
    """InvokeModel's stream, which wraps each of the model's own events in a `chunk`."""

    def encode(self, event: Json) -> bytes:
        is_error = next(iter(event), "").endswith("Exception")
        return super().encode(event if is_error else as_chunk(event))

    def decoder(self) -> Decoder:
        return _AwsChunkDecoder()


def as_chunk(event: Json) -> Json:
    return {"chunk": {"bytes": encode_json(event)}}


def _string_header(name: str, value: str) -> bytes:
    text = value.encode()
    return bytes([len(name)]) + name.encode() + struct.pack(">BH", _STRING_HEADER, len(text)) + text


def _with_checksum(data: bytes) -> bytes:
    return data + struct.pack(">I", zlib.crc32(data))


class _AwsEventDecoder:
    def __init__(self) -> None:
        from botocore import eventstream  # only Bedrock's users have it

        self.done = False
        self._buffer = eventstream.EventStreamBuffer()
        self._damage = (eventstream.ParserError, struct.error, LookupError, UnicodeError)

    def feed(self, piece: bytes) -> list[Json]:
        self._buffer.add_data(piece)
        try:
            return [_aws_event(message.headers, message.payload) for message in self._buffer]
        except self._damage:
            raise UnreadableReply("the stream can't be read: it is not an AWS event stream") from None


class _AwsChunkDecoder(_AwsEventDecoder):
    def feed(self, piece: bytes) -> list[Json]:
        with parsing("stream"):
            return [
                _decode_event(base64.b64decode(event["chunk"]["bytes"])) if "chunk" in event else event
                for event in super().feed(piece)
            ]


def _aws_event(headers: dict[str, str], payload: bytes) -> Json:
    if headers[":message-type"] == "error":  # an error that the API's model doesn't list has no payload
        return {"internalServerException": {"message": headers.get(":error-message", "")}}
    event = _decode_event(payload)
    event.pop("p", None)  # padding
    return {headers.get(":exception-type") or headers[":event-type"]: event}


DATA_EVENTS = ServerSentEvents(named=False)  # chat completions
NAMED_EVENTS = ServerSentEvents(named=True)  # Responses
ANTHROPIC_EVENTS = ServerSentEvents(named=True, keep_alive=NAMED_EVENTS.encode({"type": "ping"}))
AWS_CHUNKS = AwsChunkStream()
AWS_EVENTS = AwsEventStream()
