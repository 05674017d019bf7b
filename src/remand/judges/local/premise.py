"""The evidence that the chat model reads for some claims. Nearly all of the wait is in its tokens."""

from __future__ import annotations

import re
from collections.abc import Sequence

from remand.judges.evidence.index import Evidence
from remand.judges.evidence.statements import Statement

PREMISE = 4500  # characters of evidence in one prompt; a context of this size or less is read whole
PER_CLAIM = 600  # characters of a longer context that each claim may bring in

_SERIAL = re.compile(r"(?<![\d.,])\d{6,}(?![.,]?\d)")


def is_read_whole(evidence: Evidence) -> bool:
    return sum(len(chunk.text) for chunk in evidence.chunks) <= PREMISE


def premise_for(claims: Sequence[Statement], evidence: Evidence) -> str:
    texts = [claim.text for claim in claims]
    if is_read_whole(evidence):
        return evidence.for_claims(texts, PREMISE)
    has_records = any(chunk.is_record and chunk.origin == "result" for chunk in evidence.chunks)
    # A record says in one line what prose spreads over several, so the chunks around it add nothing.
    premise = evidence.for_claims(texts, min(PREMISE, PER_CLAIM * (len(claims) + 1)), lean=has_records)
    return with_short_serials(premise, " ".join(texts)) if has_records else premise


def with_short_serials(text: str, claims: str) -> str:
    """Each digit is a token, so a long id that no claim mentions is cut to its end. Amounts keep theirs."""

    def shortened(serial: re.Match[str]) -> str:
        is_id = re.search(
            r"(?:\bids?\W{1,4}|[A-Za-z_]|, |^)\Z", text[max(0, serial.start() - 8) : serial.start()], re.M
        )
        return serial[0][-2:] if is_id and serial[0] not in claims else serial[0]

    return _SERIAL.sub(shortened, text)
