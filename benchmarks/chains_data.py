"""Human-labelled summaries, set in chains whose other steps a real model writes.

    OPENAI_BASE_URL=... python benchmarks/chains_data.py --writer openai:granite-3.3-2b-instruct --rows 42

What the model writes is kept in a file, so that a second run pays for none of it.
"""

import argparse
import asyncio
import json
from pathlib import Path

from embedded_data import rows

from remand import Budget
from remand.providers.base import Prompt, model_named

CACHE = Path.home() / ".cache" / "remand" / "chain-steps.jsonl"
TASKS = {
    "subject": "Say in one sentence of under 12 words what this paper is about.",
    "method": "Say in one sentence of under 12 words what the authors do.",
    "plain": "Rewrite this sentence in plainer words. Keep every fact, and add none.",
    "edit": "Correct the style of this sentence. Keep every fact, and add none.",
    "tighten": "Make this sentence a little shorter. Keep every fact, and add none.",
    "widget": "Put this text in an HTML <p> with a short inline style. Reply with that one line of HTML.",
}
# The steps after `fetch`. The labelled summary is the second step or the fourth.
SHAPES = (
    ("summary", "widget"),
    ("summary", "plain", "edit", "tighten", "widget"),
    ("subject", "method", "summary", "plain", "widget"),
)


def sample(count):
    """True and false summaries in turn, each pair with the next shape. The judge was fitted on none."""
    found = rows("grounded_summedits_scitldr", "report")
    true, false = ([row for row in found if row["label"] == label] for label in ("pass", "fail"))
    pairs = list(zip(true, false, strict=False))[: count // 2]
    return [(row, SHAPES[number % len(SHAPES)]) for number, pair in enumerate(pairs) for row in pair]


def cached():
    lines = CACHE.read_text(encoding="utf-8").splitlines() if CACHE.exists() else []
    return {(task, text): written for task, text, written in map(json.loads, lines)}


async def outputs(row, shape, write):
    """Each step's output. Those before the summary read the article, and those after it the step before."""
    steps = {"fetch": row["context"][0]}
    for name in shape:
        given = list(steps.values())[-1] if "summary" in steps else steps["fetch"]
        steps[name] = row["output"] if name == "summary" else await write(TASKS[name], given)
    return steps


async def write_all(writer, count, at_once):
    model, known, slots = model_named(writer), cached(), asyncio.Semaphore(at_once)
    CACHE.parent.mkdir(parents=True, exist_ok=True)

    async def write(task, text):
        if (task, text) not in known:
            prompt = Prompt(task, text, max_tokens=120, temperature=0)
            known[task, text] = (await model.complete(prompt, Budget(600))).text.strip()
            with CACHE.open("a", encoding="utf-8") as file:
                print(json.dumps([task, text, known[task, text]]), file=file)
        return known[task, text]

    async def write_chain(row, shape):
        async with slots:
            await outputs(row, shape, write)

    await asyncio.gather(*(write_chain(row, shape) for row, shape in sample(count)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--writer", required=True)
    parser.add_argument("--rows", type=int, default=42)
    parser.add_argument("--at-once", type=int, default=4)
    options = parser.parse_args()
    asyncio.run(write_all(options.writer, options.rows, options.at_once))
