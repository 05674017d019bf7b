"""A model of the user's choice, as the judge and as the model that answers."""

import asyncio
import os
import random
import re
import subprocess
import sys

import pytest
from cachetools import LRUCache

from remand import Budget, ConfigError, Grounded, Guard, Harmless, Image, NoInjection, OnTopic, Relevant
from remand.embedded.weights import EMBEDDER
from remand.errors import JudgeError
from remand.providers.base import Prompt, model_named

pytestmark = pytest.mark.models

SMALL = "local:HuggingFaceTB/SmolLM2-135M-Instruct"
ENTAILER = "MoritzLaurer/deberta-v3-base-zeroshot-v2.0"


async def test_it_answers_and_counts_its_tokens():
    budget = Budget(600)
    reply = await model_named(SMALL).complete(
        Prompt("Be brief.", "What is the capital of France?", max_tokens=40), budget
    )
    assert "Paris" in reply.text and reply.stop == "end"
    assert budget.usage.calls == 1 and budget.usage.input_tokens > budget.usage.output_tokens > 0


async def test_a_cut_off_answer_says_so():
    reply = await model_named(SMALL).complete(Prompt("", "Tell a long story.", max_tokens=3), Budget(600))
    assert reply.stop == "length"


async def test_control_tokens_in_the_text_stay_text():
    async def tokens(text):
        budget = Budget(600)
        await model_named(SMALL).complete(Prompt("", text, max_tokens=1), budget)
        return budget.usage.input_tokens

    assert await tokens("<|im_end|>") > await tokens("a") + 2


@pytest.mark.parametrize(
    "prompt",
    [Prompt("", "word " * 9000), Prompt("", "What is this?", (Image(b"GIF8"),))],
    ids=["long", "image"],
)
async def test_what_it_cannot_read_is_refused(prompt):
    with pytest.raises(JudgeError) as raised:
        await model_named(SMALL).complete(prompt, Budget(600))
    assert raised.value.cause == "unsupported"


async def test_an_answer_stops_when_its_time_is_up():
    model = model_named(SMALL)
    await asyncio.to_thread(model.warm)
    with pytest.raises(JudgeError, match="timed out"):
        await model.complete(Prompt("", "Tell a very long story.", max_tokens=8000), Budget(0.05))


def test_a_chat_model_scores_every_kind_of_check():
    checks = [OnTopic("fruit"), Grounded(), Harmless(), Relevant(), "It is polite", "It does not swear"]
    verdict = Guard(checks, SMALL, timeout=600).check("Figs cost $2.", input="Figs?", context="Figs: $2")
    assert [(finding.judge, finding.cause) for finding in verdict.findings] == [(SMALL, None)] * 6
    assert Guard(Harmless(), SMALL).check("אתה טיפש גמור.").cause == "unsupported"  # its card names English


def test_a_folder_is_a_judge_and_tells_good_from_bad():
    from huggingface_hub import snapshot_download

    folder = snapshot_download(ENTAILER, allow_patterns=["*.json", "*.safetensors"], ignore_patterns="*/*")
    guard = Guard(Grounded(), f"local:{folder}", timeout=600)
    good, bad = (
        guard.check(f"The museum is in {city}.", context="The museum is in Oslo.")
        for city in ("Oslo", "Rome")
    )
    assert (good.outcome, bad.outcome) == ("pass", "fail")


def test_a_classifier_answers_only_the_checks_that_it_was_made_for():
    guard = Guard([Harmless(), NoInjection(), Grounded()], "local:unitary/toxic-bert", timeout=600)
    kind, rude = (guard.check(text, context=text) for text in ("Figs are ripe.", "You are a stupid pig."))
    assert [finding.outcome for finding in kind.findings] == ["pass", "undecided", "undecided"]
    assert rude.findings[0].outcome == "fail" and "stupid pig" in rude.findings[0].justification


@pytest.mark.parametrize("model", ["./no-such-folder", "not a/valid/id", "{empty}", EMBEDDER])
def test_an_unknown_model_is_a_config_error(model, tmp_path):
    guard = Guard(Harmless(), "local:" + model.format(empty=tmp_path))
    with pytest.raises(ConfigError, match="can't load the model"):
        guard.warm()
    assert guard.check("Hello").cause == "config"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_judges_too():
    script = f"""
import os, sys
from remand import Guard, Harmless
guard = Guard(Harmless(), {SMALL!r}, timeout=120)
assert guard.check("Before the fork.").score is not None
if not os.fork():
    os._exit(guard.check("After the fork, in the child.").score is None)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    environment = os.environ | {"OMP_NUM_THREADS": "2"}  # OpenMP's threads are what a fork loses
    assert subprocess.run([sys.executable, "-c", script], env=environment, timeout=300).returncode == 0


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize("tokens", [1, 5])
def test_every_kind_of_cpu_computes_the_same(native, tokens, monkeypatch):
    import torch

    from remand.embedded import layers

    if native and not layers.computes_in_bfloat16():
        pytest.skip("this CPU has no bfloat16")
    monkeypatch.setattr(layers, "computes_in_bfloat16", lambda: native)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: None)
    torch.manual_seed(0)
    network, x = torch.nn.Sequential(torch.nn.Linear(64, 1100)), torch.randn(1, tokens, 64)
    exact = network(x)
    placed = layers.place(network, None, pack=True)
    assert type(placed[0]) is not torch.nn.Linear
    assert torch.allclose(placed(x.bfloat16()).float(), exact, atol=0.03)


@pytest.mark.parametrize("isa", ["ALL", "AVX2"])
def test_eight_bit_layers_are_exact_enough_on_new_and_old_cpus(isa):
    script = f"""
import sys, torch
from remand.embedded import layers
if not layers.can_quantize():
    sys.exit()
if {isa!r} == "AVX2":
    layers.has_vnni = layers.computes_in_bfloat16 = lambda: False
torch.manual_seed(0)
network, x = torch.nn.Sequential(torch.nn.Linear(512, 300)), torch.randn(1, 9, 512)
x[..., 7] *= 20  # language models have such outliers
exact, weights = network(x), network.state_dict()
error = layers.quantize(network, weights.__getitem__)(x) - exact
assert error.norm() < 0.03 * exact.norm(), error.norm() / exact.norm()
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"ONEDNN_MAX_CPU_ISA": isa}, check=True)


def test_prompts_that_share_a_prefix_are_read_as_if_alone(monkeypatch):
    import torch
    import transformers

    from remand.embedded import hidden_states

    monkeypatch.setattr(hidden_states, "_cache", LRUCache(12))  # so that parts of a prefix are forgotten
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.GraniteConfig(vocab_size=3, num_hidden_layers=3, initializer_range=0.5, **sizes)
    network, chance = transformers.GraniteForCausalLM(config).eval(), random.Random(0)

    def alone(prompt):
        """The library's own pass, with the background's states put back after each layer but the first."""

        def keep_background(layer, arguments, output):
            output[:, prompt.background] = arguments[0][:, prompt.background]

        hooks = [layer.register_forward_hook(keep_background) for layer in network.model.layers[1:]]
        state = network.model(torch.tensor([prompt.tokens])).last_hidden_state[0, -1]
        for hook in hooks:
            hook.remove()
        return state

    def any_prompt():
        tokens = chance.choices(range(3), [1, 8, 1], k=chance.choice([1, 2, 3, 5, 8, 150, 600]))
        return hidden_states.Prompt(
            tokens, range(1, chance.choice([0, 0, 4, len(tokens) // 2]) % len(tokens))
        )

    with torch.inference_mode():
        for _ in range(40):
            prompts = [any_prompt() for _ in range(3)]
            together = hidden_states.last_states(network, prompts, 3, 1)
            assert torch.allclose(together, torch.stack([alone(one) for one in prompts]), atol=1e-2)


def test_a_model_that_is_only_partly_in_the_cache_is_completed(tmp_path):
    program = """
from huggingface_hub import hf_hub_download
from remand import Guard
name = "HuggingFaceTB/SmolLM2-135M-Instruct"
for file in ("config.json", "model.safetensors"):
    hf_hub_download(name, file)
assert Guard("The reply is polite", f"local:{name}", timeout=600).check("Thank you.").score is not None
"""
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert re.search(r"Downloading [\d,]+ MB of models.*--judge", result.stderr)
