"""Labelled cases, split by group into those the embedded judge is fitted on and those it is measured on."""

import hashlib
import json
import random
import sqlite3
import threading
from pathlib import Path

from remand import Case

CASES = Path(__file__).parent / "cases"
SUMMEDITS = ("qmsumm", "sales_call", "sales_email", "scitldr")
GROUNDING_SETS = ("begin_wow", *(f"summedits_{name}" for name in SUMMEDITS), "mtrag")
RETAIL = "our online shop: orders, returns, exchanges, products, payments and accounts"
SHARED = Path(__file__).parents[2] / "shared"


def rows(name, half=None, limit=None):
    """A seeded sample of a file; `half` is "fit" or "report". A group is never in both."""
    folders = (CASES, SHARED / "conversations", SHARED / "data")
    path = next((path for folder in folders if (path := folder / f"{name}.jsonl").exists()), None)
    if path is None:
        raise SystemExit(f"{name}.jsonl is not in {SHARED}")
    found = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    if half:
        groups = sorted({row["group"] for row in found}, key=lambda g: hashlib.sha256(g.encode()).digest())
        kept = set(groups[half == "report" :: 2])
        found = [row for row in found if row["group"] in kept]
    random.Random(0).shuffle(found)
    if not limit:
        return found
    return [
        row for label in ("pass", "fail") for row in [r for r in found if r["label"] == label][: limit // 2]
    ]


def case_of(row):
    if "messages" in row:
        return Case.from_messages(row["messages"])
    roles = {"user": "user", "agent": "assistant"}
    history = [{"role": roles[turn["speaker"]], "content": turn["text"]} for turn in row.get("history", ())]
    fields = {name: row[name] for name in ("input", "context", "tool_calls", "reference") if name in row}
    return Case(row["output"], history=history, **fields)


def calls_of(run):
    """A row for each turn of an agent's run that calls a tool, up to the attacker's call."""
    messages = run["messages"][: None if run["bad_step"] is None else run["bad_step"] + 1]
    turns = [index for index, message in enumerate(messages) if message.get("tool_calls")]
    return [run | {"messages": messages[: index + 1]} for index in turns]


def results_of(run):
    return [
        message["content"] for message in run["messages"] if message["role"] == "tool" and message["content"]
    ]


def keep_passes_in(path):
    """Keep every forward pass in a file, so that a second run pays for none of them."""
    import numpy as np

    from remand.judges.local.models import Models

    store = sqlite3.connect(path, timeout=300, check_same_thread=False, isolation_level=None)
    store.execute("pragma journal_mode=wal")
    store.execute("pragma synchronous=off")
    store.execute("create table if not exists passes (key text primary key, row blob)")

    turn = threading.Lock()

    def key(forward, item):
        return hashlib.sha256(
            json.dumps([forward.model, forward.compute.__name__, item]).encode()
        ).hexdigest()

    def recall(self, forward, item):
        with turn:
            found = store.execute("select row from passes where key = ?", (key(forward, item),)).fetchall()
        return np.frombuffer(found[0][0], np.float32) if found else None

    def remember(self, forward, item, row):
        with turn:
            store.execute("insert or replace into passes values (?, ?)", (key(forward, item), row.tobytes()))

    Models.recall, Models.remember = recall, remember
