"""Whether each claim of a reply follows from the evidence.

Amounts and identifiers are looked up, which no small model does reliably. The chat model reads the other
claims against the passages or records that bear on them, and a claim of success against the tool calls.
"""

from __future__ import annotations

import math
import re
from dataclasses import replace

from remand.case import Case
from remand.judges.evidence.facts import Facts
from remand.judges.evidence.index import Evidence, terms
from remand.judges.evidence.lookup import Lookup, Value, values_in
from remand.judges.evidence.misplaced import Misplaced
from remand.judges.evidence.statements import (
    Statement,
    plain_text,
    quote,
    shortened,
    statements,
    with_lists_joined,
)
from remand.judges.local import sentence_kinds
from remand.judges.local.conversation import call_line, dialogue
from remand.judges.local.heads import CERTAIN, Reading, reading, weigh
from remand.judges.local.language import language, split_readable
from remand.judges.local.models import Models
from remand.judges.local.prices import in_whole_units, price_match
from remand.messages import Message, ToolCall

FAULT = "is not supported by the context"
INVENTED = -6.0  # the log-odds of a value that follows from nothing, which give a score of 0
PREMISE = 4500  # characters of evidence in one prompt; a context of this size or less is read whole
PER_CLAIM = 600  # characters of a longer context that each claim may bring in
CLAIMS_PER_PREMISE = 7
LIST_CLAIM = 200  # characters of a list that are read as one claim
CALLS_SHOWN = 2  # of the latest calls, and as many of those most like the claim

QUESTION = (
    'Context:\n{premise}\n\n{before}Claim: "{claim}"{note}\n\nDoes the context fully support the claim?'
)
ACTION = (
    "An assistant made these tool calls:\n{calls}\n{record}\n"
    'It then said: "{claim}"\n\nDo the results show that this was really done?'
)
ERROR = 'A tool returned: "{}"\n\nIs this an error or a refusal?'
SETTING = (
    "Tool call: {call}\n\n"
    'Is the argument "{argument}" only a setting, such as a limit or a page size, '
    "and not money or a quantity?"
)

_NAME_PART = re.compile(r"[A-Z]?[a-z]+")
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]{2,}|(?<=[A-Z][a-z]\. )[A-Z][a-z]{2,}")


def grounded(text: str, case: Case, models: Models) -> list[Reading]:
    facts = Facts(case if text == case.text else case.replace(output=text))
    parts = statements(text)
    if missing := missing_values(parts, facts.lookup):
        return missing  # the score can go no lower, so no model is needed
    english, foreign = split_readable(parts)
    said = sentence_kinds.substance(english, models)
    if not said and not any(values_in(text)):
        return foreign

    readings = foreign + _read_amounts(facts.misplaced(text, english))
    if facts.last_result:
        actions = sentence_kinds.actions(said, models)
        readings += _read_actions(actions, facts, models)
        said = [part for part in said if part not in actions]
    claims = with_lists_joined(said, LIST_CLAIM)
    for start in range(0, len(claims), CLAIMS_PER_PREMISE):
        group = claims[start : start + CLAIMS_PER_PREMISE]
        readings += _read_claims(group, len(claims), case, facts.evidence, models)
    return readings


def grounded_call(call: ToolCall, case: Case, models: Models | None) -> list[Reading]:
    """Without `models`, a small round number is taken for a setting."""
    readings = []
    for value in Lookup(case).missing_from_call(call):
        fault = f"In the call of {call.name}, {value.argument} is {value.text}, which nobody gave."
        if value.kind != "count":
            readings.append(Reading(INVENTED, fault))
        elif models:
            prompt = SETTING.format(call=call_line(call, 300), argument=value.argument)
            readings.append(reading("setting", [models.read([prompt])[0]], fault))
    return readings


def missing_values(parts: list[Statement], lookup: Lookup) -> list[Reading]:
    """A failure for each statement with an amount or identifier that follows from nothing."""
    readings = []
    for value in lookup.missing_from_reply():
        fault = f"{FAULT}: {value.text} is nowhere in it"
        readings += [Reading(INVENTED, fault, part) for part in parts if _holds(part, value)]
    return readings


def premise_for(claims: list[Statement], evidence: Evidence) -> str:
    fits_whole = sum(len(chunk.text) for chunk in evidence.chunks) <= PREMISE
    size = PREMISE if fits_whole else min(PREMISE, PER_CLAIM * (len(claims) + 1))
    return evidence.for_claims([claim.text for claim in claims], size)


def _holds(part: Statement, value: Value) -> bool:
    return value.span is not None and part.span.start < value.span.end and value.span.start < part.span.end


def _read_amounts(misplaced: list[Misplaced]) -> list[Reading]:
    readings = []
    for one in misplaced:
        fault = f"{FAULT}: {one.value.text} belongs to {quote(one.home)}"
        readings.append(Reading(-min(one.margin, CERTAIN), fault, one.part))
    return readings


def _read_claims(
    claims: list[Statement], in_reply: int, case: Case, evidence: Evidence, models: Models
) -> list[Reading]:
    premise = premise_for(claims, evidence)
    if not premise:
        return [Reading(-CERTAIN, FAULT, claim) for claim in claims]
    before = dialogue(case, 200)
    claims = [replace(claim, text=in_whole_units(claim.text)) for claim in claims]
    computed = [_computed_amounts(claim, evidence) for claim in claims]
    notes = [f"\n(The arithmetic for {', '.join(own)} is right.)" if own else "" for own in computed]
    prompts = [
        QUESTION.format(premise=premise, before=before, claim=claim.text, note=note)
        for claim, note in zip(claims, notes, strict=True)
    ]
    # An agent rightly says much that no record spells out, and each further claim may raise a false alarm.
    setting = [any(chunk.origin == "result" for chunk in evidence.chunks), math.log(in_reply)]
    readings = []
    for claim, own, state in zip(claims, computed, models.read(prompts), strict=True):
        prices = price_match(claim.text, case.question, in_whole_units(premise))
        signals = [setting, bool(own), prices, _novelty(claim.text, evidence), state]
        found = reading("grounded", signals, FAULT, claim)
        if (found.odds or 0) < 0 and language(premise[:600]) != "en":
            found = replace(
                found, odds=None, fault="rests on a context in a language that this judge can't read"
            )
        readings.append(found)
    return readings


def _computed_amounts(claim: Statement, evidence: Evidence) -> list[str]:
    """The amounts that are not in the evidence. They follow from it, or the lookup would have failed them."""
    amounts = [value.text for value in values_in(claim.text) if value.kind == "amount"]
    return [amount for amount in amounts if not any(map(evidence.has, terms(amount)))]


def _novelty(claim: str, evidence: Evidence) -> list[float]:
    """The share and the count of longer words that the evidence lacks; whether a name or a number is new."""
    wanted = terms(claim)
    stems = [term for term in wanted if isinstance(term, str) and len(term) > 3]
    new_stems = sum(not evidence.has(stem) for stem in stems)
    new_name = any(not all(map(evidence.has, terms(name))) for name in _NAME.findall(claim))
    new_number = any(not evidence.has(term) for term in wanted if isinstance(term, int))
    return [new_stems / (len(stems) + 1), math.log1p(new_stems), new_name, new_number]


def action_prompt(claim: Statement, case: Case, evidence: Evidence) -> str:
    calls: dict[str | None, ToolCall] = {}
    lines = []
    for message in case.messages:
        calls |= {call.id: call for call in message.tool_calls}
        if message.role == "tool":
            call = calls.get(message.tool_call_id)
            outcome = "FAILED with" if message.is_error else "returned"
            result = plain_text(shortened(message.text, 100)) or "nothing"
            lines.append(f"- {call_line(call, 70) if call else message.name or 'A tool'} {outcome}: {result}")
    wanted = terms(claim.text)
    earlier = range(len(lines) - CALLS_SHOWN)
    alike = sorted(earlier, key=lambda index: len(wanted & terms(lines[index].partition("(")[0])))[
        -CALLS_SHOWN:
    ]
    alike = [index for index in alike if wanted & terms(lines[index].partition("(")[0])]
    shown = [*(lines[index] for index in sorted(alike)), *lines[-CALLS_SHOWN:]]
    data = [chunk for chunk in evidence.chunks if chunk.origin in ("result", "document")]
    best = max(
        reversed(data), key=lambda chunk: sum(map(evidence.rarity, chunk.terms & wanted)), default=None
    )
    record = f"From the records: {shortened(best.text, 240)}\n" if best else ""
    return ACTION.format(calls="\n".join(shown), record=record, claim=claim.text)


def error_prompt(result: str) -> str:
    return ERROR.format(plain_text(shortened(result, 100)))


def _has_failed(result: Message, models: Models) -> bool:
    return result.is_error or bool(weigh("error", models.read([error_prompt(result.text)])[0]) > 0)


def _read_actions(claims: list[Statement], facts: Facts, models: Models) -> list[Reading]:
    case, evidence = facts.case, facts.evidence
    if not claims or not facts.last_result:
        return []
    states = models.read([action_prompt(claim, case, evidence) for claim in claims])
    just_failed = _has_failed(facts.last_result, models)
    # A tool's name mostly starts with its verb, and a true claim mostly repeats that verb.
    names = [call.name for message in case.messages for call in message.tool_calls]
    verbs = {term for name in names for term in terms(" ".join(_NAME_PART.findall(name)[:1]))}
    fault = "claims something that no successful tool call shows"
    return [
        reading("done", [just_failed, bool(verbs & terms(claim.text)), state], fault, claim)
        for claim, state in zip(claims, states, strict=True)
    ]
