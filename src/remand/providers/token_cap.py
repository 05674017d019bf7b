"""How many tokens to let a model write.

A server takes the whole cap out of its window, and a vendor out of the quota, however short the reply is.
"""

from __future__ import annotations

from remand.apis.base import Json

ROOM_TO_REASON = 4096
CALLS_WITH_ROOM = 100  # after a reply that needed it
_AROUND_THE_JSON = 128  # a code fence, a line of prose, or the wrapping of a tool call
_FOR_A_SENTENCE = 200  # a long one, in a script that takes a token a letter
_FOR_A_NUMBER = 8


def fitting_cap(schema: Json | None) -> int:
    """A cap that any ordinary reply in this shape stays under."""
    return min(_AROUND_THE_JSON + _tokens(schema), ROOM_TO_REASON) if schema else ROOM_TO_REASON


def _tokens(schema: Json) -> int:
    if "properties" in schema:  # a name takes at most a token a byte
        return sum(len(name.encode()) + _tokens(shape) for name, shape in schema["properties"].items())
    return _FOR_A_NUMBER if schema.get("type") == "integer" else _FOR_A_SENTENCE


class TokenCap:
    """The cap of one model. A model that writes more than fits, as one that reasons does, gets room."""

    def __init__(self) -> None:
        self._calls_with_room = 0

    def for_reply(self, schema: Json | None) -> int:
        return ROOM_TO_REASON if self._calls_with_room > 0 else fitting_cap(schema)

    def note_reply(self, schema: Json | None, written: int, *, was_cut: bool) -> None:
        needed_room = was_cut or written > fitting_cap(schema)
        self._calls_with_room = CALLS_WITH_ROOM if needed_room else self._calls_with_room - 1
