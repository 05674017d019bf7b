"""Does one check at the end of a chain stop a false summary, and find the step that wrote it?

    python benchmarks/chains.py --judge local --rows 42

Run chains_data.py first: it has a model write the other steps. Verdicts are kept in a file, so that a run
that is stopped goes on where it was. Give --fresh after a change to a judge.
"""

import argparse
import asyncio
import json
import logging
import re
import sys
from collections import Counter

from chains_data import CACHE, cached, outputs, sample

from remand import Chain, Grounded, Guard, Rejected, Rewind, Usage
from remand.judges.cascade import as_judge
from remand.verdict import Finding

VERDICTS = CACHE.with_name("chain-verdicts.jsonl")
TIMEOUT = 600


class Remembering:
    """A judge whose findings are kept. `calls` counts what it was asked, remembered or not."""

    def __init__(self, name, fresh):
        self.name, self._judge, self.calls = name, as_judge(name), 0
        lines = VERDICTS.read_text(encoding="utf-8").splitlines() if VERDICTS.exists() and not fresh else []
        self._known = dict(map(json.loads, lines))

    def warm(self, checks):
        pass

    async def judge(self, case, checks, budget):
        (check,), key = checks, json.dumps([self.name, case.text, case.passages])
        self.calls += 1
        if key not in self._known:
            (finding,) = await self._judge.judge(case, [check.but(name="grounded")], budget)
            self._known[key] = finding.to_dict()
            with VERDICTS.open("a", encoding="utf-8") as file:
                print(json.dumps([key, self._known[key]]), file=file)
        budget.spend(Usage(calls=1))
        return [Finding.from_dict(self._known[key] | {"check": check.name})]


def chain_of(steps, judge):
    """The steps in a row, each giving what was written for it, with `Grounded` on the last alone."""
    chain, before = Chain(judge, timeout=TIMEOUT), ""
    for name, text in steps.items():
        last = {"checks": [Grounded()], "on_fail": [Rewind(1)]} if name == "widget" else {}
        chain.step(eval(f"lambda {before}: text", {"text": text}), name=name, pure=True, **last)
        before = name
    return chain


async def measure(row, steps, judge, baselines):
    """What each way of guarding makes of one chain."""
    guard, texts = Guard([Grounded()], judge, timeout=TIMEOUT), list(steps.values())
    found = {"direct": not await guard.acheck(row["output"], context=row["context"])}
    if baselines:
        found["last step"] = not await guard.acheck(texts[-1], context=texts[-2])
    before = judge.calls
    try:
        await chain_of(steps, judge).arun()
    except Rejected as rejected:  # the steps give the same again, so a chain that is sent back ends here
        return found | {"ours": True, "blamed": next(iter(rejected.run.blamed), None)}
    return found | {"ours": False, "calls": judge.calls - before}


def report(results):
    def share(rows, key):
        return f"{sum(bool(row.get(key)) for row in rows)} of {len(rows)}"

    print("| chains | summaries | no judge | last-step judge | judge shown the source | ours | traced |")
    print("|---|---|---|---|---|---|---|")
    for shape in [*dict.fromkeys(result["shape"] for result in results), "all"]:
        for label, what in (("fail", "false, stopped"), ("pass", "true, sent back")):
            rows = [each for each in results if each["label"] == label and shape in ("all", each["shape"])]
            traced = [{"right": each["blamed"] == "summary"} for each in rows if each["ours"]]
            last = share([each for each in rows if "last step" in each], "last step")
            cells = [shape, what, f"0 of {len(rows)}", last, share(rows, "direct"), share(rows, "ours")]
            print(f"| {' | '.join(cells)} | {share(traced, 'right') if label == 'fail' else ''} |")
    for label in ("fail", "pass"):
        blamed = Counter(each["blamed"] for each in results if each["label"] == label and each["ours"])
        print(f"Blamed where the label is {label}: {dict(blamed)}")
    print(f"Judge calls on a chain that passed: {dict(Counter(r['calls'] for r in results if 'calls' in r))}")


async def main(options):
    written, judge, results = cached(), Remembering(options.judge, options.fresh), []

    async def write(task, text):
        if (task, text) not in written:
            sys.exit(f"Run chains_data.py with --rows {options.rows} first.")
        return written[task, text]

    for row, shape in sample(options.rows):
        steps = await outputs(row, shape, write)
        # As a program would, take the HTML out of the model's chat around it.
        steps["widget"] = next(iter(re.findall(r"<p.*</p>", steps["widget"], re.S)), steps["widget"])
        name = f"{len(steps)} steps, fault in step {list(steps).index('summary') + 1}"
        found = await measure(row, steps, judge, baselines=len(results) < options.last_step_rows)
        results.append(found | {"label": row["label"], "shape": name})
        print(row["id"], results[-1], file=sys.stderr, flush=True)
    report(results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--judge", default="local")
    parser.add_argument("--rows", type=int, default=42)
    parser.add_argument("--last-step-rows", type=int, default=10**6, help="rows for the last-step judge")
    parser.add_argument("--fresh", action="store_true")
    logging.disable()
    asyncio.run(main(parser.parse_args()))
