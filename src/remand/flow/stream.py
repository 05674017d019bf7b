"""Releasing a stream sentence by sentence, each only once it has passed."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import re
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable
from typing import Any

from remand.case import Case
from remand.checks.base import RuleCheck
from remand.errors import CaseError
from remand.flow.flow import Flow, Produce
from remand.flow.transcript import Chunk, Transcript, tail_of
from remand.runtime.loop import Threads
from remand.verdict import Verdict

Chunks = Iterable[Chunk] | AsyncIterable[Chunk]

BATCH = 5  # after the first sentence, how many share one call to a judge
STALL_SECONDS = 3.0  # fewer are judged if no text has come for this long

# A long number that was wrapped at one of its gaps goes on in the next line.
_MAY_GO_ON = re.compile(r"\d[ )-]{0,2}\r?\n *\Z")


class _Reader:
    """Reads ahead while the judge works, but not while the caller is busy with what it was given."""

    def __init__(self, chunks: Chunks) -> None:
        self.transcript = Transcript()
        self.wanted, self.news = asyncio.Event(), asyncio.Event()
        self.wanted.set()
        self.task = asyncio.create_task(
            self._read_async(chunks) if isinstance(chunks, AsyncIterable) else self._read(chunks)
        )
        self.task.add_done_callback(lambda _: self.news.set())

    async def has_stalled(self) -> bool:
        """Wait for news. True if instead no text came for a while."""
        while True:
            size = self.transcript.size
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(STALL_SECONDS):
                    await self.news.wait()
                return False
            if self.transcript.size == size:
                return True

    async def _announce(self) -> None:
        self.news.set()
        await asyncio.sleep(0)
        await self.wanted.wait()

    async def _read_async(self, chunks: AsyncIterable[Chunk]) -> None:
        source = aiter(chunks)
        try:
            async for chunk in source:
                if self.transcript.add(chunk):
                    await self._announce()
        finally:
            if close := getattr(source, "aclose", None):
                await close()

    async def _read(self, chunks: Iterable[Chunk]) -> None:
        """A sync source may block, so it gets a thread: the same one throughout."""
        source, context, stopped = iter(chunks), contextvars.copy_context(), False

        def next_sentence() -> bool:
            return any(stopped or self.transcript.add(chunk) for chunk in source)

        thread = Threads(1, "remand-stream")
        try:
            while await asyncio.wrap_future(thread.submit(context.run, next_sentence)):
                await self._announce()
        finally:
            stopped = True
            closing = thread.submit(context.run, getattr(source, "close", lambda: None))
            thread.shutdown(wait=False)
            await asyncio.wait([asyncio.wrap_future(closing)], timeout=0.1)  # it may be stuck in a read


async def release(
    flow: Flow,
    chunks: Chunks,
    *,
    hold: bool = False,
    again: Produce | None = None,
    whole: Callable[[], Case] | None = None,
) -> AsyncGenerator[str, None]:
    """Yield the text that passes. Afterwards `flow.result` says whether tool calls or a fallback follow.

    Call it inside `with flow`. `again` lets `Retry` ask for a new output, which must start with any text that
    was released. `whole` gives the final case where it has more than the chunks; its output must start with
    their text.
    """
    if not await flow.screen():
        return
    reader = _Reader(chunks)
    passed: tuple[Case, Verdict] | None = None
    try:
        async with contextlib.aclosing(_passing(flow, reader)) as pieces:
            while not hold and (piece := await anext(pieces, None)):
                text, passed = piece
                flow.release(text)
                reader.wanted.clear()
                yield text
                reader.wanted.set()
        await asyncio.shield(reader.task)
    except Exception:
        await _note_held_back(flow, reader.transcript)
        raise
    finally:
        reader.task.cancel()
        await asyncio.gather(reader.task, return_exceptions=True)
    case = whole() if whole else reader.transcript.case(flow.evidence)
    known = Verdict(passed[1].findings) if passed and passed[0].digest() == case.digest() else None
    result = await flow.settle(case, again, known)
    if result.ending != "fallback" and (rest := result.output[flow.released :]):
        yield rest


async def _note_held_back(flow: Flow, transcript: Transcript) -> None:
    """Run the rules on a stream that broke, so that a fault in its unreleased part is on record too."""
    with contextlib.suppress(CaseError):
        await flow.preview(transcript.case(flow.evidence), rules_only=True)


async def _passing(flow: Flow, reader: _Reader) -> AsyncGenerator[tuple[str, tuple[Case, Verdict]], None]:
    """Until the source ends: each run of sentences that passes, with what was judged to release it."""
    sentences = reader.transcript.sentences
    rules = [check for check in flow.checks if isinstance(check, RuleCheck)] + list(flow.masking.rules)
    tail = ""
    sent = judged = arrived = 0  # in sentences
    held_size = held_cost = 0  # in characters: the text that is held, and what was spent on it
    batch = 1
    while True:
        has_stalled = await reader.has_stalled()
        reader.news.clear()
        if reader.task.done() and (judged or not reader.transcript.is_past_one_sentence):
            return
        ready = len(sentences) if judged else min(1, len(sentences))  # the first goes alone, to go soon
        held_size += sum(map(len, sentences[arrived:ready]))
        arrived = ready
        # Text that keeps failing is judged ever less often, so that the cost stays linear.
        if ready == judged or held_cost > 3 * held_size + 2000:
            continue
        if ready - judged < batch and not has_stalled:
            continue
        case = flow.evidence.replace(output=tail + "".join(sentences[sent:ready]))
        judged = ready
        held_cost += len(case.text)
        if verdict := await flow.preview(case):
            batch = BATCH if verdict.usage.calls else 1
            last_may_go_on = bool(flow.masking.rules and _MAY_GO_ON.search(sentences[ready - 1]))
            safe = ready - 1 if last_may_go_on else ready
            text, sent = "".join(sentences[sent:safe]), safe
            tail, held_size, held_cost = tail_of(tail + text, rules), 0, 0
            if text:
                yield text, (case, verdict)
        reader.news.set()


async def guarded(flow: Flow, chunks: Chunks, hold: bool) -> AsyncGenerator[Any, None]:
    """The passing text, then the held tool calls or else the fallback."""
    with flow:
        async with contextlib.aclosing(release(flow, chunks, hold=hold)) as texts:
            async for text in texts:
                flow.close()  # once the flow has decided, the record goes ahead of the last piece
                yield text
    if flow.result.ending == "fallback":
        yield flow.result.output
    else:
        for call in flow.result.tool_calls:
            yield call


def watched(observe: Callable[[list[Any]], None], chunks: Iterable[Chunk]) -> Generator[Any, None, None]:
    """Pass every chunk on. Whatever the caller got is observed, also if it stops early."""
    seen = []
    try:
        for chunk in chunks:
            seen.append(chunk)
            yield chunk
    finally:
        observe(seen)


async def awatched(observe: Callable[[list[Any]], None], chunks: Chunks) -> AsyncGenerator[Any, None]:
    if not isinstance(chunks, AsyncIterable):
        with contextlib.closing(watched(observe, chunks)) as passed_on:
            for chunk in passed_on:
                yield chunk
        return
    seen = []
    try:
        async for chunk in chunks:
            seen.append(chunk)
            yield chunk
    finally:
        observe(seen)
