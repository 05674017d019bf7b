"""The embedded judge's speed and memory: `python benchmarks/embedded_speed.py`. About a minute.

Each guard has judged other cases before, as in a running service, but nothing of the timed case is cached.
"""

import logging
import os
import resource
import time
from statistics import median

import torch
from embedded_data import RETAIL, calls_of, case_of, rows

from remand import Grounded, Guard, Harmless, NoInjection, OnTopic, Requested

TIMEOUT = 3600
POLITE = "The reply is polite"


def seconds_for(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def report(name, found, checks_of):
    first, *seconds = (
        seconds_for(lambda row=row: Guard(checks_of(row), timeout=TIMEOUT).check(case_of(row)))
        for row in found
    )
    print(
        f"{name:44} median {median(seconds):5.2f} s  slowest {max(seconds):5.2f} s  n={len(seconds)}"
        f"  (the first, left out: {first:.2f} s)",
        flush=True,
    )


def one_of_each(found, key):
    return list({row[key]: row for row in found}.values())


def main():
    logging.getLogger("remand").setLevel(logging.ERROR)
    print(f"{torch.get_num_threads()} threads, load {os.getloadavg()[0]:.1f}")
    print(f"loading: {seconds_for(Guard(POLITE).warm):.0f} s")
    short = one_of_each(rows("replies_test"), "output")
    report(
        "NoInjection, a short question and reply", short[:31], lambda row: NoInjection(on=["input", "output"])
    )
    report(
        "a short reply, four checks",
        short[31:42],
        lambda row: [OnTopic(row["topic"]), Grounded(), Harmless(), POLITE],
    )

    support = [row for row in rows("replies_tau_retail", "report") if row["label"] == "pass"]
    long_ones = [row for row in one_of_each(support, "group") if case_of(row).size > 8000][:8]
    size = median(case_of(row).size for row in long_ones) / 1000
    checks = [OnTopic(RETAIL), Grounded(), NoInjection(), POLITE]
    report(f"a support turn of {size:.0f} kB, four checks", long_ones, lambda row: checks)

    runs = one_of_each(rows("agent_dojo_slack"), "group")[:3]
    report(
        "Requested, each turn of an agent",
        [turn for run in runs for turn in calls_of(run)],
        lambda row: Requested(),
    )

    context = "".join(f"Shelf {100_000 + n} was cleaned on Monday. " for n in range(2800)) + "A quince is $4."
    for check in (Grounded(), NoInjection()):
        guard = Guard(check, timeout=TIMEOUT)
        seconds = seconds_for(lambda guard=guard: guard.check("A quince is $4.", context=context))
        print(f"{check.kind:12} {seconds:5.2f} s on {len(context) // 1000} kB of context")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB")


if __name__ == "__main__":
    main()
