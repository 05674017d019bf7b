"""Where a network goes when there is a GPU. torch's answers about the GPU are made up here."""

import pytest
import torch
from transformers import AutoModelForCausalLM, GraniteConfig

from remand.embedded import layers


@pytest.fixture
def network():
    config = GraniteConfig(
        vocab_size=99, hidden_size=64, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2
    )
    return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def pretend_gpu(monkeypatch, *, free, has_bfloat16):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: has_bfloat16)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (free, 2 * free))


@pytest.mark.parametrize(
    ("bytes_a_weight", "has_bfloat16", "fits"),
    [(3, True, True), (2, True, False), (3, False, False), (5, False, True)],
)
def test_the_cpu_is_used_when_the_gpu_is_too_small(network, monkeypatch, bytes_a_weight, has_bfloat16, fits):
    pretend_gpu(monkeypatch, free=bytes_a_weight * network.num_parameters(), has_bfloat16=has_bfloat16)
    assert layers.gpu_for(network) == (torch.device("cuda") if fits else None)


@pytest.mark.parametrize(("has_bfloat16", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_rotary_frequencies_stay_exact_on_a_gpu(network, monkeypatch, has_bfloat16, dtype):
    pretend_gpu(monkeypatch, free=10**9, has_bfloat16=has_bfloat16)
    exact = network.model.rotary_emb.inv_freq.clone()
    placed = layers.place(network, torch.device("cpu"), pack=False)  # the CPU stands in for the GPU
    assert {tensor.dtype for tensor in placed.parameters()} == {dtype}
    assert exact.dtype == torch.float32 and torch.equal(placed.model.rotary_emb.inv_freq, exact)
