"""`remand prune --tag`: none of a customer's text is left in the database's files."""

import random
import subprocess

import pytest
import sqlalchemy as sa
from command import run
from logs import api, entry, fill, guard_on, label
from serving import engine_for, new_database, sql

from remand import Approve, Fallback, Forbid, Guard, tags
from remand.records import erasing
from remand.records.database import Database
from remand.records.log import read_log

GONE, KEPT = "zorblatt", "quimwick"


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    with new_database(request.param, tmp_path) as url:
        yield url


def stored_bytes(url, folder):
    """Every file of the log: for PostgreSQL, its tables, their long values, indexes and statistics."""
    if url.startswith("sqlite"):
        # Closing a file in this process would drop the locks that SQLite holds on it.
        return subprocess.check_output(["cat", *folder.glob("log.db*")])
    sql(url, "CHECKPOINT")
    files = sql(
        url,
        """WITH own AS (SELECT oid, reltoastrelid FROM pg_class
                        WHERE relnamespace = current_schema()::regnamespace AND relkind IN ('r', 'i'))
           SELECT pg_read_binary_file(pg_relation_filepath(oid))
           FROM (SELECT oid FROM own UNION SELECT reltoastrelid FROM own WHERE reltoastrelid <> 0) AS f""",
    )
    statistics = sql(url, "SELECT s::text FROM pg_stats s WHERE schemaname = current_schema()")
    return b"".join(bytes(file) for (file,) in files) + repr(statistics).encode()


def two_customers(url):
    chance, entries = random.Random(0), []
    for number in range(300):
        word = chance.choice([GONE, KEPT])
        text = " ".join(f"{word}{chance.randrange(10**6)}" for _ in range(chance.choice([1, 5, 300])))
        live = entry(text, 10 if number % 5 else 90, tags={"tenant": word, "plan": "free"})
        entries += [live, entry(text, tags=live.verdict.tags, shadow_of=live.verdict.id)]
    fill(url, entries)
    guard = guard_on(url)
    for each in entries[:40:2]:
        label(guard, each.verdict, "pass")
    sql(url, "ANALYZE remand_verdicts")
    return sum(each.verdict.tags["tenant"] == GONE for each in entries)


def test_nothing_of_the_customer_is_left_and_the_others_lose_nothing(url, tmp_path):
    count = two_customers(url)
    others = [row["id"] for row in read_log(url) if row["tags"]["tenant"] == KEPT]

    def prune(*args):
        return run(
            tmp_path, "prune", "--db", url, "--tag", f"tenant:{GONE}", "--tag", "plan:free", *args
        ).stdout

    assert prune("--dry-run") == f"Would have deleted {count} verdicts.\n"
    assert GONE.encode() in stored_bytes(url, tmp_path)
    assert prune() == f"Deleted {count} verdicts.\n"  # while a writer has the log open
    stored = stored_bytes(url, tmp_path)
    assert GONE.encode() not in stored and KEPT.encode() in stored
    assert [row["id"] for row in read_log(url)] == others
    with api(url) as get:
        stats = get("stats")
        assert (
            stats["pass"] + stats["fail"]
            == len(others)
            == len(get("verdicts", q=KEPT, limit=200)["verdicts"])
        )
        assert not get("verdicts", q=GONE)["verdicts"]

    erasing.erase(Database(url), {"tenant": KEPT})
    assert KEPT.encode() not in stored_bytes(url, tmp_path)
    assert sql(url, "SELECT * FROM remand_totals") == []


def test_a_call_that_waits_for_approval_is_erased_too(url, tmp_path):
    guard = Guard(Forbid("pay"), on_fail=[Approve(), Fallback("Later")], record=url)

    @guard.tool
    def pay(to):
        raise AssertionError

    for word in (GONE, KEPT):
        with tags(tenant=word):
            pay(f"{word}@orchard-mail.com")
    assert guard.flush(30)
    erased = run(tmp_path, "prune", "--db", url, "--tag", f"tenant:{GONE}").stdout
    assert erased == "Deleted 1 verdict and 1 approval.\n"
    stored = stored_bytes(url, tmp_path)
    assert GONE.encode() not in stored and f"{KEPT}@orchard-mail.com".encode() in stored


def test_it_finishes_what_a_delete_by_hand_began(url, tmp_path):
    fill(url, [entry(f"{word} wrote", tags={"user.id": word}) for word in (GONE, KEPT)])
    sql(url, f"DELETE FROM remand_verdicts WHERE output LIKE '{GONE}%'")
    assert GONE.encode() in stored_bytes(url, tmp_path)
    assert erasing.erase(Database(url), {"user.id": GONE})["deleted"] == 0
    assert GONE.encode() not in stored_bytes(url, tmp_path)


def test_a_reader_that_keeps_the_text_alive_is_an_error(url, tmp_path, monkeypatch):
    fill(url, [entry(GONE, tags={"tenant": "ü"})])
    monkeypatch.setattr(erasing, "READER_SECONDS", 0.1)
    is_sqlite = url.startswith("sqlite")
    database = Database(f"{url}?timeout=0.1" if is_sqlite else url)
    with engine_for(url).connect() as reader:
        reader.exec_driver_sql("BEGIN" if is_sqlite else "BEGIN ISOLATION LEVEL REPEATABLE READ")
        reader.execute(sa.text("SELECT * FROM remand_verdicts")).all()
        with pytest.raises(erasing.NotErased, match="run this again"):
            erasing.erase(database, {"tenant": "ü"})
    monkeypatch.undo()
    erasing.erase(database, {"tenant": "ü"})
    assert GONE.encode() not in stored_bytes(url, tmp_path)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((), "give --older-than"),
        (("--tag", "acme"), "KEY:VALUE"),
        (("--tag", "a:1", "--tag", "a:2"), "two values"),
    ],
)
def test_an_unclear_choice_deletes_nothing(args, message, tmp_path):
    url = f"sqlite:///{tmp_path}/log.db"
    fill(url, [entry(tags={"a": "1"})])
    result = run(tmp_path, "prune", "--db", url, *args)
    assert result.returncode and message in result.stderr
    assert len(list(read_log(url))) == 1
