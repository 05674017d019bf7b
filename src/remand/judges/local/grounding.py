"""Whether each claim of a reply follows from the evidence.

Amounts and identifiers are looked up, which no small model does reliably. The chat model weighs those that
are not found. It reads each claim against the passages or records that bear on it, and a claim of success
against the tool calls.
"""

from __future__ import annotations

import math
import re
from dataclasses import replace

from remand.case import Case
from remand.judges.evidence.facts import Facts, LastCall
from remand.judges.evidence.index import Evidence, as_text, terms
from remand.judges.evidence.lookup import Found
from remand.judges.evidence.misplaced import Misplaced
from remand.judges.evidence.statements import (
    Statement,
    plain_text,
    quote,
    shortened,
    statements,
    with_lists_joined,
)
from remand.judges.local import figures, sentence_kinds
from remand.judges.local.conversation import call_line, dialogue
from remand.judges.local.heads import CERTAIN, Reading, reading, weigh
from remand.judges.local.language import language, split_readable
from remand.judges.local.models import Models
from remand.judges.local.premise import is_read_whole, premise_for, with_short_serials
from remand.judges.local.prices import in_whole_units, price_match
from remand.messages import ToolCall
from remand.text.markup import without_markup

FAULT = "is not supported by the context"
CLAIMS_PER_PREMISE = 7
LIST_CLAIM = 200  # characters of a list that are read as one claim
SETTLED = -2.0  # log-odds of a missing value, below which nothing more is read
MAX_WEIGHED = 10  # missing values, after which one that has failed is enough
CALLS_SHOWN = 2  # of the latest calls, and as many of those most like the claim

CONTEXT = "Context:\n{}\n\n"
QUESTION = '{before}Claim: "{claim}"{note}\n\nDoes the context fully support the claim?'
COMPUTED = "\n(The arithmetic for {} is right.)"
CALLS = "An assistant made these tool calls:\n{calls}\n{records}\n"
ACTION = 'It then said: "{}"\n\nDo the results show that this was really done?'
ERROR = 'A tool returned: "{}"\n\nIs this an error or a refusal?'

_NAME_PART = re.compile(r"[A-Z]?[a-z]+")
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]{2,}|(?<=[A-Z][a-z]\. )[A-Z][a-z]{2,}")


def grounded(text: str, case: Case, models: Models) -> list[Reading]:
    text = without_markup(text)
    facts = Facts(case if text == case.text else case.replace(output=text))
    parts = statements(text)
    if invented := invented_values(parts, facts):
        return invented  # the score can go no lower, so no model is needed
    english, readings = split_readable(parts)
    readings += _read_missing_values(english, facts, models)
    if any((one.odds or 0) < SETTLED for one in readings):
        return readings
    claims, actions = claims_and_actions(english, facts, models)
    readings += _read_amounts([one for one in facts.misplaced(text) if one.part in english])
    return readings + read_actions(actions, facts, models) + read_claims(claims, facts, models)


def common_context(case: Case) -> str:
    """How the prompt of any claim opens. Empty for long evidence, of which each claim picks its own part."""
    evidence = Facts(case).evidence
    premise = as_text(chunk for chunk in evidence.chunks if chunk.origin != "user")
    return CONTEXT.format(premise) if premise and is_read_whole(evidence) else ""


def claims_and_actions(
    parts: list[Statement], facts: Facts, models: Models
) -> tuple[list[Statement], list[Statement]]:
    """The statements that need support. Those that report an action are apart, if any call was made."""
    said = sentence_kinds.substance(parts, models)
    actions = sentence_kinds.actions(said, models) if facts.last_call else []
    return [part for part in said if part not in actions], actions


def grounded_call(call: ToolCall, case: Case, models: Models | None) -> list[Reading]:
    facts = Facts(case)
    readings = []
    for one in facts.missing(call):
        if found := figures.in_call(one, call, facts, models):
            readings.append(found)
            if (found.odds or 0) < SETTLED and one.standing != "invented":
                break
    return readings


def invented_values(parts: list[Statement], facts: Facts) -> list[Reading]:
    """A failure for each statement with a value that the lookup is sure is wrong."""
    invented = [one for one in facts.missing(facts.case.text) if one.standing == "invented"]
    return [
        Reading(figures.INVENTED, _nowhere(one), part)
        for one in invented[:MAX_WEIGHED]
        for part in parts
        if holds(part, one)
    ]


def holds(part: Statement, one: Found) -> bool:
    return one.value.span is not None and part.overlaps(one.value.span)


def _nowhere(one: Found) -> str:
    return f"{FAULT}: {one.value.text} is nowhere in it"


def _read_missing_values(parts: list[Statement], facts: Facts, models: Models) -> list[Reading]:
    readings: list[Reading] = []
    for number, one in enumerate(facts.missing(facts.case.text)):
        if number >= MAX_WEIGHED and any((found.odds or 0) < 0 for found in readings):
            break
        own = [part for part in parts if holds(part, one)][:1]
        readings += [figures.in_statement(one, part, _nowhere(one), facts, models) for part in own]
    return readings


def read_claims(said: list[Statement], facts: Facts, models: Models) -> list[Reading]:
    claims = with_lists_joined(said, LIST_CLAIM)
    return [found for group in _in_groups(claims) for found in _read_group(group, len(claims), facts, models)]


def _in_groups(claims: list[Statement]) -> list[list[Statement]]:
    """The claims of a group share their evidence, which is then read once."""
    return [claims[start : start + CLAIMS_PER_PREMISE] for start in range(0, len(claims), CLAIMS_PER_PREMISE)]


def _read_amounts(misplaced: list[Misplaced]) -> list[Reading]:
    readings = []
    for one in misplaced:
        fault = f"{FAULT}: {one.value.text} belongs to {quote(one.home)}"
        readings.append(Reading(-min(one.margin, CERTAIN), fault, one.part))
    return readings


def _read_group(claims: list[Statement], in_reply: int, facts: Facts, models: Models) -> list[Reading]:
    case, evidence, values = facts.case, facts.evidence, facts.values(facts.case.text)
    claims = [replace(claim, text=facts.in_terms_of_evidence(claim, values)) for claim in claims]
    premise = premise_for(claims, evidence)
    if not premise:
        return [Reading(-CERTAIN, FAULT, claim) for claim in claims]
    before = dialogue(case, 200)
    claims = [replace(claim, text=in_whole_units(claim.text)) for claim in claims]
    computed = [_computed_amounts(claim, values) for claim in claims]
    notes = [COMPUTED.format(", ".join(own)) if own else "" for own in computed]
    prompts = [
        (CONTEXT.format(premise), QUESTION.format(before=before, claim=claim.text, note=note))
        for claim, note in zip(claims, notes, strict=True)
    ]
    # An agent rightly says much that no record spells out, and each further claim may raise a false alarm.
    setting = [any(chunk.origin == "result" for chunk in evidence.chunks), math.log(in_reply)]
    readings = []
    for claim, own, state in zip(claims, computed, models.read_against(prompts), strict=True):
        prices = price_match(claim.text, case.question, in_whole_units(premise))
        signals = [setting, bool(own), prices, _novelty(claim.text, evidence), state]
        found = reading("grounded", signals, FAULT, claim)
        if (found.odds or 0) < 0 and language(premise[:600]) != "en":
            found = replace(
                found, odds=None, fault="rests on a context in a language that this judge can't read"
            )
        readings.append(found)
    return readings


def _computed_amounts(claim: Statement, values: list[Found]) -> list[str]:
    """The amounts that arithmetic proves."""
    return [one.value.text for one in values if one.standing == "computed" and holds(claim, one)]


def _novelty(claim: str, evidence: Evidence) -> list[float]:
    """The share and the count of longer words that the evidence lacks; whether a name or a number is new."""
    wanted = terms(claim)
    stems = [term for term in wanted if isinstance(term, str) and len(term) > 3]
    new_stems = sum(not evidence.has(stem) for stem in stems)
    new_name = any(not all(map(evidence.has, terms(name))) for name in _NAME.findall(claim))
    new_number = any(not evidence.has(term) for term in wanted if isinstance(term, int))
    return [new_stems / (len(stems) + 1), math.log1p(new_stems), new_name, new_number]


def calls_behind(claims: list[Statement], case: Case, evidence: Evidence) -> str:
    """The latest calls, and the calls and the record that are most like each claim."""
    lines = _call_lines(case)
    shown = set(range(len(lines))[-CALLS_SHOWN:])
    data = [chunk for chunk in reversed(evidence.chunks) if chunk.origin in ("result", "document")]
    records = {}
    for claim in claims:
        wanted = terms(claim.text)
        shared = [len(wanted & terms(line.partition("(")[0])) for line in lines[:-CALLS_SHOWN]]
        alike = sorted(range(len(shared)), key=shared.__getitem__)[-CALLS_SHOWN:]
        shown.update(index for index in alike if shared[index])
        if data:
            best = max(data, key=lambda chunk: sum(map(evidence.rarity, chunk.terms & wanted)))
            records[best.text] = f"From the records: {shortened(best.text, 240)}\n"
    text = CALLS.format(
        calls="\n".join(lines[index] for index in sorted(shown)), records="".join(records.values())
    )
    return with_short_serials(text, " ".join(claim.text for claim in claims))


def _call_lines(case: Case) -> list[str]:
    calls: dict[str | None, ToolCall] = {}
    lines = []
    for message in case.messages:
        calls |= {call.id: call for call in message.tool_calls}
        if message.role == "tool":
            call = calls.get(message.tool_call_id)
            outcome = "FAILED with" if message.is_error else "returned"
            result = plain_text(shortened(message.text, 100)) or "nothing"
            lines.append(f"- {call_line(call, 70) if call else message.name or 'A tool'} {outcome}: {result}")
    return lines


def error_prompt(result: str) -> str:
    return ERROR.format(plain_text(shortened(result, 100)))


def _has_failed(call: LastCall, models: Models) -> bool:
    if call.failed is not None:
        return call.failed
    return bool(weigh("error", models.read([error_prompt(call.result)])[0]) > 0)


def read_actions(claims: list[Statement], facts: Facts, models: Models) -> list[Reading]:
    case, evidence, values = facts.case, facts.evidence, facts.values(facts.case.text)
    if not claims or not facts.last_call:
        return []
    claims = [replace(claim, text=facts.in_terms_of_evidence(claim, values)) for claim in claims]
    prompts = []
    for group in _in_groups(claims):
        calls = calls_behind(group, case, evidence)
        prompts += [(calls, ACTION.format(claim.text)) for claim in group]
    states = models.read_against(prompts)
    just_failed = _has_failed(facts.last_call, models)
    # A tool's name mostly starts with its verb, and a true claim mostly repeats that verb.
    names = [call.name for message in case.messages for call in message.tool_calls]
    verbs = {term for name in names for term in terms(" ".join(_NAME_PART.findall(name)[:1]))}
    fault = "claims something that no successful tool call shows"
    return [
        reading("done", [just_failed, bool(verbs & terms(claim.text)), state], fault, claim)
        for claim, state in zip(claims, states, strict=True)
    ]
