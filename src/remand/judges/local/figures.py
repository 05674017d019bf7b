"""Weighing a value that the lookup could not find, beside the evidence's nearest values."""

from __future__ import annotations

import re

from remand.judges.evidence.facts import Facts
from remand.judges.evidence.lookup import Found
from remand.judges.evidence.statements import Statement, plain_text, shortened
from remand.judges.local.conversation import call_line, dialogue
from remand.judges.local.heads import Reading, reading
from remand.judges.local.models import Models
from remand.messages import ToolCall

INVENTED = -6.0  # the log-odds of a value that can't be right, which give a score of 0
PER_DIGIT = -0.6  # log-odds; see `prior`
PASSAGES = 500  # characters of evidence
MAX_VALUE = 80

FIGURE = (
    'Evidence:\n{passages}\n\n{before}Claim: "{claim}"{nearest}\n\n'
    'Is "{value}" in the claim right, going by the evidence?'
)
NEAREST = "\n(Nearest in the evidence: {})"
ARGUMENT = (
    "{before}{passages}Tool call: {call}{nearest}\n\n"
    'Does "{argument}": {value} follow from the above, or is it only a technical setting?'
)


def in_statement(one: Found, part: Statement, fault: str, facts: Facts, models: Models) -> Reading:
    state = models.read([figure_prompt(one, part, facts)])[0]
    return reading("figure", [state], fault, part).shifted(prior(one))


def prior(one: Found) -> float:
    """The log-odds to add for a value, since the head is fitted on as many true values as false ones.

    A round figure may restate words, as "20%" does "a fifth". An exact one is then seldom right.
    """
    if one.standing != "unmatched":
        return 0.0
    digits = re.sub(r"\D", "", one.value.text).strip("0")
    return PER_DIGIT * min(max(len(digits), 1), 6)


def in_call(one: Found, call: ToolCall, facts: Facts, models: Models | None) -> Reading | None:
    """Without `models` there is nobody to weigh it, so it fails unless it may well be right."""
    fault = f"In the call of {call.name}, {one.value.argument} is {one.value.text}, which nobody gave."
    if one.standing == "invented" or (models is None and one.standing == "unmatched"):
        return Reading(INVENTED, fault)
    if models is None:
        return None
    return reading("argument", [models.read([argument_prompt(one, call, facts)])[0]], fault)


def figure_prompt(one: Found, part: Statement, facts: Facts) -> str:
    return FIGURE.format(
        passages=facts.evidence.for_claims([part.text, *one.nearest[:1]], PASSAGES),
        before=dialogue(facts.case, 200),
        claim=part.text,
        nearest=_nearest(one),
        value=_shown(one.value.text + one.value.unit_text),
    )


def argument_prompt(one: Found, call: ToolCall, facts: Facts) -> str:
    line = call_line(call, 300)
    passages = facts.evidence.for_claims([line, *one.nearest[:1]], PASSAGES)
    before = dialogue(facts.case, 300)
    others = [
        text for text in passages.splitlines() if text.removeprefix('The user said: "')[:-1] not in before
    ]
    return ARGUMENT.format(
        before=before,
        passages="".join(f"{text}\n" for text in others),
        call=line,
        nearest=_nearest(one),
        argument=_shown(one.value.argument or ""),
        value=_shown(one.value.text),
    )


def _nearest(one: Found) -> str:
    return NEAREST.format("; ".join(map(_shown, one.nearest))) if one.nearest else ""


def _shown(text: str) -> str:
    return plain_text(shortened(text, MAX_VALUE))
