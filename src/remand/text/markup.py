"""What HTML and JSON say to their reader, without the tags, styles, sizes and colours."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from remand.text.json_text import is_json
from remand.text.views import View
from remand.verdict import Span

_BLOCKS = (
    "html|head|body|title|meta|link|style|script|div|p|br|hr|li|ul|ol|dl|dt|h[1-6]|table|thead|tbody|tfoot|"
    "tr|caption|section|article|aside|header|footer|main|nav|figure|figcaption|blockquote|pre|details|"
    "summary|form|button|option|img|svg|text|center"
)
_INLINE = (
    "a|b|i|u|s|em|strong|span|small|sub|sup|mark|code|abbr|cite|q|time|font|td|th|dd|col|colgroup|label|"
    "input|select|picture|source|video|canvas|meter|progress|g|defs|use|path|rect|circle|ellipse|line|"
    r"polyline|polygon|stop|tspan|linearGradient|radialGradient|[a-z]++(?:-[a-z]++)++"
)
# Only known tags with well-formed attributes, so that "a <b and c> d" and "List<Item>" stay as they are.
_ATTRIBUTE = r"""([\w:@.-]++)\s*+=\s*+("[^"<]*+"|'[^'<]*+'|[^\s"'<>]++)"""
_FLAGS = "hidden|disabled|checked|selected|open|required|readonly|controls|async|defer"
_TAG = re.compile(
    rf"</?(?:(?P<block>{_BLOCKS})|{_INLINE})(?:\s++(?:{_ATTRIBUTE}|{_FLAGS}))*+\s*+/?>|<!doctype html>", re.I
)
_ATTRIBUTES = re.compile(rf"\s{_ATTRIBUTE}")
_CODE = re.compile(r"<(style|script)\b[^<>]*+>((?:[^<]++|<(?!/\1))*+)", re.I)
_LITERAL = re.compile(r"""(["'`])((?:(?!\1).)*+)\1""")
_SHOWN_ATTRIBUTES = ("alt", "title", "aria-label", "value", "placeholder", "label")
_LINK = re.compile(r"(?:https?|mailto|tel):", re.I)
_HTML_FENCE = re.compile(r"```html\b|```\s*\Z")

_JSON_FENCE = re.compile(r"\s*```(?:json)?(.*)```\s*", re.S)
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\w.+-]++|[{}\[\]:,]')
_JSON_CHARACTER = re.compile(r"\\u[dD][89abAB]\w\w\\u\w{4}|\\u\w{4}|\\.")
_STYLE_KEY = re.compile(
    r"styles?|css|class_?names?|font.*|(?:text|bg|background|border|accent|fill|stroke)[-_]?colou?r|"
    r"border[-_]?(?:radius|width)|padding.*|(?:text[-_]?)?align|z[-_]?index|opacity|icon",
    re.I,
)
# A product has a colour and a tower has a height, so these are styles only in a document that is a widget.
_STYLE_KEY_IN_A_WIDGET = re.compile(
    r"(?:min|max)?[-_]?(?:width|height)|size|colou?rs?|background|theme|layout|variant|margin|gap|"
    r"spacing|border|radius|columns|type|component|\$schema|version",
    re.I,
)
_WIDGET_KIND = re.compile(r"\w*(?:widget|card|chart|panel|banner|container|textblock)", re.I)
_CSS_VALUE = re.compile(
    r"#(?=\d*[a-f])(?:[\da-f]{3}|[\da-f]{6})|(?:rgb|hsl)a?\([\d\s.,%]*\)|(?:[\d.]+(?:px|r?em|vh|vw) ?)+", re.I
)
_GAP = re.compile(r"\s{2,}")


def without_markup(text: str) -> str:
    """The text with its markup made blank. Its length stays the same, and so do the places of its words."""
    fenced = _JSON_FENCE.fullmatch(text)
    start, end = fenced.span(1) if fenced else (0, len(text))
    if is_json(text[start:end]):
        return text[:start] + _without_styles(text[start:end]) + text[end:]
    return _without_html(text)


def wording(text: str) -> View:
    """`without_markup`, with the gaps closed. Text that has no markup stays as it is."""
    blanked = without_markup(text)
    if blanked == text:
        return View(text)
    return View(blanked).replaced(_GAP, lambda gap: "\n" if "\n" in gap[0] else " ")


def _without_html(text: str) -> str:
    if not _TAG.search(text):
        return text
    text = _CODE.sub(_code_as_its_sentences, text)
    text = _HTML_FENCE.sub(lambda fence: " " * len(fence[0]), text)
    return _TAG.sub(_tag_as_its_words, text)


def _code_as_its_sentences(code: re.Match[str]) -> str:
    """A script or a style sheet may put words on the page, and they stand in its string literals."""
    literals = (literal for literal in _LITERAL.finditer(code[2]) if _is_sentence(literal[2]))
    return code[0][: code.start(2) - code.start()] + _only(code[2], [each.span(2) for each in literals])


def _tag_as_its_words(tag: re.Match[str]) -> str:
    shown = []
    for attribute in _ATTRIBUTES.finditer(tag[0]):
        name, value = attribute[1].lower(), attribute[2].strip("\"'")
        is_words = name in ("content", "data-content") and _is_sentence(value)
        if name in _SHOWN_ATTRIBUTES or is_words or (name == "href" and _LINK.match(value)):
            start = attribute.start(2) + attribute[2].find(value)
            shown.append((start, start + len(value)))
    return ("\n" if tag["block"] else " ") + _only(tag[0], shown)[1:]


def _only(text: str, kept: list[tuple[int, int]]) -> str:
    """The text, blank outside these spans. Each ends a line."""
    pieces, position = [], 0
    for start, end in kept:
        pieces += [("\n" if position else "").ljust(start - position), text[start:end]]
        position = end
    return "".join(pieces) + ("\n" if position else "").ljust(len(text) - position)


def _is_sentence(text: str) -> bool:
    return sum(word.strip(",.!?").isalpha() for word in text.split()) >= 3


@dataclass
class _Value:
    """A string or a number in a JSON document."""

    keys: tuple[str, ...]  # its own key last
    span: Span
    text: str
    entry_start: int  # where its key starts, or the value itself in a list


def _without_styles(document: str) -> str:
    values = list(_values(document))
    is_widget = any(map(_shows_a_widget, values))
    pieces, position = [], 0
    for value in values:
        start, end = value.span
        if is_widget and _is_style(value):
            pieces += [document[position : value.entry_start], " " * (end - value.entry_start)]
        else:
            pieces += [document[position:start], _string_without_html(document[start:end])]
        position = end
    return "".join(pieces) + document[position:]


def _values(document: str) -> Iterator[_Value]:
    tokens = list(_JSON_TOKEN.finditer(document))
    around: list[tuple[str, ...]] = [()]  # the nearest keys of each object or list that is open
    key = None
    for token, following in zip(tokens, [*(token[0] for token in tokens[1:]), ""], strict=True):
        if following == ":":
            key = token
        elif token[0] in "}]":
            around.pop()
        elif token[0] not in ":,":
            keys = (*around[-1], key[0][1:-1])[-3:] if key else around[-1]
            if token[0] in "{[":
                around.append(keys)
            else:
                yield _Value(keys, Span(*token.span()), token[0].strip('"'), (key or token).start())
            key = None


def _shows_a_widget(value: _Value) -> bool:
    key = value.keys[-1] if value.keys else ""
    names_a_widget = key in ("type", "component") and _WIDGET_KIND.fullmatch(value.text)
    return bool(
        names_a_widget
        or "widget" in value.keys[:-1]
        or _CSS_VALUE.fullmatch(value.text)
        or _is_in_a_style(value)
    )


def _is_in_a_style(value: _Value) -> bool:
    """A wine has a style too, so a word under just that key does not count."""
    is_one_word = value.keys[-1:] == ("style",) and ":" not in value.text
    return not is_one_word and any(map(_STYLE_KEY.fullmatch, value.keys))


def _is_style(value: _Value) -> bool:
    if _is_sentence(value.text):
        return False
    if _CSS_VALUE.fullmatch(value.text) or any(map(_STYLE_KEY.fullmatch, value.keys)):
        return True
    is_data = any(key.lower() in ("data", "facts", "items", "rows") for key in value.keys[:-1])
    return not is_data and any(map(_STYLE_KEY_IN_A_WIDGET.fullmatch, value.keys[-2:]))


def _string_without_html(written: str) -> str:
    """A JSON string, as it is written, with the HTML in it made blank."""
    if "<" not in written:
        return written
    body = written[1:-1]
    unescaped = View(body).replaced(_JSON_CHARACTER, lambda escape: json.loads(f'"{escape[0]}"'))
    blanked = _without_html(unescaped.text)
    if blanked == unescaped.text:
        return written
    pieces = []
    for index, (old, new) in enumerate(zip(unescaped.text, blanked, strict=True)):
        start, end = unescaped.original(index, index + 1)
        pieces.append(body[start:end] if old == new and old != "\n" else new.ljust(end - start))
    return f'"{"".join(pieces)}"'
