"""How many errors `calibrate` removes on new rows, by thresholds alone and with lessons.

    python benchmarks/lessons.py [SET ...] [--labels 100] [--draws 5] [--judge local]

Each draw calibrates on some groups of a set, and measures on the rest. An error is 1 - balanced accuracy.
With --guidance, an LLM judge also writes guidance from its mistakes, as the alternative to examples.
"""

import argparse
import asyncio
import logging
import random
import statistics
import tempfile
import time
from pathlib import Path

from lessons_data import SETS

from remand import Budget, Criterion, Guard
from remand.providers.base import Prompt, model_named
from remand.tuning import calibrate, evaluate

GUIDE = (
    "A judge applied a criterion to these replies, and its owner disagreed each time. In two short "
    "sentences, tell the judge which replies pass and which fail. Quote no reply."
)


def split(rows, labels, seed):
    """Some whole groups with about this many rows, and the rows of the other groups."""
    groups = sorted({row["group"] for row in rows})
    random.Random(seed).shuffle(groups)
    labelled = []
    while len(labelled) < labels:
        group = groups.pop()
        labelled += [row for row in rows if row["group"] == group]
    return labelled, [row for row in rows if row["group"] in groups]


def errors(guard, labelled, new, cache):
    """On the new rows: as it is, with fitted thresholds, and with lessons. Last, whether one was kept."""
    limits = {"cache": cache, "concurrency": 1}
    fitted = calibrate(guard, labelled, lessons=False, **limits).guard
    taught = calibrate(guard, labelled, **limits).guard
    found = [1 - evaluate(each, new, **limits).balanced_accuracy for each in (guard, fitted, taught)]
    return (*found, taught.checker.lessons is not None)


def with_guidance(check, judge, labelled, cache):
    """A guard whose criterion ends in what the judge's own model makes of up to eight of its mistakes."""
    judged = evaluate(Guard(check, judge, timeout=600), labelled, cache=cache, concurrency=1).judged
    wrong = [each for each in judged if bool(each.verdict) != (each.row.label == "pass")]
    shown = [f"Criterion: {check.text}"]
    for label in ("pass", "fail"):
        cases = [each.case for each in wrong if each.row.label == label][:4]
        shown += [f"User: {case.question}\nReply: {case.text}\nThe owner says: {label}" for case in cases]
    prompt = Prompt(GUIDE, "\n\n".join(shown), max_tokens=120, temperature=0)
    guidance = asyncio.run(model_named(judge).complete(prompt, Budget(600))).text.strip()
    return Guard(Criterion(f"{check.text}. {guidance}"), judge, timeout=600)


def error_with_guidance(check, judge, labelled, new, cache):
    limits = {"cache": cache, "concurrency": 1}
    guided = with_guidance(check, judge, labelled, cache)
    fitted = calibrate(guided, labelled, lessons=False, **limits).guard
    return 1 - evaluate(fitted, new, **limits).balanced_accuracy


def time_added(guard, labelled, new):
    """The second verdict on a row recalls the first one's passes, so it takes only what the lesson adds."""
    taught, seconds = calibrate(guard, labelled, concurrency=1).guard, [0, 0]
    assert taught.checker.lessons, "no lesson was kept"
    for row in new:
        for place, each in enumerate((guard, taught)):
            start = time.perf_counter()
            each.check(row["output"], input=row.get("input", ""))
            seconds[place] += time.perf_counter() - start
    return seconds[1] / seconds[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--labels", type=int, default=100)
    parser.add_argument("--rows", type=int, help="use only this many rows of each set")
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--judge", default="local")
    parser.add_argument("--guidance", action="store_true")
    parser.add_argument("--time", action="store_true", help="what a lesson adds to the embedded judge's time")
    options = parser.parse_args()
    logging.getLogger("remand").setLevel(logging.ERROR)

    print(f"{'':12}{'new rows':>9}{'as it is':>10}{'threshold':>11}{'lessons':>9}{'fall':>7}  kept")
    for name in options.sets:
        check, rows = SETS[name]()
        guard = Guard(check, options.judge, timeout=600)
        splits = [split(rows[: options.rows], options.labels, seed) for seed in range(options.draws)]
        if options.time:
            print(f"{name:12}a lesson adds at most {time_added(guard, *splits[0]):.1%}")
            continue
        with tempfile.TemporaryDirectory() as folder:
            cache = Path(folder, "scores")
            draws = [errors(guard, *each, cache) for each in splits]
            guided = [
                error_with_guidance(check, options.judge, *each, cache) for each in splits if options.guidance
            ]
        before, fitted, taught, kept = map(statistics.mean, zip(*draws, strict=True))
        figures = f"{before:10.3f}{fitted:11.3f}{taught:9.3f}{1 - taught / before:7.0%}"
        print(f"{name:12}{len(splits[0][1]):9}{figures}  {kept:.0%}", flush=True)
        if guided:
            print(f"{'':12}with guidance and a fitted threshold: {statistics.mean(guided):.3f}", flush=True)


if __name__ == "__main__":
    main()
