"""Judging a case that is too long for one call, for the checks where the parts add up to the whole."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol, TypeVar

from remand.case import Case
from remand.checks.base import Question
from remand.judges.llm.quotes import quoted_spans
from remand.judges.llm.scope import needed_part
from remand.messages import Message
from remand.providers.base import TooLong
from remand.text import chunks
from remand.text.sentences import sentences
from remand.verdict import Finding, Verdict

MAX_WINDOWS = 64
MAX_CLAIM_CALLS = 256
MIN_SIZE = 500  # characters; if this doesn't fit, something other than the text is too long

T = TypeVar("T")


class Scorer(Protocol):
    @property
    def name(self) -> str: ...

    async def score(self, case: Case, checks: Sequence[Question]) -> list[Finding]: ...

    async def add_reasons(
        self, case: Case, checks: Sequence[Question], findings: Sequence[Finding]
    ) -> list[Finding]: ...


class _Judged(NamedTuple):
    window: Case
    finding: Finding


async def judge_in_windows(
    scorer: Scorer, case: Case, checks: Sequence[Question], reason: str
) -> list[Finding]:
    """A free criterion may be about the text as a whole, so it is undecided, with this reason."""
    # `Requested` needs no tool results, and without them the case mostly fits.
    groups: list[list[Question]] = [
        [check for check in checks if check.needs_requests],
        [check for check in checks if check.windows and not check.needs_requests],
    ]
    answers = await _all(
        _shrink_until_it_fits(scorer, needed_part(case, g), g, case.size) for g in groups if g
    )
    found = {finding.check: finding for findings in answers for finding in findings}
    return [found.get(check.name) or check.undecided("unsupported", reason, scorer.name) for check in checks]


async def _shrink_until_it_fits(
    scorer: Scorer, case: Case, checks: Sequence[Question], refused_size: int
) -> list[Finding]:
    """Vendors don't say how much fits, so the windows are made smaller until one is accepted."""
    size = min(case.size + MIN_SIZE, refused_size * 2 // 3)
    while size >= MIN_SIZE:
        outputs = chunks.windows(case.text, size) if len(case.text) > size else []
        backgrounds = _backgrounds(case, size)
        if max(1, len(outputs)) * len(backgrounds) > MAX_WINDOWS:
            break
        grid = [[each.replace(output=output) for each in backgrounds] for output in outputs] or [backgrounds]
        try:
            return await _judge_grid(scorer, case, checks, grid)
        except TooLong:
            size //= 2
    return []


async def _judge_grid(
    scorer: Scorer, case: Case, checks: Sequence[Question], grid: list[list[Case]]
) -> list[Finding]:
    """The grid has a row for each piece of the output, and a column for each piece of the rest."""
    # A check that reads only the output needs no more than the end of the conversation.
    on_every_column = [
        check for check in checks if check.windows == "any" or {"input", "context"} & {*check.parts}
    ]
    jobs = [
        (number, window, checks if window is row[-1] else on_every_column)
        for number, row in enumerate(grid)
        for window in row
        if window is row[-1] or on_every_column
    ]
    jobs.sort(key=lambda job: job[1].size, reverse=True)
    largest = await scorer.score(*jobs[0][1:])  # before paying for the others
    answers = [largest, *await _all(scorer.score(window, asked) for _, window, asked in jobs[1:])]
    rows: dict[str, list[list[_Judged]]] = {check.name: [[] for _ in grid] for check in checks}
    for (number, window, _), findings in zip(jobs, answers, strict=True):
        for finding in findings:
            rows[finding.check][number].append(_Judged(window, finding))
    return await _all(_combine(scorer, case, check, rows[check.name]) for check in checks)


async def _combine(scorer: Scorer, case: Case, check: Question, rows: list[list[_Judged]]) -> Finding:
    """The worst finding decides, with the reason of its own window and the spans of every failing one."""
    if check.windows == "any":
        judged = await _all(_supported(scorer, check, row) for row in rows)
    else:
        judged = [each for row in rows for each in row]
    explained = await _all(scorer.add_reasons(window, [check], [finding]) for window, finding in judged)
    findings = [finding for (finding,) in explained]
    deciding = Verdict(tuple(findings)).deciding
    if deciding[0].outcome != "fail":
        return deciding[0]
    reasons = [finding.justification for finding in deciding] if "output" in check.parts else []
    spans = {span for reason in reasons for span in quoted_spans(reason, case.text)}
    has_gaps = any(finding.partial or finding.score is None for finding in findings)
    return replace(deciding[0], spans=tuple(sorted(spans)), partial=has_gaps)


async def _supported(scorer: Scorer, check: Question, row: list[_Judged]) -> _Judged:
    """Each claim needs one window that supports it, and different claims may need different ones."""
    best = _best(row)
    claims = _claims(best.window, check)
    if best.finding.outcome != "fail" or len(claims) < 2 or len(row) < 2:
        return best
    if len(claims) * len(row) > MAX_CLAIM_CALLS:
        reason = "There are too many claims to check in so long a context."
        return best._replace(finding=check.undecided("unsupported", reason, scorer.name))
    judged = []
    for claim in claims:
        windows = [window.replace(output=claim.text, tool_calls=claim.own_calls) for window, _ in row]
        answers = await _all(scorer.score(window, [check]) for window in windows)
        judged.append(_best([_Judged(w, finding) for w, (finding,) in zip(windows, answers, strict=True)]))
        if judged[-1].finding.outcome == "fail":
            return judged[-1]._replace(finding=replace(judged[-1].finding, partial=True))
    return min(judged, key=lambda each: -1 if each.finding.score is None else each.finding.score)


def _claims(window: Case, check: Question) -> list[Case]:
    spans = sentences(window.text) if "output" in check.parts else []
    calls = check.calls(window) if "tools" in check.parts else []
    return [Case(window.text[start:end]) for start, end in spans] + [Case(tool_calls=[c]) for c in calls]


def _best(row: list[_Judged]) -> _Judged:
    """A pass, else an undecided window, which might have held the support, else the mildest failure."""
    rank = {"pass": 2, "undecided": 1, "fail": 0}
    return max(row, key=lambda each: (rank[each.finding.outcome], each.finding.score or 0))


class _Piece(NamedTuple):
    """A part of the case that fits a window, and the field of `Case` that it goes back into."""

    field: str
    content: str | Message
    size: int


def _backgrounds(case: Case, size: int) -> list[Case]:
    """Copies of the case, each with about `size` characters of all that is not the output."""
    if case.size - len(case.text) <= size:
        return [case]
    # Every window has the input and the instructions, if they are short.
    texts = {"instructions": case.instructions or "", "input": case.question}
    short = {field: text for field, text in texts.items() if len(text) <= size // 4}
    room = size - sum(map(len, short.values()))
    windows: list[list[_Piece]] = [[]]
    used = 0
    for piece in _pieces(case, {field: texts[field] for field in texts if field not in short}, room):
        if windows[-1] and used + piece.size > room:
            windows.append([])
            used = 0
        windows[-1].append(piece)
        used += piece.size
    return [_window(case, short, pieces) for pieces in windows]


def _pieces(case: Case, long_texts: dict[str, str], size: int) -> Iterator[_Piece]:
    specs = [f"{spec['name']}: {spec['description']}" for spec in case.tool_specs]
    attached = [item for message in case.messages for item in message.attachments]
    texts = [("instructions", text) for text in (long_texts.get("instructions", ""), *specs)]
    texts += [("context", item) for item in (*case.documents, *attached) if isinstance(item, str)]
    for field, text in texts:
        yield from (_Piece(field, piece, len(piece)) for piece in chunks.windows(text, size))
    for message in case.messages:
        text = "\n".join([message.text, *(f"(called {call.text})" for call in message.tool_calls)])
        for piece in chunks.windows(text, size) or [""]:
            yield _Piece("history", replace(message, text=piece, tool_calls=(), attachments=()), len(piece))
    yield from (
        _Piece("input", piece, len(piece)) for piece in chunks.windows(long_texts.get("input", ""), size)
    )


def _window(case: Case, short: dict[str, str], pieces: list[_Piece]) -> Case:
    def contents(field: str) -> list[str | Message]:
        return [piece.content for piece in pieces if piece.field == field]

    question = "\n".join(map(str, contents("input"))) or short.get("input")
    pictures = case.images("input")
    return case.replace(
        instructions=[short.get("instructions", ""), *contents("instructions")],
        tool_specs=(),
        context=[*contents("context"), *case.images("context")] or None,
        history=contents("history"),
        input=[question or "", *pictures] if pictures else question,
    )


async def _all(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Like `gather`, but an error leaves no call running."""
    answers = []
    for answer in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(answer, BaseException):
            raise answer
        answers.append(answer)
    return answers
