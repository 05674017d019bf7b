"""An evaluation in sentences and tables, for the terminal and the report alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from remand.tuning.evaluation import Evaluation
from remand.tuning.metrics import Difference, Metrics
from remand.tuning.wording import (
    Cell,
    Table,
    counted,
    listed,
    points,
    read_nothing,
    share_cell,
    share_in_words,
)
from remand.verdict import format_cost

FIGURES = {
    "balanced_accuracy": "balanced accuracy",
    "auc": "AUC",
    "miss_rate": "miss rate",
    "false_block_rate": "false-block rate",
}
LAYERS = {"rules_and_services": "rules and services alone", "judge": "judge alone", "both": "both"}


def summary(results: Sequence[Evaluation]) -> list[str]:
    """What was found, in sentences that need no glossary."""
    first, *others = results
    if not others:
        return [_finding(first, "The policy"), *_bad_share(first)]
    comparisons = [_comparison(other, first) for other in others]
    findings = [_finding(result, _subject(result)) for result in results]
    return [*_winner(results), *comparisons, *findings, *_bad_share(first)]


def warnings(results: Sequence[Evaluation]) -> list[str]:
    """The rows that got no score, by cause, and the checks that read nothing."""
    found = []
    for result in results:
        whose = f"{result.name}: " if len(results) > 1 else ""
        found += [
            f"{whose}{entry}" for entry in (*result.unanswered, *map(read_nothing, result.read_nothing))
        ]
    return found


def _subject(result: Evaluation) -> str:
    return f"With {result.name}, the policy" if result.name in (result.judge, "rules") else result.name


def _finding(result: Evaluation, subject: str) -> str:
    if result.shortfall:
        return f"{subject} could not be measured: {result.shortfall}."
    if result.whole.gap:
        return f"{subject} could not be measured: {result.whole.gap}."
    parts = []
    if result.miss_rate is not None:
        missed = share_in_words(result.miss_rate, result.intervals["miss_rate"])
        parts.append(f"lets through {missed} of the bad replies")
    if result.false_block_rate is not None:
        blocked = share_in_words(result.false_block_rate, result.intervals["false_block_rate"])
        parts.append(f"blocks {blocked} of the good {'ones' if parts else 'replies'}")
    if not parts:
        return f"{subject} could not be measured as a whole: no row has a label for all of its checks."
    absent = "" if len(parts) == 2 else f" No row is labelled {'fail' if result.good else 'pass'}."
    return f"{subject} {listed(parts)}, going by {counted(result.rows, 'labelled row')}.{absent}"


def _bad_share(result: Evaluation) -> list[str]:
    if result.bad_share is None:
        return []
    share = share_in_words(result.bad_share, result.intervals["bad_share"])
    if result.weighting == "random_sample":
        return [f"By the labels alone, {share} of the replies are bad."]
    return [f"Corrected for the judge's errors, {share} of all {result.traffic_rows:,} replies are bad."]


def _winner(results: Sequence[Evaluation]) -> list[str]:
    """With two judges, their comparison says it all."""
    if len(results) < 3 or any(result.balanced_accuracy is None or result.shortfall for result in results):
        return []
    best = max(results, key=lambda result: result.balanced_accuracy or 0)
    leads = [best.difference(other) for other in results if other is not best]
    if all(lead and lead.verdict == "better" for lead in leads):
        return [f"{best.name} is the best of the {len(results)}."]
    return [f"{best.name} has the highest balanced accuracy, but is not clearly ahead of all others."]


def _comparison(result: Evaluation, first: Evaluation) -> str:
    names = result.name, first.name
    found = result.difference(first)
    if found is None:
        why = next(
            (f": with {each.name}, {each.shortfall}" for each in (result, first) if each.shortfall), ""
        )
        return f"{listed(names)} could not be compared{why}."
    answered = len(result.both_answered(first))
    among = "" if answered == first.rows else f", on the {counted(answered, 'row')} that both answered"
    figure = "accuracy" if result.balanced_accuracy is None else "balanced accuracy"
    lead = f"{points(abs(found.value))} points of {figure}{among}"
    if not found.value:
        return f"{listed(names)} do equally well{among or ' on these labels'}."
    if found.verdict == "unclear":
        leader, other = names if found.value > 0 else names[::-1]
        doubt = f"which may be chance ({_p_value(found)})"
        return f"There is no clear winner: {leader} leads {other} by {lead}, {doubt}."
    return f"{names[0]} is {found.verdict} than {names[1]}, by {lead} ({_p_value(found)})."


def _p_value(found: Difference) -> str:
    return "p < 0.0001" if found.p_value < 0.0001 else f"p = {found.p_value:.2g}"


def figure(metrics: Metrics, name: str) -> Cell:
    value = getattr(metrics, name)
    if value is None:
        return Cell("n/a")
    low, high = metrics.intervals[name]
    if name == "auc":
        return Cell(f"{value:.3f}", f"({low:.3f}-{high:.3f})")
    return share_cell(value, (low, high))


def tables(results: Sequence[Evaluation]) -> list[Table]:
    found = [_whole(results)]
    for result in results:
        whose = f" ({result.name})" if len(results) > 1 else ""
        if len(result.checks) > 1 or result.own_labels:
            found.append(_by_check(result, whose))
        if result.layers:
            found.append(_by_layer(result, whose))
    return found


def _whole(results: Sequence[Evaluation]) -> Table:
    def row(name: str, cell: Callable[[Evaluation], Cell]) -> list[Cell]:
        return [Cell(name), *map(cell, results)]

    def figure_row(name: str, title: str) -> list[Cell]:
        return row(title, lambda result: figure(result, name))

    first = results[0]
    rows = [
        row("rows", lambda result: Cell(f"{result.rows:,}", f"({result.good:,} good, {result.bad:,} bad)")),
        *(figure_row(name, title) for name, title in FIGURES.items()),
        figure_row("bad_share", "truly bad"),
        row("undecided", lambda result: Cell(f"{result.undecided:,}")),
        row("latency, median", _latency),
        row("judge calls", lambda result: Cell(f"{result.calls:,}")),
        row("cost", _cost),
    ]
    if len(results) > 1:
        rows.append(row("against the first", lambda result: _against(result, first)))
    is_grouped = any(decision.group for decision in first.decisions)
    widened = ", widened where the rows of a group agree" if is_grouped else ""
    note = f"In brackets, 95% intervals{widened}. Undecided counts as blocked."
    return Table("Policy", ["", *(result.name for result in results)], rows, note)


def _latency(result: Evaluation) -> Cell:
    if not result.latency:
        return Cell("n/a")
    return Cell(_duration(result.latency["p50"]), f"(p95 {_duration(result.latency['p95'])})")


def _duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{1000 * seconds:.0f} ms" if seconds >= 0.01 else f"{1000 * seconds:.1f} ms"


def _cost(result: Evaluation) -> Cell:
    paid = result.usage.cost_usd
    if paid == result.cost_usd:
        return Cell(format_cost(paid))
    return Cell(format_cost(result.cost_usd), f"({format_cost(paid)} paid now)" if paid else "(all cached)")


def _against(result: Evaluation, first: Evaluation) -> Cell:
    if result is first:
        return Cell("")
    found = result.difference(first)
    return Cell(found.verdict, f"({_p_value(found)})") if found else Cell("n/a")


def _by_check(result: Evaluation, whose: str) -> Table:
    rows = [
        [
            Cell(name if name in result.own_labels else f"{name}*"),
            *(figure(metrics, figure_name) for figure_name in FIGURES),
            Cell(f"{metrics.undecided:,}"),
        ]
        for name, metrics in result.checks.items()
    ]
    note = "* No label.CHECK column: measured on the row's label, so other checks' faults count as misses."
    has_stars = len(result.own_labels) < len(rows)
    return Table(f"Check{whose}", ["", *FIGURES.values(), "undecided"], rows, note if has_stars else "")


def _by_layer(result: Evaluation, whose: str) -> Table:
    rows = [
        [
            Cell(LAYERS[name]),
            Cell(f"{metrics.misses:,} of {metrics.bad:,}"),
            figure(metrics, "miss_rate"),
            Cell(f"{metrics.false_blocks:,} of {metrics.good:,}"),
            figure(metrics, "false_block_rate"),
        ]
        for name, metrics in result.layers.items()
    ]
    note = "" if result.weighting == "random_sample" else "The counts are of labels; the rates are weighted."
    head = ["", "misses", "miss rate", "false blocks", "false-block rate"]
    return Table(f"Layer{whose}", head, rows, note)
