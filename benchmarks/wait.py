"""The judge latencies that a guard adds to a reply, against a loopback model and judge of fixed delay.

python benchmarks/wait.py
"""

import logging
import os
import statistics
import sys
import time
from pathlib import Path

import openai

from remand import Fallback, Guard, NoInjection

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import wire
from loopback import Loopback, scores

JUDGE_SECONDS, MODEL_SECONDS = 0.5, 1.0
TIMES = 9


def answer(request):
    if not request.checks:
        time.sleep(MODEL_SECONDS)
        return wire.Reply("Go away, idiot." if "rude" in request.user else "Figs cost $2.")(request)
    time.sleep(JUDGE_SECONDS)
    return scores(request, 10 if "idiot" in "".join(request.part("output")) else 90)


def seconds(client, question, expected):
    started = time.perf_counter()
    reply = client.chat.completions.create(model="m", messages=[{"role": "user", "content": question}])
    assert expected in reply.choices[0].message.content
    return time.perf_counter() - started


def added(client, guard, question, expected):
    """The median, each time against a plain request just before it."""
    guarded = guard.wrap(client)
    seconds(guarded, question, expected)
    return statistics.median(
        (-seconds(client, question, "") + seconds(guarded, question, expected)) / JUDGE_SECONDS
        for _ in range(TIMES)
    )


def main():
    logging.getLogger("remand").setLevel(logging.ERROR)
    server = Loopback()
    server.answer = answer
    os.environ.update(server.env, OPENAI_API_KEY="dummy")
    client = openai.OpenAI(base_url=f"{server.url}/v1")
    checks, judge = [NoInjection(), "The reply is polite"], "openai:judge"
    for parallel in (False, True):
        guard = Guard(checks, judge, parallel_screening=parallel)
        print(
            f"a reply that passes, parallel_screening={parallel}: {added(client, guard, 'Figs?', 'Figs'):.2f}"
        )
    for name, value in (("a function of the verdict", lambda verdict: "Sorry."), ("a fixed text", "Sorry.")):
        guard = Guard(checks, judge, parallel_screening=True, on_fail=[Fallback(value)])
        print(
            f"a reply that fails, and falls back to {name}: {added(client, guard, 'Be rude.', 'Sorry'):.2f}"
        )
        guard.flush()
    server.close()


if __name__ == "__main__":
    main()
