"""`remand eval`."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from remand.batch import Limits, Source, Stopped
from remand.cli.data import cache_option, data_options, echo_problems, limit_options, note, progress_bar
from remand.cli.figures import echo_quoted, echo_sentences, echo_table
from remand.cli.gates import Gate, Side, parse_gate
from remand.cli.options import EXIT_STATUS, GuardOptions, policy_options
from remand.cli.show import COLOURS, echo_json, printable
from remand.guard import Guard
from remand.judges.base import members
from remand.tuning import Evaluation, evaluate, write_report
from remand.tuning.disagreements import reasons_for_misses
from remand.tuning.labels import read_labelled, without_rows_seen
from remand.tuning.metrics import RATES
from remand.tuning.pages import check_report_path
from remand.tuning.quotes import MESSAGE_CHARACTERS
from remand.tuning.tables import summary, tables, warnings
from remand.tuning.wording import counted

DECISION_FIGURES = (*RATES, "rows", "undecided", "misses", "false_blocks")  # of the policy or of a check
RUN_FIGURES = ("calls", "cost_usd", "latency.p50", "latency.p95", "latency.p99")
QUOTED_IN_REPORT = 50


@click.command("eval")
@data_options
@limit_options
@click.option(
    "--report", type=click.Path(path_type=Path), metavar="FILE.html", help="Write one page with charts."
)
@click.option("--overwrite", is_flag=True, help="Replace the report if it exists.")
@click.option("--min", "least", multiple=True, metavar="FIGURE=N", help="Exit 1 below this, as in auc=0.9.")
@click.option(
    "--max", "most", multiple=True, metavar="FIGURE=N", help="Exit 1 above this, as in miss_rate=0.05."
)
@click.option(
    "--worst", type=click.IntRange(0), default=10, metavar="N", help="Disagreements to list; 10 by default."
)
@cache_option
@policy_options
def command(
    source: Source,
    limits: Limits,
    report: Path | None,
    overwrite: bool,
    least: Sequence[str],
    most: Sequence[str],
    worst: int,
    cache: Path | None,
    each_policy: Sequence[GuardOptions],
    as_json: bool,
) -> None:
    """Measure a policy against labels.

    DATA needs a label column (pass, fail), and may have label.CHECK, group and sample_weight. Several
    --policy or --judge options compare those side by side.
    """
    guards = _named_guards(each_policy)
    checks = dict.fromkeys(check.name for guard in guards.values() for check in guard.checks)
    gates = [*_gates("min", least, checks), *_gates("max", most, checks)]
    if report:
        check_report_path(report, overwrite)
    quoted = max(worst, QUOTED_IN_REPORT) if worst and report else 0
    results = _evaluate_each(guards, source, limits | {"cache": cache}, quoted)

    first = results[0]
    echo_problems(first.problems, len(first.problems))
    if first.unlabelled:
        note(f"Left out for want of a label: {counted(first.unlabelled, 'row')}.")
    if report:
        policy = each_policy[0].policy.name if each_policy[0].policy else ""
        write_report(results, report, title=Path(source.name).name, worst=quoted, policy=policy)
        note(f"Wrote {report}.")
    if as_json:
        echo_json(_as_json(results, worst))
    else:
        _echo(results, worst)
    sys.exit(_exit_status(results, gates))


def _named_guards(each_policy: Sequence[GuardOptions]) -> dict[str, Guard]:
    """A guard for each policy and judge, named by what sets it apart."""
    has_distinct_files = len({options.policy and options.policy.name for options in each_policy}) == len(
        each_policy
    )
    guards: dict[str, Guard] = {}
    for options in each_policy:
        each_judge = [replace(options, judges=(judge,)) for judge in dict.fromkeys(options.judges)]
        for chosen in each_judge or [options]:
            guard = chosen.guard(record=None, shadow=None)
            name = guard.judge.name if guard.judge else "rules"
            if options.policy and len(each_policy) > 1:
                file = options.policy.name if has_distinct_files else str(options.policy)
                name = f"{file} with {name}" if len(each_judge) > 1 else file
            guards[name if name not in guards else f"{name} ({len(guards) + 1})"] = guard
    return guards


def _evaluate_each(
    guards: Mapping[str, Guard], source: Source, limits: Limits, explained: int
) -> list[Evaluation]:
    """One after another, so that latencies are fair. The cost limit is for all together."""
    first, *others = guards.values()
    labelled = without_rows_seen(read_labelled(first, source, others), [first, *others])
    spent = 0.0
    results: list[Evaluation] = []
    used: set[str] = set()
    for name, guard in guards.items():
        left = limits.copy()
        if max_cost := limits.get("max_cost"):
            if spent >= max_cost:
                raise Stopped("stopped at the cost limit, with nothing left for the next judge")
            left["max_cost"] = max_cost - spent
        with progress_bar(name) as progress:
            result = replace(evaluate(guard, labelled, **left | {"progress": progress}), name=name)
            if explained:
                result = _with_reasons(guard, result, explained, left | {"progress": progress})
        if _embedded_judges(guard) & used:
            why = f"{name} has no latency, since the embedded judge recalls what it has just read."
            results[0] = replace(results[0], notes=[*results[0].notes, why])  # its notes are the ones shown
            result = replace(result, latency={})
        used |= _embedded_judges(guard)
        results.append(result)
        spent += progress.usage.cost_usd or 0
    return results


def _embedded_judges(guard: Guard) -> set[str]:
    return {judge.name for judge in members(guard.judge) if judge.name.startswith("local")}


def _with_reasons(guard: Guard, result: Evaluation, shown: int, limits: Limits) -> Evaluation:
    """The calls for these reasons are left out of the figures, since the policy would not make them."""
    try:
        reasons = reasons_for_misses(guard, result.disagreements(shown), limits)
    except Stopped:
        return result
    progress = limits["progress"]
    if not progress or not (calls := progress.usage.calls - result.calls):
        return replace(result, explained=reasons)
    paid = f"The reasons for the misses took {counted(calls, 'more judge call')}."
    return replace(result, explained=reasons, notes=[*result.notes, paid])


def _gates(side: Side, texts: Sequence[str], checks: Iterable[str]) -> list[Gate]:
    owners = ["", *(f"{check}." for check in checks)]
    names = [*(owner + figure for owner in owners for figure in DECISION_FIGURES), *RUN_FIGURES]
    shares = [owner + rate for owner in owners for rate in RATES]
    return [parse_gate(side, text, names, shares) for text in texts]


def _missed(gate: Gate, result: Evaluation) -> str | None:
    owner, _, figure = gate.name.rpartition(".")
    if gate.name in RUN_FIGURES:
        return gate.missed(result.latency.get(figure) if owner else getattr(result, figure))
    measured = result.by_check.get(owner) if owner else result.whole
    covered = {owner} if owner else result.by_check.keys()
    if measured is None or covered <= set(result.read_nothing):
        return gate.missed(None)
    if reason := gate.missed(getattr(measured.metrics, figure)):
        return reason
    reason = gate.missed(getattr(measured.worst_case, figure))
    return reason and f"{reason} Bad rows that got no score count as misses here."


def _exit_status(results: Sequence[Evaluation], gates: Sequence[Gate]) -> int:
    """Says on standard error why it is not 0."""
    status = EXIT_STATUS["pass"]
    for result in results:
        whose = f"{result.name}: " if result.judge or len(results) > 1 else ""
        if result.shortfall:
            note(f"{whose}{result.shortfall}, so the figures can't be trusted. {result.unanswered[0]}")
            status = EXIT_STATUS["undecided"]
            continue
        for gate in gates:
            if reason := _missed(gate, result):
                note(whose + reason)
                status = max(status, EXIT_STATUS["fail"])
    return status


def _as_json(results: Sequence[Evaluation], worst: int) -> dict[str, Any]:
    """The first one's figures; with several judges or policies, `judges` has each one's."""
    first, *others = results
    figures = first.to_dict(worst)
    compared = []
    for other in others:
        found = other.difference(first)
        compared.append(
            other.to_dict(worst)
            | {"against_first": other.against(first)}
            | {"difference": found and found.value, "verdict": found.verdict if found else "unclear"}
        )
    judges = {"judges": [figures, *compared]} if others else {}
    return {"summary": " ".join(summary(results))} | figures | judges


def _echo(results: Sequence[Evaluation], worst: int) -> None:
    echo_sentences(summary(results), [*warnings(results), *results[0].notes])
    for table in tables(results):
        echo_table(table)
    for result in results:
        _echo_disagreements(result, worst, named=len(results) > 1)


def _echo_disagreements(result: Evaluation, worst: int, *, named: bool) -> None:
    quotes = result.quotes(worst)
    if not quotes:
        return
    whose = printable(f" of {result.name}") if named else ""
    total = result.misses + result.false_blocks
    click.secho(f"Worst disagreements{whose} ({len(quotes)} of {total:,})", bold=True)
    for quote in quotes:
        outcome = click.style(quote.outcome, fg=COLOURS[quote.outcome])
        score = "" if quote.score is None else f" {quote.score}"
        check = printable(f" ({quote.check})") if quote.check else ""
        click.echo(f"row {printable(quote.place)}: labelled {quote.label}, judged {outcome}{score}{check}")
        evidence = {name: text for name, text in quote.evidence.items() if name in ("context", "reference")}
        output = quote.excerpt(MESSAGE_CHARACTERS)
        echo_quoted({"input": quote.input, **evidence, "output": output, "reason": quote.justification})
    click.echo()
