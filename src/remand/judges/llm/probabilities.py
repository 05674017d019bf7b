"""Refining a written score with the probabilities of the scores that the model might have written."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Mapping

from remand.checks.base import DEFAULT_THRESHOLD
from remand.providers.base import Completion, Token


def refined_score(reply: Completion, name: str, written: int, doubt: float = 1) -> int:
    """The written score, moved towards the line between pass and fail by as much as the model hesitated.

    Models write a few round scores, which tie. A plain average would break the ties too, but it would
    fail a case that the model passes with odds of two to one. `doubt` multiplies the odds of failing.
    """
    pattern = rf'"{re.escape(name)}"\s*:\s*(?:\{{\s*"score"\s*:\s*)?(\d+)'
    places = list(re.finditer(pattern, reply.text)) if reply.tokens else []
    if len(places) != 1 or int(places[0][1]) != written:
        return written
    odds = _score_odds(*_token_at(reply, places[0].start(1)), written)
    passing = {score: odds[score] for score in odds if score >= DEFAULT_THRESHOLD}
    failing = {score: odds[score] * doubt for score in odds if score < DEFAULT_THRESHOLD}
    if not passing or not failing:
        return round(_mean(odds)) if odds else written
    for_pass, for_fail = sum(passing.values()), sum(failing.values())
    lead = (for_pass - for_fail) / (for_pass + for_fail)
    if lead > 0:
        return round(DEFAULT_THRESHOLD + lead * (_mean(passing) - DEFAULT_THRESHOLD))
    highest_failing = DEFAULT_THRESHOLD - 1
    return round(highest_failing + lead * (highest_failing - _mean(failing)))


def probability_of(word: str, reply: Completion, offset: int) -> float:
    """How likely the model was to start this word at that character of its reply."""
    token, start = _token_at(reply, offset)
    starts = {text[start:]: log_probability for text, log_probability in token.alternatives.items()}
    return sum(math.exp(min(own, 0)) for text, own in starts.items() if text and word.startswith(text))


def _token_at(reply: Completion, offset: int) -> tuple[Token, int]:
    """The token that holds this character, and the character's place in it."""
    for token in reply.tokens:
        if offset < len(token.text):
            break
        offset -= len(token.text)
    return token, offset


def _score_odds(token: Token, start: int, written: int) -> dict[int, float]:
    """The probability of each score that an alternative to the score's first token stands for."""
    before = token.text[:start].strip()
    starts: dict[str, float] = defaultdict(float)
    for text, log_probability in token.alternatives.items():
        digits = text.strip().removeprefix(before).strip()
        if re.fullmatch(r"[0-9]{1,3}", digits):
            starts[digits] += math.exp(min(log_probability, 0))
    # Some tokenizers write a number digit by digit. There "8" starts one of the eighties, and "1" starts
    # 100, since the prompt's scale has no step in the teens.
    digit_by_digit = all(len(digits) == 1 for digits in starts)
    odds: dict[int, float] = {}
    for digits, probability in starts.items():
        if digits == token.text[start:]:
            score = written
        elif not digit_by_digit:
            score = int(digits)
        else:
            score = 100 if digits == "1" else 10 * int(digits)
        if score <= 100 and probability > 0:
            odds[score] = odds.get(score, 0) + probability
    return odds if written in odds else {}


def _mean(odds: Mapping[int, float]) -> float:
    return sum(score * probability for score, probability in odds.items()) / sum(odds.values())
