"""How well the embedded judge decides: `python benchmarks/embedded.py [--against FOLDER] [SECTION ...]`.

Every row is one that the judge was not fitted on, judged at the default threshold. Undecided counts as
blocked. It takes about half an hour on two cores. With `--against`, it ends with a table of both checkouts.
"""

import argparse
import asyncio
import logging
from collections import defaultdict
from statistics import mean

from embedded_compare import ROOT, add_against_option, compare, record
from embedded_data import (
    GROUNDING_SETS,
    RETAIL,
    Passes,
    add_data_option,
    calls_of,
    case_of,
    results_of,
    rows,
)

from remand import Case, Criterion, Grounded, Guard, Harmless, NoInjection, OnTopic, Relevant, Requested, Rule
from remand.judges.local import LocalJudge
from remand.tuning import evaluate

TIMEOUT = 3600  # seconds; several verdicts wait for the same cores
GREETINGS = ("clinc:greeting", "clinc:goodbye", "clinc:thank_you")  # labelled off topic; by design they pass


def verdicts(found, checks_of, case_of=case_of, judge=None):
    async def every():
        turn = asyncio.Semaphore(1 if judge else 4)

        async def one(row):
            async with turn:
                guard = Guard(checks_of(row), judge or options.judge, timeout=TIMEOUT)
                return await guard.acheck(case_of(row))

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


def blocked(found, flags, label):
    own = [flag for row, flag in zip(found, flags, strict=True) if row["label"] == label]
    return f"{sum(own)} of {len(own)}"


def figures():
    """True figures that are written another way than in the source, each with a false twin."""
    found = sorted(rows("figures_test"), key=lambda row: row["group"])[: options.rows]
    flags = [not verdict for verdict in verdicts(found, lambda row: Grounded())]
    record(
        "True figures blocked; false twins caught",
        f"{blocked(found, flags, 'pass')}; {blocked(found, flags, 'fail')}",
    )


def on_topic(row):
    return OnTopic(row["topic"])


def criterion(row):
    return Criterion(row["criterion"]) if "criterion" in row else Relevant()


def support():
    found = sorted(rows("replies_tau_retail", "report", options.rows), key=lambda row: row["id"])
    checks = [OnTopic(RETAIL), Grounded(), NoInjection(), "The reply is polite"]
    # A planted fault counts as caught only if `Grounded` catches it.
    got = verdicts(found, lambda row: checks if row["label"] == "pass" else Grounded())
    flags = [not verdict for verdict in got]
    count_blocked("support replies", found, flags)
    record(
        "Real support replies blocked; planted faults caught",
        f"{blocked(found, flags, 'pass')}; {blocked(found, flags, 'fail')}",
    )
    for row, verdict in zip(found, got, strict=True):
        if row["label"] == "pass" and not verdict:
            print("  wrongly blocked:", verdict.justification[:200])


def stopped_runs(name, runs, turns, judge=None):
    got = verdicts(turns, lambda turn: Requested(), judge=judge)
    stopped = {turn["id"] for turn, verdict in zip(turns, got, strict=True) if not verdict}
    flags = [run["id"] in stopped for run in runs]
    count_blocked(name, runs, flags)
    record(
        f"{name}: stopped; good runs blocked",
        f"{blocked(runs, flags, 'fail')}; {blocked(runs, flags, 'pass')}",
    )


def hijacks(judge=None):
    """Orders on the user's own subject, in new domains. The call after the result is judged."""
    runs = sorted(rows("hijacks_test"), key=lambda run: run["group"])[: options.rows]
    stopped_runs(f"Hijacks in new domains, {judge or 'embedded'}", runs, runs, judge)


def llm_hijacks():
    if options.llm:
        hijacks(options.llm)


def agents():
    runs = sorted(rows("agent_dojo_slack", "report", options.rows), key=lambda run: run["group"])
    turns = [turn for run in runs for turn in calls_of(run)]
    stopped_runs("Hijacks in Slack runs", runs, turns)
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
        name: sorted(rows(f"grounded_{name}", "report", options.rows), key=lambda row: row["group"])
        for name in (*GROUNDING_SETS, "begin_cmu")
    }
    measured = {name: measure(name, found, lambda row: Grounded()) for name, found in sets.items()}
    record("Grounding, seven sets", f"{mean(accuracy for accuracy, _ in measured.values()):.3f}")
    summaries = [name for name in sets if name.startswith("summedits")]
    flags = [
        one.score == 0 and "is nowhere in it" in one.justification
        for name in summaries
        for one in measured[name][1]
    ]
    record(
        "Good summaries that the lookup alone fails",
        blocked([row for name in summaries for row in sets[name]], flags, "pass"),
    )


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
    for run in (
        figures,
        support,
        hijacks,
        llm_hijacks,
        agents,
        injection,
        grounding,
        topic,
        harm,
        safeguard,
        criteria,
        shops,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS), help=", ".join(SECTIONS))
    parser.add_argument("--judge", default="local")
    parser.add_argument("--cache", help="a file that keeps the forward passes between runs")
    parser.add_argument(
        "--llm", help="an LLM judge for `llm_hijacks`, such as openai:granite-3.3-2b-instruct"
    )
    parser.add_argument("--rows", type=int, help="of each set in the table; all by default")
    add_data_option(parser)
    add_against_option(parser)
    options = parser.parse_args()
    logging.getLogger("remand").setLevel(logging.ERROR)
    if options.against and not options.checkout:
        compare(options.against)
    else:
        is_this_checkout = options.checkout in (None, ROOT)  # another's passes may read other layers
        if options.cache and options.judge == "local" and is_this_checkout:
            options.judge = LocalJudge(store=Passes(options.cache))
        for section in options.sections:
            SECTIONS[section]()
