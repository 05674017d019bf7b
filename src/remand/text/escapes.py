"""The ways in which a text may be read: behind JSON, HTML, URL and Markdown escapes."""

from __future__ import annotations

import html
import json
import re
from urllib.parse import unquote

from remand.text.json_text import is_json
from remand.text.views import View

MAX_NESTING = 12  # JSON in a JSON string, and so on
MAX_ROUNDS = 3  # a URL in a URL, or Markdown in HTML

_MAY_ESCAPE = re.compile(r"[\\&%+*_`~<]")
_HEX = "[0-9a-fA-F]"
_JSON_ESCAPE = re.compile(
    rf'\\(?:u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}|u{_HEX}{{4}}|["\\/bfnrt])'
)
_SHORT_JSON_ESCAPES = {f"\\{letter}": json.loads(f'"\\{letter}"') for letter in '"\\/bfnrt'}
_HTML_ENTITY = re.compile(r"&#?\w{2,31};")
_MARKDOWN_ESCAPE = re.compile(r"\\([!-/:-@\[-`{-~])")
_ONE_ENCODED_CHARACTER = re.compile(rf"%[0-7]{_HEX}|%[c-fC-F]{_HEX}(?:%[89abAB]{_HEX}){{1,3}}")
_PLUS = re.compile(r"\+")
_FORM_FIELD = re.compile(r"(?:^|[?&#/])[\w.%\[\]-]+=")
_FORMATTING = re.compile(
    r"[*_`~<](?:"
    # Emphasis, but not a row of stars, a product or a power.
    r"(?<=\*)(?<!\*\*)(?!(?<=\d\*)\*?\d|(?<=\d \*)\*? \d)\*{0,2}+(?!\*)"
    r"|(?<=_)(?<!\w_)_{0,2}+(?=\S)|(?<=[^\W_]_)_{0,2}+(?!\w)"  # emphasis, but not within a name
    r"|(?<=`)`*+|(?<=~)~"
    r"|(?<=<)(?:/?(?:a|b|code|del|em|font|i|ins|kbd|mark|s|small|span|strong|sub|sup|u|wbr)"
    r"(?: [^<>]{0,500})?/?|!--[^<>]{0,500}--)>)"
)


def readings(text: str) -> list[View]:
    """Each different way to read the text. Where two give overlapping hits, the earlier one is right."""
    views = [View(text)]
    if not _MAY_ESCAPE.search(text):
        return views
    while "\\" in views[0].text and len(views) <= MAX_NESTING:
        decoded = views[0].replaced(_JSON_ESCAPE, _json_character)
        if decoded is views[0]:
            break
        views.insert(0, decoded)
    # Outside JSON a backslash may be just that, as in a Windows path, so the raw text counts too.
    if len(views) > 1 and is_json(text):
        views.pop()
    decoded = views[0]
    unescaped = _unescaped(decoded)
    as_form = decoded.replaced(_PLUS, _space_in_a_query)
    rendered = (unescaped if as_form is decoded else _unescaped(as_form)).replaced(_FORMATTING, lambda _: "")
    return list(dict.fromkeys([unescaped, *views, rendered]))


def _unescaped(view: View) -> View:
    for _ in range(MAX_ROUNDS):
        before = view
        view = view.replaced(_MARKDOWN_ESCAPE, lambda escape: escape[1])
        view = view.replaced(_HTML_ENTITY, lambda entity: html.unescape(entity[0]))
        view = view.replaced(_ONE_ENCODED_CHARACTER, lambda encoded: unquote(encoded[0]))
        if view is before:
            break
    return view


def _json_character(escape: re.Match[str]) -> str:
    return _SHORT_JSON_ESCAPES.get(escape[0]) or str(json.loads(f'"{escape[0]}"'))


def _space_in_a_query(plus: re.Match[str]) -> str:
    before = plus.string[max(0, plus.start() - 200) : plus.start() + 1].split()[-1]
    return " " if "://" in before or ("=" in before and _FORM_FIELD.search(before)) else "+"
