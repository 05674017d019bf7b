"""Policies that name other policies, and policies that remand writes."""

import pytest
from loopback import scores

from remand import ConfigError, Guard
from remand.policy.editing import edited_policy
from remand.policy.writer import policy_text
from remand.testing import FakeJudge

PASSES = FakeJudge(lambda case, check: 90)
BASE = """
judge: openai:base
threshold: 80
checks:
  - The reply is polite
  - criterion: {text: It is short, name: short}
  - no_competitors: [Acme]
on_fail: [fallback: Sorry.]
"""


class Kept(list):
    write = list.append


@pytest.fixture
def folder(tmp_path):
    def write(**files):
        for name, text in files.items():
            (tmp_path / "policies" / f"{name}.yaml").write_text(text)
        return tmp_path / "policies"

    (tmp_path / "policies").mkdir()
    (tmp_path / "outside.yaml").write_text("checks: [harmless]")
    return write


def test_checks_are_added_or_replaced_by_name_and_other_keys_override(folder, server):
    tenant = """
extends: _base.yaml
threshold: 60
explain: true
checks:
  - It is in French
  - criterion: {text: It is very short, name: Short}
  - no_competitors: {names: [Globex], name: no_competitors}
  - criterion: {text: The reply is polite, threshold: 95}
"""
    guard = Guard.from_file(folder(_base=BASE, acme=tenant) / "acme.yaml")
    assert [(check.name, getattr(check, "text", None), check.threshold) for check in guard.checks] == [
        ("criterion", "The reply is polite", 95),
        ("Short", "It is very short", 60),
        ("no_competitors", None, 60),
        ("criterion_2", "It is in French", 60),
    ]
    assert list(guard.checks[2].names) == ["Globex"]
    assert (guard.name, guard.judge.name, guard.on_fail[0].value) == ("acme", "openai:base", "Sorry.")
    assert guard.checker.explain


def test_what_a_policy_overrides_is_not_built_from_its_base(folder):
    path = folder(
        _base="judge: apprentice:missing\nchecks: [harmless]", a="extends: _base.yaml\njudge: openai:x"
    )
    assert Guard.from_file(path / "a.yaml").judge.name == "openai:x"


@pytest.mark.parametrize("key", ["extends", "shadow"])
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.yaml", "a.yaml:2: .* leads back"),
        ("b.yaml", "b.yaml:2: .* leads back"),
        ("../outside.yaml", "a.yaml:2: .* outside the policy's folder"),
        ("OUTSIDE", "a.yaml:2: .* outside the policy's folder"),
        ("link.yaml", "a.yaml:2: .* outside the policy's folder"),
        ("missing.yaml", "a.yaml:2: .* no such file"),
        ("broken.yaml", "broken.yaml:1: unknown check 'groundd'"),
        ("[b.yaml]", "a.yaml:2: expected the path of a policy"),
    ],
)
def test_cycles_and_names_outside_the_folder_are_refused(folder, tmp_path, key, name, message):
    name = name.replace("OUTSIDE", str(tmp_path / "outside.yaml"))
    path = folder(
        a=f"checks: [harmless]\n{key}: {name}",
        b=f"checks: [harmless]\n{key}: a.yaml",
        broken="checks: groundd",
    )
    (path / "link.yaml").symlink_to("../outside.yaml")
    with pytest.raises(ConfigError, match=message):
        Guard.from_file(path / "a.yaml", judge=PASSES)


def test_a_shadow_may_extend_the_policy_that_names_it(folder):
    path = folder(live=f"{BASE}shadow: _next.yaml", _next="extends: live.yaml\nchecks: [forbid: cheap]")
    entries = Kept()
    guard = Guard.from_file(path / "live.yaml", judge=PASSES, record=entries)
    verdict = guard.check("Figs are cheap.")
    assert guard.flush(30)
    assert [(each.policy_name, each.verdict.outcome, each.shadow_of) for each in entries] == [
        ("live", "pass", None),
        ("_next", "fail", verdict.id),
    ]
    assert guard.shadow.judge is PASSES
    assert Guard.from_file(path / "_next.yaml", judge=PASSES).shadow is None


def test_a_shadow_keeps_its_own_judge_and_is_inherited_unless_switched_off(folder, server):
    server.answer = scores
    path = folder(
        _base=f"{BASE}shadow: _next.yaml",
        _next="extends: _base.yaml\njudge: openai:next",
        a="extends: _base.yaml",
        b="extends: _base.yaml\nshadow: false",
    )
    assert Guard.from_file(path / "a.yaml", judge=PASSES).shadow.judge.name == "openai:next"
    assert Guard.from_file(path / "b.yaml").shadow is None


def test_a_written_policy_reads_back_whatever_its_comments_hold(tmp_path):
    checks = [{"criterion": {"text": "No: 'yes' # or no", "name": "odd"}}, "no_pii", "It is polite"]
    comments = ["one\non_fail: [allow]", "", "two\x85on_fail: [allow]\u2028on_fail: [allow]\0"]
    text = policy_text({"threshold": 60, "checks": checks}, comments, header="head\rtimeout: 1")
    (tmp_path / "p.yaml").write_text(text)
    guard = Guard.from_file(tmp_path / "p.yaml", judge=PASSES)
    assert [check.name for check in guard.checks] == ["odd", "no_pii", "criterion"]
    assert (guard.checks[0].text, guard.on_fail, guard.checker.timeout) == ("No: 'yes' # or no", (), 30)
    with pytest.raises(ConfigError, match="did you mean 'no_pii'"):
        policy_text({"checks": ["no_pi"]})


def test_an_edit_to_what_is_inherited_is_written_in_the_extending_policy(folder, tmp_path, server):
    base = BASE.replace("openai:base", "[openai:a, openai:b]")
    path = folder(_base=base, a="extends: _base.yaml  # ours\nchecks: [harmless]\n")
    before = Guard.from_file(path / "a.yaml")
    thresholds = {"criterion": 41, "no_competitors": 42, "harmless": 43}
    text = edited_policy(path / "a.yaml", path / "b.yaml", thresholds=thresholds, band=5)
    after = Guard.from_file(folder(b=text) / "b.yaml")
    assert after.checks == tuple(c.but(threshold=thresholds.get(c.name, 80)) for c in before.checks)
    assert (after.judge.band, "# ours" in text) == (5, True)
    with pytest.raises(ConfigError, match="can't lead outside"):
        edited_policy(path / "a.yaml", tmp_path / "elsewhere" / "b.yaml")
