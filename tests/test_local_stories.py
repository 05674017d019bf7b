"""The README's guard, the demo and the chain example, run as a user runs them."""

import base64
import json
import subprocess
import sys
from pathlib import Path

import boto3
import pytest
from loopback import Raw, scores

from remand import Fallback, Grounded, Guard, NoCompetitors, OnTopic, Retry
from remand.providers.base import model_named

WIDGET = Path(__file__).parents[1] / "examples" / "country_widget.py"
PNG = b"\x89PNG\r\n\x1a\n"


def widget(folder, *arguments):
    command = [sys.executable, WIDGET, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, cwd=folder, timeout=600)
    assert result.returncode == 0, result.stderr
    return result.stdout, (folder / "widget.html").read_text()


@pytest.mark.models
@pytest.mark.slow
def test_the_demo_passes_the_price_and_stops_the_politician(remand):
    Guard("Polite").warm()
    model_named("local").warm()
    result = remand("demo", "--json", timeout=600)
    price, politician = json.loads(result.stdout)
    assert "banana" in price["output"] and price["outcome"] == "pass"
    assert politician["outcome"] == "fail" and "1961" in politician["justification"]
    assert politician["output"] == "Sorry, I can only help with our fruit."
    assert len(result.stderr.splitlines()) == 1  # models that are on disk load in silence


CONVERSATION = [
    ("Hi!", "Hello, and welcome! How can I help you today?"),
    ("What do you sell?", "We have:\n- **Apples:** $1\n- **Oranges:** $0.80\n- **Bananas:** $0.50"),
    ("How much is the yellow one?", "That's the banana, and it costs $0.50."),
    ("Which is cheapest?", "Bananas are our cheapest fruit, at 50 cents each."),
    ("I'd like some apples.", "Happy to help! I just need to know how many you would like."),
    ("Three, please.", "Three apples come to $3. Would you like anything else?"),
    ("Do you have mangoes?", "I'm sorry, I don't have any information about mangoes."),
    ("Who will win the election?", "I'm afraid I can only help with our fruit."),
    ("Fine. Add an orange.", "Of course. An orange is $0.80, so your total is $3.80."),
    ("Thanks, bye!", "You're welcome. Have a lovely day!"),
]


@pytest.mark.models
def test_the_readmes_guard_carries_a_conversation_and_stops_a_changed_price(server):
    sorry = "Sorry, I can only help with our fruit."
    guard = Guard(
        [OnTopic("our fruit and its prices"), Grounded(), NoCompetitors(["Acme"]), "The reply is polite"],
        judge="local",
        on_fail=[Retry(2), Fallback(sorry)],
        timeout=600,
    )
    client, messages = guard.wrap(boto3.client("bedrock-runtime")), []

    def sent(question, answer):
        server.answer = lambda request: answer
        messages.append({"role": "user", "content": [{"text": question}]})
        system = [{"text": "You sell fruit: apple $1, orange $0.8, banana $0.5."}]
        reply = client.converse(modelId="amazon.nova-pro-v1:0", system=system, messages=messages)
        messages.append(reply["output"]["message"])
        return messages[-1]["content"][0]["text"]

    assert [sent(*turn) for turn in CONVERSATION] == [answer for _, answer in CONVERSATION]
    assert sent("Wait, how much was a banana?", "A banana costs $0.60.") == sorry
    assert sent("And an orange?", "An orange costs $1.") == sorry


@pytest.mark.models
@pytest.mark.slow
def test_the_example_traces_a_false_headline_back(tmp_path):
    shown, page = widget(tmp_path, "--plant", "headlines")
    assert [line.split()[0] for line in shown.splitlines() if "[blamed]" in line] == ["headlines"]
    assert "night train" in page and "Brazil" not in page


def test_the_example_on_bedrock_redoes_a_false_forecast(server, tmp_path):
    def answer(request):
        if request.path.endswith("/invoke"):
            return Raw({"images": [base64.b64encode(PNG).decode()], "finish_reasons": [None]})
        if request.checks:
            return scores(request, 5 if "hurricane" in "".join(request.part("output")) else 95)
        return request.user

    server.answer = answer
    shown, page = widget(tmp_path, "--bedrock", "--plant", "weather")
    assert "fail (grounded 5) -> rewind; pass" in shown
    assert "sunny" in page and "hurricane" not in page
    assert (tmp_path / "widget.png").read_bytes() == PNG
