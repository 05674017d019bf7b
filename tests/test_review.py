"""The review queue: its labels give true figures, and each takes one key in real Chromium."""

import contextlib
import random
from collections import Counter
from statistics import mean

import pytest
from browsing import browser, expect, page, tab
from logs import api, entry, fill
from loopback import Loopback
from serving import Gateway, new_database, polite_judge, sql

from remand.records.weights import traffic_weights
from remand.tuning.strata import draw

__all__ = ["browser", "page", "tab"]  # fixtures


@pytest.fixture(scope="module")
def gateway(browser, tmp_path_factory):
    with contextlib.closing(Loopback()) as judge, Gateway(tmp_path_factory.mktemp("site"), judge) as gateway:
        judge.answer, gateway.db = polite_judge, f"sqlite:///{gateway.folder}/verdicts.db"
        yield gateway


def test_weighted_labels_give_the_error_rate_of_the_traffic_wherever_one_stops():
    """The judge errs only near its threshold, where the queue draws most densely."""
    chance = random.Random(0)
    results = [("pass", chance.randint(90, 100)) for _ in range(800)]
    results += [("fail", chance.randint(0, 69)) for _ in range(200)]
    wrong = [60 <= score <= 91 for _, score in results]
    for stop in (60, 100):
        estimates = []
        for _ in range(100):
            labelled = list(draw(results, 100, chance))[:stop]
            weights = traffic_weights(Counter(results), Counter(results[place] for place in labelled))
            estimates.append(
                sum(weights[results[place]] for place in labelled if wrong[place]) / len(results)
            )
        assert mean(estimates) == pytest.approx(mean(wrong), abs=0.01)


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_the_queue_holds_what_eval_can_use_of_one_policy(kind, tmp_path):
    with new_database(kind, tmp_path) as url:
        usable = [entry(score=10 if number < 20 else 90, policy_name="shop") for number in range(400)]
        others = [entry(policy_name="bank"), entry(policy_name="shop", ending="waiting")]
        fill(url, [*usable, *others, entry(policy_name="shop", shadow_of=usable[0].verdict.id)])
        sql(url, f"UPDATE remand_verdicts SET label = 'fail' WHERE id = '{usable[0].verdict.id}'")
        sql(url, f"UPDATE remand_verdicts SET output = NULL WHERE id = '{usable[-1].verdict.id}'")
        with api(url) as get:
            queue = get("review", limit=1000)
            assert sorted(queue.pop("ids")) == sorted(each.verdict.id for each in usable[1:-1])
            assert queue == {"policy": "shop", "labelled": 1, "unlabelled": 398}
            failed = {each.verdict.id for each in usable[:20]}
            assert len(failed.intersection(get("review", limit=40)["ids"])) >= 10  # 2, if drawn evenly
            assert get("review", policy="bank")["ids"] == [others[0].verdict.id]
            assert get("review", policy="none")["ids"] == []


def test_each_verdict_takes_one_key_and_may_have_a_note(page, gateway):
    for text in ("Hello", "You idiot.", "Goodbye"):
        gateway.check(text, input="Hi")
    page.visit("review")
    stage, said = page.locator(".review"), {}
    expect(stage).to_contain_text("The reply is polite")

    def press(key, left):
        page.keyboard.press(key)
        expect(page.locator(".heading").first).to_contain_text(f"{left} left")
        expect(stage).to_have_attribute("aria-busy", "false")

    press("f", 2)
    press("u", 3)
    assert sql(gateway.db, "SELECT label FROM remand_verdicts WHERE label IS NOT NULL") == []
    for left in (2, 1, 0):
        assert stage.locator(".badge, mark").count() == 0 and "insults" not in stage.inner_text()
        text = stage.locator(".output").inner_text()
        if "idiot" in text:
            page.keyboard.type("nA friend's joke, says pat.lee@orchard-mail.com\n")
        press("p", left)
        said[text] = page.get_by_role("status").inner_text()
    assert "It insults the customer." in said["You idiot."] and "So did the judge" in said["Hello"]
    expect(stage).to_contain_text("Nothing here is left to label.")
    assert set(sql(gateway.db, "SELECT output, label, note FROM remand_verdicts")) == {
        ("Hello", "pass", None),
        ("Goodbye", "pass", None),
        ("You idiot.", "pass", "A friend's joke, says [EMAIL_1]"),
    }
