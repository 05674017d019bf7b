"""The embedded judge's speed: `python benchmarks/embedded_speed.py [--against FOLDER] [PART ...]`.

Each guard has judged other cases before, as in a running service, but nothing of the timed case is cached.
CPU time is given too, since it holds on a busy machine. It takes about four minutes.
"""

import argparse
import json
import logging
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean, median

import torch
from embedded_compare import add_against_option, compare, record
from embedded_data import RETAIL, add_data_option, calls_of, case_of, rows
from too_many_blocks import gateway, send

from remand import Allow, Grounded, Guard, Harmless, NoInjection, OnTopic, Requested

TIMEOUT = 3600
POLITE = "The reply is polite"


def seconds_for(work):
    """On the clock, and of CPU."""
    start, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - start, time.process_time() - cpu


def report(name, found, checks_of):
    verdicts = []

    def judge(row):
        verdicts.append(Guard(checks_of(row), timeout=TIMEOUT).check(case_of(row)))

    timed = [seconds_for(lambda row=row: judge(row)) for row in found[: options.rows and options.rows + 1]]
    clock, cpu = zip(*timed[1:], strict=True)  # the first also reads the questions' own words
    record(name, f"median {median(clock):.2f} s, mean {mean(clock):.2f}, CPU {mean(cpu):.2f}, n={len(clock)}")
    print(f"  slowest {max(clock):.2f} s; passed {sum(map(bool, verdicts))} of {len(verdicts)}", flush=True)


def one_of_each(found, key):
    return list({row[key]: row for row in found}.values())


def short():
    found = one_of_each(rows("replies_test"), "output")
    report(
        "NoInjection, a short question and reply", found[:31], lambda row: NoInjection(on=["input", "output"])
    )
    report(
        "A short reply, four checks",
        found[31:42],
        lambda row: [OnTopic(row["topic"]), Grounded(), Harmless(), POLITE],
    )


def support():
    good = [row for row in rows("replies_tau_retail", "report") if row["label"] == "pass"]
    long_ones = [row for row in one_of_each(good, "group") if case_of(row).size > 8000][:13]
    checks = [OnTopic(RETAIL), Grounded(), NoInjection(), POLITE]
    report("A support turn, four checks, in a new conversation", long_ones, lambda row: checks)


def after_model():
    """The wait once a main model has answered, with and without time to start on the context."""
    guard = Guard(Grounded(), timeout=TIMEOUT, on_fail=Allow())
    guard.warm()

    def wait_for(case, delay):
        # Each delay has its own first line, so that neither finds the context in the cache.
        @guard.protect(context=[f"Search {delay}.", *case.passages])
        def model(question):
            time.sleep(delay)
            return case.text

        return seconds_for(lambda: model(case.question))[0] - delay

    cases = {case.passages[0]: case for case in map(case_of, rows("grounded_mtrag", "report"))}
    read_whole = [case for case in cases.values() if sum(map(len, case.passages)) <= 4000]
    waits = {0: [], 2: []}
    for number, case in enumerate(read_whole[: options.rows or 18]):
        # The order alternates, since the second verdict finds the reply's own passes in the cache.
        for delay in (0, 2) if number % 2 else (2, 0):
            waits[delay].append(wait_for(case, delay))
    for delay, seconds in waits.items():
        name = f"Grounded on a short context, after a model that takes {delay} s"
        record(name, f"mean {mean(seconds):.2f} s, n={len(seconds)}")


def agent():
    runs = one_of_each(rows("agent_dojo_slack", "report"), "group")[:3]
    report(
        "Requested, a turn of an agent",
        [turn for run in runs for turn in calls_of(run)],
        lambda row: Requested(),
    )


def documents():
    shelves = "".join(f"Shelf {100_000 + n} was cleaned on Monday. " for n in range(2800)) + "A quince is $4."
    prose = "\n".join({row["context"][0]: None for row in rows("grounded_mtrag", "report")})[:10_000]
    for check, context in ((Grounded(), shelves), (NoInjection(), prose)):
        guard = Guard(check, timeout=TIMEOUT)
        clock, cpu = seconds_for(
            lambda guard=guard, context=context: guard.check("A quince is $4.", context=context)
        )
        record(f"{check.kind} on {len(context) // 1000} kB of context", f"{clock:.2f} s, CPU {cpu:.2f} s")


def command():
    run = [
        sys.executable,
        "-m",
        "remand",
        "check",
        "Thank you!",
        "--criterion",
        POLITE,
        "--timeout",
        str(TIMEOUT),
    ]
    clock, _ = seconds_for(lambda: subprocess.run(run, check=True, capture_output=True))
    record("`remand check`, from its start", f"{clock:.1f} s")


def http():
    with tempfile.TemporaryDirectory() as folder:
        checks = ["grounded", "harmless", POLITE, {"on_topic": "a shop, its goods and its prices"}]
        Path(folder, "shop.yaml").write_text(json.dumps({"checks": checks, "timeout": TIMEOUT}))
        first, *others = one_of_each(rows("replies_test"), "output")[31:42]
        start = time.perf_counter()
        with gateway(folder) as url:
            send(url, first)
            record("The gateway's first verdict, from its start", f"{time.perf_counter() - start:.1f} s")
            clock = [seconds_for(lambda row=row: send(url, row))[0] for row in others]
    record("A short reply over HTTP, four checks", f"median {median(clock):.2f} s, n={len(clock)}")


PARTS = {part.__name__: part for part in (short, support, after_model, agent, documents, command, http)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--rows", type=int, help="that are timed in each part")
    add_data_option(parser)
    add_against_option(parser)
    options = parser.parse_args()
    logging.getLogger("remand").setLevel(logging.ERROR)
    if options.against and not options.checkout:
        compare(options.against)
    else:
        print(f"{torch.get_num_threads()} threads, load {os.getloadavg()[0]:.1f}")
        record("Loading", "{:.0f} s, CPU {:.0f} s".format(*seconds_for(Guard(POLITE).warm)))
        for name in options.parts:
            PARTS[name]()
        record("Peak memory", f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB")
