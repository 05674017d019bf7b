"""A text as the plain statements that small models can read, each with its place in the original."""

from __future__ import annotations

import html
import json
import re
import textwrap
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from remand.text.normalize import FOLDED
from remand.text.sentences import sentences
from remand.verdict import Span

LONGEST = 600  # characters in a statement; a longer sentence is read in pieces
LONGEST_QUOTE = 240

_LIST_MARK = re.compile(r"^[>\s]*(?:[-*+•]|\d{1,3}[.)]|#{1,6})\s+|^[>\s]+")
_EMPHASIS = re.compile(r"\*{2,3}|(?<!\w)[*_]{1,2}(?=\w)|(?<=[\w.!?])[*_]{1,2}(?!\w)|^```\w*$|`+|~~")
_TABLE_RULE = re.compile(r"\|?[ :|]*-[ :|-]*")
_PLACEHOLDER = re.compile(r"\[([A-Z][A-Z_]*)_\d+\]")
_TAG = re.compile(
    r"</?(?:(?P<block>html|body|div|p|br|hr|li|ul|ol|h[1-6]|table|tr|section)|a|b|i|em|strong|span|td|th|img)"
    r"""(?: [\w-]{1,20}=["'][\w./#-]{0,60}["']){0,9} ?/?>"""
)
_UNICODE_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4})+")
_JSON_START = re.compile(r'\s*(```json\s*)?[{\[]\s*["{\[]')
_JSON_STRING = re.compile(r'"((?:[^"\\]|\\.)*+)"?')
_JSON_MARK = re.compile(r'\\[^u]|[{}"]|(?<=[a-z])_(?=[a-z])')


@dataclass(frozen=True, slots=True)
class Statement:
    """One sentence, list item, table row or JSON object."""

    text: str
    span: Span

    @property
    def is_sentence(self) -> bool:
        """As against a heading, a label with its value, or a row."""
        return self.text.rstrip("\"')").endswith((".", "!", "?", "。", "！", "？"))

    def overlaps(self, span: Span) -> bool:
        return self.span.start < span.end and span.start < self.span.end


def statements(text: str) -> list[Statement]:
    found: list[Statement] = []
    columns: list[str] = []  # of the table that is being read
    lines = list(re.finditer(r"[^\n]*\n?", _without_tags(_without_json(text))))
    for line, next_line in zip(lines, [*(line[0].strip() for line in lines[1:]), ""], strict=True):
        body = line[0].strip()
        span = Span(line.start(), line.start() + len(line[0].rstrip()))
        cells = _cells(body) if "|" in body and len(body) <= LONGEST else []
        if cells and "|" in next_line and _TABLE_RULE.fullmatch(next_line):
            columns = cells
            found.append(Statement(", ".join(columns).lower(), span))
        elif columns and len(cells) == len(columns):
            if not _TABLE_RULE.fullmatch(body):
                values = ", ".join(
                    f"{name}: {cell}" for name, cell in zip(columns[1:], cells[1:], strict=True)
                )
                found.append(Statement(f"{cells[0]}, {values}", span))
        else:
            columns = []
            found += _statements_of_line(line[0], line.start())
    return found


def plain_text(text: str) -> str:
    """Without Markdown emphasis, escapes, invisible characters or look-alike letters; emoji by name."""
    text = _UNICODE_ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), html.unescape(text))
    text = _PLACEHOLDER.sub(lambda mask: f"[{mask[1].lower().replace('_', ' ')}]", text)
    if not text.isascii():
        text = re.sub(r"([^\w\0-\u25ff])\1+", r"\1", text)  # an emoji once is enough
        text = "".join(map(_spelled_out, text)).translate(FOLDED)
    return " ".join(_EMPHASIS.sub("", text).split())


def words(text: str) -> list[str]:
    """The runs of letters, in lower case."""
    return re.findall(r"[^\W\d_]+", text.lower())


def joined(parts: Iterable[Statement], size: int) -> list[Statement]:
    """Neighbouring statements joined, up to `size` characters."""
    groups: list[Statement] = []
    for part in parts:
        if groups and len(groups[-1].text) + len(part.text) < size:
            groups.append(_join(groups.pop(), part))
        else:
            groups.append(part)
    return groups


def with_lists_joined(parts: Iterable[Statement], size: int) -> list[Statement]:
    """Each sentence by itself, and each run of headings and list items, which mean little alone, as one."""
    groups: list[Statement] = []
    for part in parts:
        continues_list = bool(groups) and not groups[-1].is_sentence and not part.is_sentence
        if continues_list and len(groups[-1].text) + len(part.text) < size:
            groups.append(_join(groups.pop(), part))
        else:
            groups.append(part)
    return groups


def inside(group: Statement, parts: list[Statement]) -> list[Statement]:
    return [part for part in parts if group.span.start <= part.span.start < group.span.end]


def shortened(text: str, size: int) -> str:
    """The text, or its two ends if it is longer than `size`."""
    return text if len(text) <= size else f"{text[: size // 2]} ... {text[-(size // 2) :]}"


def quote(text: str) -> str:
    shown = " ".join(text.split())
    return f'"{shown}"' if len(shown) <= LONGEST_QUOTE else f'"{shown[:LONGEST_QUOTE]}…"'


def _join(first: Statement, second: Statement) -> Statement:
    gap = " " if first.is_sentence or first.text.endswith((":", ",")) else "; "
    return replace(first, text=first.text + gap + second.text, span=Span(first.span.start, second.span.end))


def _statements_of_line(line: str, offset: int) -> Iterator[Statement]:
    marker = _LIST_MARK.match(line)
    skip = marker.end() if marker else 0
    for start, end in sentences(line[skip:]):
        position = offset + skip + start
        for piece in _wrap(line[skip + start : skip + end], LONGEST):
            text = plain_text(piece)
            if any(map(str.isalnum, text)):
                for part in _wrap(text, 2 * LONGEST):  # the names of emoji can make it much longer
                    yield Statement(part, Span(position, position + len(piece)))
            position += len(piece)


def _wrap(text: str, size: int) -> list[str]:
    if len(text) <= size:
        return [text]
    return textwrap.wrap(text, size, expand_tabs=False, replace_whitespace=False, drop_whitespace=False)


def _cells(row: str) -> list[str]:
    return [plain_text(cell) for cell in row.strip("|").split("|")]


def _spelled_out(character: str) -> str:
    if "\U000e0020" <= character <= "\U000e007e":  # invisible to people, plain text to a language model
        return chr(ord(character) - 0xE0000)
    if unicodedata.category(character) == "So" and character >= "\u2600":
        return f" ({unicodedata.name(character, '').lower()} emoji) "
    return character


def _without_tags(text: str) -> str:
    """HTML as one line for each block, at the same length. A tag that holds prose or a link stays."""
    return _TAG.sub(lambda tag: ("\n" if tag["block"] else " ").ljust(len(tag[0])), text)


def _without_json(text: str) -> str:
    """JSON as one line for each object or sentence. Its length stays the same, and so do the spans."""
    if not _JSON_START.match(text):
        return text

    def prose_on_its_own_line(string: re.Match[str]) -> str:
        is_prose = string[1].count(" ") > 3
        return f"\n{string[1]}".ljust(len(string[0]), "\n") if is_prose else string[0]

    def blanked(mark: re.Match[str]) -> str:
        return ("\n" if mark[0] in ("}", "\\n") else " ").rjust(len(mark[0]))

    text = re.sub(r'(?<=[{\[,])\s+(?=")', lambda indentation: " " * len(indentation[0]), text)
    return _JSON_MARK.sub(blanked, _JSON_STRING.sub(prose_on_its_own_line, text))
