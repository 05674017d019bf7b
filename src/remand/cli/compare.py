"""`remand compare`."""

from __future__ import annotations

import dataclasses
import gc
import sys
from typing import Any

import click

from remand.batch import Source
from remand.cli.data import data_options
from remand.cli.figures import echo_quoted, echo_sentences, echo_table
from remand.cli.options import EXIT_STATUS
from remand.cli.show import COLOURS, echo_json, printable
from remand.records.selection import Selection
from remand.tuning.comparison import Comparison, compare
from remand.tuning.wording import Cell, Table, percent, share_cell


@click.command("compare")
@data_options
@click.argument("other", metavar="NEW_DATA")
@click.option(
    "--show", type=click.IntRange(0), default=10, metavar="N", help="Changed rows to quote; 10 by default."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(source: Source, other: str, show: int, as_json: bool) -> None:
    """Say whether a second judged file is better or worse.

    Both are files that `remand batch` wrote. Rows are matched by id, or else by input. The exit status is 1
    if NEW_DATA is worse, and 3 if the two differ but were not judged alike.
    """
    gc.set_threshold(1_000_000)  # every row is kept, so collecting garbage would take a third of the time
    selection = source.selection if Source(other).is_log else Selection()
    result = compare(source, dataclasses.replace(source, data=other, selection=selection))
    if as_json:
        echo_json(result.to_dict(show))
    else:
        echo_sentences([result.summary], result.notes)
        echo_table(_table(result))
        _echo_changed(result, show)
    if result.judged_differently and result.is_significant:
        sys.exit(EXIT_STATUS["undecided"])
    sys.exit(EXIT_STATUS["fail" if result.verdict == "worse" else "pass"])


def _table(result: Comparison) -> Table:
    sides = result.a, result.b
    rows = [
        [Cell("rows"), *(Cell(f"{side.rows:,}") for side in sides)],
        [Cell("pass rate"), *(share_cell(side.pass_rate, side.interval) for side in sides)],
        [Cell("undecided"), *(Cell(f"{side.undecided:,}") for side in sides)],
    ]
    checks = list(result.a.checks | result.b.checks)
    for check in checks if len(checks) > 1 else ():
        rates = (percent(side.checks[check]) if check in side.checks else "n/a" for side in sides)
        rows.append([Cell(f"pass rate of {check}"), *map(Cell, rates)])
    return Table("", ["", f"A: {result.a.name}", f"B: {result.b.name}"], rows, "In brackets, 95% intervals.")


def _echo_changed(result: Comparison, show: int) -> None:
    if result.matched_by is None:
        return
    click.secho(
        f"Changed rows: {result.stopped_passing:,} stopped passing, {result.started_passing:,} started",
        bold=True,
    )
    for change in result.quoted_changes(show):
        a, b = change["a"], change["b"]
        name = f"id {change['id']}" if change["id"] else f"row {b['row']}"
        click.echo(f"{printable(name)}: {_outcome(a)} -> {_outcome(b)}")
        reason = (a if b["outcome"] == "pass" else b)["justification"]
        echo_quoted({"input": change["input"], "A": a["output"], "B": b["output"], "reason": reason})


def _outcome(side: dict[str, Any]) -> str:
    score = "" if side["score"] is None else f" {side['score']}"
    return click.style(f"{side['outcome']}{score}", fg=COLOURS[side["outcome"]])
