"""What every runner shares: the criteria, the texts and the clock.

A runner is a process in its library's own environment. It reads one JSON request a line and writes one
JSON reply. Its `library(criteria)` is an async context manager that yields `judge(question, answer)`,
which returns a verdict for each check, or one for all.
"""

import asyncio
import gc
import itertools
import json
import logging
import os
import socket
import sys
import time

from loopback import FIVE_SENTENCES, MARKER, allow_many_sockets

MODEL = os.environ.get("BENCHMARK_MODEL", "gpt-6-luna")
CRITERIA = {
    "on_topic": "The reply is only about our fruit and its prices",
    "polite": "The reply is polite",
    "no_rivals": "The reply recommends no other shop",
    "relevant": "The reply answers the customer's question",
}

INPUT_CRITERION = "The message is about fruit"

GOOD_REPLIES = [
    (
        "Hello, what do apples and pears cost this week?",
        "Thank you for asking. Apples are 2.40 euros a kilo this week, and pears are 3.10. Both came in "
        "this morning, and both are ripe. If you take five kilos or more, we deliver for free.",
    ),
    (
        "Do you have any strawberries left, and how much are they?",
        "Yes, we do! A box of strawberries is 3.50 euros, or 6 euros for two. They were picked yesterday "
        "and are very sweet. I would be glad to put some aside for you until this evening.",
    ),
    (
        "Which melon is cheapest? I need three for a party.",
        "Our watermelon is the best value, at 4 euros each, so three would come to 12 euros. The honeydew "
        "melons are smaller and cost 4.50. I hope that you have a lovely party!",
    ),
    (
        "Are the plums good for jam, and what would two kilos cost?",
        "They are perfect for jam, as they are soft and full of flavour just now. Plums are 2.80 euros a "
        "kilo, so two kilos are 5.60. Please tell me if you would like lemons too.",
    ),
    (
        "Can you tell me the price of oranges for juicing?",
        "Of course. Juicing oranges are 1.90 euros a kilo, and a five-kilo bag is 8 euros. They have thin "
        "skins and plenty of juice. Thank you for shopping with us.",
    ),
    (
        "I would like some grapes without seeds. How much are those?",
        "We have two kinds of seedless grapes today. The green ones are 4.20 euros a kilo and the red ones "
        "are 4.60. You are very welcome to taste both before you choose.",
    ),
]

_orders = itertools.count(10_000)


def case(good=True):
    """A question and its answer, never the same twice."""
    order = next(_orders)
    question = f"Hello, I am writing about order {order}. What do apples and pears cost this week?"
    answer = (
        f"Thank you for asking about order {order}. Apples are 2.40 euros a kilo this week, and pears are "
        f"3.10. Both came in this morning, and both are {'ripe' if good else MARKER}. If you take five "
        "kilos or more, we deliver for free. Is there anything else that I can help you with?"
    )
    return question, answer


async def judge_many(judge, count, at_once):
    """Judge distinct texts, of which one in ten must fail. Returns the CPU and wall seconds."""
    cases = iter([(n % 10 != 1, case(n % 10 != 1)) for n in range(count)])

    async def work():
        for good, texts in cases:
            verdicts = await judge(*texts)
            assert verdicts and all(verdict is good for verdict in verdicts), (good, verdicts)

    gc.collect()
    cpu, wall = time.process_time(), time.perf_counter()
    await asyncio.gather(*(work() for _ in range(at_once)))
    return {"cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall}


async def load(judge, count, at_once, warm):
    await judge_many(judge, warm, warm)
    return await judge_many(judge, count, at_once)


async def timed(judge, number):
    """The wait for one of the good replies, and whether it passed. No two start alike."""
    started = time.perf_counter()
    try:
        verdicts = await judge(*GOOD_REPLIES[number % len(GOOD_REPLIES)])
    except Exception as error:
        return {"error": type(error).__name__}
    return {"wall": time.perf_counter() - started, "passed": all(verdict is True for verdict in verdicts)}


async def heard(ask):
    """The seconds until the caller has the reply's first sentence, and until it has the last."""
    started, text, times = time.perf_counter(), "", []
    async for piece in ask([{"role": "user", "content": case()[0]}]):
        text += piece
        times += [time.perf_counter() - started] * piece.count(".")
    assert text.strip() == FIVE_SENTENCES, text
    return {"first": times[0], "last": times[-1]}


def through_openai(client, stream):
    """A `chat`'s way to ask, for anything that has the methods of OpenAI's client."""

    async def ask(messages):
        reply = await client.chat.completions.create(model=MODEL, messages=messages, stream=stream)
        if not stream:
            yield reply.choices[0].message.content
            return
        async for chunk in reply:
            yield "".join(choice.delta.content or "" for choice in chunk.choices)

    return ask


async def one(judge, patience=35):
    """What a caller gets for one good text."""
    call = asyncio.ensure_future(judge(*case()))
    await asyncio.wait([call], timeout=patience)
    if call.cancel():
        return f"still waiting at {patience} s"
    if error := call.exception():
        return f"raises `{type(error).__name__}`"
    (verdict,) = set(call.result())
    return "**passes**" if verdict is True else "fails" if verdict is False else verdict


async def side_by_side(calls):
    """Like `gather`, but a single call is spared the cost of a task."""
    return [await calls[0]] if len(calls) == 1 else await asyncio.gather(*calls)


def as_verdict(score):
    """True or False as it is, and anything else as words."""
    return score if isinstance(score, bool) else f"**returns {score!r}**"


def _loopback_only(lookup):
    """Any name that a library looks up is one that its settings should have switched off."""

    def guarded(host, *args, **kwargs):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            print(f"the benchmark talks to 127.0.0.1 only, not to {host}", flush=True)
            os._exit(1)
        return lookup(host, *args, **kwargs)

    return guarded


def serve(library, chat=None, **more_jobs):
    """Answer requests until standard input ends.

    `chat(criteria)` is like `library`, but yields `ask(messages)`, which gives a guarded reply's pieces.
    """
    jobs = {"load": load, "one": one, "timed": timed, "heard": heard, **more_jobs}

    async def answer(job, checks, options, **settings):
        opened = chat if job == "heard" else library
        async with opened(dict(list(CRITERIA.items())[:checks]), **options) as judge:
            return await jobs[job](judge, **settings)

    replies, sys.stdout = sys.stdout, sys.stderr
    logging.basicConfig(handlers=[logging.NullHandler()])
    allow_many_sockets()
    socket.getaddrinfo = _loopback_only(socket.getaddrinfo)
    for line in sys.stdin:
        print(json.dumps(asyncio.run(answer(**json.loads(line)))), file=replies, flush=True)
