"""What a person must approve of a draft: which of its calls, its text, or the input."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from remand.case import Case
from remand.checks.base import Check
from remand.checks.require import Require
from remand.flow.check_list import narrowed
from remand.flow.draft import Draft
from remand.flow.judging import Judging
from remand.flow.masking import MASK_CHECK
from remand.messages import ToolCall
from remand.records.entry import CONVERSATION_TAG
from remand.runtime.recent import digest
from remand.tagging import tags
from remand.verdict import Verdict

MAX_CALLS_APART = 16  # in a turn with more, the calls are not judged one by one


@dataclass(frozen=True)
class Subject:
    """One thing to approve, as it would go on. `key` is the same whenever it is asked for again."""

    kind: Literal["call", "output", "input"]
    key: str
    text: str  # of a call, its arguments
    call: ToolCall | None = None
    position: int | None = None  # of a call in its turn
    same_call: str = ""  # a call's name and arguments, in one spelling


def subjects_of(draft: Draft, judging: Judging) -> list[Subject]:
    """All that the draft holds: the input, or else each call and then the text."""
    asker = _asker(judging)
    if draft.is_input:
        case = draft.case
        pictures = [image.data for part in ("input", "context") for image in case.images(part)]
        key = digest(*asker, "input", case.question, *case.evidence, *pictures)
        return [Subject("input", key.hex(), case.question)]
    real = judging.masking.placeholders.revealed(draft.case)
    subjects = []
    copies: Counter[str] = Counter()  # the same call twice in a turn needs two approvals
    for position, call in enumerate(real.own_calls):
        same = _in_one_spelling(call)
        copies[same] += 1
        key = digest(*asker, "call", same, str(copies[same]))
        subjects.append(Subject("call", key.hex(), call.arguments_text, call, position, same))
    key = digest(*asker, "output", real.text, *(image.data for image in real.images("output")))
    return [*subjects, Subject("output", key.hex(), real.text)]


def _asker(judging: Judging) -> list[str]:
    """The policy, the tenant and the conversation, which is known by its first message if it has no tag."""
    conversation = judging.conversation
    said = (each.text for each in conversation.case.conversation if each.role == "user" and each.text)
    first_message = "" if CONVERSATION_TAG in judging.tags else next(said, "")
    return [judging.checker.policy_name or "", *conversation.owner, first_message]


def _in_one_spelling(call: ToolCall) -> str:
    """A model that repeats a call may order its keys anew, or write 400.0 for 400."""

    def number(written: str) -> float:
        value = float(written)
        return int(value) if value.is_integer() else value

    return json.dumps(json.loads(call.text, parse_float=number), sort_keys=True)


async def at_fault(subjects: Sequence[Subject], draft: Draft, judging: Judging) -> list[Subject]:
    """Those of a draft's subjects for which it did not pass. All of them, where that can't be told."""
    if len(subjects) == 1:
        return list(subjects)
    open_names = {finding.check for finding in draft.verdict.findings if finding.outcome != "pass"}
    checks = [check for check in draft.checks if check.name in open_names]
    faulty: list[Subject] = []
    for check in checks:
        faulty += await _at_fault_under(check, subjects, draft, judging)
    if unaccounted := open_names - {check.name for check in checks}:
        # The other findings are those of a second guard, or the one on a call that holds a mask.
        faulty += subjects[:-1] if unaccounted == {MASK_CHECK} else _not_blank(subjects)
    return [subject for subject in subjects if subject in faulty] or _not_blank(subjects)


async def _at_fault_under(
    check: Check, subjects: Sequence[Subject], draft: Draft, judging: Judging
) -> list[Subject]:
    *calls, text = subjects
    if isinstance(check, Require):
        real = judging.masking.case_for_rule(check, draft.case)
        with tags(judging.tags):
            failing = set(map(id, check.failing_calls(real)))
        return [each for each, call in zip(calls, real.own_calls, strict=True) if id(call) in failing]
    read = [each for each in calls if each.call and "tools" in check.parts and check.reads_call(each.call)]
    if "output" in check.parts and check.applies(_only([text], draft.case)):
        read += _not_blank([text])
    if not read or len(read) > MAX_CALLS_APART:
        return read or calls
    if len(read) == 1:
        return read

    async def passes(some: Sequence[Subject]) -> Verdict:
        verdict = await judging.verdict(_only(some, draft.case), narrowed([check], ["output", "tools"]))
        draft.verdict = replace(draft.verdict, usage=draft.verdict.usage + verdict.usage)
        return verdict

    faulty = [each for each in read if not await passes([each])]
    rest = [each for each in read if each not in faulty]
    # Calls that pass one by one may fail together, as under a limit on their sum.
    return faulty if faulty and (len(rest) < 2 or await passes(rest)) else read


def _only(subjects: Sequence[Subject], case: Case) -> Case:
    has_text = any(each.kind == "output" for each in subjects)
    calls = [case.own_calls[each.position] for each in subjects if each.position is not None]
    return case.replace(output=case.output if has_text else "", tool_calls=calls)


def _not_blank(subjects: Sequence[Subject]) -> list[Subject]:
    return [each for each in subjects if each.kind != "output" or each.text.strip()]
