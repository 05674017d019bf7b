"""The verdict log: whether it loses anything under load, and how quickly a large one answers.

    python benchmarks/log.py losses [--db URL]
    python benchmarks/log.py fill --db URL [--rows N] [--days N]
    python benchmarks/log.py queries --db URL

`losses` needs an empty database, by default a new SQLite file. `queries` reads what `fill` wrote, through
`remand serve`.
"""

import argparse
import itertools
import json
import multiprocessing
import random
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from datetime import UTC, datetime

import sqlalchemy as sa

from remand import Case, Finding, Forbid, Guard, Usage, Verdict
from remand.records import search, totals
from remand.records.database import Database
from remand.records.entry import Entry
from remand.records.log import BATCH
from remand.records.rows import row_for
from remand.records.tables import verdicts

CHECKS = 100_000
POOL_CHECKS = 2000
TEMPLATES = 2000
TAGS = {"tenant": "acme", "conversation": "c7", "env": "prod"}


def stored(db, output):
    with Database(db).transaction() as connection:
        return connection.scalar(sa.select(sa.func.count()).where(verdicts.c.output == output))


def losses(args):
    guard = Guard(Forbid("walrus"), record=args.db)
    started = time.perf_counter()
    for number in range(CHECKS):
        guard.check("Figs are $4 a kilo.", tags=TAGS | {"conversation": f"c{number // 5}"})
    guard.flush()
    rate = CHECKS / (time.perf_counter() - started)
    print(f"in a loop: {stored(args.db, 'Figs are $4 a kilo.'):,} of {CHECKS:,} stored, {rate:,.0f} a second")

    started = time.perf_counter()
    with multiprocessing.Pool(4) as pool:
        pool.map(guard.check, ["Pears are $3."] * POOL_CHECKS)
    rate = POOL_CHECKS / (time.perf_counter() - started)
    kept = stored(args.db, "Pears are $3.")
    print(f"in a pool of four: {kept:,} of {POOL_CHECKS:,} stored, {rate:,.0f} a second")


def templates(pick):
    """Rows of about 600 characters and five findings, whose words follow Zipf's law."""
    words = ["".join(pick.choices("etaoinshrdlucmfwypvbg", k=pick.randint(2, 9))) for _ in range(20_000)]
    words[:3], words[200] = ["fruit", "fresh", "the"], "apricot"
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))

    def text(length):
        return " ".join(pick.choices(words, cum_weights=weights, k=length))

    for number in range(TEMPLATES):
        failing = pick.randrange(50)  # one verdict in ten has a check that fails
        scores = [pick.randint(0, 69) if check == failing else pick.randint(70, 100) for check in range(5)]
        if number % 500 == 0:
            scores[0] = None
        findings = tuple(
            Finding(f"check_{n}", score, 70, text(10), "judge") for n, score in enumerate(scores)
        )
        verdict = Verdict(findings, Usage(1, 600, 90, 0.00006), pick.lognormvariate(-0.7, 0.6))
        yield row_for(Entry(Case(text(30), text(8), text(60)), verdict, "version"), store_text=True)


def fill(args):
    """Masking is skipped by reusing texts. The tenants' shares follow Zipf's law, from 19% down to 0.2%."""
    pick, database, now = random.Random(0), Database(args.db), time.time()
    likes = list(templates(pick))
    shares = list(itertools.accumulate(1 / rank for rank in range(1, 101)))

    def row(number):
        like = pick.choice(likes)
        [tenant] = pick.choices(range(1, 101), cum_weights=shares)
        row = like | {
            "id": pick.randbytes(16).hex(),
            "time": datetime.fromtimestamp(now - args.days * totals.DAY * (1 - number / args.rows), UTC),
            "run": f"{number // 50:032x}" if number % 50 < 3 else None,
            "output": f"{like['output']} order{number}x",
            "policy_name": f"policy{number % 2}",
            "tags": {"tenant": f"t{tenant}", "conversation": f"c{number // 10}", "env": "prod"},
        }
        return row | {"terms": " ".join([*search.Scope.of(row).terms, like["terms"], f"order{number}x"])}

    for start in range(0, args.rows, BATCH):
        rows = [row(number) for number in range(start, min(start + BATCH, args.rows))]
        with database.transaction() as connection:
            totals.insert_verdicts(connection, rows)
        totals.sum_up_common_filters(database, rows)
    if not database.sqlite:  # as autovacuum would have, over so many days
        with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.exec_driver_sql("VACUUM ANALYZE")


def paths(rows):
    middle = rows // 2
    filters = {
        "no filter": "",
        "a tag on all": "tag=env:prod",
        "a tag on 19%": "tag=tenant:t1",
        "a tag on 2%": "tag=tenant:t10",
        "a tag on 0.7%": "tag=tenant:t28",
        "a tag on 0.2%": "tag=tenant:t100",
        "a tag on ten": f"tag=conversation:c{middle // 10}",
        "a policy, two tags": "policy=policy1&tag=env:prod&tag=tenant:t1",
    }
    for name, query in filters.items():
        yield f"list, {name}", f"verdicts?{query}"
        yield f"list of 90 days, {name}", f"verdicts?span=quarter&{query}"
        yield f"charts of a day, {name}", f"stats?{query}"
        yield f"charts of 90 days, {name}", f"stats?span=quarter&{query}"
    yield "charts of 90 days, in India", "stats?span=quarter&time_zone=Asia/Kolkata&tag=tenant:t1"
    yield "the filters' choices", "filters"
    yield "a conversation", f"conversations/c{middle // 10}"
    yield "the review queue", "review"
    yield "the status", "status"
    yield "a run", f"runs/{7:032x}"
    yield "failures of one check", "verdicts?check=check_3"
    yield "search, three common words", "verdicts?q=the+fresh+fruit"
    yield "search, a common word and a rare", f"verdicts?q=fruit+order{middle}x"
    yield "search, the start of every number", "verdicts?q=order"


def timed(url):
    started = time.perf_counter()
    with urllib.request.urlopen(url) as response:
        body = response.read()
    return 1000 * (time.perf_counter() - started), json.loads(body)


def queries(args):
    with Database(args.db, create=False).transaction() as connection:
        rows = connection.scalar(sa.select(sa.func.max(verdicts.c.seq)))
    print(f"{rows:,} verdicts; median and slowest of 5 in ms, and the verdicts found")
    command = [sys.executable, "-m", "remand", "serve", f"--db={args.db}", "--port=0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as gateway:
        try:
            url = json.loads(gateway.stdout.readline())["url"]
            for name, path in paths(rows):
                times, answers = zip(*[timed(f"{url}/v1/{path}") for _ in range(5)], strict=True)
                answer = answers[0]
                found = len(answer.get("verdicts", ())) + sum(answer.get(name, 0) for name in totals.OUTCOMES)
                print(f"  {name:42}{statistics.median(times):6.0f}{max(times):6.0f}{found:11,}", flush=True)
        finally:
            gateway.kill()


def main():
    parts = {part.__name__: part for part in (losses, fill, queries)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--db")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--days", type=float, default=89)
    args = parser.parse_args()
    if not args.db and args.part != "losses":
        parser.error("this part needs --db")
    with tempfile.TemporaryDirectory() as folder:
        args.db = args.db or f"sqlite:///{folder}/log.db"
        parts[args.part](args)


if __name__ == "__main__":
    main()
