"""A log that was written with the second migration opens whole."""

import shutil
from pathlib import Path

from logs import api, guard_on, logged

STORED = Path(__file__).parent / "stored" / "log-2.sqlite"


def test_its_rows_labels_tags_and_conversations_are_kept(tmp_path):
    url = f"sqlite:///{shutil.copy(STORED, tmp_path)}"
    guard = guard_on(url)
    guard.check("New pears")
    rows = logged(guard, url)
    assert [(row["output"], row["outcome"], row["label"]) for row in rows] == [
        ("Pears, you idiot.", "fail", None),
        ("Pears are $3.", "pass", None),
        ("Ask [EMAIL_1].", "fail", None),
        ("Ask [EMAIL_1].", "fail", None),
        ("Figs, you idiot.", "fail", "fail"),
        ("New pears", "pass", None),
    ]
    assert [row.get("masked_faults") for row in rows[1:3]] == [None, ["no_pii"]]
    with api(url) as get:
        assert len(get("verdicts", tag="tenant:acme", policy="shop")["verdicts"]) == 4
        assert len(get("verdicts", q="pears")["verdicts"]) == 3
        assert "Who knows?" in str(get("conversations/c7", tag="tenant:acme", policy="shop"))
