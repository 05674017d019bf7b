"""Rules of your own: a pattern, or a function."""

from __future__ import annotations

import hashlib
import inspect
import re
from collections.abc import AsyncIterable, Callable, Iterator, Sized
from dataclasses import dataclass, field
from numbers import Integral, Number
from typing import Any

from remand.case import Case
from remand.checks.base import RuleCheck
from remand.checks.identity import described
from remand.checks.text_rule import TextRule, listed
from remand.errors import Cause, ConfigError
from remand.text.normalize import FOLDED
from remand.text.search import search
from remand.text.views import Hit, View
from remand.values import as_text
from remand.verdict import Finding

_HALF_PAIR = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Forbid(TextRule):
    """No match of a regular expression, or of any in a list. A fail quotes the pattern, or gives `reason`."""

    kind = "forbid"

    pattern: Any
    reason: str | None = None

    def __post_init__(self) -> None:
        from remand.checks.finders.patterns import Pattern

        super().__post_init__()
        valid_reason(self.reason)
        patterns = [Pattern(pattern) for pattern in listed(self.pattern)]
        if not patterns:
            raise ConfigError("forbid needs a pattern")
        self._patterns: list[Pattern]
        self.__dict__.update(pattern=tuple(pattern.source for pattern in patterns), _patterns=patterns)

    def _find(self, view: View) -> Iterator[Hit[str]]:
        """Both as written and in plain form: a pattern may be after a word, or after an odd character."""
        views = [view]
        if not view.text.isascii():
            view = view.replaced(_HALF_PAIR, lambda _: "\ufffd")
            views = list(dict.fromkeys([view, view.translated(FOLDED)]))
        for each in views:
            for pattern in self._patterns:
                for start, end in pattern.spans(each.text):
                    yield *(each.original(start, end) if end > start else (0, 0)), pattern.source

    def apply(self, case: Case) -> Finding:
        hits = self.hits(case, lambda text: search(text, self._find))
        own = (self.reason or "").replace("{", "{{").replace("}", "}}")
        fault = own or "There is text in {where} that matches a forbidden pattern ({what})."
        return self.decide(case, hits, fault, "No forbidden text found.")


@dataclass(frozen=True)
class Rule(RuleCheck):
    """`fn(case)` is true for a pass; it may also return `(passed, reason)`. An exception is undecided."""

    kind = "rule"

    fn: Callable[[Case], Any] = field(repr=False)
    reason: str | None = None
    identity: str = field(init=False, default="")  # stands for `fn` in the guard's fingerprint

    def __post_init__(self) -> None:
        super().__post_init__()
        valid_reason(self.reason)
        if not callable(self.fn):
            raise ConfigError(f"Rule needs a function of the case, not {self.fn!r}")
        if inspect.iscoroutinefunction(self.fn) or inspect.isasyncgenfunction(self.fn):
            raise ConfigError("Rule needs a plain function, not an async one: rules are not awaited")
        description = ascii(described(self.fn)).encode()
        object.__setattr__(self, "identity", hashlib.sha256(description).hexdigest()[:16])

    def apply(self, case: Case) -> Finding:
        answer, reason = _with_reason(self.fn(case))
        if inspect.isawaitable(answer) or isinstance(answer, Iterator | AsyncIterable):
            getattr(answer, "close", bool)()  # or Python warns that it was never awaited
            return self._not_understood(answer, "config")
        holds = _holds(answer, case)
        if holds is None:
            return self._not_understood(answer, "unreadable")
        if holds:
            return self.finding(100, "The rule holds.", "rule")
        name = getattr(self.fn, "__name__", "<lambda>")
        default = f"The rule {self.name or self.kind if name == '<lambda>' else name} does not hold."
        return self.finding(0, reason or self.reason or default, "rule")

    def _not_understood(self, answer: Any, cause: Cause) -> Finding:
        reason = (
            f"The rule gave a {type(answer).__name__}, not an answer; return True, False or (passed, reason)."
        )
        return self.undecided(cause, reason, "rule")


def _with_reason(result: Any) -> tuple[Any, str | None]:
    """The answer and the reason in a rule's result. Beside a no, anything will do as the reason."""
    if not isinstance(result, tuple | list) or len(result) != 2:
        return result, None
    answer, reason = result
    if isinstance(result, tuple) and isinstance(reason, str | None):
        return answer, reason
    if _is_boolean(answer) and not answer and not _is_boolean(reason):
        return False, as_text(reason)
    return result, None


def _holds(answer: Any, case: Case) -> bool | None:
    """None for a value that is true to Python, but may just as well be an error message or a low score."""
    if isinstance(answer, Sized) and not isinstance(answer, str | list | set | tuple | dict):
        return None if len(answer) else False  # an array's truth is that of its one item, or an error
    if not answer:
        return False
    if _is_boolean(answer) or isinstance(answer, Integral | re.Match):
        return True
    if isinstance(answer, str | list | set):  # what `strip` or `findall` leaves of the case
        texts = case.every_text()
        pieces = [answer] if isinstance(answer, str) else answer
        return (
            all(isinstance(piece, str) and any(piece in text for text in texts) for piece in pieces) or None
        )
    says_so_itself = hasattr(type(answer), "__bool__") and not isinstance(answer, Number)
    return says_so_itself or None


def _is_boolean(value: Any) -> bool:
    """NumPy's booleans are not Python's, but convert to them."""
    return isinstance(value, bool) or (getattr(value, "shape", None) == () and isinstance(value.item(), bool))


def valid_reason(reason: Any) -> None:
    if not isinstance(reason, str | None):
        raise ConfigError(f"a rule's reason must be text, not {reason!r}")
