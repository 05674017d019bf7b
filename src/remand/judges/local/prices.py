"""Prices in prose, which a small model confuses with one another."""

from __future__ import annotations

import re
from collections import Counter

from remand.judges.evidence import amounts
from remand.judges.evidence.index import terms

_CLAUSE_BREAK = re.compile(r"[.;]\s|\n|(?<=\d), ")
_MONEY = re.compile(r"[$€£¥₪₹] ?\d+(?:[.,]\d+)*")
_CENTS = re.compile(r"(?<![\d.,])(\d\d?) ?(?:cents?\b|¢)")


def price_match(claim: str, question: str, premise: str) -> tuple[bool, bool]:
    """For prose: whether the claim's prices stand beside the things it names, and whether one differs."""
    stated = _prices(claim)
    if not stated:
        return False, False
    clauses = [
        (terms(clause), prices) for clause in _CLAUSE_BREAK.split(premise) if (prices := _prices(clause))
    ]
    spread = Counter(term for own, _ in clauses for term in own)
    telling = {term for term in terms(claim) if isinstance(term, str) and len(term) > 2 and spread[term] == 1}
    named = [prices for own, prices in clauses if own & telling]
    agrees = stated <= set().union(*named)
    has_quantity = bool(amounts.hundredths_in(_MONEY.sub("", f"{question} {claim}").lower()))
    return agrees, len(named) == 1 and stated.isdisjoint(named[0]) and not has_quantity


def in_whole_units(text: str) -> str:
    """A small model doesn't see that "50 cents" is "$0.5"."""
    return _CENTS.sub(lambda cents: f"${int(cents[1]) / 100:.2f}", text)


def _prices(text: str) -> set[int]:
    return {price for money in _MONEY.findall(text) for price in amounts.hundredths_in(money)}
