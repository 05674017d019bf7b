"""The report that needs no labels."""

import html
import re

import command
from labelled import write_jsonl


def report(folder, records, *options):
    write_jsonl(folder / "a.jsonl", records)
    (folder / "shop.yaml").write_text("checks: [forbid: Acme, no_pii]")
    command.run(
        folder, "batch", "a.jsonl", "--policy", "shop.yaml", "-o", "b.csv", "--report", "r.html", *options
    )
    return (folder / "r.html").read_text()


def table_rows(page):
    cells = (
        re.findall(r"<t[hd][^>]*>([^<]*)", row) for row in re.findall(r"<tr>(.*?)</tr>", page, re.DOTALL)
    )
    return [[html.unescape(cell).strip() for cell in row] for row in cells]


def test_it_gives_rates_the_commonest_failures_and_masked_examples(tmp_path):
    texts = ["Hello"] * 86 + ["Try <b>Acme</b>"] * 10 + ["Ask pat@orchard.com"] * 3 + [None]
    page = report(tmp_path, [{"text": text} for text in texts], "--column", "output=text", "--prefix", "r_")
    assert '<p class="lead">86 of 100 rows passed: 86.0% (77.9 to 91.5%).' in page
    assert (
        "failed most often is forbid, in 10 rows" in page
        and "1 row with an undecided check (unsupported): 100." in page
    )
    assert table_rows(page)[1:3] == [["forbid", "89.0%", "10", "1"], ["no_pii", "96.0%", "3", "1"]]
    assert page.count("Try &lt;b&gt;<mark>Acme</mark>") == 5 and "Policy shop.yaml" in page
    assert "Ask <mark>[EMAIL_1]</mark>" in page and "pat@" not in page


def test_a_conversation_is_quoted_at_its_turn_and_counted_for_every_check(tmp_path):
    texts = ["Hi", "Try Acme", "And?", "Ask pat@orchard.com"]
    messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    page = report(tmp_path, [{"messages": messages}])
    assert "Row 1, message 1" in page and "Try <mark>Acme</mark>" in page
    assert table_rows(page)[1:3] == [["forbid", "0.0%", "1", "0"], ["no_pii", "0.0%", "1", "0"]]
