"""The scores that were paid for: for identical cases, for going on after a stop, and for the next run.

Only the judge's and the services' findings are kept. Rules run again, since one may read anything.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib.metadata import version

from remand.batch.judging import TurnResult, checks_for, record
from remand.batch.logged import tags_of
from remand.batch.store import Store
from remand.case import Case
from remand.checks.base import Check, Question, RuleCheck
from remand.datasets.turns import Turn
from remand.flow.checker import Checker
from remand.judges.base import identity
from remand.judges.reasons import PASSED
from remand.tagging import tags
from remand.verdict import Finding, Usage, Verdict


class VerdictCache:
    """With `any_threshold`, a score is reused under another threshold, unless the judge reads thresholds.

    Such a score may now fail with no reason from the judge, which suits figures but not a judged file.
    """

    def __init__(self, path: str | os.PathLike[str] | None, checker: Checker, *, any_threshold: bool) -> None:
        self._checker = checker
        self._paid = {check.name: check for check in checker.checks if _may_be_paid_for(check)}
        self._any_threshold = any_threshold and not _reads_thresholds(checker.judge)
        self._policy = _policy_key(checker, self._paid.values(), self._any_threshold)
        self._store = Store(path)
        self.spent = self._store.spent().get(self._policy) or Usage()
        self.from_earlier_runs = Usage()  # what the reused scores had cost, each counted once
        # A killed run may have kept verdicts that never reached the log.
        self._log_again = checker.recorder is not None and self._store.mark_unlogged(self._policy)

    def key(self, turn: Turn) -> bytes | None:
        """Equal for turns that would get the same scores. None if the guard has only rules."""
        if not self._paid:
            return None
        place = (turn.is_last, turn.has_reply, turn.previous is None)
        content = f"{self._policy} {turn.case.digest()} {place}"
        return hashlib.sha256(content.encode()).digest()[:16]

    async def get(self, key: bytes, turn: Turn) -> TurnResult | None:
        """The kept scores under today's thresholds, with fresh findings from the rules."""
        stored = self._store.get(key)
        if stored is None:
            return None
        kept = Verdict.from_dict(json.loads(stored))
        checks = checks_for(self._checker, turn)
        scored = {finding.check: finding for finding in kept.findings if finding.check in self._paid}
        free = [check for check in checks if self._is_free(check, turn.case)]
        with tags(tags_of(turn)):
            fresh = await self._checker.verdict(turn.case, free, exhaustive=True)
        found = {name: self._under_todays_threshold(finding) for name, finding in scored.items()}
        found |= {finding.check: finding for finding in fresh.findings}
        findings = tuple(found[check.name] for check in checks if check.name in found)
        verdict = replace(fresh, findings=findings, seconds=kept.seconds, id=kept.id)
        if self._store.is_first_use(key):
            self.from_earlier_runs += kept.usage
            if self._log_again:
                record(self._checker, turn, replace(verdict, usage=kept.usage))
        return TurnResult(verdict, kept.usage, reused=True)

    def _under_todays_threshold(self, kept: Finding) -> Finding:
        check = self._paid[kept.check]
        if kept.threshold == check.threshold or kept.score is None:
            return kept
        finding = check.finding(kept.score, kept.justification, kept.judge)
        if finding.outcome == kept.outcome:
            return replace(finding, spans=kept.spans)
        if self._checker.explain:
            return finding
        if finding.outcome == "pass":
            return replace(finding, justification=PASSED)
        reason = (
            f"It scored {kept.score}, under the threshold of {finding.threshold:g}. The score is from the "
            "cache; it passed then, so the judge gave no reason."
        )
        return replace(finding, justification=reason)

    def _is_free(self, check: Check, case: Case) -> bool:
        unanswerable = isinstance(check, Question) and check.unanswerable(case)
        return check.name not in self._paid or bool(unanswerable)

    def scores_to_keep(self, turn: Turn, verdict: Verdict) -> Verdict | None:
        """The paid part of a verdict. None if there is none, or a check deserves another chance."""
        paid = tuple(
            finding
            for finding in verdict.findings
            if finding.check in self._paid and not self._is_free(self._paid[finding.check], turn.case)
        )
        if not paid or any(finding.score is None for finding in paid):
            return None
        return Verdict(paid, verdict.usage, verdict.seconds, verdict.id)

    def put(self, verdicts: Sequence[tuple[bytes, Verdict]], spent: Usage) -> None:
        if self._any_threshold:  # a check that stopped at a failure may not pass under a lower threshold
            verdicts = [(key, kept) for key, kept in verdicts if not any(f.partial for f in kept.findings)]
        if verdicts or spent != self.spent:
            rows = ((key, json.dumps(verdict.to_dict())) for key, verdict in verdicts)
            self._store.put(rows, self._policy, spent)
            self.spent = spent

    def mark_logged(self) -> None:
        self._store.mark_logged(self._policy)

    def is_empty(self) -> bool:
        return self._store.is_empty()

    def close(self) -> None:
        self._store.close()


def _may_be_paid_for(check: Check) -> bool:
    return not isinstance(check, RuleCheck) or check.may_ask_judge


def _reads_thresholds(judge: object) -> bool:
    members = getattr(judge, "judges", ())
    return getattr(judge, "reads_thresholds", False) or any(map(_reads_thresholds, members))


def _policy_key(checker: Checker, paid: Iterable[Check], any_threshold: bool) -> str:
    """All that a score depends on beside the case. The sensitive rules decide what the judge is shown."""
    checks = [_settings(check.but(threshold=None) if any_threshold else check) for check in paid]
    masks = [check.but(threshold=None) for check in checker.sensitive]
    judge = checker.judge and identity(checker.judge)
    policy = (version("remand"), judge, checker.explain, checks, masks)
    return hashlib.sha256(ascii(policy).encode()).hexdigest()


def _settings(check: Check) -> tuple[object, ...]:
    rubric = (check.rubric, check.requirement) if isinstance(check, Question) else None
    lessons = check.lessons if isinstance(check, Question) else None
    endpoint = getattr(check, "identity", None)  # of a service
    return check, check.tools, rubric, lessons, endpoint
