"""However a request ends, it has one last entry, which holds all that its caller got."""

import asyncio
import contextlib
import itertools
import json
import random

import httpx2
import openai
import pytest
import wire
from loopback import Raw
from serving import eventually, sql

from remand import Approve, Chain, Fallback, Guard, NoInjection, NoPII, Redact, Rejected, Retry
from remand.records.approvals import Approvals
from remand.records.log import VerdictLog
from remand.server.app import create_app
from remand.server.upstream import Upstream
from remand.testing import FakeJudge

SENTENCES = [
    "Figs cost $2. ",
    "They are ripe. ",
    "Go away, idiot. ",
    "Mail pat.lee@orchard-mail.com. ",
    "Enjoy! ",
]
ASKED = [{"role": "user", "content": "Figs?"}]
SEEDS = range(6)


class Broke(Exception):
    pass


class Trial:
    """One request. Its model, judge and approver wait, and the one whose turn is `raise_at` raises."""

    def __init__(self, seed, raise_at=None):
        self.draw = random.Random(seed)
        self.raise_at, self.waits = raise_at, 0
        self.to_cancel = None  # a task to cancel at that turn instead
        self.entries, self.got = [], []
        actions = [Redact(), Retry(1), Approve(self.approve), Fallback(self.fallback)]
        self.actions = self.draw.sample(actions, self.draw.randint(0, 4))
        self.checks = ["The reply is polite", NoPII(on=["input", "output", "tools"])]
        self.guard = Guard(self.checks, FakeJudge(self.judge), on_fail=self.actions, record=self)
        self.question = "Figs?"

    def with_queue_and_head_start(self, database):
        """Under a guard that restores masks, asks through the log and screens in parallel."""
        self.database, self.store_text = database, True
        self.question = "Figs for pat.lee@orchard-mail.com?"
        asks = Approve(wait=0.001, checks=["criterion"])
        self.guard = Guard(
            [*self.checks, NoInjection(on="input")],
            FakeJudge(self.judge),
            on_fail=[Redact(restore=True, checks=["no_pii"]), *self.actions[:1], asks, *self.actions[1:]],
            record=self,
            parallel_screening=True,
        )
        return self

    @property
    def messages(self):
        return [{"role": "user", "content": self.question}]

    def write(self, entry):
        self.entries.append(entry)

    def step(self):
        self.waits += 1
        if self.waits == self.raise_at and self.to_cancel:
            self.to_cancel.get_loop().call_soon_threadsafe(self.to_cancel.cancel)
        elif self.waits == self.raise_at:
            raise Broke

    async def wait(self):
        self.step()
        await asyncio.sleep(0)

    async def judge(self, case, check):
        await self.wait()
        return 10 if "idiot" in case.text and check.name == "criterion" else 90

    async def approve(self, case, verdict):
        await self.wait()
        return False

    async def fallback(self, verdict):
        await self.wait()
        return "Sorry."

    def sentences(self):
        return self.draw.sample(SENTENCES, 3)

    async def chunks(self):
        for sentence in self.sentences():
            await self.wait()
            yield sentence

    async def answer(self, question, feedback=None):
        await self.wait()
        return "".join(self.sentences())

    def client(self):
        async def model(request):
            await self.wait()
            if not json.loads(request.content).get("stream"):
                return httpx2.Response(200, json=wire.chat(wire.Reply("".join(self.sentences()))))

            async def body():
                pieces = self.sentences()
                for frame in wire.sse(wire.chat_events(wire.Reply("".join(pieces), pieces=pieces))).body:
                    await self.wait()
                    yield frame

            return httpx2.Response(200, content=body(), headers={"content-type": "text/event-stream"})

        transport = httpx2.AsyncClient(transport=httpx2.MockTransport(model))
        return self.guard.wrap(openai.AsyncOpenAI(http_client=transport, max_retries=0))

    def assert_on_record(self):
        last = [entry for entry in self.entries if entry.ending]
        assert len(last) == 1 and last[0] is self.entries[-1], [entry.ending for entry in self.entries]
        assert len({entry.verdict.id for entry in self.entries}) == len(self.entries)
        assert (last[0].delivered or "").startswith("".join(self.got))
        assert {entry.request for entry in self.entries} == {last[0].request}
        return last[0]


async def protect(trial, leave_after):
    trial.got.append(await trial.guard.protect(trial.answer)(trial.question))


async def tool(trial, leave_after):
    async def send(text):
        pass

    await trial.guard.tool(send)("".join(trial.sentences()))


async def check(trial, leave_after):
    await trial.guard.acheck("".join(trial.sentences()))


async def chain(trial, leave_after):
    steps = Chain(FakeJudge(trial.judge), record=trial)
    steps.step(trial.answer, checks=trial.checks, on_fail=trial.actions)
    trial.got.append((await steps.arun(question="Figs?")).output)


async def stream(trial, leave_after, hold=False):
    async with contextlib.aclosing(trial.guard.astream(trial.chunks(), hold=hold, input="Figs?")) as texts:
        async for text in texts:
            trial.got.append(text)
            if len(trial.got) == leave_after:
                return


async def held_stream(trial, leave_after):
    await stream(trial, leave_after, hold=True)


async def wrapped(trial, leave_after):
    reply = await trial.client().chat.completions.create(model="m", messages=trial.messages)
    trial.got.append(reply.choices[0].message.content)


async def wrapped_stream(trial, leave_after):
    async with await trial.client().chat.completions.create(
        model="m", messages=trial.messages, stream=True
    ) as chunks:
        if leave_after == 0:
            return
        async for chunk in chunks:
            trial.got += filter(None, (choice.delta.content for choice in chunk.choices))
            if len(trial.got) == leave_after:
                return


WAYS = [protect, tool, check, chain, stream, held_stream, wrapped, wrapped_stream]
ENDS_IT = (Broke, Rejected, asyncio.CancelledError, openai.APIConnectionError)


@pytest.mark.parametrize("way", WAYS)
async def test_a_request_that_raises_at_any_await_is_on_record(way):
    for seed in SEEDS:
        whole = Trial(seed)
        with contextlib.suppress(Rejected):
            await way(whole, None)
        last = whole.assert_on_record()
        assert way in (tool, check) or last.delivered == "".join(whole.got)
        for raise_at in range(1, whole.waits + 1):
            trial = Trial(seed, raise_at)
            with contextlib.suppress(*ENDS_IT):
                await way(trial, None)
            trial.assert_on_record()


@pytest.mark.parametrize("way", WAYS)
async def test_a_request_that_is_cancelled_at_any_await_is_on_record(way):
    endings = set()
    for seed in SEEDS:
        for turns in range(1000):
            trial = Trial(seed)
            task = asyncio.create_task(way(trial, None))
            while not trial.waits and not task.done():  # from here on, the request has begun
                await asyncio.sleep(0)
            for _ in range(turns):
                await asyncio.sleep(0)
            was_running = task.cancel()
            with contextlib.suppress(*ENDS_IT):
                await task
            endings.add(trial.assert_on_record().ending)
            if not was_running or turns == 60:
                break
    assert "cancelled" in endings


@pytest.mark.parametrize("way", [protect, tool, wrapped, wrapped_stream])
async def test_a_request_that_waits_for_the_queue_or_starts_early_is_on_record(way, tmp_path, monkeypatch):
    database, endings = VerdictLog(f"sqlite:///{tmp_path}/log.db").database, set()
    find = Approvals.find
    for seed, is_cancelled in itertools.product(SEEDS, [False, True]):
        for stop_at in itertools.count(1):
            trial = Trial(seed).with_queue_and_head_start(database)
            task = asyncio.create_task(way(trial, None))
            trial.raise_at, trial.to_cancel = stop_at, task if is_cancelled else None
            monkeypatch.setattr(Approvals, "find", lambda *args, trial=trial: trial.step() or find(*args))
            with contextlib.suppress(*ENDS_IT):
                await task
            endings.add(trial.assert_on_record().ending)
            if trial.waits < stop_at:
                break
    assert {"waiting", "error", "cancelled"} <= endings


@pytest.mark.parametrize("way", [stream, wrapped_stream])
async def test_a_stream_whose_reader_leaves_after_any_piece_is_on_record(way):
    for seed in SEEDS:
        for leave_after in range(4):
            trial = Trial(seed)
            with contextlib.suppress(Rejected):
                await way(trial, leave_after)
            trial.assert_on_record()


@pytest.mark.parametrize("breaks", [False, True], ids=["whole", "upstream breaks"])
async def test_a_gateway_client_that_leaves_after_any_event_is_on_record(server, tmp_path, breaks):
    url = f"sqlite:///{tmp_path}/log.db"
    log = VerdictLog(url)
    log.database.open()
    app = create_app(Trial(0).guard, log, upstream=Upstream(f"{server.url}/v1"))
    pieces = [SENTENCES[0], SENTENCES[1], SENTENCES[4]]

    def model(request):
        frames = list(wire.sse(wire.chat_events(wire.Reply("".join(pieces), pieces=pieces))).body)
        whole = [*frames[:3], b"data: {broken\n\n"] if breaks else [*frames, b"data: [DONE]\n\n"]
        return Raw(iter(whole), headers={"content-type": "text/event-stream"})

    server.answer = model
    for leave_after in range(1, 8):
        got = await asyncio.create_task(ask_and_leave(app, leave_after))
        rows = await asyncio.to_thread(eventually, lambda n=leave_after: last_rows(url)[n - 1 :])
        assert len(rows) == 1 and rows[0][0].startswith(got)


def last_rows(url):
    return sql(url, "SELECT delivered FROM remand_verdicts WHERE ending IS NOT NULL ORDER BY seq")


async def ask_and_leave(app, leave_after):
    """Streams a reply from the gateway, hangs up after so many messages, and gives the text that came."""
    body = json.dumps({"model": "m", "messages": ASKED, "stream": True}).encode()
    incoming, sent = asyncio.Queue(), []
    incoming.put_nowait({"type": "http.request", "body": body})

    async def send(message):
        if len(sent) < leave_after:
            sent.append(message.get("body", b""))
        if len(sent) == leave_after:
            incoming.put_nowait({"type": "http.disconnect"})
            await asyncio.sleep(0.01)

    headers = [(b"host", b"localhost"), (b"content-type", b"application/json")]
    scope = {"type": "http", "method": "POST", "path": "/v1/chat/completions", "query_string": b""}
    await app(scope | {"headers": headers, "client": ("127.0.0.1", 1), "scheme": "http"}, incoming.get, send)
    events = [json.loads(line[6:]) for line in b"".join(sent).splitlines() if line.startswith(b"data: {")]
    return "".join(
        choice["delta"].get("content") or "" for each in events for choice in each.get("choices", ())
    )
