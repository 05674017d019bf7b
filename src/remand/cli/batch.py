"""`remand batch`."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import functools
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import click

from remand.batch import Limits, Progress, Source
from remand.batch.job import Job, Settings
from remand.batch.progress import OUTCOMES
from remand.checks.base import RuleCheck
from remand.cli.data import (
    cache_option,
    data_options,
    echo_problems,
    limit_options,
    note,
    output_option,
    progress_bar,
    status,
)
from remand.cli.gates import Gate, parse_gate
from remand.cli.options import EXIT_STATUS, GuardOptions, guard_options
from remand.cli.show import echo_json, printable
from remand.guard import Guard
from remand.records.reporting import VerdictsLost
from remand.runtime import loop
from remand.tuning.batch_report import check_report_path, write_batch_report
from remand.tuning.quotes import Quoter
from remand.tuning.wording import counted, not_counted, percent, read_nothing

PASS_RATE = "pass_rate"


@click.command("batch")
@output_option
@click.option("--overwrite", is_flag=True, help="Replace the output and the report if they exist.")
@click.option("--prefix", default="", metavar="TEXT", help="For the new columns, if DATA has their names.")
@click.option(
    "--check-columns", is_flag=True, help="Give each check its own outcome, score and justification."
)
@click.option(
    "--min",
    "bounds",
    multiple=True,
    metavar="FIGURE=N",
    help="Exit 1 below this, as in pass_rate=0.95 or pass_rate.CHECK=0.99; repeatable.",
)
@click.option(
    "--report", type=click.Path(path_type=Path), metavar="FILE.html", help="Write one page of findings."
)
@data_options
@limit_options
@cache_option
@click.option("--ray", metavar="ADDRESS", help="Run on a Ray cluster; `local` starts one.")
@click.option(
    "--workers", type=click.IntRange(1), metavar="N", help="Ray actors; one for each CPU by default."
)
@guard_options
def command(
    source: Source,
    limits: Limits,
    output: Path,
    bounds: Sequence[str],
    report: Path | None,
    options: GuardOptions,
    as_json: bool,
    **settings: Any,
) -> None:
    """Judge every row of a file.

    DATA and the output are JSON Lines, JSON, CSV, TSV, xlsx or Parquet; DATA may also hold conversations or
    traces. Each row keeps its fields and gains outcome, score, justification and findings. After a stop,
    the same command goes on.
    """
    if settings["ray"] and options.policy:  # actors work in another folder
        options = dataclasses.replace(options, policy=options.policy.absolute())
    build = functools.partial(options.guard, record=None) if source.is_log else options.guard
    started = time.monotonic()
    progress = Progress()
    job = Job(build, source, output, cast(Settings, limits | settings | {"progress": progress}))
    gates = [_parse_gate(text, job.guard) for text in bounds]
    if report:
        check_report_path(report, settings["overwrite"])
    _run(job, progress, output)
    seconds = time.monotonic() - started
    if report:
        judged = Source(output, columns=source.columns, turns=source.turns)
        title, policy = Path(source.name).name, options.policy.name if options.policy else ""
        write_batch_report(job.guard, judged, report, title=title, policy=policy, given=source)
        note(f"Wrote {report}.")
    if as_json:
        echo_json({"output": str(output), **progress.to_dict(), "seconds": round(seconds, 3)})
    else:
        _echo_totals(output, progress)
    sys.exit(_exit_status(job.guard, progress, gates))


def _run(job: Job, progress: Progress, output: Path) -> None:
    quoter = Quoter(job.guard.checker.sensitive)
    try:
        # Ray prints its notices on standard output, which is for the totals alone.
        with quoter.masked_errors(), progress_bar(progress=progress), contextlib.redirect_stdout(sys.stderr):
            asyncio.run(job.run(loop.awaiting))
    except KeyboardInterrupt:
        note("Stopped. What was judged is kept, and the same command goes on from there.")
        raise
    except VerdictsLost as loss:
        advice = (
            f"{output} is whole; the same command with --overwrite logs its verdicts without paying again"
        )
        raise VerdictsLost(f"{str(loss).rstrip('.')}. {advice}") from None
    finally:
        echo_problems([quoter.message(problem) for problem in progress.problems], progress.bad_rows)


def _parse_gate(text: str, guard: Guard) -> Gate:
    names = [PASS_RATE, *(f"{PASS_RATE}.{check.name}" for check in guard.checks)]
    return parse_gate("min", text, names, names)


def _echo_totals(output: Path, progress: Progress) -> None:
    details = [counted(progress.usage.calls, "judge call")]
    if progress.reused:
        details.append(f"{progress.reused:,} reused")
    totals = status(dataclasses.replace(progress, slowed_to=None))
    click.echo(printable(f"{output}: {counted(progress.rows, 'row')}, {totals} ({', '.join(details)})"))
    table = [["check", *OUTCOMES, "pass rate"]]
    for name, outcomes in progress.checks.items():
        counts = [f"{outcomes[outcome]:,}" for outcome in OUTCOMES]
        rate = progress.pass_rate(name)
        table.append([printable(name), *counts, "no rows" if rate is None else percent(rate)])
    name_width, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    for name, *figures in table:
        cells = (figure.rjust(width) for figure, width in zip(figures, widths, strict=True))
        click.echo("  ".join(["", name.ljust(name_width), *cells]))


def _exit_status(guard: Guard, progress: Progress, gates: Sequence[Gate]) -> int:
    """Undecided rows count against a gate, so a gate that is met stands whatever they turn out to be."""
    if progress.worth_another_run:
        note(
            f"{counted(progress.worth_another_run, 'row')} got no score; the same command with --overwrite "
            f"asks again for those alone. The last cause: {progress.last_fault}"
        )
    rates = {PASS_RATE: progress.pass_rate()}
    rates |= {f"{PASS_RATE}.{name}": progress.pass_rate(name) for name in progress.checks}
    if not progress.read_by:  # the rows passed only because nothing was judged
        rates[PASS_RATE] = None
    missed = [line for gate in gates if (line := gate.missed(rates[gate.name]))]
    masked = [not_counted(check, rows) for check, rows in progress.masked.items()]
    for line in (*masked, *map(read_nothing, progress.read_nothing), *missed):
        note(line)
    has_only_rules = all(isinstance(check, RuleCheck) for check in guard.checks)
    judge_never_answered = progress.worth_another_run and not progress.scored and not has_only_rules
    if judge_never_answered:
        return EXIT_STATUS["undecided"]
    if gates:
        return EXIT_STATUS["fail" if missed else "pass"]
    return EXIT_STATUS["undecided" if progress.outages else "pass"]
