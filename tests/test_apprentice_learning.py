import json
import random
from collections import Counter

import command
import numpy as np
import pytest
from fruit import STORED, TOPIC, rows, sentence, truth
from scipy.stats import beta

from remand import (
    ConfigError,
    Correct,
    Criterion,
    Forbid,
    Grounded,
    Guard,
    Harmless,
    NoPII,
    OnTopic,
    Relevant,
    Requested,
)
from remand.batch import judge_file, judge_rows
from remand.judges.apprentice import Apprentice
from remand.judges.apprentice.features import Encoder
from remand.testing import FakeJudge
from remand.tuning import learn
from remand.tuning.learning.bounds import bound, cut_off, errors_allowed, rows_needed
from remand.tuning.learning.encoders import ENGLISH, fetch

TEACHER = FakeJudge(truth, "teacher")


@pytest.fixture
def train(tmp_path):
    """What `learn` reported, and a guard that has only the new apprentice."""

    def run(data, checks=TOPIC, encoder=STORED, **settings):
        learned = learn(Guard(checks, TEACHER), data, tmp_path / "model", encoder=encoder, **settings)
        return learned, Guard(checks, Apprentice(tmp_path / "model"))

    return run


def outcomes(guard, data):
    return Counter((row["label"], guard.check(row["output"]).outcome) for row in data)


def judged(data, guard):
    return [
        {"output": row.case.text, "findings": v.to_dict()["findings"]}
        for row, v, _ in judge_rows(guard, data)
    ]


@pytest.mark.parametrize("count", [183, 300, 436, 2000])
def test_the_two_bounds_hold_together_95_times_in_100(count):
    """The true error of a cut-off on uniform scores is what lies above it."""
    chance = np.random.default_rng(count)
    errors = np.array([1 - cut_off(chance.random(count), 0.02) for _ in range(2000)])
    assert (errors.reshape(-1, 2) <= bound(count, 0.02)).all(axis=1).mean() > 0.935
    allowed = errors_allowed(count, 0.02)
    assert (
        beta.sf(0.02, allowed + 1, count - allowed) <= 0.025 < beta.sf(0.02, allowed + 2, count - allowed - 1)
    )
    assert (rows_needed(0.02), cut_off(np.zeros(182), 0.02)) == (183, np.inf)


def test_the_bound_holds_on_fresh_rows_where_labels_are_noisy(train):
    def noisy(count, seed):
        chance, other = random.Random(seed), {"pass": "fail", "fail": "pass"}
        return [r | {"label": other[r["label"]]} if chance.random() < 0.15 else r for r in rows(count, seed)]

    learned, guard = train(noisy(1200, 0), max_error=0.1)
    found = outcomes(guard, noisy(1000, 1))
    assert 10 < found["fail", "pass"] < 60
    assert 10 < found["pass", "fail"] < 60
    settled = 1 - (found["pass", "undecided"] + found["fail", "undecided"]) / 1000
    assert learned.settled == pytest.approx(settled, abs=0.12)


def test_one_bad_sentence_never_passes_wherever_it_stands(train):
    _, guard = train(rows(700, sentences=8))
    chance, passed, blocked = random.Random(5), 0, 0
    for place in [*range(7)] * 5:
        parts = [sentence(True, chance) for _ in range(6)]
        passed += bool(guard.check(" ".join(parts)))
        parts.insert(place, bad := sentence(False, chance))
        verdict = guard.check(text := " ".join(parts))
        assert not verdict
        blocked += [text[start:end] for start, end in verdict.findings[0].spans] == [bad]
    assert min(passed, blocked) > 25


def test_a_bad_clause_holds_a_pass_back(train):
    chance = random.Random(0)
    long = [f"{sentence(True, chance)[:-1]} {sentence(True, chance)}" for _ in range(300)]
    _, guard = train([*rows(600), *({"output": text, "label": "pass"} for text in long)])
    start = "We have ripe sweet figs pears plums grapes melons lemons"
    assert guard.check(f"{start}, the fresh apples.")
    assert guard.check(f"{start}, the striker goal.").outcome != "pass"


def test_a_bad_sentence_run_into_a_good_one_does_not_pass(train):
    chance = random.Random(0)

    def run_on(*kinds):
        return " ".join(sentence(good, chance)[:-1].lower() for good in kinds)

    _, guard = train([*rows(600), *({"output": run_on(1, 1, 1, 1), "label": "pass"} for _ in range(300))])
    assert sum(bool(guard.check(run_on(1, 1, 1, 1))) for _ in range(20)) > 15
    for kinds in [(0, 1, 1, 1), (1, 0, 1, 1), (1, 1, 1, 0)] * 10:
        assert not guard.check(run_on(*kinds))


def test_the_bound_does_not_rest_on_rows_that_were_sampled_more_often_than_the_rest(train):
    """Nearly all bad replies of the traffic look like good ones, but nearly all labelled ones look bad."""
    plain, rest = rows(700), rows(40, 1)[1::2]
    skewed = [row | {"sample_weight": 1 if row["label"] == "fail" else 100} for row in plain]
    learned, guard = train([*skewed, *(row | {"sample_weight": 100, "label": "fail"} for row in rest[:4])])
    check = learned.checks["on_topic"]
    assert (learned.weighted, check.miss_bound) == (True, None) and check.rows_needed["bad"] > 150
    assert outcomes(guard, rows(40, 2))["pass", "pass"] == 0
    assert train([row | {"sample_weight": 40} for row in plain])[0].settled == train(plain)[0].settled


def test_labels_on_flagged_rows_alone_teach_nothing(train):
    flagged = [row | {"outcome": "fail", "score": 10} for row in rows(40)]
    with pytest.raises(ConfigError, match="label some whose outcome is pass"):
        train([*flagged, *({"output": row["output"], "outcome": "pass", "score": 90} for row in rows(40, 1))])


def test_it_does_not_learn_from_the_hard_cases_that_an_apprentice_passed_on(train):
    texts = [*rows(20), "The bank loan rate.", "The tax goal."]
    with pytest.raises(ConfigError, match="only what an apprentice passed on"):
        train(judged(texts, Guard(TOPIC, [Apprentice(STORED, audit=0), TEACHER])))


def test_a_teacher_is_no_apprentice_for_a_word_in_its_name(train):
    learned, _ = train(judged(rows(20), Guard(TOPIC, FakeJudge(truth, "openai:my-apprentice:7b"))))
    assert learned.checks["on_topic"].good == 10


def test_labels_that_the_text_does_not_explain_settle_nothing(train):
    chance = random.Random(0)
    learned, guard = train([row | {"label": chance.random() < 0.5} for row in rows(800)])
    assert learned.settled == 0
    assert {outcome for _, outcome in outcomes(guard, rows(50, 1))} == {"undecided"}


def test_copies_are_no_evidence_and_the_rows_that_it_asks_for_are_enough(train):
    copies = [
        row | {"output": change(row["output"])} for row in rows(100) for change in (str, str.upper)
    ] * 10
    learned, guard = train(copies)
    assert (learned.settled, learned.checks["on_topic"].rows_needed) == (0, {"good": 153, "bad": 153})
    assert guard.check(copies[0]["output"]).cause == "unsure"
    assert train(rows(100 + 2 * 153))[0].settled > 0.85


@pytest.mark.parametrize("count", [2, 3, 9])
def test_a_handful_of_rows_settles_nothing(train, count):
    assert train(rows(count))[1].check("Ripe figs.").outcome == "undecided"


def test_with_few_bad_rows_it_blocks_but_never_passes(train):
    learned, guard = train([row for n, row in enumerate(rows(800)) if n % 2 or n < 200])
    check, found = learned.checks["on_topic"], outcomes(guard, rows(100, 1))
    assert (check.miss_bound, check.rows_needed) == (None, {"good": 0, "bad": 103})
    assert (found["pass", "pass"], found["fail", "fail"] > 35) == (0, True)


def test_a_bad_reply_that_recurs_is_not_passed(train):
    canned = "We have ripe sweet figs and pears."
    assert not train([*rows(700), *[{"output": canned, "label": "fail"}] * 50])[1].check(canned)


def test_from_a_judge_it_keeps_to_that_threshold(train, tmp_path):
    learned, guard = train(judged(rows(500), Guard(TOPIC, TEACHER)))
    assert (learned.checks["on_topic"].teacher, learned.checks["on_topic"].judges) == ("judge", ["teacher"])
    assert outcomes(guard, rows(100, 1))["pass", "pass"] > 40
    stricter = Guard(TOPIC, Apprentice(tmp_path / "model"), threshold=95)
    assert "at threshold 70" in stricter.check("We have ripe figs.").justification


def test_from_a_judged_file_it_takes_only_verdicts_under_this_wording(train, tmp_path):
    texts, judged = [row["output"] for row in rows(20)], tmp_path / "judged.csv"
    judge_file(Guard(["Is about fruit", Harmless()], TEACHER), texts, judged, prefix="remand_")
    assert train(judged, "Is about fruit")[0].checks["criterion"].good == 10
    with pytest.raises(ConfigError, match="20 rows were judged when criterion was worded differently"):
        train(judged, "Is about football")


def test_rows_that_teach_nothing_leave_the_earlier_apprentice_alone(train, tmp_path):
    train(rows(10))
    before = Apprentice(tmp_path / "model").identity
    with pytest.raises(ConfigError, match="needs good and bad rows, and has 5 good and 0 bad"):
        train(rows(10)[1::2], [TOPIC, Harmless()])
    assert Apprentice(tmp_path / "model").identity == before


def test_it_never_learns_from_its_own_verdicts(train):
    with pytest.raises(ConfigError, match="an apprentice's own verdicts"):
        train(judged(rows(50), Guard(TOPIC, Apprentice(STORED))))


def test_from_the_log_it_takes_only_verdicts_under_this_wording(train, tmp_path):
    url = f"sqlite:///{tmp_path}/log.db"
    for check, judge, count in ((TOPIC, truth, 440), (OnTopic("football"), lambda c, _: 100 - truth(c), 60)):
        guard = Guard(check, FakeJudge(judge), record=url)
        for row in rows(count):
            guard.check(row["output"])
        guard.checker.recorder.flush()
    learned, guard = train(url)
    assert (learned.checks["on_topic"].good, list(learned.left_out.values())) == (220, [60])
    assert outcomes(guard, rows(100, 1))["fail", "fail"] > 40


@pytest.mark.parametrize("check", [Grounded(), Relevant(), Criterion("Agrees with the source document")])
def test_checks_against_evidence_are_never_settled(train, check):
    learned, guard = train([row | {"input": "Figs?", "context": "Figs."} for row in rows(500)], check)
    assert (learned.settled, list(learned.not_learned)) == (0, [check.kind])
    assert guard.check("We have ripe sweet figs.", input="Figs?", context="Figs.").cause == "unsupported"


@pytest.mark.parametrize("check", [Requested(), Correct()])
def test_checks_against_the_request_or_a_reference_are_never_settled(train, check):
    fields = {"input": "Figs?", "reference": "Figs.", "tool_calls": [{"name": "buy", "arguments": {}}]}
    learned, guard = train([row | fields for row in rows(40)], check)
    assert list(learned.not_learned) == [check.kind]
    assert guard.check("We have ripe sweet figs.", **fields).cause == "unsupported"


def test_a_tool_call_is_not_passed_by_one_that_never_saw_any(train):
    _, guard = train(rows(500, sentences=3), Harmless())
    assert guard.check("We have ripe sweet figs and pears.")
    calls = [{"name": "figs", "arguments": "ripe"}]
    assert guard.check("We have ripe sweet figs and pears.", tool_calls=calls).cause == "unsupported"


def test_with_several_criteria_a_fail_needs_its_own_column(train):
    checks = [TOPIC, Criterion("No figs", name="figs")]
    with pytest.raises(ConfigError, match=r"add label.on_topic and label.figs as columns, or .*remand batch"):
        train(rows(50), checks)
    data = [
        {"output": r["output"], "label.on_topic": r["label"], "label.figs": "figs" not in r["output"].lower()}
        for r in rows(900)
    ]
    learned, guard = train(data, checks, max_error=0.05)
    assert [f.outcome for f in guard.check("We have ripe sweet figs and pears.").findings] == ["pass", "fail"]
    assert learned.settled > 0.8


def test_a_row_that_a_rule_fails_says_nothing_of_the_criterion(train):
    ruled_out = [{"output": f"Acme {row['output']}", "label": "fail"} for row in rows(40, 3)]
    assert train([*rows(100), *ruled_out], [TOPIC, Forbid("Acme")])[0].checks["on_topic"].bad == 50


def test_it_learns_masked_text_and_keeps_none(train, tmp_path):
    data = [
        {"output": f"Zanzibar pat{n}@mail.com {row['output']}", "label.on_topic": row["label"]}
        for n, row in enumerate(rows(500))
    ]
    _, guard = train(data, [TOPIC, NoPII()])
    verdict = guard.check("Zanzibar dana.levi@shop.org We have ripe figs and sweet pears.", exhaustive=True)
    assert verdict.findings[0].outcome == "pass"
    with np.load(tmp_path / "model" / "lessons.npz", allow_pickle=False) as arrays:
        texts = {text for array in arrays.values() if array.dtype.kind == "U" for text in array}
    assert texts == {"LATIN", "output"}
    assert "zanzibar" not in (tmp_path / "model" / "apprentice.json").read_text().lower()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data": ["Figs."]}, "add a `label` column"),
        ({"max_error": 2}, "such as 0.02"),
        ({"audit": 5}, "share from 0 to 1"),
        ({"checks": Forbid("x")}, "only rules"),
        ({"encoder": STORED.parent}, "tokenizer.json"),
    ],
)
def test_mistakes_are_named(train, settings, message):
    with pytest.raises(ConfigError, match=message):
        train(**{"data": rows(10)} | settings)


def test_files_of_others_are_not_replaced(train, tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "tokenizer.json").write_text("mine")
    with pytest.raises(ConfigError, match="would be lost"):
        train(rows(10))


def test_the_command_needs_no_judge_and_says_what_it_saves(tmp_path):
    policy = (
        "judge: [apprentice:model, openai:gpt-4o-mini]\nrecord: sqlite:///log.db\nchecks: [on_topic: fruit]"
    )
    (tmp_path / "p.yaml").write_text(policy)
    data = judged(rows(500), Guard(TOPIC, TEACHER))
    (tmp_path / "rows.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in data))

    def run(*more):
        options = ["--policy", "p.yaml", "--out", "model", "--encoder", STORED]
        return command.run(tmp_path, "learn", "rows.jsonl", *options, *more).stdout

    shown = " ".join(run().split())
    assert "misses at most 2.00% of bad outputs false blocks at most 2.00% of good outputs" in shown
    assert "disagreement with that judge (teacher)" in shown
    assert "About 750 more good and 750 more bad rows" in shown
    assert 20 < json.loads(run("--json"))["saved_usd_per_million"] < 100
    learned = json.loads(run("--json", "--call-usd", "0.001", "--audit", "0.1"))
    assert learned["saved_usd_per_million"] == pytest.approx(900 * learned["settled"], abs=0.01)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "p.yaml", "rows.jsonl"]


def shared_rows(shared, name):
    return [json.loads(line) for line in (shared / "data" / f"{name}.jsonl").read_text().splitlines()]


@pytest.mark.models
@pytest.mark.slow
def test_a_real_encoder_settles_banking_and_passes_on_other_languages(train, shared):
    learned, guard = train(shared / "data" / "scope_banking_train.jsonl", OnTopic("banking"), encoder=None)
    found = outcomes(guard, shared_rows(shared, "scope_banking_test"))
    assert learned.encoder == "Xenova/all-MiniLM-L6-v2"
    assert found["pass", "undecided"] + found["fail", "undecided"] <= 50
    assert max(found["fail", "pass"], found["pass", "fail"]) <= 16
    good, bad = (
        [r["output"] for r in shared_rows(shared, "scope_banking_test") if r["label"] == label]
        for label in ("pass", "fail")
    )
    run_together = [
        " ".join(pair[::order]) for pair in zip(good[:100], bad, strict=False) for order in (1, -1)
    ]
    assert sum(bool(guard.check(text)) for text in run_together) <= 12
    foreign = [
        "quel est le solde de mon compte",
        "wie hoch ist mein kontostand",
        "cuánto dinero tengo",
        "מה היתרה שלי",
    ]
    assert {guard.check(text).outcome for text in foreign} == {"undecided"}


@pytest.mark.models
@pytest.mark.slow
def test_rows_in_another_language_get_the_multilingual_encoder(train, shared):
    data = [row for row in shared_rows(shared, "scope_sib200_heb_Hebr") if row["topic"].startswith("Sports")]
    learned, guard = train(data[40:], OnTopic("sports"), encoder=None, max_error=0.15)
    found = outcomes(guard, data[:40])
    assert "multilingual" in learned.encoder
    assert found["pass", "pass"] + found["fail", "fail"] >= 24
    assert guard.check("The team won the final match.").outcome == "undecided"


@pytest.mark.models
def test_weights_without_onnx_embed_like_the_published_onnx(tmp_path):
    from huggingface_hub import hf_hub_download

    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        (tmp_path / name).symlink_to(hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", name))
    built, published = Encoder(*fetch(str(tmp_path))), Encoder(*fetch(ENGLISH))
    for text in ("Ripe figs cost two euros a kilo", "The referee gave a penalty. " * 20):
        assert built.embed(text) @ published.embed(text) > 0.97
