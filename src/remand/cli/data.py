"""What the commands that judge many rows share: their options, and the progress bar."""

from __future__ import annotations

import contextlib
import functools
import gc
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from remand.batch import Limits, Progress, Source, Stopped
from remand.batch.limiter import DEFAULT_CONCURRENCY
from remand.batch.progress import OUTCOMES
from remand.cli.selection import selection_options
from remand.cli.show import printable
from remand.records.selection import Selection
from remand.verdict import format_cost

SHOWN_PROBLEMS = 20
LOG_EVERY = 30  # seconds between lines of progress where there is no terminal


def data_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the DATA argument and its options; the command receives them as `source`."""

    @click.argument("data")
    @click.option(
        "--column",
        "columns",
        multiple=True,
        metavar="ROLE=NAME",
        help="The column of output, input, context, messages, label, ..., or a path such as choices.0.text.",
    )
    @click.option(
        "--turns",
        type=click.Choice(["all", "last"]),
        default="all",
        help="Which of the assistant's turns in `messages` are judged; all by default.",
    )
    @click.option("--sheet", metavar="NAME", help="The sheet of a workbook that has several.")
    @click.option(
        "--encoding", metavar="NAME", help="For a text file that is not Unicode: cp1252, cp1255, ..."
    )
    @selection_options
    @functools.wraps(command)
    def with_options(
        data: str,
        columns: Sequence[str],
        turns: Any,
        sheet: str | None,
        encoding: str | None,
        selection: Selection,
        **rest: Any,
    ) -> Any:
        for column in columns:
            if "=" not in column:
                raise click.UsageError(f"--column takes ROLE=NAME, as in output={column}")
        chosen = {role: name for role, _, name in (column.partition("=") for column in columns)}
        source = Source(
            data, columns=chosen, sheet=sheet, encoding=encoding, turns=turns, selection=selection
        )
        return command(source=source, **rest)

    return with_options


def limit_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """For commands that pay a judge, which receive these as `limits`."""

    @click.option(
        "--concurrency",
        default=DEFAULT_CONCURRENCY,
        metavar="N",
        help="Cases with the judge at once; 16 by default.",
    )
    @click.option("--max-cost", type=float, metavar="USD", help="Stop rather than spend more.")
    @functools.wraps(command)
    def with_options(concurrency: int, max_cost: float | None, **rest: Any) -> Any:
        gc.set_threshold(20_000)  # rows in flight outlive the default, which sets off full collections
        try:
            return command(limits=Limits(concurrency=concurrency, max_cost=max_cost), **rest)
        except Stopped as stop:
            note(f"remand: {stop}")
            sys.exit(3)

    return with_options


output_option = click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The file to write.",
)
cache_option = click.option(
    "--cache", type=click.Path(path_type=Path), metavar="FILE", help="Keep scores here for the next run."
)


def note(message: str) -> None:
    click.echo(printable(message), err=True)


def echo_problems(problems: Sequence[str], count: int) -> None:
    """`count` is of all the bad rows; `problems` may be only the first."""
    for problem in problems[:SHOWN_PROBLEMS]:
        note(problem)
    if count > SHOWN_PROBLEMS:
        note(f"and {count - SHOWN_PROBLEMS:,} more bad rows")


def status(progress: Progress) -> str:
    parts = [f"{progress.outcomes[outcome]:,} {outcome}" for outcome in OUTCOMES]
    slowed = [f"slowed to {progress.slowed_to} at once"] if progress.slowed_to else []
    return ", ".join([*parts, format_cost(progress.usage.cost_usd), *slowed])


@contextlib.contextmanager
def progress_bar(title: str = "Judging", progress: Progress | None = None) -> Iterator[Progress]:
    """Shows, on standard error, the `Progress` that it gives; pass that on as `progress=`."""
    progress, finished = progress or Progress(), threading.Event()
    show = _draw if sys.stderr.isatty() else _log
    watcher = threading.Thread(target=show, args=(printable(title), progress, finished), daemon=True)
    watcher.start()
    try:
        yield progress
    finally:
        finished.set()
        watcher.join()


def _draw(title: str, progress: Progress, finished: threading.Event) -> None:
    from tqdm import tqdm

    shape = "{desc} {bar:12} {n:,}/{total_fmt} {remaining}{postfix}"
    with tqdm(
        desc=title, bar_format=shape, leave=False, dynamic_ncols=True, smoothing=0.05, mininterval=0
    ) as bar:
        while not finished.wait(0.25):
            bar.total = progress.total
            bar.set_postfix_str(status(progress), refresh=False)
            bar.update(progress.rows - bar.n)
            bar.refresh()


def _log(title: str, progress: Progress, finished: threading.Event) -> None:
    started = time.monotonic()
    while not finished.wait(LOG_EVERY):
        of = f" of {progress.total:,}" if progress.total else ""
        note(f"{title}: {progress.rows:,}{of} rows in {time.monotonic() - started:.0f} s; {status(progress)}")
