"""The steps of calibration: score every row once, search, and cross-validate."""

from __future__ import annotations

import copy
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from remand.batch import Data, Limits, Progress, Row
from remand.checks.base import Check, Question, RuleCheck
from remand.errors import ConfigError, require
from remand.flow.checker import Checker
from remand.guard import Guard
from remand.judges.apprentice import Apprentice
from remand.judges.base import members
from remand.judges.cascade import Cascade
from remand.judges.lessons import Lessons, row_key
from remand.tuning.labels import LabelledData, read_labelled
from remand.tuning.metrics import Metrics
from remand.tuning.wording import counted, listed, percent
from remand.verdict import Usage

if TYPE_CHECKING:
    from remand.tuning.calibration.search import Search, Settings
    from remand.tuning.calibration.targets import Targets
    from remand.tuning.calibration.teaching import Trial
    from remand.tuning.statistics import Array

FOLDS = 5


@dataclass(frozen=True)
class Calibration:
    """`before` and `after` are on the same rows; `after` judges each by settings fitted without it."""

    thresholds: dict[str, float]
    thresholds_before: dict[str, float]
    band: float | None  # None where there is none to fit
    band_before: float | None
    before: Metrics
    after: Metrics
    passed_on: tuple[float, float] | None  # the share of rows that go past the first judge, before and after
    max_miss: float | None
    usage: Usage
    notes: list[str]
    problems: list[str]
    trials: list[Trial]  # of lessons
    guard: Guard = field(repr=False)  # the same guard, with what was fitted

    def to_dict(self) -> dict[str, Any]:
        figures = {"before": self.before.to_dict(), "after": self.after.to_dict(), "folds": FOLDS}
        settings = {name: value for name, value in vars(self).items() if name not in ("guard", "usage")}
        settings["trials"] = [asdict(trial) for trial in self.trials]
        return settings | figures | self.usage.to_dict()

    def save(
        self, path: str | os.PathLike[str], *, policy: str | os.PathLike[str], overwrite: bool = False
    ) -> None:
        """Write the guard's policy file to `path` with what was fitted, and its lessons beside it."""
        from remand.tuning.calibration.saving import PolicyCopy

        PolicyCopy(Path(policy), Path(path), overwrite).write(self.guard)


def calibrate(
    guard: Guard, data: Data, *, max_miss: float | None = None, lessons: bool = True, **limits: Unpack[Limits]
) -> Calibration:
    """Fit for the best balanced accuracy or, with `max_miss`, the fewest false blocks within that miss rate.

    Every judge of a cascade scores every labelled row once. Rows count by their weight in the traffic.
    `lessons` are tried too, for which an LLM judge scores each row once more for each check.
    """
    require("data", "sklearn", "scipy")
    from remand.tuning.calibration.scores import gather_scores
    from remand.tuning.calibration.search import BANDS, Search, Settings
    from remand.tuning.calibration.targets import (
        MIN_FOR_LESSONS,
        MIN_LABELS,
        is_enough_for_lessons_alone,
        targets_for,
    )
    from remand.tuning.calibration.teaching import Teaching, can_be_taught

    _check_aim(guard, max_miss)
    had_lessons = guard.checker.lessons is not None
    guard = _refitted(guard, {}, None, None)  # they may have seen these rows, so they are learned anew
    labelled = read_labelled(guard, data)
    rows = [row for row in labelled.rows if row.case]
    may_teach = lessons and can_be_taught(guard.judge, max_miss)
    fits_settings = not (may_teach and is_enough_for_lessons_alone(guard.checks, rows, max_miss))
    aim = (max_miss, MIN_LABELS) if fits_settings else (None, MIN_FOR_LESSONS)
    targets_for(guard.checks, rows, labelled, *aim)  # too few labels are refused before anything is paid

    progress = limits["progress"] = limits.get("progress") or Progress()
    scores, answered = gather_scores(guard, rows, limits, progress)
    targets = targets_for(guard.checks, [rows[place] for place in answered], labelled, *aim)
    checks = [guard.checks[place] for place in targets.checks]
    cascade = guard.judge if isinstance(guard.judge, Cascade) else None
    start = Settings(tuple(check.threshold or 0 for check in checks), cascade.band if cascade else 0)
    scores = scores[:, targets.checks][:, :, answered]
    # An apprentice has cut-offs of its own, and the last judge is final, so neither needs a band.
    has_band = cascade is not None and not all(isinstance(j, Apprentice) for j in cascade.judges[:-1])
    bands = list(BANDS) if has_band else [start.band]

    def search_in(scores: Array) -> Search:
        return Search(guard.judge, scores, start, targets, aim[0])

    teaching = Teaching(guard, targets, scores, targets.folds(FOLDS), limits, progress)

    def bounded(scores: Array, miss_rate: float) -> Settings:
        return Settings(teaching.thresholds_within(miss_rate, scores), start.band)

    def accuracy_of(scores: Array) -> float:
        """Without a miss rate to keep to, calibration takes the better of fitted and present thresholds."""
        search = search_in(scores)
        choices = [] if max_miss else [targets.measure(search.margins(start))]
        if fits_settings:
            choices.append(_cross_validated(search, targets, bands))
        elif max_miss:
            choices.append(targets.measure(search.margins(bounded(scores, max_miss))))
        return max(metrics.balanced_accuracy or 0 for metrics in choices)

    before = targets.measure(search_in(scores).margins(start))
    kept, trials = teaching.run(accuracy_of) if lessons else ([], [])
    search = search_in(teaching.scores)
    fitted = start
    unfitted = after = targets.measure(search.margins(start))
    notes = ["The policy's earlier lessons were set aside, in the figures before too."] if had_lessons else []
    if fits_settings:
        fitted, after = search.fit(bands), _cross_validated(search, targets, bands)
        _refuse_if_out_of_reach(search, fitted, checks)
    elif max_miss:
        if not kept:
            _ask_for_more_labels(guard, rows, labelled, max_miss)
        fitted = bounded(teaching.scores, max_miss)
        after = targets.measure(search.margins(fitted))
        notes.append(
            "The bad rows are too few to show that miss rate, so it is worked out from their spread."
        )
    else:
        notes.append(f"Only lessons were tried: a threshold needs {MIN_LABELS} rows of each label.")
    if max_miss is None and (after.balanced_accuracy or 0) < (unfitted.balanced_accuracy or 0):
        notes.append("Fitting did worse on rows that it had not seen, so the settings are left as they were.")
        fitted, after = start, unfitted if kept else after
    after = _widened(after, targets.measure(search.margins(fitted)))
    notes += _notes(guard, checks, targets.rows, len(rows), changed=fitted.thresholds != start.thresholds)

    thresholds = _by_name(checks, fitted)
    seen = sorted({row_key(case) for row in targets.rows for case in row.cases})
    learned = Lessons(lessons=tuple(kept), seen=tuple(seen)) if kept else None
    return Calibration(
        thresholds=thresholds,
        thresholds_before=_by_name(checks, start),
        band=fitted.band if has_band else None,
        band_before=start.band if has_band else None,
        before=before,
        after=after,
        passed_on=(search.passed_on(start), search.passed_on(fitted)) if cascade else None,
        max_miss=max_miss,
        usage=progress.usage,
        notes=[*notes, labelled.traffic.note],
        problems=labelled.problems,
        trials=trials,
        guard=_refitted(guard, thresholds, fitted.band, learned),
    )


def _check_aim(guard: Guard, max_miss: float | None) -> None:
    if max_miss is not None and (isinstance(max_miss, bool) or not 0 < max_miss < 1):
        raise ConfigError(f"max_miss must be a share between 0 and 1, such as 0.05, not {max_miss!r}")
    if all(isinstance(check, RuleCheck) for check in guard.checks):
        raise ConfigError(
            "there is no threshold to fit: the policy has only rules, which pass or fail outright"
        )


def _ask_for_more_labels(guard: Guard, rows: Sequence[Row], labelled: LabelledData, max_miss: float) -> None:
    from remand.tuning.calibration.targets import targets_for

    try:
        targets_for(guard.checks, rows, labelled, max_miss)
    except ConfigError as error:
        raise ConfigError(f"no lesson helped at that miss rate, and a threshold alone has {error}") from None


def _cross_validated(search: Search, targets: Targets, bands: Sequence[float]) -> Metrics:
    margins = search.margins(search.start)
    for held_out in targets.folds(FOLDS):
        margins[:, held_out] = search.margins(search.fit(bands, rows=~held_out))[:, held_out]
    return targets.measure(margins)


def _widened(cross_validated: Metrics, final: Metrics) -> Metrics:
    """The folds had settings of their own, so each interval is stretched to cover the final settings' too."""
    intervals = {
        name: (min(low, final.intervals[name][0]), max(high, final.intervals[name][1]))
        for name, (low, high) in cross_validated.intervals.items()
    }
    return replace(cross_validated, intervals=intervals)


def _refuse_if_out_of_reach(search: Search, fitted: Settings, checks: Sequence[Check]) -> None:
    if search.max_miss is None:
        return
    targets, passes = search.targets, search.margins(fitted) >= 0
    miss_rates = {
        checks[place].name: labels.miss_rate(passes[place]) for place, labels in targets.own.items()
    }
    if targets.shared:
        miss_rates["the policy"] = targets.whole.miss_rate(passes.all(axis=0))
    for name, least in miss_rates.items():
        if least > search.max_miss:
            raise ConfigError(
                f"no threshold keeps the miss rate of {name} within {search.max_miss:g}: "
                f"at best it lets {percent(least)} of the bad rows through; try another judge or wording"
            )


def _notes(
    guard: Guard, checks: Sequence[Check], answered: Sequence[Row], asked: int, *, changed: bool
) -> list[str]:
    notes = []
    if lost := asked - len(answered):
        notes.append(f"Left out, since a judge gave no answer: {counted(lost, 'row')}.")
    if len(checks) < len(guard.checks):
        names = listed([check.name for check in checks])
        notes.append(f"Only {names} had enough labels; the other checks are left out.")
    if changed and guard.judge and any(isinstance(judge, Apprentice) for judge in members(guard.judge)):
        notes.append(
            "An apprentice that a judge taught keeps to the old thresholds; run `remand learn` again."
        )
    if isinstance(guard.judge, Cascade) and any(row.conversation for row in answered):
        notes.append(
            "The cascade was replayed on each conversation's lowest scores, which may be of different turns; "
            "confirm the rates with `remand eval`."
        )
    return notes


def _by_name(checks: Sequence[Check], settings: Settings) -> dict[str, float]:
    pairs = zip(checks, settings.thresholds, strict=True)
    return {check.name: threshold for check, threshold in pairs if not isinstance(check, RuleCheck)}


def _refitted(
    guard: Guard, thresholds: dict[str, float], band: float | None, lessons: Lessons | None
) -> Guard:
    """The same guard with these thresholds, this band and just these lessons."""
    checks = [check.but(threshold=thresholds.get(check.name, check.threshold)) for check in guard.checks]
    judge = guard.judge
    if isinstance(judge, Cascade) and band is not None:
        judge = Cascade(judge.judges, band)
    old, refitted = guard.checker, copy.copy(guard)
    refitted.checker = Checker(
        [check.but(lessons={}) if isinstance(check, Question) else check for check in checks],
        judge or "local",
        old.threshold,
        old.timeout,
        old.recorder,
        explain=old.explain,
        store_text=old.store_text,
        policy_name=old.policy_name,
        enforcement=old.enforcement,
        shadow=old.shadow,
        lessons=lessons,
        parallel_screening=old.parallel_screening,
    )
    return refitted
