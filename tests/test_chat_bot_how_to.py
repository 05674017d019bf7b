"""The chat bot's how-to streams through FastAPI, and its verdict has the tag."""

from fastapi.testclient import TestClient
from loopback import scores
from serving import sql
from test_docs import ROOT, blocks
from wire import Reply


def test_the_streamed_verdict_is_tagged(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server.answer = lambda request: (
        scores(request) if request.checks else Reply("Hello. Figs are $4.")(request)
    )
    page = {}
    exec("\n".join(blocks(ROOT / "docs" / "how-to" / "chat-bot.md", "python")), page)
    assert (
        TestClient(page["app"]).post("/chat/c9", params={"question": "Figs?"}).text == "Hello. Figs are $4."
    )
    page["guard"].checker.recorder.flush()
    query = "SELECT tags, delivered FROM remand_verdicts WHERE input = 'Figs?'"
    [(tags, delivered)] = sql(f"sqlite:///{tmp_path}/verdicts.db", query)
    assert "c9" in tags and delivered == "Hello. Figs are $4."
