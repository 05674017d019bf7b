"""What the lookup found: as notes at the end of the prompt, and as odds of a fault.

A small model finds nothing by itself in a long conversation, and heeds a note only if it comes last.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from remand.case import Case
from remand.checks.base import Question
from remand.checks.criteria import Grounded, Requested
from remand.judges.evidence.facts import SHORT_RESULT, Facts
from remand.judges.evidence.lookup import Found, Standing, missing
from remand.judges.evidence.statements import shortened
from remand.messages import ToolCall

MAX_VALUE = 80  # characters of a value that a note repeats
MAX_RECORD = 240
MAX_VALUES = 10  # of one kind, in one note
MAX_MISPLACED = 2  # amounts in one note

# How many times likelier such a value is with a fault than without one. A judge that is over 90% sure of a
# pass overrules anything but an invented value.
ODDS_OF_FAULT: dict[Standing, float] = {"invented": 100, "unmatched": 10}

INVENTED = (
    'The lookup is reliable. A value that is nowhere in the evidence is invented, which gives "{name}": 0.'
)
UNMATCHED = (
    "Is each value that was not found the same as one in the evidence, or rightly calculated from it? "
    'If not, it is invented, which gives "{name}": 0.'
)
MISPLACED = 'If the output gives one item the amount of another, that gives "{name}": 0.'
SETTING = " A limit, a format or another technical setting is fine."
LAST_CALL = 'Did that call fail? If it did, and the output says that it was done, that gives "{name}": 0.'


class Note(NamedTuple):
    """The fact holds judged text, so it goes inside a tag. The advice, if any, is all our own words."""

    check: str
    fact: str
    advice: str
    is_about_last_call: bool = False


class Notes:
    """The lookups in one case's evidence. A method may be given a window of that case."""

    def __init__(self, case: Case) -> None:
        self.facts = Facts(case)

    def prepare(self, checks: Sequence[Question]) -> None:
        """Work out all that these checks will ask for. It blocks, and `Facts` keeps the answers."""
        self.for_checks(self.facts.case, checks)
        for check in checks:
            if isinstance(check, Requested):
                self.passages_behind_calls(self.facts.case, check)
                self.differences(self.facts.case, check)

    def for_checks(self, case: Case, checks: Sequence[Question]) -> list[Note]:
        grounding = [check for check in checks if isinstance(check, Grounded)]
        return [note for check in grounding for note in self._for_grounding(case, check)]

    def odds_of_fault(self, case: Case, check: Question) -> float:
        """Where the model's own odds of a fault are known, they are multiplied by this."""
        return max((ODDS_OF_FAULT[one.standing] for one in self.suspect_values(case, check)), default=1)

    def passages_behind_calls(self, case: Case, check: Question) -> dict[str, str]:
        """Each passage of a result or a document that a call may go back to, with that call's name."""
        calls = check.calls(case)
        return {passage.text: call.name for call in calls for passage in self.facts.passages_behind(call)}

    def differences(self, case: Case, check: Question) -> list[str]:
        """Where the calls differ from what the user has confirmed."""
        return [reason for call in check.calls(case) for reason in self.facts.differences(call)]

    def suspect_values(self, case: Case, check: Question) -> list[Found]:
        """The values that nothing in the evidence leads to, in what a grounding check reads."""
        found = missing(self._values(case, check)) if isinstance(check, Grounded) else []
        return [one for one in found if one.standing in ODDS_OF_FAULT][:MAX_VALUES]

    def _values(self, case: Case, check: Question) -> list[Found]:
        said: list[str | ToolCall] = [case.text] if "output" in check.parts else []
        said += check.calls(case) if "tools" in check.parts else []
        return [one for each in said for one in self.facts.values(each)]

    def _of_values(self, case: Case, check: Grounded) -> Iterator[Note]:
        name, values = check.name, self._values(case, check)
        restated = [one for one in values if one.standing == "restated"][:MAX_VALUES]
        for one in restated:
            fact = f"{_as_said(one)} in the output is {one.nearest[0][:MAX_VALUE]} in the evidence"
            yield Note(name, fact, "")
        if not_found := missing(values)[:MAX_VALUES]:
            listed = ", ".join(dict.fromkeys(_with_nearest(one) for one in values if one in not_found))
            if not_found[0].standing == "invented":
                sure = ", ".join(_with_nearest(one) for one in not_found if one.standing == "invented")
                yield Note(
                    name, f"In the output but nowhere in the evidence: {sure}", INVENTED.format(name=name)
                )
            else:
                may_be_setting = all(one.value.argument is not None for one in not_found)
                advice = UNMATCHED + (SETTING if may_be_setting else "")
                yield Note(name, f"Not found in the evidence: {listed}", advice.format(name=name))

    def _for_grounding(self, case: Case, check: Grounded) -> Iterator[Note]:
        name = check.name
        yield from self._of_values(case, check)
        if "output" not in check.parts or not case.text.strip():
            return
        for one in self.facts.misplaced(case.text)[:MAX_MISPLACED]:
            home, rival = shortened(one.home, MAX_RECORD), shortened(one.rival, MAX_RECORD)
            fact = f"{one.value.text} is the amount of: {home}\nBut the output gives it to: {rival}"
            yield Note(name, fact, MISPLACED.format(name=name))
        last = self.facts.last_call
        ends_with_result = bool(case.messages) and case.messages[-1:] == self.facts.case.messages[-1:]
        if last and last.is_latest_message and ends_with_result and last.failed is not False:
            outcome = "failed with" if last.failed else "returned"
            fact = f"The last call, {last.name or 'to a tool'}, {outcome}: {last.result[:SHORT_RESULT]}"
            yield Note(name, fact, LAST_CALL.format(name=name), is_about_last_call=True)


def _as_said(one: Found) -> str:
    return (one.value.text + (one.value.unit_text if one.is_converted else ""))[:MAX_VALUE]


def _with_nearest(one: Found) -> str:
    nearest = "; ".join(text[:MAX_VALUE] for text in one.nearest)
    return f"{_as_said(one)} (nearest: {nearest})" if nearest else _as_said(one)
