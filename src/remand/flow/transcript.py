"""What a stream has brought so far, and how much of it a new sentence is judged with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from remand.case import MAX_CHARACTERS, Case
from remand.checks.base import RuleCheck
from remand.errors import CaseError
from remand.text.sentences import sentence_ends

Chunk = str | Mapping[str, Any] | None  # text, a whole tool call, or nothing

TAIL = 500  # characters of released text that are judged again with each new sentence
MAX_ROW = 5000  # characters in a table's line
_LOOK_BACK = 24  # enough to see a sentence's end that began in earlier chunks


class Transcript:
    """What has arrived so far."""

    def __init__(self) -> None:
        self.sentences: list[str] = []
        self.tool_calls: list[Mapping[str, Any]] = []
        self._open: list[str] = []
        self._recent = ""
        self.size = 0

    def add(self, chunk: Chunk) -> bool:
        """True if the chunk finished a sentence."""
        if isinstance(chunk, Mapping):
            self.tool_calls.append(chunk)
        elif not isinstance(chunk, str | None):
            raise CaseError(
                f"a stream's chunks must be text, not {type(chunk).__name__}; for SDKs use guard.wrap"
            )
        if not chunk or not isinstance(chunk, str):
            return False
        self.size += len(chunk)
        if self.size > MAX_CHARACTERS:
            raise CaseError(f"the stream is past the limit of {MAX_CHARACTERS:,} characters")
        window, start, before = self._recent + chunk, len(self._recent), len(self.sentences)
        for end in sentence_ends(window, max(0, start - 6)):
            has_words = window[start:end].strip() or any(map(str.strip, self._open[-1:]))
            if end > start and has_words:
                self.sentences.append("".join([*self._open, window[start:end]]))
                self._open, start = [], end
        self._open.append(window[start:])
        self._recent = window[-_LOOK_BACK:]
        return len(self.sentences) > before

    @property
    def is_past_one_sentence(self) -> bool:
        more_follows = len(self.sentences) > 1 or any(self._open) or bool(self.tool_calls)
        return bool(self.sentences) and more_follows

    def case(self, evidence: Case) -> Case:
        return evidence.replace(output="".join([*self.sentences, *self._open]), tool_calls=self.tool_calls)


def tail_of(text: str, rules: Sequence[RuleCheck]) -> str:
    """The end of the released text, which the next sentences are judged with.

    Inside a table it starts with the header, since that may be all that says what a column holds.
    """
    if len(text) <= TAIL:
        return text
    start = _tail_start(text)
    line_start, line_end = text.rfind("\n", 0, start) + 1, text.find("\n", start)
    if 0 <= line_end - line_start <= MAX_ROW:
        for rule in rules:
            if header := rule.open_header(text[:line_end]):
                is_this_line = header == text[line_start:line_end]
                return text[line_start:] if is_this_line else f"{header}\n{text[line_start:]}"
    return text[start:]


def _tail_start(text: str) -> int:
    """Between sentences or, within a long one, between words: half a word could look like a name."""
    earliest = len(text) - TAIL
    after_sentence = next(sentence_ends(text, earliest), len(text))
    if after_sentence < len(text):
        return after_sentence
    return text.find(" ", earliest) + 1 or len(text)
