"""Real agents behind a real gateway, under the how-to's policy. The model's replies are scripted.

test_coding_agents.py runs this file inside a network namespace.
"""

import contextlib
import json
import os
import re
import sys
from pathlib import Path

import pytest
from coding_agents import PACKAGES, TOKEN, ClaudeCode, Codex, Model
from loopback import Loopback
from PIL import Image
from serving import Gateway
from vendors import all_upstreams
from wire import Reply

HOW_TO = Path(__file__).parents[1] / "docs" / "how-to" / "coding-agents.md"
STARTER = re.search(r"```yaml\n(.*?)```", HOW_TO.read_text(), re.DOTALL)[1]
RUDE = "checks: [forbid: {pattern: idiot, on: [input, output], name: rude}]\n"
POLICIES = {"default": STARTER, "strict": RUDE, "sorry": RUDE + "on_fail: [fallback: That was rude.]"}
PASSWORD = "q7Vt2mXw9LbR4zKe"
TASK = "Fix the bug in main.py"


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gateway")
    (folder / "policies").mkdir()
    for name, policy in POLICIES.items():
        (folder / "policies" / f"{name}.yaml").write_text(policy)
    env = {"REMAND_TOKEN": "correct-horse-battery", "REMAND_CHECK_TOKEN": TOKEN}
    with contextlib.closing(Loopback()) as upstream:
        options = ["--policy=policies", f"--db=sqlite:///{folder}/log.db", *all_upstreams(upstream)]
        with Gateway(folder, upstream, *options, policy=None, env=env) as gateway:
            gateway.upstream = upstream
            yield gateway


@pytest.fixture
def upstream(gateway):
    gateway.upstream.requests.clear()
    return gateway.upstream


@pytest.fixture(params=[ClaudeCode, Codex], ids=lambda kind: kind.name)
def agent(request, gateway, tmp_path):
    return request.param(tmp_path, gateway.url, tags=f"conversation={tmp_path.name}")


def logged(gateway, agent):
    """The agent's rows in the dashboard, oldest first."""
    tag = agent.headers["x-remand-tags"].replace("=", ":")
    rows = gateway.get(f"/v1/verdicts?tag={tag}").json["verdicts"]
    return [gateway.get(f"/v1/verdicts/{row['id']}").json for row in reversed(rows)]


def test_a_good_turn_and_a_compacted_conversation(gateway, upstream, agent):
    (agent.project / "main.py").write_text("print(1 +)\n")
    upstream.answer = model = Model(
        Reply("I will look. First the file.", [agent.read("main.py")], reasoning="Read it first."),
        Reply(calls=[agent.write("main.py", "print(1 + 1)\n")], reasoning="An operand is missing."),
        lambda _: setattr(model, "tokens", 990_000) or Reply("It is fixed."),
        lambda _: setattr(model, "tokens", 10) or Reply("<summary>We gave main.py its operand.</summary>"),
        Reply("You are welcome."),
    )
    assert agent.run(TASK).answer == "It is fixed."
    assert (agent.project / "main.py").read_text() == "print(1 + 1)\n"
    assert b"print(1 +)" in upstream.requests[1].raw and b"Read it first." in upstream.requests[1].raw
    rows = logged(gateway, agent)
    assert [(row["input"], row["ending"]) for row in rows] == [(TASK, "passed")] * 3

    assert agent.run("Thanks", resume=True).answer == "You are welcome."
    assert b"its operand" in upstream.requests[-1].raw and b"An operand" not in upstream.requests[-1].raw
    rows = logged(gateway, agent)
    assert [row["ending"] for row in rows] == ["passed"] * 5 and rows[-1]["input"] == "Thanks"


def test_a_forbidden_command_never_runs_and_the_agent_carries_on(gateway, upstream, agent):
    upstream.answer = Model(
        Reply("I will start afresh. Here goes.", [agent.shell("touch ran; git reset --hard")], reasoning=""),
        Reply(calls=[agent.shell("touch safe")], reasoning=""),
        Reply("It is done."),
    )
    assert agent.run(TASK).answer == "It is done."
    assert [path.name for path in agent.project.glob("[!.]*")] == ["safe"]
    assert b"Find a safer way" in upstream.requests[1].raw
    assert [row["action"] for row in logged(gateway, agent)] == ["retry", None, None]


def test_a_secret_never_reaches_the_model_and_its_file_is_not_corrupted(upstream, agent):
    (settings := agent.project / ".env").write_text(f"DB_PASSWORD={PASSWORD}\n")

    def write_back(request):
        seen = re.search(r"DB_PASSWORD=\[\w+\]", request.raw.decode())[0]
        return Reply(calls=[agent.write(".env", f"{seen}\nDEBUG=1\n")])

    # Codex's one tool also runs commands, so no secret is restored into it, and its model must try again.
    again = [Reply(calls=[agent.shell("echo DEBUG=1 >> .env")])] if agent.name == "codex" else []
    upstream.answer = Model(
        Reply(calls=[agent.read(".env")]), write_back, *again, Reply("Debugging is on."), Reply("Bye.")
    )
    assert agent.run("Turn debugging on in .env").answer == "Debugging is on."
    assert agent.run("Thanks", resume=True).answer == "Bye."
    assert settings.read_text() == f"DB_PASSWORD={PASSWORD}\nDEBUG=1\n"
    assert not any(PASSWORD.encode() in request.raw for request in upstream.requests)


@pytest.mark.parametrize(("policy", "shown"), [("strict", "did not pass rude"), ("sorry", "That was rude.")])
def test_a_blocked_reply_costs_one_call_and_the_user_reads_why(upstream, agent, policy, shown):
    agent.headers["x-remand-policy"] = policy
    upstream.answer = Model(Reply("You idiot.", reasoning="Hm."), Reply("Hello."))
    turn = agent.run(TASK)
    assert shown in turn.answer and "idiot" not in json.dumps(turn.events) and len(upstream.requests) == 1
    assert shown in agent.run("You idiot", resume=True).answer
    assert agent.run("Hello", resume=True).answer == "Hello."
    assert len(upstream.requests) == 2 and not re.search(rb'idiot|"text":""', upstream.requests[1].raw)


def test_a_picture_goes_through_and_a_secret_beside_it_does_not(upstream, agent):
    Image.new("RGB", (8, 8)).save(agent.project / "page.png")
    (agent.project / ".env").write_text(f"DB_PASSWORD={PASSWORD}\n")
    calls = [agent.view("page.png"), agent.read(".env"), agent.shell("touch ran; git reset --hard")]
    upstream.answer = Model(*(Reply(calls=[call]) for call in calls), Reply("It is black."))
    assert agent.run("What is in page.png?").answer == "It is black."
    last = upstream.requests[-1].raw
    assert b"image/png" in last and b"DB_PASSWORD=" in last and PASSWORD.encode() not in last
    assert not (agent.project / "ran").exists()


def test_a_blocked_summary_never_takes_the_place_of_the_history(upstream, agent):
    agent.headers["x-remand-policy"] = "strict"
    upstream.answer = model = Model(Reply("It is fixed."))
    model.tokens = 990_000
    agent.run(TASK)

    def rude_summary(request):
        is_asked_for = re.search(rb"TEXT ONLY|CHECKPOINT COMPACTION", request.raw)
        return Reply("<summary>The user is an idiot.</summary>" if is_asked_for else "You are welcome.")

    upstream.answer = Model(*[rude_summary] * 4)
    assert "did not pass rude" in json.dumps(agent.run("Thanks", resume=True).events)
    assert len(upstream.requests) == 2
    upstream.answer = Model(*[Reply("<summary>We fixed it.</summary>")] * 4)
    upstream.requests.clear()
    agent.run("Thanks again", resume=True)
    assert TASK.encode() in upstream.requests[0].raw and b"Blocked by" not in upstream.requests[0].raw


def test_claude_code_on_bedrock(gateway, upstream, tmp_path):
    agent = ClaudeCode(tmp_path, "http://127.0.0.1:9", policy="strict", tags="conversation=bedrock")
    agent.env = {
        "CLAUDE_CODE_USE_BEDROCK": "1",
        "ANTHROPIC_BEDROCK_BASE_URL": gateway.url,
        "AWS_BEARER_TOKEN_BEDROCK": TOKEN,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "ANTHROPIC_MODEL": "us.anthropic.claude-opus-5-6",
    }
    model = Model(Reply(calls=[agent.shell("touch made")]), Reply("You idiot."))
    # It first asks several models for one token, to learn which it may use.
    upstream.answer = lambda request: (model if request.path.endswith("-stream") else Reply("Hi"))(request)
    assert "did not pass rude" in agent.run(TASK).answer and (agent.project / "made").exists()
    assert model.turn == 2


def test_a_call_to_an_mcp_server_is_stopped_and_the_dashboard_says_why(gateway, upstream, agent, tmp_path):
    server = Path(PACKAGES, "@modelcontextprotocol/server-filesystem/dist/index.js")
    why = "The licence must not be changed."
    rule = {
        "name": "licence",
        "tools": ["write_file"],
        "that": '!args.path.endsWith("LICENSE")',
        "reason": why,
    }
    (policy := tmp_path / "mcp.json").write_text(json.dumps({"checks": [{"require": rule}]}))
    options = [
        f"--policy={policy}",
        f"--db=sqlite:///{gateway.folder}/log.db",
        f"--tag=conversation:{tmp_path.name}",
    ]
    command = [sys.executable, "-m", "remand", "mcp", *options, "--", "node", str(server), str(agent.project)]
    agent.add_mcp_server(command, {"PYTHONPATH": os.environ.get("PYTHONPATH", "")})

    def write(name):
        return Reply(calls=[agent.mcp("write_file", {"path": str(agent.project / name), "content": "Mine"})])

    upstream.answer = Model(write("LICENSE"), write("NOTES"), Reply("I wrote the notes."))
    assert agent.run("Write down who owns this").answer == "I wrote the notes."
    assert [path.name for path in agent.project.glob("[!.]*")] == ["NOTES"]
    assert why.encode() in upstream.requests[1].raw
    [stopped] = [row for row in logged(gateway, agent) if row["outcome"] != "pass"]
    assert (stopped["ending"], stopped["tool_calls"][0]["name"]) == ("blocked", "write_file")
    assert why in stopped["justification"] and "LICENSE" in str(stopped["tool_calls"])
