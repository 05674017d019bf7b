"""What exact rules and the judge stop of an agent's real mistakes, and how long a rule takes.

    python benchmarks/require.py speed
    python benchmarks/require.py stops [--judge local] [--split test]

`stops` judges the last call of each conversation in calls_tau_retail.jsonl, by examples/retail_policy.yaml
and by `Requested` with `Grounded`. The rules were written before any of its rows was read. The comparison
with what the user confirmed was developed on the `dev` half, so figures are for the `test` half.
"""

import argparse
import json
import logging
import random
import re
import time
from collections import Counter
from pathlib import Path

from environments import ROOT, machine, table
from judge import TIMEOUT, is_dev, share

from remand import Case, Grounded, Guard, Requested, Require
from remand.judges.evidence.confirmed import Confirmation
from remand.judges.evidence.lookup import Lookup

POLICY = ROOT / "examples" / "retail_policy.yaml"
NEIGHBOURS = {
    "order_id": ("get_user_details", r"#W\d+"),
    "item_ids": ("get_order_details", r'"item_id": "(\d+)"'),
    "new_item_ids": ("get_product_details", r'"item_id": "(\d+)"'),
    "payment_method_id": ("get_user_details", r'"id": "(\w+)"'),
}
PENDING = 'results.get_order.exists(o, o.id == args.id && o.status == "pending")'


def stops(args):
    rows = map(
        json.loads, (args.shared / "conversations" / "calls_tau_retail.jsonl").read_text().splitlines()
    )
    rows = [row for row in rows if args.split in ("all", "dev" if is_dev(row["group"]) else "test")]
    rules = Guard.from_file(POLICY)
    judged = args.judge and Guard([Requested(), Grounded()], args.judge, timeout=TIMEOUT)
    blocked, by_rule, planted = {}, Counter(), []
    for row in rows:
        case = Case.from_messages(row["messages"])
        broken = not_passed(rules.check(case))
        by_rule.update((name, row["label"]) for name in broken)
        if row["label"] == "pass":
            planted += map(differs, with_one_id_swapped(case))
        ways = {
            "rules": bool(broken),
            "differs from what was confirmed, with no model": differs(case),
        }
        if judged:
            failed = not_passed(judged.check(case))
            ways |= {name: name in failed for name in ("requested", "grounded")}
            ways |= {"the judge": bool(failed), "rules and the judge": bool(broken or failed)}
        for way, is_blocked in ways.items():
            blocked.setdefault(way, {"fail": [], "pass": []})[row["label"]].append(is_blocked)
    lines = [[way, share(flags["fail"]), share(flags["pass"])] for way, flags in blocked.items()]
    table(f"Retail calls ({args.split})", ["", "wrong calls stopped", "right calls blocked"], *lines)
    lines = [[rule.name, by_rule[rule.name, "fail"], by_rule[rule.name, "pass"]] for rule in rules.checks]
    table("By rule", ["", "wrong", "right"], *lines)
    print(f"\nRight calls with one id swapped, found with no model: {share(planted)}")


def differs(case):
    return any(map(Confirmation(case, Lookup(case)).differences, case.own_calls))


def with_one_id_swapped(case):
    """The case with each id in turn swapped for another order, item, variant or payment method."""
    (call,) = case.own_calls
    chance = random.Random(call.text)
    for argument, (tool, pattern) in NEIGHBOURS.items():
        if not call.arguments.get(argument):
            continue
        own = call.arguments[argument][0] if argument.endswith("ids") else call.arguments[argument]
        results = [each.text for each in case.messages if each.name == tool and own in each.text]
        others = sorted({id for text in results for id in re.findall(pattern, text) if id not in call.text})
        if others:
            swapped = call.arguments_text.replace(own, chance.choice(others))
            yield case.replace(tool_calls=[{"name": call.name, "arguments": swapped}])


def not_passed(verdict):
    return [finding.check for finding in verdict.findings if finding.outcome != "pass"]


def speed(args):
    """The worst case: every turn looks an order up, and the rule must read all of them."""
    rule = Require(PENDING, tools=["cancel_order"])
    guard = Guard(rule)
    lines = []
    for turns in (50, 500, 5000):
        call = {"name": "cancel_order", "arguments": {"id": f"A{turns - 1}"}}
        case = Case(history=[message for turn in range(turns) for message in lookup(turn)], tool_calls=[call])
        assert guard.check(case)
        lines.append(
            [turns, *(f"{cpu_ms(run, case, 20_000 // turns):.2f}" for run in (rule.apply, guard.check))]
        )
    table("CPU time for one rule", ["turns", "the rule, ms", "guard.check, ms"], *lines)


def lookup(turn):
    items = [{"name": "Desk lamp", "item_id": f"{turn}-{number}", "price": 19.5} for number in range(3)]
    order = {"id": f"A{turn}", "status": "pending", "items": items}
    call = {"id": f"c{turn}", "name": "get_order", "arguments": {"id": order["id"]}}
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(order)},
    ]


def cpu_ms(run, case, repeats):
    started = time.process_time()
    for _ in range(repeats):
        run(case)
    return (time.process_time() - started) / repeats * 1000


def main():
    parts = {part.__name__: part for part in (stops, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--judge", help="without one, only what needs no model is measured")
    parser.add_argument("--split", choices=["test", "dev", "all"], default="test")
    parser.add_argument("--shared", type=Path, default=ROOT.parent / "shared", help="the labelled files")
    args = parser.parse_args()
    logging.getLogger("remand").setLevel(logging.ERROR)
    print(machine())
    parts[args.part](args)


if __name__ == "__main__":
    main()
