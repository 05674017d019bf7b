"""`remand calibrate`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from remand.batch import Limits, Source
from remand.cli.data import cache_option, data_options, echo_problems, limit_options, note, progress_bar
from remand.cli.figures import echo_sentences, echo_table
from remand.cli.options import GuardOptions, guard_options
from remand.cli.show import echo_json
from remand.errors import ConfigError
from remand.tuning.calibration import FOLDS, Calibration, calibrate
from remand.tuning.tables import FIGURES, figure
from remand.tuning.wording import Cell, Table, counted, percent
from remand.verdict import format_cost

if TYPE_CHECKING:
    from remand.tuning.calibration.teaching import Trial


@click.command("calibrate")
@data_options
@limit_options
@click.option(
    "-o", "--out", type=click.Path(path_type=Path), metavar="POLICY", help="Where to write the fitted policy."
)
@click.option("--overwrite", is_flag=True, help="Replace POLICY even if it is not the --policy file.")
@click.option(
    "--max-miss", type=float, metavar="SHARE", help="Let at most this share of bad outputs through."
)
@click.option("--no-lessons", is_flag=True, help="Fit only thresholds and the band.")
@cache_option
@guard_options
def command(
    source: Source,
    limits: Limits,
    out: Path | None,
    overwrite: bool,
    max_miss: float | None,
    no_lessons: bool,
    cache: Path | None,
    options: GuardOptions,
    as_json: bool,
) -> None:
    """Fit thresholds and a cascade's band to labels, and teach the judge what those can't express.

    The aim is the best balanced accuracy or, with --max-miss, the fewest false blocks within that limit.
    """
    from remand.tuning.calibration.saving import PolicyCopy

    guard = options.guard(record=None, shadow=None)
    if out and source.path and out.resolve() == source.path.resolve():
        raise ConfigError(f"{out} holds the labels; write the policy to another file")
    copy = PolicyCopy(options.policy, out, overwrite, options.overrides, options.criteria) if out else None
    with progress_bar() as progress:
        fitted = calibrate(
            guard,
            source,
            max_miss=max_miss,
            lessons=not no_lessons,
            **limits | {"progress": progress, "cache": cache},
        )
    echo_problems(fitted.problems, len(fitted.problems))
    if as_json:
        echo_json(fitted.to_dict())
    else:
        echo_table(_table(fitted))
        echo_sentences([], [*map(_lesson, fitted.trials), _totals(fitted), *fitted.notes])
    if copy:
        copy.write(fitted.guard)
        if fitted.guard.checker.lessons:
            note(f"Wrote {copy.lessons_path}")
    note(f"Wrote {out}" if out else "Nothing was written; give -o POLICY to keep these settings.")


def _table(fitted: Calibration) -> Table:
    rows = [
        [Cell(f"{name} threshold"), Cell(f"{fitted.thresholds_before[name]:g}"), Cell(f"{threshold:g}")]
        for name, threshold in fitted.thresholds.items()
    ]
    if fitted.band is not None:
        rows.append([Cell("band"), Cell(f"{fitted.band_before:g}"), Cell(f"{fitted.band:g}")])
    for name in ("balanced_accuracy", "miss_rate", "false_block_rate"):
        rows.append([Cell(FIGURES[name]), Cell(figure(fitted.before, name).text), figure(fitted.after, name)])
    if fitted.passed_on:
        rows.append([Cell("past the first judge"), *(Cell(percent(share)) for share in fitted.passed_on)])
    explanation = f"The rates after are cross-validated in {FOLDS} folds. In brackets, 95% intervals."
    return Table("", ["", "before", "after"], rows, explanation)


def _lesson(trial: Trial) -> str:
    decision = "Kept" if trial.kept else "Not kept:"
    return (
        f"{decision} the lesson for {trial.check} ({trial.judge}). On rows that it had not seen, the "
        f"balanced accuracy is {percent(trial.with_lesson)} with it, "
        f"and {percent(trial.without)} by thresholds alone."
    )


def _totals(fitted: Calibration) -> str:
    after, usage = fitted.after, fitted.usage
    return (
        f"{after.good:,} good and {after.bad:,} bad rows, {after.undecided:,} undecided; "
        f"{counted(usage.calls, 'judge call')}, {format_cost(usage.cost_usd)}."
    )
