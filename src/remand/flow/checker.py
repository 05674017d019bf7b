"""From a case to a verdict: rules first, then one judge call with the services beside it."""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import math
import os
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from remand.budget import Budget
from remand.case import Case
from remand.checks.base import Check, Question, RuleCheck, SensitiveRule, Service, valid_threshold
from remand.checks.criteria import Criterion, Grounded
from remand.checks.fingerprints import criteria_fingerprint
from remand.checks.masking import Mask
from remand.errors import ConfigError
from remand.flow.check_list import named_checks
from remand.flow.late_reasons import ExplainsLater, Unexplained, report_and_explain, score_only
from remand.flow.masking import Masking
from remand.flow.memory import Memory
from remand.flow.offload import off_the_loop
from remand.flow.reading_ahead import ReadsAhead, start_reading
from remand.flow.screening_cache import Plan, ScreeningCache
from remand.judges import base as judges
from remand.judges.cascade import as_judge
from remand.judges.names import JudgeLike
from remand.records.entry import Entry, Recorder
from remand.records.reporting import keeps_text, report
from remand.runtime.loop import Wait, awaiting, start_thread
from remand.runtime.process import PerProcess
from remand.tagging import current_tags
from remand.verdict import Finding, Verdict

if TYPE_CHECKING:
    from remand.judges.lessons import Lessons

Consult = Callable[[Any, Case, Sequence[Question], Budget], Awaitable[list[Finding]]]  # asks a judge


@dataclass
class _InProcess:
    """What a case gave before anything was paid for."""

    findings: dict[str, Finding]
    mask: Mask | None = None
    plan: Plan | None = None  # for the judge and the services; its case is masked


class Checker:
    """A guard's checks, judge and log. Threads and tasks share it."""

    def __init__(
        self,
        checks: str | Check | Iterable[str | Check],
        judge: JudgeLike,
        threshold: float,
        timeout: float,
        recorder: Recorder | None = None,
        *,
        explain: bool = False,
        store_text: bool = True,
        policy_name: str | None = None,
        enforcement: str = "",
        shadow: Callable[[Entry, Recorder | None, bool], None] | None = None,
        lessons: str | os.PathLike[str] | Lessons | None = None,
        parallel_screening: bool = False,
    ) -> None:
        for name, switch in (("explain", explain), ("parallel_screening", parallel_screening)):
            if not isinstance(switch, bool):
                raise ConfigError(f"{name} must be true or false, not {switch!r}")
        self.parallel_screening = parallel_screening
        self.threshold = valid_threshold(threshold)
        self.timeout = valid_timeout(timeout)
        self.recorder = recorder
        self.explain = explain
        self.checks = named_checks(checks, threshold)
        self.sensitive = tuple(check for check in self.checks if isinstance(check, SensitiveRule))
        # Rules alone must work without the extra that the default judge needs.
        needs_judge = any(map(_may_ask_judge, self.checks)) or judge != "local"
        self.judge = as_judge(judge) if needs_judge else None
        self.lessons: Lessons | None = None
        if lessons is not None:
            from remand.judges.lessons import Lessons  # pydantic is slow to import

            self.lessons = Lessons.read(lessons)
            self.checks = self.lessons.attached(self.checks, self.judge)
        self.criteria = {check.name: check.text for check in self.checks if isinstance(check, Criterion)}
        self.memory = Memory()
        self.store_text = store_text
        self.policy_name = policy_name
        self.enforcement = enforcement  # describes the actions of the guard or the step that it serves
        self.shadow = shadow
        self._loaded: PerProcess[set[type]] = PerProcess(set)
        self._loading: PerProcess[dict[tuple[type, ...], Future[None]]] = PerProcess(dict)

    @cached_property
    def fingerprint(self) -> str:
        """Two hashes with a hyphen between: of the criteria, and of all checks with the judge."""
        limited = [(check.name, check.tools) for check in self.checks if check.tools]
        services = [getattr(check, "identity", "") for check in self.checks if isinstance(check, Service)]
        lessons = [self.lessons.digest] if self.lessons else []
        whole = (self.checks, self.judge and judges.identity(self.judge), *limited, *services, *lessons)
        return f"{criteria_fingerprint(self.checks)}-{_hash(ascii(whole))}"

    @property
    def version(self) -> str:
        """The fingerprint, changed by what is done on a failure too."""
        return self.version_with(self.enforcement)

    def version_with(self, enforcement: str) -> str:
        if not enforcement:
            return self.fingerprint
        criteria, _, whole = self.fingerprint.partition("-")
        return f"{criteria}-{_hash(whole + enforcement)}"

    def warm(self, checks: Sequence[Check]) -> None:
        for check in checks:
            check.warm()
        questions = [check for check in checks if isinstance(check, Question)]
        if self.judge and questions:
            judges.warm(self.judge, questions)
        self._loaded.value.update(map(type, checks))

    @cached_property
    def judges_that_read_ahead(self) -> list[ReadsAhead]:
        return [judge for judge in judges.members(self.judge) if isinstance(judge, ReadsAhead)]

    def read_ahead(self, evidence: Case, masking: Masking) -> None:
        """Show the evidence as `Grounded` will get it. A judge that is not loaded yet is left alone."""
        if Grounded in self._loaded.value:
            case = _with_asides_read(masking.with_known_values(evidence), self.checks)
            for judge in self.judges_that_read_ahead:
                start_reading(judge, case.replace(reference=None).against_sources(), masking.rules)

    def report(
        self,
        case: Case,
        verdict: Verdict,
        *,
        masking: Masking | None = None,
        has_output: bool = True,
        is_input: bool = False,
        owed: Sequence[Unexplained] = (),
        **details: Any,
    ) -> None:
        """Put a verdict on record. `details` are fields of `Entry`, and `owed` the reasons to add later."""
        entry = self.entry(case, verdict, masking or Masking(self.sensitive), **details)
        if owed and keeps_text(entry, self.recorder):
            report_and_explain(entry, self.recorder, owed, self.timeout)
        else:
            report(entry, self.recorder)
        if self.shadow and (has_output or is_input):
            self.shadow(entry, self.recorder, is_input)

    def entry(self, case: Case, verdict: Verdict, masking: Masking, **details: Any) -> Entry:
        ours: dict[str, Any] = {
            "policy": self.version,
            "policy_name": self.policy_name,
            "sensitive": masking.rules,
            "quoted": tuple(masking.quoted),
            "store_text": self.store_text,
            "criteria": self.criteria,
            "checks": self.checks,
        }
        case = masking.with_known_values(case).against_sources()
        if not self.shadow:
            case = _with_asides_read(case, self.checks)
        return Entry(case, verdict, **ours | details)

    async def verdict(
        self,
        case: Case,
        checks: Sequence[Check] | None = None,
        *,
        exhaustive: bool = False,
        wait: Wait = awaiting,
        masking: Masking | None = None,
        screened: ScreeningCache | None = None,
        explain: bool | None = None,
        meanwhile: Callable[[], None] | None = None,
        owed: list[Unexplained] | None = None,
    ) -> Verdict:
        """Judge by `checks` (all of them by default). Unless `exhaustive`, a failed rule ends it unpaid.

        Inputs and passages that `screened` knows are not sent again, and it learns the new ones. `meanwhile`
        is called just before the judge is asked, if all else has passed. With `owed`, the verdict does not
        wait for reasons that take another call; they are noted there.
        """
        started = time.perf_counter()
        checks = self.checks if checks is None else checks
        for check in checks:
            check.warn_of_unknown_tools(case)
        checks = [check for check in checks if check.applies(case)]
        sensitive = self.sensitive
        if masking:
            case, sensitive = (
                masking.with_known_values(case),
                tuple(dict.fromkeys([*sensitive, *masking.rules])),
            )
        case = _with_asides_read(case, checks)
        work = partial(_run_in_process, case, checks, sensitive, exhaustive, screened, masking)
        done = await off_the_loop(case, wait, work)
        found, budget = done.findings, Budget(self.timeout, request=masking and masking.request)
        if done.plan and done.mask:
            found |= done.plan.remembered
            if done.plan.checks:
                if meanwhile and all(finding.outcome == "pass" for finding in found.values()):
                    meanwhile()
                asked = _explained(done.plan.checks, self.explain if explain is None else explain)
                consult = self._consulting(done.mask, owed)
                answers = await wait(self._ask(done.plan.case, asked, budget, consult))
                found |= {finding.check: done.mask.to_original(finding) for finding in answers}
                if screened:
                    _remember(screened, done.plan, answers, owed or ())
        return Verdict(
            tuple(found[check.name] for check in checks if check.name in found),
            budget.usage,
            time.perf_counter() - started,
            throttled=budget.throttled,
            tags=current_tags(),
        )

    def _consulting(self, mask: Mask, owed: list[Unexplained] | None) -> Consult:
        if owed is not None and isinstance(self.judge, ExplainsLater):
            return partial(score_only, mask=mask, owed=owed)
        return judges.consult

    async def _ask(self, case: Case, checks: list[Check], budget: Budget, consult: Consult) -> list[Finding]:
        if not self._loaded.value.issuperset(map(type, checks)):
            await self._load(checks)
        budget.deadline = time.monotonic() + self.timeout  # the judge's time starts when it is asked
        # A right answer would pass for evidence, so only the checks that need it are shown it.
        without_reference = case if case.reference is None else case.replace(reference=None)
        calls = [_inspect(check, without_reference, budget) for check in checks if isinstance(check, Service)]
        questions = [check for check in checks if isinstance(check, Question)]
        # So would an earlier step's claim, so in a chain `Grounded` is shown only the sources.
        sourced = [each for each in questions if case.sources is not None and isinstance(each, Grounded)]
        others = [each for each in questions if each not in sourced]
        for shown, asked in (
            (without_reference.against_sources(), sourced),
            (without_reference, [each for each in others if not each.needs_reference]),
            (case, [each for each in others if each.needs_reference]),
        ):
            if self.judge and asked:
                calls.append(consult(self.judge, shown, asked, budget))
        if len(calls) == 1:
            return await calls[0]
        return [finding for findings in await asyncio.gather(*calls) for finding in findings]

    async def _load(self, checks: list[Check]) -> None:
        """Warm up off the event loop. A burst of first calls waits for one thread."""
        key, loading = tuple(map(type, checks)), self._loading.value
        if key not in loading or loading[key].done():
            loading[key] = start_thread(self.warm, checks)
        with contextlib.suppress(Exception):  # the judge meets the same fault next, and its findings name it
            await asyncio.shield(asyncio.wrap_future(loading[key]))


def valid_timeout(timeout: Any) -> float:
    if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
        raise ConfigError(f"timeout must be a number of seconds above 0, not {timeout!r}")
    return timeout


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _may_ask_judge(check: Check) -> bool:
    return isinstance(check, Question) or (isinstance(check, RuleCheck) and check.may_ask_judge)


def _with_asides_read(case: Case, checks: Sequence[Check]) -> Case:
    """The case without the asides that no check reads, such as long schemas, which slow masking down."""
    if not case.asides:
        return case
    return case.with_asides(aside for aside in case.asides if any(check.part_with(aside) for check in checks))


def _remember(
    screened: ScreeningCache, plan: Plan, answers: list[Finding], owed: Sequence[Unexplained]
) -> None:
    """Keep the answers now, and again once they have their reasons."""
    screened.remember(plan, answers)
    for each in owed:
        each.remember = lambda explained: screened.remember(plan, [*answers, *explained])


def _explained(checks: list[Check], explain: bool) -> list[Check]:
    return [check.but(explain=True) if explain and isinstance(check, Question) else check for check in checks]


def _run_in_process(
    case: Case,
    checks: Sequence[Check],
    sensitive: Sequence[SensitiveRule],
    exhaustive: bool,
    screened: ScreeningCache | None,
    masking: Masking | None,
) -> _InProcess:
    findings: dict[str, Finding] = {}
    paid: list[Check] = []
    for check in checks:
        result = _decide_on_real_values(check, case, masking) if masking else decide_in_process(check, case)
        if isinstance(result, Finding):
            findings[check.name] = result
        else:
            paid.append(result)
    if not exhaustive and any(finding.outcome == "fail" for finding in findings.values()):
        paid = []
    # The reasons of other rules may quote the case, so they are masked too.
    others = (findings.get(check.name) for check in checks if not isinstance(check, SensitiveRule))
    may_quote = [finding for finding in others if finding is not None and finding.score != 100]
    if not paid and not may_quote:
        return _InProcess(findings)
    mask = Mask(sensitive, case)
    for finding in may_quote:
        findings[finding.check] = replace(finding, justification=mask.text(finding.justification))
    if not paid:
        return _InProcess(findings)
    plan = screened.plan(case, paid) if screened else Plan(case, paid, {}, {})
    if plan.checks:
        plan.case = mask.apply(plan.case)
    return _InProcess(findings, mask, plan)


def _decide_on_real_values(check: Check, case: Case, masking: Masking) -> Finding | Check:
    real = masking.case_for_rule(check, case) if isinstance(check, RuleCheck) else case
    result = decide_in_process(check, real)
    if real is not case and isinstance(result, Finding):
        return masking.placeholders.hidden_in(result, case.text)
    return result


def decide_in_process(check: Check, case: Case) -> Finding | Check:
    """The finding if it can be had for free; otherwise the question or service to ask."""
    if isinstance(check, Grounded):
        case = case.against_sources()
    if isinstance(check, RuleCheck):
        if check.tools is not None and not check.reads_other_calls:
            case = case.replace(tool_calls=check.calls(case))
        try:
            result = check.apply(case)
        except Exception as error:
            return check.undecided("unreadable", f"The rule raised {type(error).__name__}: {error}", "rule")
        has_failed = isinstance(result, Finding) and result.outcome == "fail"
        return result if has_failed else check.unread(case) or result
    if isinstance(check, Question) and (reason := check.unanswerable(case)):
        return check.undecided("unsupported", reason, "rule")
    return check.unread(case) or check


def _inspect(service: Service, case: Case, budget: Budget) -> Awaitable[list[Finding]]:
    async def ask() -> list[Finding]:
        return [await service.inspect(case, budget)]

    return judges.findings_from(ask, service.kind, [service], budget)
