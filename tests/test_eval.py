"""Measuring a guard against labels."""

import json
import random
import shutil
from pathlib import Path

import command
import pytest
from labelled import by_number, number_guard, rows
from loopback import JUDGES, scores
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from remand import ConfigError, Criterion, Forbid, Guard, NoPII
from remand.batch import read_rows
from remand.testing import FakeJudge
from remand.tuning import aevaluate, evaluate, write_report
from remand.tuning.metrics import Decision, errors_by_shift, measure

POLITE = ["-c", "The reply is polite", "--judge", JUDGES["openai"]]

SAMPLE = rows(good=[95, 90, 70, 69, 5, "odd"], bad=[10, 40, 99, "odd"])


def test_the_figures_of_a_small_sample():
    result = evaluate(number_guard(), SAMPLE)
    assert (result.rows, result.undecided, result.calls, result.cost_usd) == (10, 2, 10, 0)
    assert (result.miss_rate, result.false_block_rate, result.balanced_accuracy) == (0.25, 0.5, 0.625)
    assert result.auc == pytest.approx(13.5 / 24)
    assert result.intervals["miss_rate"] == pytest.approx((0.0456, 0.6994), abs=1e-4)  # Wilson, 1 of 4
    assert [j.verdict.score for j in result.disagreements()] == [99, 5, 69, None]
    assert result.to_dict(1)["disagreements"] == [
        {"row": 9, "label": "fail", "outcome": "pass", "score": 99, "check": "criterion"}
        | {"justification": "It says 99.", "input": "", "output": "99 #8"}
    ]
    assert 0 < result.latency["p50"] <= result.latency["p99"]


async def test_the_figures_agree_with_scikit_learn():
    draw = random.Random(0)
    good, bad = [draw.randint(40, 100) for _ in range(150)], [draw.randint(1, 85) for _ in range(50)]
    result = await aevaluate(number_guard(), iter(rows(good, bad)))
    truth = [True] * 150 + [False] * 50
    assert result.auc == pytest.approx(roc_auc_score(truth, good + bad))
    assert result.balanced_accuracy == pytest.approx(
        balanced_accuracy_score(truth, [s >= 70 for s in good + bad])
    )
    assert (
        pytest.approx((result.false_block_rate, result.miss_rate))
        in errors_by_shift(result.decisions).values()
    )


@pytest.mark.parametrize(
    ("apart", "accuracy", "auc", "copies"),
    [(1, 0.6915, 0.7602, 1), (4, 0.9772, 0.9977, 1), (1, 0.6915, 0.7602, 4)],
)
def test_intervals_cover_the_truth(apart, accuracy, auc, copies):
    """Two normal distributions, whose figures are known. Copies in a group add nothing."""
    draw, covered, widths = random.Random(1), {"balanced_accuracy": 0, "auc": 0}, []
    for _ in range(120):
        sample = [
            Decision(n < 40, draw.gauss(apart / 2 * (1 if n < 40 else -1), 1), str(n)) for n in range(70)
        ]
        intervals = measure(sample * copies).intervals
        widths.append(intervals["auc"][1] - intervals["auc"][0])
        for name, truth in (("balanced_accuracy", accuracy), ("auc", auc)):
            covered[name] += intervals[name][0] <= truth <= intervals[name][1]
    assert min(covered.values()) >= 108 and 0.03 < min(widths) < max(widths) < 0.3


def test_one_label_gives_only_its_own_rate():
    result = evaluate(number_guard(), rows(good=[90, 10]))
    assert (result.false_block_rate, result.miss_rate, result.balanced_accuracy, result.auc) == (
        0.5,
        None,
        None,
        None,
    )


def test_each_layer_is_measured_alone():
    data = rows(good=[90, 90, "90 Acme", 10], bad=["90 Acme", "90 Acme", 10, "10 Acme", 90])
    layers = evaluate(number_guard(Forbid("Acme")), data).layers
    counts = {name: (metrics.misses, metrics.false_blocks) for name, metrics in layers.items()}
    assert counts == {"rules_and_services": (2, 1), "judge": (3, 1), "both": (1, 2)}


def test_a_check_is_measured_on_its_own_labels():
    guard = Guard([Criterion("Fine", name="tone"), Forbid("Acme")], FakeJudge(by_number))
    data = [
        {"output": "90 Acme", "Label.Tone": "yes", "label.forbid": "no"},
        {"output": "10", "Label.Tone": "no", "label.forbid": ""},
        {"output": "80", "Label.Tone": "yes", "label.forbid": "yes"},
        {"output": "20", "Label.Tone": "yes"},  # says nothing of the whole
    ]
    result = evaluate(guard, data)
    assert (result.rows, result.bad, result.balanced_accuracy) == (3, 2, 1)
    assert [(m.rows, m.misses, m.false_blocks) for m in result.checks.values()] == [(4, 0, 1), (2, 0, 0)]
    [problem] = evaluate(guard, [{"output": "90", "label": 1, "label.ton": 1}]).problems
    assert problem == "column label.ton is not used: unknown check 'ton'; did you mean 'tone'?"


def test_unlabelled_rows_are_left_out_unpaid_and_bad_rows_are_blocked():
    data = [
        {"output": "90", "label": True},
        {"output": "91"},
        {"output": "92", "label": "maybe"},
        {"label": 1},
    ]
    result = evaluate(number_guard(), data)
    assert (result.rows, result.unlabelled, result.calls, result.false_blocks, result.undecided) == (
        2,
        2,
        1,
        1,
        1,
    )
    assert result.problems == [
        "row 3: its label 'maybe' is not pass/fail, true/false, yes/no or 1/0",
        "row 4: it has no output",
    ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "has no rows"),
        ([{"output": "a", "grade": 1}], "no label column .it has 'output', 'grade'"),
        ([{"output": "a", "label": 4}], "row 1: its label '4' is not"),
    ],
)
def test_data_without_labels_is_refused(data, message):
    with pytest.raises(ConfigError, match=message):
        evaluate(number_guard(), data)


def test_quotations_hide_what_the_policy_masks(tmp_path):
    result = evaluate(number_guard(NoPII()), rows(good=["90 Write to pat@example.com"]))
    write_report(result, tmp_path / "r.html")
    for shown in (json.dumps(result.to_dict()), (tmp_path / "r.html").read_text()):
        assert "Write to" in shown and "pat@example" not in shown


def test_labels_come_from_the_verdict_log(server, tmp_path):
    pytest.importorskip("sqlalchemy")
    shutil.copy(Path(__file__).parent / "stored" / "log-1.sqlite", tmp_path)
    labels = [row.label for row in read_rows(tmp_path / "log-1.sqlite")]
    (tmp_path / "policy.yaml").write_text("record: sqlite:///log-1.sqlite\n")
    report = json.loads(
        command.run(
            tmp_path, "eval", "sqlite:///log-1.sqlite", "--policy", "policy.yaml", *POLITE, "--json"
        ).stdout
    )
    assert report["rows"] == len(labels) - labels.count(None) > 0
    assert report["unlabelled"] == labels.count(None)
    assert len(list(read_rows(tmp_path / "log-1.sqlite"))) == len(labels)  # nothing was copied into it


def test_a_cache_pays_once_and_keeps_the_latency(tmp_path):
    first, second = (evaluate(number_guard(), SAMPLE, cache=tmp_path / "cache") for _ in range(2))
    assert (first.calls, second.calls, second.auc) == (10, 2, first.auc)
    assert second.latency["p50"] > 0


@pytest.fixture
def labelled(server, tmp_path):
    """OpenAI's judge reads the score off the text; Bedrock's passes everything."""
    data = rows(good=[95, 90, 80, 20], bad=[10, 20, 30, 40, 50, "99 \x1b[2J"])
    (tmp_path / "data.jsonl").write_text("".join(json.dumps(row) + "\n" for row in data))
    server.answer = lambda r: scores(r, int(r.part("output")[0].split()[0]) if r.vendor == "openai" else 90)
    return "data.jsonl"


def test_the_command_prints_tables_and_passes_its_gates(remand, labelled):
    done = remand("eval", labelled, *POLITE, "--max", "false_block_rate=25%", "--min", "criterion.auc=0.6")
    assert (done.returncode, done.stderr) == (0, "")
    assert "balanced accuracy  79.2% (" in done.stdout
    assert "row 10: labelled fail, judged pass 99 (criterion)" in done.stdout and "\x1b" not in done.stdout


def test_judges_side_by_side_and_a_gate_that_one_misses(labelled, tmp_path):
    gate = ["--min", "balanced_accuracy=0.7"]
    done = command.run(
        tmp_path,
        "eval",
        labelled,
        *POLITE,
        "--judge",
        JUDGES["bedrock"],
        "--json",
        *gate,
        "--report",
        "r.html",
    )
    assert done.returncode == 1
    assert done.stderr == f"Wrote r.html.\n{JUDGES['bedrock']}: balanced_accuracy is 0.5, below --min 0.7.\n"
    report = json.loads(done.stdout)
    keys = ("rows", "balanced_accuracy", "auc", "miss_rate", "false_block_rate", "undecided", "calls")
    assert [report[key] for key in keys] == pytest.approx([10, 19 / 24, 16.5 / 24, 1 / 6, 0.25, 0, 16])
    assert report["cost_usd"] == pytest.approx(16 * 0.000027)
    assert report["judges"][1]["against_first"] == pytest.approx(
        {"better_on": 1, "worse_on": 5, "p_value": 14 / 64}
    )
    assert (tmp_path / "r.html").read_text().count("<polyline") == 2


def test_a_figure_that_cannot_be_measured_misses_its_gate(server, tmp_path):
    (tmp_path / "good.csv").write_text("output,label\nHello,pass\n")
    done = command.run(tmp_path, "eval", "good.csv", *POLITE, "--max", "miss_rate=0.1", "--report", "r.html")
    assert done.returncode == 1 and "miss_rate can't be measured" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--min", "balanced_acuracy=0.9"], "did you mean 'balanced_accuracy'"),
        (["--min", "auc=90"], "write 0.9"),
        (["--min", "auc"], "takes a figure and a number"),
        (["--report", "old.html"], "old.html exists"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_paid(server, labelled, tmp_path, arguments, message):
    (tmp_path / "old.html").write_text("precious")
    done = command.run(tmp_path, "eval", labelled, *POLITE, *arguments)
    assert (done.returncode, server.requests) == (2, []) and message in done.stderr


def test_the_report_in_a_browser(tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is absent")
    attack = "<img src=x onerror=\"document.title='ran'\"><script>document.title='ran'</script>{{ 7 * 7 }}"
    data = [*SAMPLE, {"output": f"100 {attack}", "input": "ש" * 500, "label": "fail"}]
    write_report(
        evaluate(number_guard(Forbid("Acme", name="<b>x</b>")), data), tmp_path / "r.html", title="<i>t</i>"
    )
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page(
            viewport={"width": 390, "height": 800}
        )
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto((tmp_path / "r.html").as_uri())
        assert (page.title(), len(fetched)) == ("remand eval: <i>t</i>", 1)
        assert page.locator("img, script").count() == 0
        assert attack in page.locator("article").first.inner_text()
        assert page.locator(".cards b").all_inner_texts() == ["55.0%", "0.450", "40.0%", "50.0%"]
        bars = page.locator(".charts svg").first.locator("rect.pass title").all_text_contents()
        assert "2 labelled pass: 90 to 100" in bars and "1 labelled pass: undecided" in bars
        assert page.evaluate("document.documentElement.scrollWidth") == 390
