"""Policies with exact rules, approvals and lessons; and what a base policy keeps."""

import pytest

from remand import ConfigError, Guard
from remand.judges.lessons import Lessons
from remand.policy.editing import edited_policy
from remand.policy.reader import PolicyReader
from remand.testing import FakeJudge

PASSES = FakeJudge(lambda case, check: 90)


@pytest.fixture
def load(tmp_path):
    def load(text, base=None, **overrides):
        if base:
            (tmp_path / "_base.yaml").write_text(base)
            text = f"extends: _base.yaml\n{text}"
        (tmp_path / "p.yaml").write_text(text)
        return Guard.from_file(tmp_path / "p.yaml", judge=PASSES, **overrides)

    return load


def refund(amount):
    return [{"name": "refund", "arguments": {"amount": amount}}]


@pytest.mark.parametrize(
    ("base", "own", "for_base", "for_own"),
    [
        ("forbid: figs", "forbid: dates", {"output": "figs"}, {"output": "dates"}),
        ("no_pii", "no_pii: {on: [input]}", {"output": "SSN 219-09-9999"}, {"input": "SSN 219-09-9999"}),
        ("no_competitors: Acme", "no_competitors: Globex", {"output": "Buy Acme"}, {"output": "Buy Globex"}),
        (
            "require: args.amount <= 100",
            "require: args.amount > 0",
            {"tool_calls": refund(400)},
            {"tool_calls": refund(-1)},
        ),
    ],
)
def test_a_tenants_check_holds_beside_the_bases(load, base, own, for_base, for_own):
    guard = load(f"checks:\n- {own}", base=f"checks:\n- {base}")
    assert [guard.check(**case).outcome for case in (for_base, for_own, {})] == ["fail", "fail", "pass"]


def test_a_criterion_on_other_parts_is_added_and_a_repeated_check_is_kept_once(load):
    own = "checks: [no_pii, criterion: {text: It is polite, on: input}]"
    guard = load(own, base="checks: [no_pii, It is polite]")
    assert [(check.name, check.on) for check in guard.checks] == [
        ("no_pii", None),
        ("criterion", None),
        ("criterion_2", "input"),
    ]


@pytest.mark.parametrize("base", ["forbid: figs", "forbid: {pattern: figs, name: forbid}"])
def test_a_check_is_replaced_by_one_that_names_it(load, base):
    guard = load("checks: [forbid: {pattern: dates, name: forbid}]", base=f"checks: [{base}]")
    assert [guard.check(text).outcome for text in ("figs", "dates")] == ["pass", "fail"]


def test_numbers_and_switches_may_stand_in_quotes(load):
    guard = load("""
version: "1"
threshold: "80"
timeout: "2.5"
explain: "true"
checks: [harmless: {threshold: '60'}, forbid: "80"]
on_fail:
  - retry: {n: "2", when: {min_score: "40"}}
  - redact: {restore: no}
  - fallback: "404"
""")
    assert [check.threshold for check in guard.checks] == [60, 80]
    assert (guard.checker.timeout, guard.checker.explain, guard.checks[1].pattern) == (2.5, True, ("80",))
    retry, redact, fallback = guard.on_fail
    assert (retry.n, retry.when.min_score, redact.restore, fallback.value) == (2, 40, False, "404")


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("- require: args.amount <=", r":3: mistake in the expression.*Syntax error"),
        ("- require:\n    name: a\n    that: arg.amount < 1", r":5: .*undeclared reference to 'arg"),
        ("- require:\n    that: |\n      args.a &&\n      args.b.foo() &&\n      true", r":6: .*'foo'"),
        ("- require: |\n    args.a &&\n    has(results.login)", r":5: has\(results.login\) is always true"),
        ("- require:\n    that: >\n      results.order.status == 'x'", r":5: .*list"),
        ("- require: size(args)", r":3: .*true or false"),
        ("- require: {that: 100}", r":3: require needs an expression"),
        ("- require: {that: 'true', on: output}", r":3: .*no `on`"),
        ("- require", r":3: require needs `that`"),
    ],
)
def test_a_mistake_in_a_rule_is_reported_with_its_line(load, rule, message):
    with pytest.raises(ConfigError, match=message):
        load(f"checks:\n- no_pii\n{rule}\n")


APPROVALS = """
checks: [require: {name: limit, that: args.amount <= 100}]
parallel_screening: true
shadow: _next.yaml
on_fail:
  - approve: {checks: [limit], wait: 5}
  - fallback: {value: A manager has been asked., when: {approval: pending}}
"""


def test_approve_needs_a_log_but_a_shadow_that_inherits_it_does_not(load, tmp_path):
    (tmp_path / "_next.yaml").write_text("extends: p.yaml\nthreshold: 90")
    with pytest.raises(ConfigError, match="log"):
        load(APPROVALS)
    guard = load(APPROVALS, record=f"sqlite:///{tmp_path}/log.db")
    approve, fallback = guard.on_fail
    assert (approve.checks, approve.wait, fallback.when.approval) == (("limit",), 5, "pending")
    assert guard.checker.parallel_screening


def test_lessons_are_found_from_the_file_that_names_them(load, tmp_path):
    (tmp_path / "_lessons.json").write_text(Lessons(lessons=[], seen=[]).model_dump_json())
    base, read = "checks: [harmless]\nlessons: _lessons.json", []
    load("", base=base)
    assert PolicyReader(dict, on_read=read.append).read(tmp_path / "p.yaml", {})["lessons"] == read[-1]
    load("lessons: false", base=base)
    assert PolicyReader(dict).read(tmp_path / "p.yaml", {})["lessons"] is None
    with pytest.raises(ConfigError, match=r":2: lessons can't name a file outside"):
        load("lessons: ../_lessons.json", base=base)
    elsewhere = tmp_path / "other" / "p.yaml"
    assert "_new.json" in edited_policy(tmp_path / "_base.yaml", elsewhere, settings={"lessons": "_new.json"})
    with pytest.raises(ConfigError, match="`lessons` can't lead outside"):
        edited_policy(tmp_path / "_base.yaml", elsewhere)
