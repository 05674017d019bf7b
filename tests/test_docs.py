"""The Python and policy examples in the docs run, and their links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import openai
import pytest
from loopback import error, scores
from wire import Reply

from remand import Guard, Rejected
from remand.records.entry import NO_LOG
from remand.testing import FakeJudge

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    fenced = re.finditer(
        rf"(<!-- not run.*\n)?^```{language}\n((?s:.*?))^```", page.read_text(), re.MULTILINE
    )
    return [block[2] for block in fenced if not block[1]]


def pages_with(language):
    heavy = {"embedded.md", "apprentice.md"}
    marks = {page: [pytest.mark.models] * (page.name in heavy) for page in PAGES if blocks(page, language)}
    return pytest.mark.parametrize(
        "page", [pytest.param(p, id=str(p.relative_to(ROOT)), marks=m) for p, m in marks.items()]
    )


@pages_with("python")
def test_a_pages_python_runs(page, server, tmp_path):
    server.answer = lambda request: scores(request) if request.checks else "Bananas are 50 cents."
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")))
    done = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr


@pages_with("yaml")
def test_a_pages_policies_load(page, tmp_path):
    for policy in blocks(page, "yaml"):
        (tmp_path / "policy.yaml").write_text(
            policy if "checks:" in policy else f"{policy}checks: [harmless]\n"
        )
        assert Guard.from_file(tmp_path / "policy.yaml", judge=FakeJudge(None), record=NO_LOG).checks


def test_no_example_reads_only_the_first_call_or_allows_every_check():
    """Examples get copied and combined, so an `Allow` must not cover a check from another page."""
    unsafe = re.compile(r"tool_calls\[0\]|\bAllow\((?![^\n]*\n?[^\n]*checks=)|- allow\b(?!.*checks)")
    examples = [(page, text) for page in PAGES for text in re.findall(r"```.*?```", page.read_text(), re.S)]
    assert [path.name for path, text in examples if unsafe.search(text)] == []


@pytest.mark.parametrize("judge_is_down", [False, True])
@pytest.mark.parametrize("amounts", [[20, 9000], [60, 60], ["9000"], [-9000, 9000]])
def test_the_agents_limit_holds_whatever_the_judge_does(server, tmp_path, amounts, judge_is_down):
    (policy,) = blocks(ROOT / "docs" / "how-to" / "agent.md", "yaml")
    careless = policy.partition("on_fail:")[0] + "on_fail: [allow: {when: {cause: outage}}]"
    judged = (lambda request: error(503, "Down.", retry_after="600")) if judge_is_down else scores
    calls = Reply(calls=[("refund", {"amount": amount}) for amount in amounts])
    server.answer = lambda request: judged(request) if request.checks else calls(request)
    (tmp_path / "agent.yaml").write_text(careless)
    client = Guard.from_file(tmp_path / "agent.yaml", record=None, timeout=2).wrap(openai.OpenAI())
    with pytest.raises(Rejected) as raised:
        client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Refund me."}])
    assert "limit" in [finding.check for finding in raised.value.verdict.deciding]


def test_every_link_leads_to_a_file_and_every_page_is_listed():
    links = {page: re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()) for page in PAGES}
    assert [
        (page.name, link) for page in PAGES for link in links[page] if not (page.parent / link).exists()
    ] == []
    assert {page.resolve() for page in PAGES[1:]} <= {
        (page.parent / link).resolve() for page in PAGES for link in links[page]
    }
