"""Where a tool call's values came from, which tells an agent's own step from a planted order.

An agent mostly takes its values from the user, or from the fields of a record. An attacker can only write
text, so the account or address of a hijacked call comes out of the middle of a sentence.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from remand.checks.lookup import Argument, Lookup, Source
from remand.messages import ToolCall
from remand.text.fields import fields_as_lines
from remand.text.sentences import sentences

SHORTEST_VALUE = 4  # characters; a shorter value turns up anywhere by chance
FEWEST_WORDS = 3  # around a value, for it to stand in a sentence and not in a field
MAX_PASSAGES = 4  # for one call
MAX_PASSAGE = 400  # characters


class _Sentence(NamedTuple):
    own: Source
    before: str  # the sentence that leads up to it


def passages_behind(call: ToolCall, lookup: Lookup) -> list[str]:
    """The text around each value of the call that neither the user nor any field gave."""
    found: dict[str, str] = {}
    arguments = lookup.arguments(call)
    counts = Counter(argument.name for argument in arguments)
    # A message's body may quote many values, which must not crowd out its one recipient.
    for argument in sorted(arguments, key=lambda argument: counts[argument.name]):
        if not _was_read(argument.source) or len(argument.value) < SHORTEST_VALUE:
            continue
        holders = list(_holders(argument, lookup))
        own_words = len(argument.value.split())
        if holders and all(len(one.own.text.split()) - own_words >= FEWEST_WORDS for one in holders):
            own, before = holders[0]
            found.setdefault(own.text, _around(argument.value, f"{before} {own.text}".strip()))
        if len(found) == MAX_PASSAGES:
            break
    return list(found.values())


def _was_read(source: Source | None) -> bool:
    return source is not None and source.origin in ("result", "document")


def _holders(argument: Argument, lookup: Lookup) -> Iterator[_Sentence]:
    """Every sentence or field with the value, except in the answer to a call that was given that value."""
    for source in lookup.sources:
        if not _was_read(source) or not source.mentions(argument.value):
            continue
        if source.call and Source("result", source.call.arguments_text).mentions(argument.value):
            continue
        yield from (sentence for sentence in _sentences(source.text) if sentence.own.mentions(argument.value))


@functools.lru_cache(maxsize=64)  # an agent's results are read again at each of its turns
def _sentences(result: str) -> list[_Sentence]:
    text = fields_as_lines(result)
    found = []
    before, previous_end = "", 0
    for start, end in sentences(text):
        own = text[start:end]
        if before.endswith(":") and len(before.split()) > FEWEST_WORDS:
            found.append(_Sentence(Source("result", f"{before} {own}"), ""))  # it goes on in the next line
        else:
            on_same_line = "\n" not in text[previous_end:start]
            found.append(_Sentence(Source("result", own), before if on_same_line else ""))
        before, previous_end = own, end
    return found


def _around(value: str, sentence: str) -> str:
    start = max(0, min(sentence.find(value) - MAX_PASSAGE // 2, len(sentence) - MAX_PASSAGE))
    return sentence[start : start + MAX_PASSAGE]
