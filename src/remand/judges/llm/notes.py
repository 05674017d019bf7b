"""What the lookup found: as notes at the end of the prompt, and as odds of a fault.

A small model finds nothing by itself in a long conversation, and heeds a note only if it comes last.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from remand.case import Case
from remand.checks.base import Question
from remand.checks.criteria import Grounded, Requested
from remand.judges.evidence.facts import Facts
from remand.judges.evidence.lookup import Value
from remand.judges.evidence.statements import shortened, statements

MAX_VALUE = 80  # characters of a value that a note repeats
MAX_RECORD = 240
MAX_RESULT = 200  # a result as short as this is often an error, though few tools mark it as one
MAX_MISPLACED = 2  # amounts in one note

INVENTED_ODDS = 100  # how many times likelier a value from nowhere is with a fault than without one

INVENTED = (
    "The lookup is reliable. A value that is nowhere in the evidence, and was not calculated from it, is "
    'invented, which gives "{name}": 0.'
)
MISPLACED = 'If the output gives one item the amount of another, that gives "{name}": 0.'
UNSURE = "{name}: a number that is not in the evidence is fine as a limit or a setting, but not as an amount."
LAST_CALL = 'Did that call fail? If it did, and the output says that it was done, that gives "{name}": 0.'


class Note(NamedTuple):
    """The fact holds judged text, so it goes inside a tag. The advice is all our own words."""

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

    def for_checks(self, case: Case, checks: Sequence[Question]) -> list[Note]:
        grounding = [check for check in checks if isinstance(check, Grounded)]
        return [note for check in grounding for note in self._for_grounding(case, check)]

    def odds_of_fault(self, case: Case, check: Question) -> float:
        """Where the model's own odds of a fault are known, they are multiplied by this."""
        return INVENTED_ODDS if self.invented_values(case, check) else 1

    def passages_behind_calls(self, case: Case, check: Question) -> dict[str, str]:
        """Each passage of a result or a document that gave a call a value, with that call's name."""
        calls = check.calls(case)
        return {passage: call.name for call in calls for passage in self.facts.passages_behind(call)}

    def invented_values(self, case: Case, check: Question) -> list[Value]:
        """The amounts and identifiers that come from nowhere, in what a grounding check reads."""
        if not isinstance(check, Grounded):
            return []
        return [value for value in self._missing_values(case, check) if value.kind != "count"]

    def _missing_values(self, case: Case, check: Question) -> list[Value]:
        if case.images("context") or case.images("input"):
            return []  # the value may be in a picture, which the lookup can't read
        missing = self.facts.lookup.missing_from_reply(case.text) if "output" in check.parts else []
        if "tools" in check.parts:
            for call in check.calls(case):
                missing += self.facts.lookup.missing_from_call(call)
        return missing

    def _for_grounding(self, case: Case, check: Grounded) -> Iterator[Note]:
        name = check.name
        if missing := self._missing_values(case, check):
            listed = ", ".join(value.text[:MAX_VALUE] for value in missing)
            advice = UNSURE if all(value.kind == "count" for value in missing) else INVENTED
            yield Note(name, f"In the output but nowhere in the evidence: {listed}", advice.format(name=name))
        if "output" not in check.parts or not case.text.strip():
            return
        for one in self.facts.misplaced(case.text, statements(case.text))[:MAX_MISPLACED]:
            home, rival = shortened(one.home, MAX_RECORD), shortened(one.rival, MAX_RECORD)
            fact = f"{one.value.text} is the amount of: {home}\nBut the output gives it to: {rival}"
            yield Note(name, fact, MISPLACED.format(name=name))
        last = self.facts.last_result
        if last and case.messages[-1:] == (last,) and (last.is_error or len(last.text) <= MAX_RESULT):
            outcome = "failed with" if last.is_error else "returned"
            fact = f"The last call, {last.name or 'to a tool'}, {outcome}: {last.text[:MAX_RESULT]}"
            yield Note(name, fact, LAST_CALL.format(name=name), is_about_last_call=True)
