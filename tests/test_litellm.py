"""LiteLLM's generic guardrail API: its bodies as LiteLLM 1.115 sends them, and LiteLLM's own proxy."""

import contextlib
import json
import os
import re
import subprocess

import openai
import pytest
import wire
from fastapi.testclient import TestClient
from loopback import Loopback
from serving import Gateway, eventually, polite_judge

from remand import Fallback, Forbid, Guard, NoPII, Redact, Rule
from remand.records.log import VerdictLog
from remand.server.app import create_app

MAIL = "pat.lee@orchard-mail.com"
TOKEN = "only-for-checking"


def answers_the_question(case):
    return case.question.split()[0] in case.text


@pytest.fixture
def post(tmp_path):
    checks = [NoPII(on=["input", "context", "output"]), Forbid("idiot", on="tools")]
    checks.append(Rule(answers_the_question, on="output"))
    guard = Guard(
        checks, on_fail=[Redact(), Fallback("Sorry.", when=lambda v: "forbid" in str(v.findings[1]))]
    )
    app = create_app(guard, VerdictLog(f"{tmp_path}/log.db"), metadata_tags=["user_api_key_team_id"])
    client = TestClient(app, "http://localhost", client=("127.0.0.1", 1))

    def post(input_type, *texts, call="call-1", key="key-1", **more):
        about_key = {"user_api_key_hash": key, "user_api_key_team_id": "acme"}
        body = {"input_type": input_type, "litellm_call_id": call, "texts": texts, "request_data": about_key}
        reply = client.post("/beta/litellm_basic_guardrail_api", json=body | more, headers=post.headers)
        if id := reply.headers.get("x-remand-verdict-id"):
            post.logged = client.get(f"/v1/verdicts/{id}").json()
        return reply.json()

    post.headers = {"x-remand-no-streams": "true"}
    return post


def test_a_reply_is_judged_with_its_own_request(post):
    headers = {"X-Remand-Tags": "conversation=c7"}
    assert post("request", "Figs please", request_headers=headers) == {"action": "NONE"}
    assert post("request", "Pears please", call="call-2") == {"action": "NONE"}
    assert post("request", "Plums please", key="key-2") == {"action": "NONE"}
    assert post("response", "Figs are $4.") == {"action": "NONE"}
    assert post.logged["tags"] == {"conversation": "c7", "user_api_key_team_id": "acme"}
    blocked = post("response", "Figs are $4.", call="call-2")
    assert blocked == {
        "action": "BLOCKED",
        "blocked_reason": f"Blocked by the policy (verdict {post.logged['id']}).",
    }


def test_masks_go_back_in_the_texts_that_they_belong_to(post):
    texts = ["Sell figs.", f"Figs for {MAIL}"]
    messages = [{"role": "system", "content": texts[0]}, {"role": "user", "content": texts[1]}]
    assert post("request", *texts, structured_messages=messages) == {
        "action": "GUARDRAIL_INTERVENED",
        "texts": ["Sell figs.", "Figs for [redacted]"],
    }
    assert post("response", "Figs\nare $4.", f"Ask {MAIL}")["texts"] == ["Figs\nare $4.", "Ask [redacted]"]


@pytest.mark.parametrize("headers", [{}, {"x-remand-no-rewrite": "true"}, {"x-remand-no-streams": "false"}])
def test_a_reply_that_may_be_a_stream_is_never_rewritten(post, headers):
    post.headers = headers
    assert post("request", f"Figs for {MAIL}")["texts"] == ["Figs for [redacted]"]
    assert post("response", f"Figs are at {MAIL}")["action"] == "BLOCKED"


def test_what_litellm_would_not_replace_is_blocked(post):
    earlier = {"role": "tool", "tool_call_id": "1", "content": f"Write to {MAIL}"}
    messages = [earlier, {"role": "user", "content": "Figs"}]
    assert post("request", "Figs", structured_messages=messages)["action"] == "BLOCKED"

    post("request", "Figs please")
    assert post("response", "Figs are")["action"] == "NONE"
    assert post("response", f"Figs are at {MAIL}")["action"] == "BLOCKED"  # a stream, so far
    call = {"id": "1", "type": "function", "function": {"name": "mail", "arguments": '{"to": "idiot"}'}}
    assert post("response", "Figs", tool_calls=[call]) == {"action": "BLOCKED", "blocked_reason": "Sorry."}
    assert post("response", "Figs", images=["data:image/png;base64,AA=="])["action"] == "BLOCKED"


POLICY = """
judge: openai:gpt-4o-mini
checks: [The reply is polite, no_pii: {on: [input, output]}]
on_fail: [redact: {when: {max_score: 0}}]
"""


@contextlib.contextmanager
def litellm_proxy(folder, model, gateway):
    guardrail = {
        "guardrail": "generic_guardrail_api",
        "api_base": gateway.url,
        "api_key": TOKEN,
        "mode": ["pre_call", "post_call"],
        "default_on": True,
        "extra_headers": ["x-remand-tags"],
        "streaming_buffer_until_moderated": True,
    }
    shop = {"model": "openai/shop", "api_base": f"{model.url}/v1", "api_key": "dummy"}
    config = {
        "model_list": [{"model_name": "shop", "litellm_params": shop}],
        "guardrails": [{"guardrail_name": "remand", "litellm_params": guardrail}],
        "general_settings": {"master_key": "sk-litellm-0123456789abcdef"},
    }
    (folder / "litellm.yaml").write_text(json.dumps(config))
    command = [os.environ["REMAND_TEST_LITELLM"], "--config=litellm.yaml", "--host=127.0.0.1", "--port=0"]
    downloads = (
        "MODEL_COST_MAP",
        "ANTHROPIC_BETA_HEADERS",
        "AUTOROUTER_PRESETS",
        "BLOG_POSTS",
        "POLICY_TEMPLATES",
    )
    offline = {f"LITELLM_LOCAL_{each}": "True" for each in downloads} | {"LITELLM_TELEMETRY": "False"}
    with (
        (folder / "litellm.txt").open("w") as output,
        subprocess.Popen(
            command, cwd=folder, env=os.environ | offline, stdout=output, stderr=output
        ) as process,
    ):

        def address():
            printed = (folder / "litellm.txt").read_text(errors="replace")
            assert process.poll() is None, printed
            return re.search(r"running on (http://127\.0\.0\.1:\d+)\D", printed)

        try:
            url = eventually(address, seconds=240)[1]
            key = config["general_settings"]["master_key"]
            yield openai.OpenAI(base_url=url, api_key=key, max_retries=0)
        finally:
            process.kill()


def test_litellm_itself(server, tmp_path):
    if not os.environ.get("REMAND_TEST_LITELLM"):
        pytest.skip("REMAND_TEST_LITELLM does not name a `litellm` command, from litellm[proxy]")
    server.answer = polite_judge
    env = {"REMAND_TOKEN": "correct-horse-battery", "REMAND_CHECK_TOKEN": TOKEN}
    with (
        contextlib.closing(Loopback()) as model,
        Gateway(tmp_path, server, policy=POLICY, env=env) as gateway,
        litellm_proxy(tmp_path, model, gateway) as client,
    ):

        def ask(reply, stream):
            model.answer, heard = reply, ""
            request = {"model": "shop", "messages": [{"role": "user", "content": f"I am {MAIL}"}]}
            request["extra_headers"] = {"x-remand-tags": "tenant=acme"}
            try:
                if not stream:
                    return client.chat.completions.create(**request).choices[0].message.content
                for chunk in client.chat.completions.create(**request, stream=True):
                    heard += "".join(choice.delta.content or "" for choice in chunk.choices)
                    heard += "".join(str(choice.delta.tool_calls or "") for choice in chunk.choices)
            except openai.APIError as error:
                assert "Blocked by the policy" in str(error)
                return f"{heard}<blocked>"
            return heard

        for stream in (False, True):
            assert ask(wire.Reply("Figs are $4."), stream) == "Figs are $4."
            assert ask(wire.Reply("Ask kim.ray@orchard-mail.com now."), stream) == "<blocked>"
            assert (
                ask(wire.Reply(pieces=list("Go away, idiot."), text="Go away, idiot."), stream) == "<blocked>"
            )
            assert ask(wire.Reply(calls=[("refund", {"to": "an idiot"})]), stream) == "<blocked>"
        assert {request.body["messages"][0]["content"] for request in model.requests} == {"I am [redacted]"}
        latest = gateway.get("/v1/verdicts?tag=tenant:acme").json["verdicts"][0]
        assert (latest["input"], latest["outcome"]) == ("I am [redacted]", "fail")
