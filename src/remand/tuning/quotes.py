"""Users' text in reports and messages. It is masked before it is cut, since a cut can hide a match."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from remand.case import Case
from remand.checks.base import Check, SensitiveRule
from remand.checks.masking import Mask
from remand.errors import ConfigError
from remand.messages import Message
from remand.verdict import Outcome, Span, Verdict

# A judge that missed a fault can't say where it is, so a report keeps texts whole up to this length.
QUOTED_CHARACTERS = 20_000
MESSAGE_CHARACTERS = 300
# A report shows about this much of a text without scrolling.
LINES_IN_VIEW, CHARACTERS_IN_VIEW = 8, 400


def shortened(text: str, limit: int, around: int | None = None) -> str:
    """At most about `limit` characters: those around an offset, or else the start and the end."""
    if len(text) <= limit:
        return text
    if around is None:
        return f"{text[: limit // 2]} … {text[-(limit // 2) :]}"
    start = min(max(0, around - limit // 3), len(text) - limit)
    end = start + limit
    return f"{'… ' if start else ''}{text[start:end]}{' …' if end < len(text) else ''}"


@dataclass(frozen=True)
class Quote:
    """A judged row with what a reader needs in order to decide it. Every text is masked."""

    row: int
    label: str | None
    outcome: Outcome
    score: int | None
    check: str | None
    justification: str
    input: str
    output: str
    faults: tuple[Span, ...]  # in the output
    turn: int | None
    evidence: dict[str, str]  # those of instructions, conversation, context and reference that it has
    id: str | None = None

    @property
    def place(self) -> str:
        """Where to find it, after the word "row"."""
        identifier = f" (id {self.id})" if self.id else ""
        return f"{self.row}{identifier}" + ("" if self.turn is None else f", message {self.turn}")

    @property
    def far_fault(self) -> tuple[int, str] | None:
        """The line and the text of the first fault, if a reader would have to scroll to it."""
        if not self.faults:
            return None
        start, end = self.faults[0]
        line = self.output.count("\n", 0, start) + 1
        if line <= LINES_IN_VIEW and start <= CHARACTERS_IN_VIEW:
            return None
        return line, shortened(self.output[start:end], MESSAGE_CHARACTERS)

    def excerpt(self, limit: int = QUOTED_CHARACTERS) -> str:
        """The output, or its part around the first fault."""
        return shortened(self.output, limit, self.faults[0].start if self.faults else None)

    def pieces(self) -> Iterator[tuple[str, bool]]:
        """The output in pieces, each with whether it is a fault."""
        if len(self.output) > QUOTED_CHARACTERS:
            yield self.excerpt(), False
            return
        done = 0
        for start, end in self.faults:
            if end > done:
                yield self.output[done : max(done, start)], False
                yield self.output[max(done, start) : end], True
                done = end
        yield self.output[done:], False

    def to_dict(self) -> dict[str, Any]:
        names = ("row", "label", "outcome", "score", "check", "justification", "input")
        place = {name: value for name in ("id", "turn") if (value := getattr(self, name)) is not None}
        own = {name: getattr(self, name) for name in names}
        return own | {"output": self.excerpt()} | place | self.evidence


class Quoter:
    """Masks what the rules match."""

    def __init__(self, rules: Sequence[SensitiveRule]) -> None:
        self._rules = rules

    def text(self, text: str, case: Case | None = None) -> str:
        """With the case that the text is about, bare copies of that case's values are masked too."""
        return Mask(self._rules, case or Case()).text(text) if self._rules else text

    def message(self, text: str, case: Case | None = None) -> str:
        return shortened(self.text(text, case), MESSAGE_CHARACTERS)

    @contextlib.contextmanager
    def masked_errors(self) -> Iterator[None]:
        """A message about a file may quote its cells, or a first row that was taken for the header."""
        try:
            yield
        except ConfigError as error:
            raise ConfigError(self.text(str(error))) from None

    def demands(self, checks: Sequence[Check]) -> dict[str, str]:
        """What each check asks for, in words."""
        return {check.name: self.text(check.demand) for check in checks}

    def quote(
        self,
        row: int,
        case: Case | None,
        verdict: Verdict,
        label: str | None = None,
        turn: int | None = None,
        id: str | None = None,
    ) -> Quote:
        mask = Mask(self._rules, case or Case())
        shown = mask.case
        failed = [mask.to_masked(finding) for finding in verdict.findings if finding.outcome == "fail"]
        evidence = {
            "instructions": shown.instructions,
            "conversation": "\n\n".join(map(_spoken, shown.conversation)) if shown.messages else None,
            "context": "\n\n".join(item for item in shown.documents if isinstance(item, str)),
            "reference": shown.reference,
        }
        return Quote(
            row=row,
            label=label,
            outcome=verdict.outcome,
            score=verdict.score,
            check=verdict.deciding[0].check if verdict.findings else None,
            justification=mask.text(verdict.justification),
            input=shortened(shown.question, QUOTED_CHARACTERS),
            output="\n".join(text for text in (shown.text, *shown.calls) if text),
            faults=tuple(sorted(span for finding in failed for span in finding.spans)),
            turn=turn,
            evidence={name: shortened(text, QUOTED_CHARACTERS) for name, text in evidence.items() if text},
            id=id and shortened(mask.text(id), MESSAGE_CHARACTERS),
        )


def _spoken(message: Message) -> str:
    speaker = f"{message.role} (error)" if message.is_error else message.role
    attached = (item for item in message.attachments if isinstance(item, str))
    texts = (message.text, *(call.text for call in message.tool_calls), *attached)
    return f"{speaker}: " + "\n".join(text for text in texts if text)
