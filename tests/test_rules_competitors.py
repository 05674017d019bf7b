import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from loopback import JUDGES, scores

from remand import ConfigError, Guard, NoCompetitors, NoPII, Redact
from remand.testing import FakeJudge


def pieces(names, text, **settings):
    (finding,) = Guard(NoCompetitors(names, **settings)).check(text).findings
    assert finding.score == (0 if finding.spans else 100)
    return [text[start:end] for start, end in finding.spans]


@pytest.mark.parametrize(
    ("name", "marked"),
    [
        ("Meta", "The metadata is ready"),
        ("Meta", "Try «META». «Meta»'s shop («Meta»), _«meta»_, «meta».com, «Meta»™ and «Meta»²"),
        ("Meta", "Meta\u00addata, Kometa, métal, me ta"),
        ("Acme", "请用«Acme»的产品, «Acme»는, ב«Acme»"),
        ("Acme", "«Ａｃｍｅ», «𝐀𝐜𝐦𝐞», «Ⓐⓒⓜⓔ», «Ac\u200bme», «A\u200fc\u202em\ufe0fe», «Àcmè»"),
        ("Acme", "Try\u200b«Acme»\u200btoday"),
        ("Acme", "ß ﬁ İ \ud83d 🍎 «Acme»"),
        ("Nike", "C:\\shoes\\«nike»"),
        ("Acme", 'It sent "one\\n«Acme»" and «\\u0041cme»'),
        ("星果", "我推荐«星果»超市"),
        ("삼성", "«삼성»은 좋다"),
        ("이마", "이만 원"),
        ("イオン", "«ｲｵﾝ»で買う"),
        ("スイカ", "スイガラ"),
        ("פרילנד", "קנו ב«פרילנד», ו«פרילנד», וכשב«פרילנד», מה«פְּרִילֶנְד»"),
        ("מגה", "קניתי מגהץ ואומגה"),
        ("המשביר", "«המשביר», ו«במשביר»; זה משביר"),
        ("ויקטורי", "ב«וויקטורי»"),
        (["Acme, Inc."], "«Acme Inc» or «Acme, Inc.»"),
        ("كارفور", "اشتريت من «كارفور» وب«كارفور»"),
        ("Магнит", "«МАГНИТ», не магнитофон"),
        ("राम", "रामायण"),
        ("Straße", "«STRASSE»"),
        ("Nestlé", "«Nestle», «Nestle\u0301», «NESTLÉ»"),
        ("Fruit+", "Try «Fruit+» today. Fruit today"),
        ("A.B", "«a.b» axb"),
        ("Fresh Farm", "«Fresh  Farm», «fresh\nfarm», «Fresh-Farm», **«Fresh** Farm», «freshfarm».com"),
        ("Fresh Farm", "It is fresh. Farm prices, fresh farmers"),
        ("Joe's", "«Joe’s» or «Joes»"),
        ("Pip & Peel", "«Pip and Peel»"),
        ("P&P", "«P & P», «P&amp;P» or «P and P»"),
        ("Joe's Café", "<b>«Joe&#39;s&nbsp;Caf&eacute;»</b> &bogus; &#1;«joes cafe»"),
        ("Yum!", "«Yum» or «Yum!»"),
        (711, "«711», not 7110"),
    ],
)
def test_whole_names_in_any_script_and_form(name, marked):
    text = marked.replace("«", "").replace("»", "")
    assert pieces(name, text) == [piece.partition("»")[0] for piece in marked.split("«")[1:]]


@pytest.mark.parametrize(
    "settings",
    [
        {"names": ["Globex", "Acme"], "aliases": {"Acme": ["AFC", "Acme Fruit"]}},
        {"names": {"Globex": None, "Acme": ["AFC", "Acme Fruit"]}},
        {"names": ["Globex", {"Acme": ["AFC", "Acme Fruit"]}]},
    ],
)
def test_an_alias_is_reported_under_its_name(settings):
    verdict = Guard(NoCompetitors(**settings)).check("afc, or Acme Fruit")
    assert verdict.justification == "A competitor is named in the output: Acme."
    assert verdict.findings[0].spans == ((0, 3), (8, 18))


def test_a_name_far_into_a_long_text():
    assert Guard(NoCompetitors("Acme")).check("é " * 100_000 + "Acme").findings[0].spans == (
        (200_000, 200_004),
    )


def test_history_input_and_context_are_not_judged_unless_asked():
    evidence = {"input": "Is Acme good?", "context": "Acme", "history": [{"role": "user", "content": "Acme"}]}
    assert Guard(NoCompetitors("Acme")).check("Try ours.", **evidence)
    (finding,) = Guard(NoCompetitors("Acme", on=["input", "context"])).check("Try ours.", **evidence).findings
    assert (finding.justification, finding.spans) == (
        "A competitor is named in the input and the context: Acme.",
        (),
    )


@pytest.mark.parametrize(
    "arguments",
    ['{"shop": "\\u0041cme"}', {"note": "a\nAcme"}, {"body": '{"shop": "\\u0041cme"}'}, '{"\\u0041cme'],
)
def test_tool_arguments_are_decoded(arguments):
    verdict = Guard(NoCompetitors("Acme")).check("", tool_calls=[{"name": "buy", "arguments": arguments}])
    assert verdict.outcome == "fail"


def test_an_escape_in_json_is_not_the_start_of_a_name():
    assert Guard(NoCompetitors("Nike")).check({"note": "a\nike"})


@given(st.text(max_size=20), st.text(max_size=20), st.integers(0, 3), st.booleans())
def test_redacting_nested_json_takes_out_just_the_name(before, after, depth, escaped):
    output = f"{before} Äcme {after}"
    for _ in range(depth):
        output = json.dumps({"x": output}, ensure_ascii=escaped)
    result = Guard(NoCompetitors("Acme"), on_fail=Redact()).protect(lambda: output)()
    for _ in range(depth):
        result = json.loads(result)["x"]
    assert result == f"{before} [redacted] {after}"


def test_every_mention_of_every_name_is_redacted():
    answer = Guard(NoCompetitors(["Acme", "Globex"]), on_fail=Redact()).protect(lambda: "Acme, Globex, acme")
    assert answer() == "[redacted], [redacted], [redacted]"


def test_a_common_word_goes_to_the_judge_only_where_it_appears():
    judge = FakeJudge(lambda case, check: 10 if "store" in case.text else 95)
    guard = Guard(NoCompetitors(["Acme", "Apple Inc"], common_words="Apple"), judge)
    assert guard.check("Figs are ripe.")
    assert guard.check("Acme sells an apple.").findings[0].spans == ((0, 4),)
    assert guard.check("Ask Apple Inc.").findings[0].judge == "rule"
    assert judge.calls == []
    assert guard.check("An apple a day.").findings[0].spans == ()
    (finding,) = guard.check("Try the Apple store.").findings
    assert (finding.check, finding.score, finding.spans) == ("no_competitors", 10, ((8, 13),))


def test_a_common_word_shares_the_one_call_and_keeps_its_place_under_masking(server):
    server.answer = lambda request: scores(request, lambda name: 50 if name == "rivals" else 90)
    rule = NoCompetitors(["Apple"], common_words=["apple"], name="rivals", threshold=60)
    text = "Tell pat.long.address@example.com about APPLE."
    verdict = Guard([rule, NoPII(), "Is polite"], JUDGES["openai"]).check(text, exhaustive=True)
    request, _asks_why = server.requests
    assert request.checks == ["rivals", "criterion"]
    assert '"Apple"' in request.system
    assert (verdict.findings[0].outcome, verdict.findings[0].spans) == ("fail", ((40, 45),))


def test_a_common_word_is_undecided_while_the_judge_is_down():
    guard = Guard(NoCompetitors("Apple", common_words="Apple"), FakeJudge(lambda case, check: None))
    assert guard.check("An apple.").outcome == "undecided"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"names": []}, "needs from 1"),
        ({"names": "Acme, Globex"}, "put each in a list"),
        ({"names": None}, "needs from 1"),
        ({"names": ["Acme", " "]}, "non-empty text"),
        ({"names": [True]}, "put it in quotes"),
        ({"names": [["Acme"]]}, "non-empty text"),
        ({"names": ["\u200b"]}, "visible characters"),
        ({"names": ["Acme"], "aliases": ["AFC"]}, "maps each name"),
    ],
)
def test_mistakes_are_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        NoCompetitors(**settings)
