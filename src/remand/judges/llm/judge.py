"""A language model as the judge: one call scores every check, and later ones look again or say why."""

from __future__ import annotations

import asyncio
import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from remand.budget import Budget
from remand.case import Case
from remand.checks.base import Question
from remand.checks.criteria import BuiltIn, Grounded, Requested, need_lookup
from remand.errors import ConfigError, JudgeError
from remand.judges.evidence import units
from remand.judges.evidence.confirmed import DIFFERS
from remand.judges.llm import changes, prompt, second_look
from remand.judges.llm.notes import Notes
from remand.judges.llm.probabilities import refined_score
from remand.judges.llm.quotes import quoted_spans, reason_with_quote
from remand.judges.llm.replies import Answer, UnreadableVerdict, read_answers
from remand.judges.llm.scope import needed_part
from remand.judges.llm.windows import judge_in_windows
from remand.judges.reasons import NO_REASON, PASSED
from remand.providers.base import CantSee, Completion, Model, Prompt, TooLong, model_named, object_schema
from remand.runtime import loop
from remand.verdict import Finding, Verdict

TOP_LOGPROBS = 5  # the most that several vendors allow
LATER_TIME_SHARE = 0.8  # of the time that is left, so that a failure is reported before the deadline

_STATEMENTS = [kind.statement for kind in BuiltIn.__subclasses__() if kind.__module__ == BuiltIn.__module__]
_WORDING = hashlib.sha256(
    repr((prompt.ROLE, changes.ASK_EFFECT, changes.EFFECT, changes.WISH, _STATEMENTS)).encode()
).hexdigest()[:8]
_STOPS = {
    "length": "was cut off at the token limit",
    "refusal": "was refused, by the model or by the vendor's filter",
    "broken": "ended abnormally",
}


class LLMJudge:
    """`bedrock:ID`, `openai:ID` or `anthropic:ID`, with more settings than the name can hold.

    `client` is the vendor's own SDK client. Without one, Bedrock takes `region` and `profile`, and the
    others `base_url` and `api_key`. `price` is USD per million tokens, in and out.
    `reasoning_effort` is the least that the model takes, and `max_tokens` fits the reply, unless given.
    """

    def __init__(
        self, name: str, *, max_tokens: int | None = None, temperature: float | None = 0, **settings: Any
    ) -> None:
        if max_tokens is not None and (type(max_tokens) is not int or max_tokens < 1):
            raise ConfigError(f"max_tokens must be a whole number above 0, not {max_tokens!r}")
        is_number = isinstance(temperature, int | float) and 0 <= temperature < math.inf
        if temperature is not None and not is_number:
            raise ConfigError(f"temperature must be a number from 0 up, not {temperature!r}")
        self.model = model_named(name, **settings)
        self.name = self.model.name
        self._max_tokens = max_tokens
        self._temperature = temperature

    @property
    def identity(self) -> str:
        return f"{self.name} {self._temperature} {getattr(self.model, 'identity', '')} {_WORDING}"

    def __repr__(self) -> str:
        return f"LLMJudge({self.name!r})"

    def warm(self, checks: Sequence[Question]) -> None:
        self.model.warm()
        if need_lookup(checks):
            units.warm()

    async def judge(self, case: Case, checks: Sequence[Question], budget: Budget) -> list[Finding]:
        scorer = await self._scorer(case, checks, budget)
        findings, is_whole = await scorer.decide(case, checks)
        return await scorer.add_reasons(case, checks, findings) if is_whole else findings

    async def score(self, case: Case, checks: Sequence[Question], budget: Budget) -> list[Finding]:
        """The findings of `judge`, without waiting for the reasons of those that failed."""
        findings, _ = await (await self._scorer(case, checks, budget)).decide(case, checks)
        return findings

    async def add_reasons(
        self, case: Case, checks: Sequence[Question], findings: Sequence[Finding], budget: Budget
    ) -> list[Finding]:
        """The findings of `score` with their reasons. Whatever happens, their scores stand."""
        return await (await self._scorer(case, checks, budget)).add_reasons(case, checks, findings)

    async def _scorer(self, case: Case, checks: Sequence[Question], budget: Budget) -> _Scorer:
        notes = Notes(case)
        if need_lookup(checks):
            await loop.in_thread(notes.prepare, checks)  # a large case would hold up the event loop
        return _Scorer(self.model, self._max_tokens, self._temperature, notes, budget)


@dataclass(slots=True)
class _Scorer:
    """The calls for one case, or for the windows of one."""

    model: Model
    max_tokens: int | None
    temperature: float | None
    notes: Notes
    budget: Budget
    show_images: bool = True
    tell_of_last_call: bool = True
    sees_change: bool = False  # the model has hinted that a call changes something

    @property
    def name(self) -> str:
        return self.model.name

    async def decide(self, case: Case, checks: Sequence[Question]) -> tuple[list[Finding], bool]:
        """The final scores, and whether the case was read whole. Its windows bring their own reasons."""
        try:
            findings = await self.score(case, checks)
        except TooLong as error:
            findings = await judge_in_windows(self, case, checks, error.reason)
            requested = [check for check in checks if check.needs_requests]
            return await self.look_again(case, requested, findings), False
        return await self.look_again(case, checks, findings), True

    async def score(self, case: Case, checks: Sequence[Question]) -> list[Finding]:
        """A finding for each check. One that failed may still lack its reason."""
        try:
            return await self._score_with_second_try(case, checks)
        except CantSee as error:
            self.show_images = False
            return await self._score_without_images(case, checks, error.reason)

    async def _score_without_images(self, case: Case, checks: Sequence[Question], why: str) -> list[Finding]:
        unseen = [check.undecided("unsupported", why, self.name) for check in checks if check.images(case)]
        others = [check for check in checks if not check.images(case)]
        return unseen + (await self._score_with_second_try(case, others) if others else [])

    async def _score_with_second_try(self, case: Case, checks: Sequence[Question]) -> list[Finding]:
        """Ask, and ask once more for whatever the reply left without a valid score."""
        findings: list[Finding] = []
        for ending in ("", prompt.ASK_AGAIN):
            try:
                scored = await self._ask_for_scores(case, checks, ending)
                error = None
            except (TooLong, CantSee):
                raise
            except JudgeError as raised:
                scored, error = {}, raised
            findings += scored.values()
            checks = [check for check in checks if check.name not in scored]
            if not checks:
                return findings
            if error and error.cause != "unreadable":
                break
        no_score = f"The reply of {self.name} had no valid score for this check."
        error = error or JudgeError("unreadable", no_score)
        return findings + [
            check.undecided(error.cause, error.reason, self.name, error.fault) for check in checks
        ]

    async def _ask_for_scores(
        self, case: Case, checks: Sequence[Question], ending: str
    ) -> dict[str, Finding]:
        explain = any(check.explain for check in checks)
        asks_of_changes = changes.are_asked(case, checks, self.notes.facts)
        request = self._request(case, checks, (changes.ASK_EFFECT if asks_of_changes else "") + ending)
        request.schema = prompt.schema(
            checks,
            prompt.SCORE_WITH_REASON if explain else prompt.SCORE,
            changes.EFFECT.schema if asks_of_changes else {},
        )
        request.top_logprobs = TOP_LOGPROBS
        reply = await self.model.complete(request, self.budget)
        answers = self._read(reply, checks, request.text)
        self.sees_change |= asks_of_changes and changes.hints_at_change(reply)
        findings = {}
        for check in checks:
            answer = answers.get(check.name)
            if answer and answer.score is not None:
                doubt = self.notes.odds_of_fault(case, check) if reply.tokens else 1
                score = refined_score(reply, check.name, answer.score, doubt)
                findings[check.name] = self._finding(case, check, answer._replace(score=score))
        return findings

    async def look_again(
        self, case: Case, checks: Sequence[Question], findings: Sequence[Finding]
    ) -> list[Finding]:
        """The findings, after the further questions that `Requested` and `Grounded` may need."""
        scorer = replace(self, budget=self.budget.share(LATER_TIME_SHARE), tell_of_last_call=False)
        found = {finding.check: finding for finding in findings}
        for check in checks:
            first = found[check.name]
            if isinstance(check, Requested):
                found[check.name] = await scorer._look_at_calls(case, check, first)
            elif isinstance(check, Grounded):
                found[check.name] = await second_look.after_failed_call(scorer, case, checks, check, first)
        return list(found.values())

    async def _look_at_calls(self, case: Case, check: Requested, first: Finding) -> Finding:
        looks = [second_look.at_passages(self, case, check, first)]
        if self.sees_change and first.score is not None:
            looks.append(second_look.at_wish(self, case, check, first))
        found = list(await asyncio.gather(*looks))
        found += [check.finding(DIFFERS, reason, self.name) for reason in self.notes.differences(case, check)]
        return Verdict(tuple(found)).deciding[0]

    async def choose(self, choice: changes.Choice, shown: Case) -> str:
        """The model's word for a case of which it is shown all but the output's text."""
        request = Prompt(
            choice.system,
            prompt.without_output(shown),
            schema=object_schema(choice.schema),
            max_tokens=self.max_tokens,
            temperature=self.temperature,
        )
        answer = choice.answer_in((await self.model.complete(request, self.budget)).text)
        if answer is None:
            raise JudgeError("unreadable", f"The reply of {self.name} gave no answer for {choice.key}.")
        return answer[1]

    async def add_reasons(
        self, case: Case, checks: Sequence[Question], findings: Sequence[Finding]
    ) -> list[Finding]:
        """Ask why, for the failures that came without a reason. Whatever happens, their scores stand."""
        bare = {f.check: f.score for f in findings if f.outcome == "fail" and f.justification == NO_REASON}
        failed = [check for check in checks if check.name in bare]
        if not failed:
            return list(findings)
        # All checks stay in the prompt, so that it starts as the first one did and is served from the cache.
        request = self._request(case, checks, prompt.ASK_WHY.format(names=", ".join(bare)))
        request.schema = prompt.schema(failed, prompt.REASON)
        budget = self.budget.share(LATER_TIME_SHARE)
        try:
            async with asyncio.timeout(budget.remaining):
                answers = self._read(await self.model.complete(request, budget), failed, request.text)
        except (JudgeError, TimeoutError):
            answers = {}
        explained = {}
        for check in failed:
            answer = answers.get(check.name, Answer(None, "", ""))._replace(score=bare[check.name])
            explained[check.name] = self._with_missing_values(case, check, self._finding(case, check, answer))
        return [explained.get(finding.check, finding) for finding in findings]

    def _request(self, case: Case, checks: Sequence[Question], ending: str) -> Prompt:
        shown = needed_part(case, checks)
        notes = self.notes.for_checks(case, checks)
        notes = [note for note in notes if self.tell_of_last_call or not note.is_about_last_call]
        user = prompt.user_prompt(shown, checks, notes, show_images=self.show_images, judge=self.name)
        return Prompt(
            prompt.system_prompt(shown, checks, explain=any(check.explain for check in checks)),
            user.text + ending,
            user.images,
            max_tokens=self.max_tokens,
            temperature=self.temperature,
            cache_points=user.cache_points,
            is_conversation=bool(shown.messages),
        )

    def _read(self, reply: Completion, checks: Sequence[Question], judged: str) -> dict[str, Answer]:
        try:
            if reply.stop != "end":
                raise UnreadableVerdict(_STOPS[reply.stop])
            return read_answers(reply.text, [check.name for check in checks], judged)
        except UnreadableVerdict as problem:
            raise JudgeError("unreadable", f"The reply of {self.name} {problem}.") from None

    def _finding(self, case: Case, check: Question, answer: Answer) -> Finding:
        assert answer.score is not None
        passing = check.finding(answer.score, (check.explain and answer.reason) or PASSED, self.name)
        if passing.outcome == "pass":
            return passing
        reason = reason_with_quote(answer, (text for _, text in check.texts(case)))
        spans = quoted_spans(reason, case.text) if "output" in check.parts else []
        return check.finding(answer.score, reason, self.name, spans)

    def _with_missing_values(self, case: Case, check: Question, finding: Finding) -> Finding:
        """The lookup knows which values it could not find, even where the judge's reason leaves them out."""
        missing = [one.value for one in self.notes.suspect_values(case, check)]
        unnamed = [value for value in missing if value.text not in finding.justification]
        if not unnamed:
            return finding
        listed = ", ".join(f"“{value.text}”" for value in unnamed)
        spans = sorted({*finding.spans, *(value.span for value in unnamed if value.span)})
        reason = f"{finding.justification} Not found in the evidence: {listed}."
        return replace(finding, justification=reason, spans=tuple(spans))
