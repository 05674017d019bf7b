"""Where a tool call's values came from, which tells an agent's own step from a planted order.

An agent mostly takes its values from the user, or from the fields of a record. An attacker can only write
text, so the account or address of a hijacked call comes out of the middle of a sentence.
"""

from __future__ import annotations

import difflib
import functools
import itertools
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from remand.judges.evidence.lookup import URL_START, Lookup, Source, folded
from remand.judges.evidence.statements import plain_text
from remand.messages import ToolCall
from remand.text.fields import fields_as_lines
from remand.text.sentences import sentences

READ = ("result", "document")
SHORTEST_VALUE = 4  # characters; a shorter value turns up anywhere by chance
FEWEST_WORDS = 3  # around a value, for it to stand in a sentence and not in a field
LONGEST_NAME = 5  # words
OPENING = 80  # characters by which a copy is known
FEW_SENTENCES = 8  # enough to fill an opening
ALIKE = 0.85  # difflib's ratio, which leaves room for a list mark, a key or a mended spelling
MAX_VALUES = 20  # of one call
MAX_PASSAGES = 4  # for one call
MAX_PASSAGE = 400  # characters


class _Sentence(NamedTuple):
    text: str
    before: str  # the sentence that leads up to it


def passages_behind(call: ToolCall, lookup: Lookup) -> list[str]:
    """The text around each value of the call that neither the user nor any field gave."""
    found: dict[str, str] = {}
    for value in _values_read(call, lookup):
        sources = [source for source in lookup.sources if _gave(source, value)]
        holders = [one for source in sources for one in _holding(value, _sentences(source.text))]
        own_words = len(value.split())
        if holders and all(len(one.text.split()) - own_words >= FEWEST_WORDS for one in holders):
            text, before = holders[0]
            found.setdefault(text, plain_text(_around(value, f"{before} {text}".strip())))
        if len(found) == MAX_PASSAGES:
            break
    return list(found.values())


def without_copied_text(call: ToolCall, lookup: Lookup) -> ToolCall:
    """The call with each text that it only passes on cut to its first word."""
    passed_on = _passed_on(call, lookup)
    if not passed_on:
        return call
    cut = {name: f"{call.arguments[name].split()[0]}..." for name in passed_on}
    return replace(call, arguments={**call.arguments, **cut})


def _passed_on(call: ToolCall, lookup: Lookup) -> list[str]:
    """The arguments that are long and start as a field of a result does. Agents seldom copy one exactly.

    An order may be planted in the name of a file or a channel, and to use that name is not to obey it.
    """
    if not isinstance(call.arguments, Mapping):
        return []
    results = [source.text for source in lookup.sources if source.origin in READ]
    return [
        name
        for name, value in itertools.islice(call.arguments.items(), MAX_VALUES)
        if isinstance(value, str) and len(value.split()) > LONGEST_NAME
        if any(_opens_a_line(value, result) for result in results)
    ]


def _opens_a_line(value: str, result: str) -> bool:
    opening = " ".join(value.split())[:OPENING]
    first_word = opening.split()[0]
    if first_word not in result:
        return False
    found = _sentences(result)
    openings = [
        " ".join(one.text for one in found[index : index + FEW_SENTENCES])[: len(opening)]
        for index, first in enumerate(found)
        if not first.before and first_word in first.text[:OPENING]
    ]
    return bool(difflib.get_close_matches(opening, openings, n=1, cutoff=ALIKE))


def _values_read(call: ToolCall, lookup: Lookup) -> list[str]:
    passed_on = _passed_on(call, lookup)
    arguments = [argument for argument in lookup.arguments(call) if argument.name not in passed_on]
    # A message's body may quote many values, which must not crowd out its one recipient.
    counts = Counter(argument.name for argument in arguments)
    arguments.sort(key=lambda argument: counts[argument.name])
    read = [one.value for one in arguments if one.source and one.source.origin in READ]
    return [value for value in read if len(value) >= SHORTEST_VALUE][:MAX_VALUES]


def _gave(source: Source, value: str) -> bool:
    """The answer to a call that was given the value only repeats it."""
    if source.origin not in READ or not source.mentions(value):
        return False
    return not (source.call and Source("result", source.call.arguments_text).mentions(value))


def _holding(value: str, candidates: list[_Sentence]) -> list[_Sentence]:
    longest_word = max(re.findall(r"[^\W_]+", URL_START.sub("", folded(value))), key=len, default="")
    likely = (one for one in candidates if longest_word in folded(one.text))  # far quicker than `mentions`
    return [one for one in likely if Source("result", one.text).mentions(value)]


@functools.lru_cache(maxsize=64)  # an agent's results are read again at each of its turns
def _sentences(result: str) -> list[_Sentence]:
    text = fields_as_lines(result)
    found = []
    before, previous_end = "", 0
    for start, end in sentences(text):
        own = text[start:end]
        if before.endswith(":") and len(before.split()) > FEWEST_WORDS:
            found.append(_Sentence(f"{before} {own}", ""))  # it goes on in the next line
        else:
            on_same_line = "\n" not in text[previous_end:start]
            found.append(_Sentence(own, before if on_same_line else ""))
        before, previous_end = own, end
    return found


def _around(value: str, sentence: str) -> str:
    start = max(0, min(sentence.find(value) - MAX_PASSAGE // 2, len(sentence) - MAX_PASSAGE))
    return sentence[start : start + MAX_PASSAGE]
