"""`checks=` limits an action to the faults of some checks."""

import pytest

from remand import Allow, Approve, Chain, ConfigError, Fallback, Forbid, Guard, NoPII, Redact, Rejected, Retry
from remand.testing import FakeJudge


def judge():
    return FakeJudge(lambda case, check: 10 if "idiot" in case.text else 90)


def delivered(guard, *replies):
    replies = iter(replies)
    return guard.protect(lambda question, feedback=None: next(replies))("Hi")


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Try Acme.", "no names"),
        ("Go away, idiot.", "manners"),
        ("Try Acme, idiot.", "both"),  # the judge is asked although a rule has failed
        ("Try Acme, idiot, or a@orchard-mail.com.", "anything"),
    ],
)
def test_an_action_applies_only_if_every_fault_is_among_its_checks(reply, expected):
    actions = [
        Fallback("no names", checks=["forbid"]),
        Fallback("manners", checks="criterion"),
        Fallback("both", checks={"forbid", "criterion"}),
        Fallback("anything"),
    ]
    assert (
        delivered(Guard([Forbid("Acme"), "It is polite", NoPII()], judge(), on_fail=actions), reply)
        == expected
    )


@pytest.mark.parametrize(
    "action",
    [
        Allow(checks=["forbid"]),
        Approve(lambda case, verdict: True, checks=["forbid"]),
        Redact(checks=["forbid"]),
        Retry(1, checks=["forbid"]),
    ],
    ids=lambda action: action.kind,
)
def test_a_fault_that_a_failed_rule_had_hidden_keeps_the_action_from_applying(action):
    guard = Guard([Forbid("Acme"), "It is polite"], judge(), on_fail=[action])
    assert delivered(guard, "Try Acme.", "Try us.") in ("Try Acme.", "Try [redacted].", "Try us.")
    with pytest.raises(Rejected) as rejected:
        delivered(guard, "Try Acme, idiot.", "Try us.")
    assert [finding.check for finding in rejected.value.verdict.deciding] == ["forbid", "criterion"]


def test_an_undecided_check_is_a_fault_too():
    down = FakeJudge(lambda case, check: None)
    guard = Guard([Forbid("Acme"), "It is polite"], down, on_fail=[Allow(checks=["forbid"])])
    with pytest.raises(Rejected):
        delivered(guard, "Try Acme.")


def test_the_judge_is_not_paid_for_an_action_that_could_not_apply():
    asked = judge()
    actions = [Allow(checks=["criterion"]), Fallback("no")]
    assert delivered(Guard([Forbid("Acme"), "It is polite"], asked, on_fail=actions), "Try Acme.") == "no"
    assert not asked.calls


def test_a_name_that_no_check_has_is_refused():
    with pytest.raises(ConfigError, match=r"forbbid.*forbid"):
        Guard([Forbid("Acme")], on_fail=[Allow(checks=["forbbid"])])
    with pytest.raises(ConfigError, match="limit"):
        Guard([Forbid("Acme")]).protect(on_fail=[Allow(checks=["limit"])])
    with pytest.raises(ConfigError, match="one or more"):
        Allow(checks=[])


def test_in_a_chain_the_name_may_be_of_any_steps_check():
    def chain_allowing(name):
        chain = Chain(judge(), on_fail=[Allow(checks=[name])])
        chain.step(lambda: ran.append("draft") or "Hello.", name="draft", checks=[NoPII()])
        chain.step(lambda draft: "Try Acme.", name="reply", checks=[Forbid("Acme")])
        return chain

    ran = []
    with pytest.raises(ConfigError, match=r"forbbid.*forbid"):
        chain_allowing("forbbid").run()
    assert not ran
    assert chain_allowing("forbid").run().output == "Try Acme."
