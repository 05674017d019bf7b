"""Today's models as the judge: reasoning, token caps, cache breakpoints and quotas."""

import json
import re
from typing import get_args

import anthropic.types
import openai.types
import pytest
from loopback import JUDGES, Raw, Says, error, scores
from pydantic import TypeAdapter
from pydantic_ai.profiles.anthropic import anthropic_model_profile
from pydantic_ai.profiles.openai import openai_model_profile

from remand import Case, ConfigError, Guard, LLMJudge
from remand.providers.reasoning import CLAUDE, GPT, least_effort

POLITE = "The reply is polite"
LUNA = "openai:gpt-6-luna"
LONG = "Figs are sweet and ripe. " * 200
SAMPLING = {"temperature", "logprobs"}


def sent(server, name, **settings):
    assert Guard(POLITE, LLMJudge(name, **settings)).check("Thanks!")
    return server.requests[-1].body


def cap(body):
    return body.get("max_tokens") or body.get("max_completion_tokens") or body["inferenceConfig"]["maxTokens"]


def unsupported(parameter):
    said = f"Unsupported parameter: '{parameter}' is not supported with this model."
    return Raw({"error": {"message": said, "param": parameter, "code": "unsupported_parameter"}}, 400)


def reasoning_gpt(served, *, can_stop=True, order=("max_tokens", "temperature", "logprobs")):
    """Refuses one parameter at a time, as OpenAI does, and spends 600 tokens on any reasoning."""

    def answer(request):
        effort = request.body.get("reasoning_effort")
        if effort == "none" and not can_stop:
            return error(
                400, "Unsupported value: 'reasoning_effort' does not support 'none' with this model."
            )
        for parameter in order:
            if parameter in request.body and (effort != "none" or parameter == "max_tokens"):
                return unsupported(parameter)
        is_cut = effort != "none" and cap(request.body) < 600
        message = {"role": "assistant", "content": "" if is_cut else scores(request).text}
        choice = {"message": message, "finish_reason": "length" if is_cut else "stop"}
        return {"model": served, "choices": [choice]}

    return answer


def test_the_families_agree_with_pydantic_ais_profiles():
    for model in get_args(openai.types.ChatModel):
        if re.match(r"gpt-(5\.[2-9]|[6-9])", model):
            can_stop = openai_model_profile(model)["openai_supports_reasoning_effort_none"]
            assert (least_effort(model, GPT) == "none") == can_stop, model
    for model in get_args(get_args(anthropic.types.Model)[0]):
        profile = anthropic_model_profile(model)
        by_default = "none" if profile["thinking_enabled_by_default"] else None
        assert least_effort(model, CLAUDE) == ("low" if profile["thinking_always_enabled"] else by_default)


@pytest.mark.parametrize(
    ("model", "effort"),
    [
        ("gpt-6-luna", "none"),
        ("openai/gpt-5.6-terra", "none"),
        ("gpt-6.2-astra", "low"),
        ("gpt-5-mini", "minimal"),
        ("o4-mini", "low"),
    ],
)
def test_gpt_reasons_as_little_as_it_can_from_the_first_request(server, model, effort):
    server.answer = reasoning_gpt(model, can_stop=effort == "none")
    body = sent(server, f"openai:{model}")
    assert (body["reasoning_effort"], len(server.requests)) == (effort, 1)
    assert body.keys() & SAMPLING == (SAMPLING if effort == "none" else set())
    assert (cap(body) < 200) == (effort == "none")


def test_a_new_model_that_cant_stop_reasoning_is_asked_for_low(server):
    server.answer = reasoning_gpt("gpt-7", can_stop=False)
    guard = Guard(POLITE, "openai:gpt-7")
    assert guard.check("Figs") and guard.check("Plums")
    assert [request.body["reasoning_effort"] for request in server.requests] == ["none", "low", "low"]


def test_the_owners_effort_is_sent_and_never_changed(server):
    body = sent(server, LUNA, reasoning_effort="high")
    assert (body["reasoning_effort"], cap(body), body.keys() & SAMPLING) == ("high", 4096, set())
    assert "reasoning_effort" not in sent(server, LUNA, reasoning_effort="default")
    server.answer = reasoning_gpt("gpt-6-astra", can_stop=False)
    verdict = Guard(POLITE, LLMJudge("openai:gpt-6-astra", reasoning_effort="none")).check("Figs")
    assert verdict.cause == "config" and "reasoning_effort" in verdict.justification
    assert LLMJudge(LUNA).identity != LLMJudge(LUNA, reasoning_effort="high").identity


@pytest.mark.parametrize(
    ("name", "effort"), [(LUNA, "little"), (JUDGES["anthropic"], "minimal"), (JUDGES["bedrock"], "low")]
)
def test_an_effort_that_cant_be_sent_is_refused_at_once(name, effort):
    with pytest.raises(ConfigError, match="reasoning_effort"):
        LLMJudge(name, reasoning_effort=effort)


def test_a_policy_sets_the_effort(server, tmp_path):
    (tmp_path / "policy.yaml").write_text(
        f"checks: [{POLITE}]\njudge: {{name: {LUNA}, reasoning_effort: low}}"
    )
    assert Guard.from_file(tmp_path / "policy.yaml").check("Figs")
    assert server.requests[0].body["reasoning_effort"] == "low"


@pytest.mark.parametrize("vendor", ["anthropic:", "bedrock:us.anthropic."])
@pytest.mark.parametrize(
    ("model", "chosen", "thinking", "effort"),
    [
        ("claude-haiku-4-5", None, None, None),
        ("claude-haiku-5-5", None, "disabled", None),
        ("claude-sonnet-5-5", None, "between_tools", None),
        ("claude-opus-5-6", None, "adaptive", "low"),
        ("claude-haiku-5-5", "high", "adaptive", "high"),
    ],
)
def test_claude_thinks_as_little_as_it_can(server, vendor, model, chosen, thinking, effort):
    body = sent(server, vendor + model, reasoning_effort=chosen)
    fields = body.get("additionalModelRequestFields", body)
    assert fields.get("thinking", {}).get("type") == thinking
    assert fields.get("output_config", {}).get("effort") == effort
    assert (cap(body) == 4096) == (thinking == "adaptive")
    if thinking:
        TypeAdapter(anthropic.types.ThinkingConfigParam).validate_python(fields["thinking"])
        assert "temperature" not in body.get("inferenceConfig", body)


@pytest.mark.parametrize("first", ["max_tokens", "temperature", "logprobs"])
@pytest.mark.parametrize(("served", "effort"), [("gpt-6-luna-2026-09-01", "none"), ("judge", None)])
def test_a_reasoning_model_under_another_name_takes_two_requests(server, first, served, effort):
    server.answer = reasoning_gpt(served, order=(first, "max_tokens", "temperature", "logprobs"))
    guard = Guard(POLITE, "openai:judge")
    assert guard.check("Figs") and len(server.requests) == 2
    assert guard.check("Plums") and len(server.requests) == 3
    later = server.requests[2].body
    assert (later.get("reasoning_effort"), "logprobs" in later) == (effort, bool(effort))


def test_a_server_that_only_lacks_probabilities_keeps_its_temperature(server):
    server.queue = [error(400, "`logprobs` is not supported with this model")]
    assert sent(server, "openai:llama-3.3-70b")["temperature"] == 0


def with_window(request):
    asked = len(request.system + request.user) // 4 + cap(request.body)
    said = f"This model's maximum context length is 4096 tokens. However, you requested {asked} tokens."
    return error(400, said) if asked > 4096 else scores(request)


@pytest.mark.parametrize("judge", JUDGES.values())
def test_the_cap_fits_the_reply(server, judge):
    server.answer = with_window
    assert Guard(POLITE, judge).check("Thanks!")
    assert Guard([f"It meets rule {n}" for n in range(5)], judge, explain=True).check("Thanks!")
    one_score, five_reasons = (cap(request.body) for request in server.requests)
    assert one_score < 200 and 1000 < five_reasons < 2000


def test_the_owners_cap_is_sent_and_lowered_only_where_it_does_not_fit(server):
    server.answer = with_window
    sent(server, "openai:qwen", max_tokens=2000)
    sent(server, "openai:qwen", max_tokens=4096)
    assert [cap(request.body) for request in server.requests] == [2000, 4096, 1024]


def test_a_model_that_turns_out_to_think_gets_room(server):
    def thinks(request):
        has_room = cap(request.body) > 900
        return Says(scores(request).text, tokens=(100, 900)) if has_room else Says("<think>Hm", "length")

    server.answer = thinks
    guard = Guard(POLITE, "openai:qwen3")
    assert guard.check("Figs") and guard.check("Plums")
    assert len(server.requests) == 3


class BreakpointCache:
    """OpenAI's cache as its SDK describes it: 80 breakpoints are searched, and the last four are written."""

    def __init__(self):
        self.written, self.read = set(), []

    def __call__(self, request):
        assert request.body["prompt_cache_options"] == {"mode": "explicit"}
        prefix, marked = "", []
        for message in request.body["messages"]:
            content = message["content"]
            for part in [{"text": content}] if isinstance(content, str) else content:
                prefix += part["text"]
                if part.get("prompt_cache_breakpoint") == {"mode": "explicit"}:
                    marked.append(prefix)
        self.read.append(max((len(text) for text in marked[-80:] if text in self.written), default=0))
        self.written.update(marked[-4:])
        return scores(request)


def test_each_turn_of_a_conversation_reads_what_the_last_one_wrote(server):
    server.answer = cache = BreakpointCache()
    guard, messages = Guard(POLITE, LUNA), []
    for turn in range(6):
        messages += [{"role": "user", "content": f"Question {turn}"}, {"role": "assistant", "content": LONG}]
        assert guard.check(Case.from_messages(messages, system=LONG))
    assert [read // len(LONG) for read in cache.read] == [0, 1, 2, 3, 4, 5]


def test_instructions_are_read_from_the_cache_whatever_passages_follow(server):
    server.answer = cache = BreakpointCache()
    guard = Guard(["The reply agrees with the context"], LUNA)
    for fruit in ("Figs", "Plums"):
        assert guard.check("Yes", instructions=LONG, context=[f"{fruit} {n}" for n in range(9)])
    assert [read // len(LONG) for read in cache.read] == [0, 1]


def test_breakpoints_go_only_where_they_are_taken(server):
    refusal = error(400, "Unrecognized request argument supplied: prompt_cache_options")
    server.answer = lambda request: refusal if b"prompt_cache" in request.raw else scores(request)
    guard = Guard(LONG, LUNA)
    assert guard.check("Figs") and guard.check("Plums") and Guard(LONG, "openai:gpt-5.5").check("Figs")
    assert len(server.requests) == 4


@pytest.mark.parametrize("through_a_proxy", [False, True])
@pytest.mark.parametrize(("period", "cause"), [("Day", "config"), ("Minute", "outage")])
def test_geminis_daily_limit_is_no_outage(server, monkeypatch, through_a_proxy, period, cause):
    monkeypatch.setattr("remand.providers.retries.PAUSES", (0,))
    violation = {"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel-FreeTier"}
    details = [{"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [violation]}]
    said = "You exceeded your current quota, please check your plan and billing details. " * 20
    body = [{"error": {"code": 429, "message": said, "status": "RESOURCE_EXHAUSTED", "details": details}}]
    server.answer = Raw({"error": {"message": json.dumps(body)}} if through_a_proxy else body, 429)
    assert Guard(POLITE, "openai:gemini-3-flash").check("Figs").cause == cause
