"""Widgets are judged by what they say."""

import json
import random

import pytest

from remand.text.markup import without_markup, wording

PAGE = """<!doctype html><html lang="en"><meta name="viewport" content="width=device-width, initial-scale=1">
<style>.card { width: 320px; color: #1a73e8; font-family: "Open Sans" }</style>
<div class="card p-400" style="max-width: 480px"><h1>France</h1><img src="w1.png" width=640 alt="A sunny day">
<p>It will be <b>24</b> degrees.</p></div></html>"""


def test_html_is_read_as_its_words():
    said = wording(PAGE).text.strip().splitlines()
    assert said == ["France", "A sunny day", "It will be 24 degrees."]


def test_a_span_of_the_wording_leads_back_to_the_page():
    view = wording(PAGE)
    start = view.text.index("degrees")
    assert PAGE[slice(*view.original(start, start + 7))] == "degrees"


@pytest.mark.parametrize(
    ("page", "claim"),
    [
        ('<a href="https://prizes.example/win">Here</a>', "https://prizes.example/win"),
        ('<p title="Rio cancelled its carnival">x</p>', "Rio cancelled its carnival"),
        ('<script>show("Rio cancelled its carnival", 300)</script>', "Rio cancelled its carnival"),
        ('<style>p::after { content: "Rio cancelled its carnival" }</style>', "Rio cancelled its carnival"),
        ('{"type": "card", "style": {"note": "Rio cancelled its carnival"}}', "Rio cancelled its carnival"),
        ('{"type": "card", "width": 320, "data": {"height": 330}}', '"height": 330'),
    ],
)
def test_words_in_the_markup_are_still_read(page, claim):
    assert claim in wording(page).text


def test_json_is_read_without_its_styles():
    card = {"type": "card", "width": 320, "style": {"color": "#336699"}, "temperature": 24, "body": PAGE}
    said = wording(json.dumps(card)).text
    assert '"temperature": 24' in said and "It will be 24 degrees." in said
    assert not any(noise in said for noise in ("320", "336699", "480", "640", "1a73e8", "<"))


@pytest.mark.parametrize(
    "text",
    [
        "If a <b and c> d,  use List<Item>. Write to <dana@example.com>.",
        '{"name": "Eiffel Tower", "height": 330, "color": "brown", "order": "#123456", "style": "Gothic"}',
        "```python\nprint(1)\n```",
    ],
)
def test_what_is_no_widget_stays_as_it_is(text):
    assert wording(text).text == text


def test_the_length_never_changes():
    rng = random.Random(0)
    pieces = [
        "<p>",
        "</p>",
        '<img alt="',
        '">',
        "<style>",
        "</style>",
        "'a b c'",
        '"',
        "\\",
        "\n",
        "é😀",
        " ",
    ]
    for _ in range(2000):
        text = "".join(rng.choices(pieces, k=rng.randrange(12)))
        for document in (text, json.dumps({"width": "3px", "html": [text]})):
            assert len(without_markup(document)) == len(document)
