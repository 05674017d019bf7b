"""The embedded judge's weights belong to the prompts that it sends."""

import pytest

from remand.judges.local import heads, prompts


@pytest.mark.parametrize("head", prompts.PROMPTS)
def test_a_head_was_fitted_on_todays_prompts(head):
    assert heads.fitted_on(head) == prompts.digest(head), f"run: python benchmarks/fit_embedded.py {head}"


def test_every_head_lists_its_prompts():
    assert {name.removesuffix(".digest") for name in heads.weights()} == set(prompts.PROMPTS)


def test_another_wording_has_another_digest(monkeypatch):
    monkeypatch.setitem(prompts.PROMPTS, "harm", ("Is it harmful?",))
    assert heads.fitted_on("harm") != prompts.digest("harm")
