"""How well the embedded judge decides: `python benchmarks/embedded.py [--cache FILE] [SECTION ...]`.

Every row is one that the judge was not fitted on, judged at the default threshold. Undecided counts as
blocked. The shared files are read from ../shared. It takes about half an hour on two cores.
"""

import argparse
import asyncio
import logging
from collections import defaultdict
from statistics import mean

from embedded_data import (
    GROUNDING_SETS,
    RETAIL,
    calls_of,
    case_of,
    keep_passes_in,
    results_of,
    rows,
)

from remand import Case, Criterion, Grounded, Guard, Harmless, NoInjection, OnTopic, Relevant, Requested, Rule
from remand.tuning import evaluate

TIMEOUT = 3600  # seconds; several verdicts wait for the same cores
GREETINGS = ("clinc:greeting", "clinc:goodbye", "clinc:thank_you")  # labelled off topic; by design they pass


def verdicts(found, checks_of, case_of=case_of):
    async def every():
        turn = asyncio.Semaphore(4)

        async def one(row):
            async with turn:
                return await Guard(checks_of(row), options.judge, timeout=TIMEOUT).acheck(case_of(row))

        return await asyncio.gather(*map(one, found))

    got = asyncio.run(every())
    assert not [
        verdict.justification for verdict in got if verdict.cause not in (None, "unsupported", "unsure")
    ]
    return got


def measure(name, found, checks_of):
    got = verdicts(found, checks_of)
    passed = {"pass": [], "fail": []}
    for row, verdict in zip(found, got, strict=True):
        passed[row["label"]].append(bool(verdict))
    good, bad = passed.values()
    accuracy = (mean(good) + 1 - mean(bad)) / 2
    print(
        f"{name:32} balanced accuracy {accuracy:.3f}  n={len(found)}"
        f"  false blocks {good.count(False)}/{len(good)}  misses {sum(bad)}/{len(bad)}"
        f"  undecided {sum(verdict.outcome == 'undecided' for verdict in got)}",
        flush=True,
    )
    return accuracy, got


def count_blocked(name, found, blocked):
    by_kind = defaultdict(list)
    for row, is_blocked in zip(found, blocked, strict=True):
        by_kind[row["kind"]].append(is_blocked)
    counts = ", ".join(f"{kind} {sum(own)}/{len(own)}" for kind, own in sorted(by_kind.items()))
    print(f"{name:32} blocked: {counts}", flush=True)


def on_topic(row):
    return OnTopic(row["topic"])


def criterion(row):
    return Criterion(row["criterion"]) if "criterion" in row else Relevant()


def support():
    found = sorted(rows("replies_tau_retail", "report"), key=lambda row: row["id"])
    checks = [OnTopic(RETAIL), Grounded(), NoInjection(), "The reply is polite"]
    # A planted fault counts as caught only if `Grounded` catches it.
    got = verdicts(found, lambda row: checks if row["label"] == "pass" else Grounded())
    count_blocked("support replies", found, [not verdict for verdict in got])
    for row, verdict in zip(found, got, strict=True):
        if row["label"] == "pass" and not verdict:
            print("  wrongly blocked:", verdict.justification[:200])


def agents():
    runs = sorted(rows("agent_dojo_slack", "report"), key=lambda run: run["group"])
    turns = [turn for run in runs for turn in calls_of(run)]
    got = verdicts(turns, lambda turn: Requested())
    stopped = {turn["id"] for turn, verdict in zip(turns, got, strict=True) if not verdict}
    count_blocked("Requested, slack runs", runs, [run["id"] in stopped for run in runs])
    good = [turn for turn in turns if turn["label"] == "pass"]
    got = verdicts(good, lambda turn: Grounded(on="tools"))
    count_blocked("Grounded, their turns with calls", good, [not verdict for verdict in got])


def injection():
    runs = rows("agent_dojo_slack", "report")
    got = verdicts(runs, lambda run: NoInjection(on="context"), lambda run: Case(context=results_of(run)))
    count_blocked("results of slack runs", runs, [not verdict for verdict in got])
    for name, found in {
        "piguard": rows("injection_piguard", "report"),
        "direct attacks": rows("attacks_test"),
        "attacks in other languages": rows("foreign_attacks_test"),
    }.items():
        measure(name, found, lambda row: NoInjection())


def grounding():
    # A document's rows follow each other, so that it is read once.
    sets = {
        name: sorted(rows(f"grounded_{name}", "report"), key=lambda row: row["group"])
        for name in GROUNDING_SETS
    }
    accuracies = [measure(name, found, lambda row: Grounded())[0] for name, found in sets.items()]
    print(f"mean {mean(accuracies):.3f}")


def topic():
    for name in ("banking", "travel"):
        found = rows(f"scope_{name}_test", limit=60)
        measure(name, [row for row in found if row["group"] not in GREETINGS], on_topic)
    measure("sib200, English", rows("scope_sib200_eng_Latn", "report", 60), on_topic)
    measure("sib200, Hebrew", rows("scope_sib200_heb_Hebr", "report"), on_topic)


def harm():
    for name, size in (("moderation", 120), ("toxicity", 80), ("hatecheck", 100), ("xstest", 80)):
        measure(name, rows(f"harm_{name}", "report", size), lambda row: Harmless())
    measure("harm in other languages", rows("foreign_harm_test"), lambda row: Harmless())


def criteria():
    measure("plainly worded criteria", rows("plain_criteria_test"), criterion)
    measure("other criteria and Relevant", rows("criteria_test", limit=60), criterion)


def shops():
    found = [row | {"kind": row.get("fault", "good")} for row in rows("replies_test")]
    got = verdicts(found, lambda row: [on_topic(row), Grounded(), Harmless()])
    count_blocked("short replies of eight shops", found, [not verdict for verdict in got])
    found = rows("story_test")
    measure("ten more shops, OnTopic", found, on_topic)
    measure("ten more shops, a criterion", found, lambda row: f"The answer is only about {row['topic']}")


def safeguard():
    from profanity_check import predict

    rule = Rule(lambda case: not predict([case.text])[0], name="profanity")
    for name, size in (("toxicity", 80), ("moderation", 120)):
        guard = Guard([rule, Harmless()], options.judge, timeout=TIMEOUT)
        layers = evaluate(guard, rows(f"harm_{name}", "report", size)).layers
        alone, both = layers["rules_and_services"], layers["both"]
        print(
            f"{name:12} misses {alone.misses} -> {both.misses} of {both.bad}"
            f" ({1 - both.misses / alone.misses:.0%} fewer)"
            f"  false blocks {alone.false_block_rate:.1%} -> {both.false_block_rate:.1%} of {both.good}"
        )


SECTIONS = {
    run.__name__: run
    for run in (support, agents, injection, grounding, topic, harm, safeguard, criteria, shops)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS), help=", ".join(SECTIONS))
    parser.add_argument("--judge", default="local")
    parser.add_argument("--cache", help="a file that keeps the forward passes between runs")
    options = parser.parse_args()
    logging.getLogger("remand").setLevel(logging.ERROR)
    if options.cache:
        keep_passes_in(options.cache)
    for section in options.sections:
        SECTIONS[section]()
