"""Reading labelled data for `eval` and `calibrate`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from remand.batch import Data, Row, Source, read_rows
from remand.batch.logged import masked_faults
from remand.datasets.columns import Columns, column_key
from remand.errors import ConfigError, unknown
from remand.judges.lessons import row_key
from remand.tuning.logged import source_for
from remand.tuning.quotes import Quoter
from remand.tuning.weighting import Traffic
from remand.tuning.wording import counted, listed

if TYPE_CHECKING:
    from remand.guard import Guard


@dataclass(frozen=True)
class LabelledData:
    name: str
    rows: list[Row]  # those with a label for the whole or for a check
    traffic: Traffic
    checks: tuple[str, ...]  # the checks that a row's label speaks of
    unlabelled: int
    problems: list[str]  # bad rows and labels, each with its number; masked
    notes: list[str]


def read_labelled(guard: Guard, data: Data | LabelledData, others: Sequence[Guard] = ()) -> LabelledData:
    """Where only checks are labelled, a row's label follows from theirs. `others` share these labels."""
    if isinstance(data, LabelledData):
        return data
    source, quoter = source_for(guard, data), Quoter(guard.checker.sensitive)
    names = {column_key(check.name): check.name for each in (guard, *others) for check in each.checks}
    with quoter.masked_errors():
        read = list(read_rows(source))
        given = [row for row in read if not masked_faults(row.fields)]
        masked_labels = sum(_has_label(row) for row in read if masked_faults(row.fields))
        rows = [_without_stray_labels(row, names) for row in given]
        has_whole_labels = any(row.label for row in rows)
        with_labels = {key for row in rows for key in row.labels}
        covered = set(names) if has_whole_labels else with_labels
        rows = [_with_whole_label(row, covered) for row in rows]
        labelled = [row for row in rows if row.label or row.labels]
        if not labelled:
            raise _no_labels(given, source, quoter, masked_labels)
        unlabelled = [row for row in rows if not row.label and not row.labels]
        traffic = Traffic(labelled, unlabelled)

    strays = dict.fromkeys(key for row in given for key in row.labels if key not in names)
    problems = [
        quoter.message(f"column label.{key} is not used: {unknown('check', key, names.values())}")
        for key in strays
    ]
    problems += [_problem(row, quoter) for row in rows if row.label_error or row.error]
    checks = tuple(name for key, name in names.items() if key in covered)
    notes = [traffic.note, *_notes(labelled, checks, len(names))]
    if source.selection:
        notes.append(quoter.text(f"These are the verdicts {source.selection}, and the rates hold for those."))
    if masked_labels:
        notes.append(f"Left out, since the log has masked their fault: {counted(masked_labels, 'label')}.")
    if traffic.basis == "random_sample" and len(unlabelled) > len(labelled):
        notes.append(
            "To use the unlabelled rows too, judge the file with `remand batch` and give its output."
        )
    return LabelledData(quoter.text(source.name), labelled, traffic, checks, len(unlabelled), problems, notes)


def without_rows_seen(data: LabelledData, guards: Sequence[Guard]) -> LabelledData:
    """The labels that none of these guards' lessons were learned from. The others would flatter them."""
    seen = {key for guard in guards if guard.checker.lessons for key in guard.checker.lessons.seen}
    unseen = [row for row in data.rows if seen.isdisjoint(map(row_key, row.cases))] if seen else data.rows
    if len(unseen) == len(data.rows):
        return data
    if not unseen:
        raise ConfigError(f"the lessons were learned from every labelled row of {data.name}; label new rows")
    left_out = (
        f"Left out, since the lessons were learned from them: {counted(len(data.rows) - len(unseen), 'row')}."
    )
    return replace(data, rows=unseen, notes=[*data.notes, left_out])


def _has_label(row: Row) -> bool:
    return bool(row.label or row.labels or row.fields.get("unused_label"))


def _without_stray_labels(row: Row, names: dict[str, str]) -> Row:
    if row.labels.keys() <= names.keys():
        return row
    return replace(row, labels={key: label for key, label in row.labels.items() if key in names})


def _with_whole_label(row: Row, checks: set[str]) -> Row:
    if row.label or row.label_error or not row.labels:
        return row
    if "fail" in row.labels.values():
        return replace(row, label="fail")
    return replace(row, label="pass") if row.labels.keys() >= checks else row


def _problem(row: Row, quoter: Quoter) -> str:
    return quoter.message(f"row {row.number}: {row.label_error or row.error}", row.case)


def _notes(labelled: Sequence[Row], checks: Sequence[str], all_checks: int) -> list[str]:
    notes = []
    if len(checks) < all_checks:
        notes.append(f"Only {listed(checks)} has labels, so the policy's figures leave the other checks out.")
    if partial := sum(row.label is None for row in labelled):
        notes.append(
            f"Counted only for single checks: {counted(partial, 'row')} with a pass for some checks and no "
            "label for the whole. Fill in `label` to count them for the policy too."
        )
    unattributed = sum(row.label == "fail" and not row.labels for row in labelled)
    if unattributed and any(row.labels for row in labelled):
        notes.append(
            f"No check is named as the fault of {counted(unattributed, 'bad row')}, so a single check's "
            "miss rate may be too low."
        )
    return notes


def _no_labels(rows: Sequence[Row], source: Source, quoter: Quoter, masked_labels: int) -> ConfigError:
    if masked_labels:
        return ConfigError(f"every label of {source.name} is on a row whose fault the log has masked")
    if not rows:
        return ConfigError(f"{source.name} has no rows")
    if bad := next((row for row in rows if row.label_error), None):
        return ConfigError(f"{source.name} has no usable label; {_problem(bad, quoter)}")
    columns = Columns(source.columns)
    if "label" in columns.roles(rows[0].fields):
        return ConfigError(f"no row of {source.name} has a label; write pass or fail in that column")
    missing = columns.missing("label", source.name, rows[0].fields)
    return ConfigError(f"{missing}, or get rows to label from `remand batch` and `remand sample`")
