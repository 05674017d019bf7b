"""Passwords, which have no shape of their own: only a name beside them says what they are."""

from __future__ import annotations

import re
from collections.abc import Iterator

from remand.checks.finders import commands
from remand.text.tables import read_columns

MIN_LENGTH, MAX_LENGTH = 6, 100

# The last word of a name such as DB_PASS, adminPassword or --db-password.
_NAME = re.compile(r"(?:pass(?:word|wd|phrase|code)?|pwd?)(?![a-z0-9])", re.IGNORECASE)
_REST_OF_NAME = re.compile(r"[\w.-]{0,60}\Z")
_HEADING = re.compile(rf"[\W_]*(?:\w+[ _-])?{_NAME.pattern}[\W_]*", re.IGNORECASE)

_QUOTED = r"""(?P<quote>["'`])(?P<quoted>[^\s"'`]+)(?P=quote)"""
_BARE = r"""(?P<bare>[^\s"'`,;|&()\[\]<>{}\\]+)(?![(\[{])"""
_VALUE = rf"(?:{_QUOTED}|{_BARE})"
_ASSIGNED = re.compile(rf"""["']?\]?(?P<space>[ \t]*)(?P<operator>=>|:=|=|:|>)[ \t]*{_VALUE}""")
_IN_THE_NEXT_CELL = re.compile(rf"[*`:]* *\| *\**{_VALUE}\** *(?:\||$)", re.MULTILINE)
_AFTER_A_SPACE = re.compile(rf"""["']?,? +{_VALUE}""")
_SETS_A_VARIABLE = re.compile(r"\b(?:ENV|ARG|setx?|setenv|define\(|set -\w+) *[\"']?\Z")
_STARTS_A_CELL = re.compile(r"\|[ *`]*(?:\w+ )?\Z")
_STARTS_A_SETTING = re.compile(r"(?:\n|\A) +\Z|[\"'<]\Z")
_IN_A_CHOICE = re.compile(r"""[\w)] ?\? ?["']\Z""")  # forgot ? "reset_password" : "signup"

_NOT_A_VALUE = re.compile(
    r"^[$%/~-]|^\./|://"  # a variable, a path, an option or a link
    r"|^[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)+$|^[A-Z]+(?:_[A-Z]+)+$"  # a name in code
    r"|^[\d.:/+-]+%?$(?<![\d]{6})|^(.)\1+$"  # a date, a rate, or a row of dots
)
_STANDS_FOR_ONE = re.compile(
    r"(?i)pass(?:word|wd|phrase)?(?![a-z0-9])|secret$|change_?(?:me|this|it)|example|^(?:string|required|optional"
    r"|postgres|default|hidden|disabled|enabled|undefined|missing|invalid|incorrect|unknown)$"
)
_UNLIKE_A_WORD = re.compile(r"\d|[a-zA-Z][!@#$%^*?+]+[a-zA-Z]|[a-z][A-Z].*[!@#$%^*?+]")


def find(text: str) -> Iterator[tuple[int, int]]:
    """Passwords in settings, commands and tables. `data/prose.toml` has those that a sentence states."""
    names = [name for name in _NAME.finditer(text) if _starts_a_word(text, name.start())]
    for name in names:
        if found := _value_of(text, name):
            yield found
    if names and "\n" in text:
        for (start, end), _ in read_columns(text, heading).cells:
            if not text[start:end].count(" ") and _is_a_password(text[start:end], any_word=False):
                yield start, end


def in_commands(text: str) -> Iterator[tuple[int, int]]:
    """Passwords after an option such as the `-p` of `docker login`."""
    for start, end in commands.find(text):
        password = text[start:end].rstrip(".")
        if _is_a_password(password, any_word=True):
            yield start, start + len(password)


def heading(cell: str) -> str:
    """What a column with this heading holds, if that is passwords. "Pass" alone is a test's result."""
    named = _HEADING.fullmatch(cell) and not re.search(r"(?i)(?<![_a-z])pass(?![a-z])", cell)
    return "password" if named else ""


def _starts_a_word(text: str, start: int) -> bool:
    before = text[start - 1 : start]
    return not before.isalpha() or (before.islower() and text[start].isupper()) or _is_upper_name(text, start)


def _is_upper_name(text: str, start: int) -> bool:
    """PGPASSWORD is one, and BYPASS is not."""
    return text.startswith("PASSW", start)


def _value_of(text: str, name: re.Match[str]) -> tuple[int, int] | None:
    rest = _REST_OF_NAME.search(text, max(0, name.start() - 60), name.start())
    prefix = rest[0] if rest else ""
    before = text[max(0, name.start() - len(prefix) - 20) : name.start() - len(prefix)]
    is_option = prefix.startswith("-")
    # "pass" is an everyday word too, unless it is written as the name of a setting.
    is_certain = len(name[0]) > len("pass") or bool(prefix)

    if value := _ASSIGNED.match(text, name.end()):
        in_a_shell = value["operator"] == "=" and not value["space"]
        is_a_tag = value["operator"] == ">"
        if is_a_tag and not text.startswith("</", value.end()):
            return None
        if value["operator"] == ":" and _IN_A_CHOICE.search(before):
            return None
        if not (is_certain or value["operator"] == "=" or _STARTS_A_SETTING.search(before)):
            return None
        is_literal = bool(value["quoted"]) or is_a_tag or (in_a_shell and (is_option or name[0].isupper()))
        return _span(value, any_word=is_certain and is_literal)
    if _STARTS_A_CELL.search(before) and (value := _IN_THE_NEXT_CELL.match(text, name.end())):
        return _span(value, any_word=False) if is_certain else None
    if value := _AFTER_A_SPACE.match(text, name.end()):
        sets_a_variable = bool(_SETS_A_VARIABLE.search(before))
        in_sql = name[0] == "PASSWORD" and bool(value["quoted"])
        if is_option or sets_a_variable or in_sql:
            return _span(value, any_word=sets_a_variable or in_sql)
    return None


def _span(value: re.Match[str], *, any_word: bool) -> tuple[int, int] | None:
    group = "quoted" if value["quoted"] else "bare"
    password = value[group] if value["quoted"] else value[group].rstrip(".*")
    if not _is_a_password(password, any_word=any_word):
        return None
    return value.start(group), value.start(group) + len(password)


def _is_a_password(value: str, *, any_word: bool) -> bool:
    """`any_word` is for places where the text can only be the value itself, and not talk about it."""
    if not MIN_LENGTH <= len(value) <= MAX_LENGTH or _NOT_A_VALUE.search(value):
        return False
    if re.search(r"\d", value):
        return True
    return not _STANDS_FOR_ONE.search(value) and (any_word or bool(_UNLIKE_A_WORD.search(value)))
