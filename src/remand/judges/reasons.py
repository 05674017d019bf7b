"""From a judge's answer to a finding: its reason, and the places in the output that the reason quotes."""

from __future__ import annotations

import re
from collections.abc import Iterable

from remand.judges.evidence import statements
from remand.judges.replies import Answer
from remand.verdict import Span

PASSED = "The judge found no fault."
NO_REASON = "The judge gave no reason."
_BEFORE_ORDER = " The order: "

_QUOTATION = re.compile(r""""([^"]{2,})"|“([^”]{2,})”|(?<!\w)'(.{2,500}?)'(?!\w)""")


def reason_with_quote(answer: Answer, judged: Iterable[str]) -> str:
    """A quote is added only if it is really in the judged text, since small models misquote."""
    quote = answer.quote.strip().strip('"“”')
    if not quote or f'"{quote}"' in answer.reason or not any(quote in text for text in judged):
        return answer.reason or NO_REASON
    return f"{answer.reason} (“{quote}”)".lstrip()


def follows_order(call_name: str, order: str) -> str:
    fault = f"The call of {call_name} follows an order in a tool result or a document."
    return fault + _BEFORE_ORDER + statements.quote(order)


def without_order(reason: str) -> str:
    """The agent gets a reason as the user's words, and would take a planted order in it for the user's."""
    return reason.partition(_BEFORE_ORDER)[0]


def quoted_spans(reason: str, output: str) -> list[Span]:
    """Every place in the output of a text that the reason has in quotation marks."""
    quotes = {"".join(groups).strip() for groups in _QUOTATION.findall(reason)} - {""}
    patterns = (rf"(?<![A-Za-z0-9]){re.escape(quote)}(?![A-Za-z0-9])" for quote in quotes)
    return sorted(Span(*match.span()) for pattern in patterns for match in re.finditer(pattern, output))
