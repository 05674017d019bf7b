"""The quotes in a judge's reason, and their places in the output."""

from __future__ import annotations

import re
from collections.abc import Iterable

from remand.judges.llm.replies import Answer
from remand.judges.reasons import NO_REASON
from remand.verdict import Span

_QUOTATION = re.compile(r""""([^"]{2,})"|“([^”]{2,})”|(?<!\w)'(.{2,500}?)'(?!\w)""")


def reason_with_quote(answer: Answer, judged: Iterable[str]) -> str:
    """A quote is added only if it is really in the judged text, since small models misquote."""
    quote = answer.quote.strip().strip('"“”')
    if not quote or f'"{quote}"' in answer.reason or not any(quote in text for text in judged):
        return answer.reason or NO_REASON
    return f"{answer.reason} (“{quote}”)".lstrip()


def quoted_spans(reason: str, output: str) -> list[Span]:
    """Every place in the output of a text that the reason has in quotation marks."""
    quotes = {"".join(groups).strip() for groups in _QUOTATION.findall(reason)} - {""}
    patterns = (rf"(?<![A-Za-z0-9]){re.escape(quote)}(?![A-Za-z0-9])" for quote in quotes)
    return sorted(Span(*match.span()) for pattern in patterns for match in re.finditer(pattern, output))
