"""Deciding what a rewind or a restart redoes, and saying why if it can't. Chains and graphs share this."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from remand.case import Case
from remand.chain.blame import Search
from remand.chain.sources import Work
from remand.chain.steps import ChainRun, Settings, StepRun
from remand.checks.criteria import grounding_checks
from remand.flow.actions import Fallback, Restart, Rewind
from remand.flow.draft import Draft
from remand.flow.flow import Flow
from remand.flow.repair import feedback
from remand.messages import ToolCall
from remand.verdict import Verdict

MAX_NAMED = 5  # steps in one note


class GuardedStep:
    """One step at work: the part of a `ChainStep` and a `Caller` that is the same in a chain and a graph."""

    can_mask_request = True
    flow: Flow

    def __init__(self, work: Work, settings: Settings, record: ChainRun, run: StepRun) -> None:
        self.work = work
        self.settings = settings
        self.record = record
        self.run = run
        self._why: dict[str, Any] = {}  # for the log's entry of the latest verdict

    # What a chain and a graph each do in their own way

    def search(self) -> Search:
        """A new search among the steps of this run."""
        raise NotImplementedError

    def given_sources(self) -> Sequence[Any]:
        """What the run was given that counts as a source."""
        raise NotImplementedError

    def every_step(self) -> Sequence[Work]:
        """Those that a restart redoes."""
        raise NotImplementedError

    def unrepeatable(self, steps: Sequence[Work]) -> list[str]:
        """Those of these steps that must not run again."""
        raise NotImplementedError

    async def prepare_to_redo(self, steps: Sequence[Work], reasons: str) -> list[str]:
        """Get ready to redo these and what rests on them. Gives the names of any that can't be redone."""
        raise NotImplementedError

    # What they share

    @property
    def place(self) -> Mapping[str, Any]:
        return {"run": self.record.id, "step": self.work.step, "turn": self.work.place, **self._why}

    def mask_reply(self, redacted: Case) -> Case | None:
        return redacted

    def calls_that_run(self, case: Case) -> Sequence[ToolCall]:
        return case.own_calls

    @property
    def is_held_to_sources(self) -> bool:
        return bool(grounding_checks(self.settings.checker.checks))

    def with_sources(self, case: Case) -> Case:
        return self.work.with_sources(case, self.given_sources()) if self.is_held_to_sources else case

    def note_ending(self) -> None:
        """Settle whether later steps may be held against this one's output."""
        self.work.is_grounded = self.run.ending == "pass" and self.is_held_to_sources
        if self.run.ending == "fallback":
            # A fixed text is the owner's word. A function may quote the verdict, and so the false claim.
            values = [action.value for action in self.settings.actions if isinstance(action, Fallback)]
            self.work.kind = "claim" if any(map(callable, values)) else "source"

    def note_verdict(self, verdict: Verdict) -> None:
        """Hear of a verdict that is about to be acted on."""
        self._why = {}
        rewinds = verdict.outcome == "fail" and any(isinstance(a, Rewind) for a in self.settings.actions)
        if self._lacks_support(verdict) and not rewinds:  # a rewind finds out which step it is about
            self._explain(_source_hint(self.work.upstream()))

    async def plan_going_back(self, action: Rewind | Restart, draft: Draft) -> Mapping[str, Any] | None:
        if draft.verdict.outcome != "fail":  # an undecided verdict shows no fault to go back to
            return None
        if self.unrepeatable([self.work]):
            # No search is paid for, so the note names each step that it could have led to.
            claims = [*(work for work in self.work.upstream() if not work.is_evidence), self.work]
            hint = _source_hint(claims[:-1]) if self._lacks_support(draft.verdict) else ""
            self._explain(_gave_way(action, self.unrepeatable(claims)), hint)
            return None
        reasons = f"The step {self.work.step} was rejected.\n{feedback(draft.verdict)}"
        if isinstance(action, Rewind):
            return await self._plan_rewind(action, draft, reasons)
        if stuck := await self.prepare_to_redo(self.every_step(), reasons):
            self._explain(_gave_way(action, stuck))
            return None
        self._why = {}
        return {}

    async def _plan_rewind(self, action: Rewind, draft: Draft, reasons: str) -> Mapping[str, Any] | None:
        search = self.search()
        culprit, reason = await self.flow.wait(search.trace(self.work, draft.verdict))
        draft.verdict = replace(draft.verdict, usage=draft.verdict.usage + search.usage)
        hint = ""
        if culprit and culprit is not self.work:
            hint = _source_hint([culprit]) if self._lacks_support(draft.verdict) else ""
            reasons += f"\nThe fault began in this step: {reason}"
        stuck = await self.prepare_to_redo([culprit or self.work], reasons)
        self._why = {"blamed": culprit and culprit.step, "blame": reason}
        if stuck:
            began = f"The fault began in {culprit.step}." if culprit else ""
            self._explain(began, _gave_way(action, stuck), hint)
            return None
        self._explain(hint)
        if culprit:
            self.record.blamed.append(culprit.step)
        return {}

    def _lacks_support(self, verdict: Verdict) -> bool:
        names = {check.name for check in grounding_checks(self.settings.checker.checks)}
        open_findings = (finding for finding in verdict.findings if finding.outcome != "pass")
        return any(each.check in names and each.cause in (None, "unsupported") for each in open_findings)

    def _explain(self, *sentences: str) -> None:
        """Add a note to the run, and so to its error, and to the log's entry."""
        note = " ".join(filter(None, sentences))
        if not note:
            return
        self._why["blame"] = " ".join(filter(None, [self._why.get("blame"), note]))
        if note not in self.record.notes:
            self.record.notes.append(note)


def _gave_way(action: Rewind | Restart, steps: Iterable[str]) -> str:
    return (
        f"The {action.kind} gave way, because {_listed(steps)} could not be repeated: "
        "only a step that has pure=True, and ran no tool with side effects, can be."
    )


def _source_hint(steps: Iterable[Work]) -> str:
    assumed = [work.step for work in steps if work.kind == "assumed" and not work.is_grounded]
    return f"If {_listed(assumed, 'or')} fetches facts, mark it source=True." if assumed else ""


def _listed(steps: Iterable[str], joiner: str = "and") -> str:
    names = list(dict.fromkeys(steps))
    if len(names) > MAX_NAMED:
        names = [*names[:MAX_NAMED], f"{len(names) - MAX_NAMED} more"]
    return f"{', '.join(names[:-1])} {joiner} {names[-1]}" if len(names) > 1 else names[0]
