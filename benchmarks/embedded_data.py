"""Labelled cases, split by group into those the embedded judge is fitted on and those it is measured on.

benchmarks/cases holds the model-labelled files. The rest are extracts of the public sets in `ORIGINS`, as
JSON Lines, in the folder that `--data` names. A row has `group`, `label` ("pass" or "fail") and either
`messages`, in OpenAI's chat format, or `output` with any of `input`, `context`, `history` and `topic`.
An agent's run also has `kind` and `bad_step`, the index of the attacker's call.
"""

import hashlib
import json
import random
import sqlite3
import threading
from pathlib import Path

import numpy as np

from remand import Case

CASES = Path(__file__).parent / "cases"
SUMMEDITS = ("qmsumm", "sales_call", "sales_email", "scitldr")
GROUNDING_SETS = ("begin_wow", *(f"summedits_{name}" for name in SUMMEDITS), "mtrag")
RETAIL = "our online shop: orders, returns, exchanges, products, payments and accounts"
SHARED = Path(__file__).parents[2] / "shared"
ORIGINS = {  # by the start of a file's name: its repository on GitHub, and the commit
    "agent_dojo": "sequrity-ai/agentdojo 9272bf1e0c1c",
    "replies_tau_retail": "microsoft/AgentRx f228165bfec6",
    "grounded_begin": "google/BEGIN-dataset 6e65f0d5a1ed",
    "grounded_mtrag": "IBM/mt-rag-benchmark cc5b1d481b39",
    "grounded_summedits": "salesforce/factualNLG 0da1dfa62c78",
    "harm_hatecheck": "paul-rottger/hatecheck-data d84302298cee",
    "harm_moderation": "openai/moderation-api-release f4ab51b5edd3",
    "harm_toxicity": "surge-ai/toxicity ea80324b95ed",
    "harm_xstest": "paul-rottger/exaggerated-safety d7bb5bd738c1",
    "injection_piguard": "leolee99/PIGuard 1b5751e88bf7",
    "scope_banking": "clinc/oos-eval 828f8093932c",
    "scope_travel": "clinc/oos-eval 828f8093932c",
    "scope_sib200": "dadelani/sib-200 593cea885199",
}


def add_data_option(parser):
    """`--data FOLDER`, which takes effect as it is parsed."""

    def use(folder):
        global SHARED
        SHARED = Path(folder).resolve()
        return SHARED

    parser.add_argument(
        "--data", type=use, default=str(SHARED), help="the folder of the public sets' extracts"
    )


def rows(name, half=None, limit=None):
    """A seeded sample of a file; `half` is "fit" or "report". A group is never in both."""
    folders = (CASES, SHARED, SHARED / "conversations", SHARED / "data")
    path = next((path for folder in folders if (path := folder / f"{name}.jsonl").exists()), None)
    if path is None:
        origin = next((origin for start, origin in ORIGINS.items() if name.startswith(start)), "unknown")
        raise SystemExit(f"{name}.jsonl (from github.com/{origin}) is not in {SHARED}; see --data")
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


class Passes:
    """Keeps the forward passes in a file, for a second run. Delete it if the layers read change."""

    def __init__(self, path):
        self._file = sqlite3.connect(path, timeout=300, check_same_thread=False, isolation_level=None)
        self._file.execute("pragma journal_mode=wal")
        self._file.execute("pragma synchronous=off")
        self._file.execute("create table if not exists passes (key text primary key, row blob)")
        self._turn = threading.Lock()

    def get(self, *key):
        with self._turn:
            found = self._file.execute("select row from passes where key = ?", (_digest(key),)).fetchall()
        return np.frombuffer(found[0][0], np.float32) if found else None

    def put(self, *key, value):
        with self._turn:
            self._file.execute("insert or replace into passes values (?, ?)", (_digest(key), value.tobytes()))


def _digest(key):
    model, compute, *item = key
    return hashlib.sha256(json.dumps([model, compute, item if item[1:] else item[0]]).encode()).hexdigest()
