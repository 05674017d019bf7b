"""Telling a secret from the code that handles one: a variable, a type, an argument or a rule."""

from __future__ import annotations

import re

REACH = 100  # characters before a value in which its statement starts

_NAME = r"[A-Za-z_]\w*"
_PATH = re.compile(rf"{_NAME}(?:\.{_NAME})*", re.ASCII)
_WORD = re.compile(r"[A-Z]?[a-z]{2,}|[A-Z]{3,}(?![a-z])")
_NAMES_A_SECRET = re.compile(r"(?i)(?:key|token|credential|secret)s?|hash(?:ed|er)?")
# Several words, as in hashedPassword2 or sha256_digest. People end a password with a longer number.
_VARIABLE = re.compile(r"_*[a-z]{2,}\d*(?:(?:[_A-Z][a-z]+|[A-Z]{2,4})\d*){1,3}(?<!\d\d)")
_NAMED_ARGUMENT = re.compile(rf"[a-z_]{{3,}}(?:[A-Z][a-z]{{2,}})*=(?:{_PATH.pattern}|\d{{1,6}})", re.ASCII)
_HEX_NUMBER = re.compile(r"0x[\da-fA-F]{1,8}")
# What a form or a schema asks of a password: required|min:8, min:8 or string?.
_RULE = r"[a-z_]+(?::\w[\w,.:]*)?"
_RULES = re.compile(rf"{_RULE}(?:\|{_RULE})+|(?:min|max|size|length|between)\w*[:=][\d,]+|(?:string|str)\W+")

_SPACED = re.compile(r"[\w\]] +:?= +\Z")
_IN_A_PROGRAM = re.compile(r"(?:\b(?:self|this|cls)\.|\b(?:const|let|var|val|final) |\w->)[\w.: ]+ :?= +\Z")
_IN_A_SHELL = re.compile(r"(?:\b[A-Z][A-Z_\d]*|--[\w-]+)=\Z")
_IN_A_SENTENCE = re.compile(r"\w \Z|[*`]\W*\Z")
_ENDS_AN_ITEM = re.compile(r",| ?[)}]")


def is_code(text: str, start: int, end: int) -> bool:
    """Whether what follows a name such as `password` is source code, and not the value itself."""
    value, before = text[start:end], text[max(0, start - REACH) : start]
    if _RULES.fullmatch(value):
        return True
    if before.endswith(('"', "'", "`")) or _IN_A_SHELL.search(before):
        return False
    if _NAMED_ARGUMENT.fullmatch(value) or _HEX_NUMBER.fullmatch(value):
        return True
    if not _PATH.fullmatch(value):
        return False
    is_assigned = bool(_SPACED.search(before))
    if _IN_A_PROGRAM.search(before) or (is_assigned and text.startswith(";", end)):
        return True  # a program would have put a value in quotes
    if not _is_made_of_words(value):
        return False
    if before.endswith(", "):  # the next name in a list
        return True
    if "." in value or any(map(_NAMES_A_SECRET.fullmatch, _WORD.findall(value))):
        return "." in value or not re.search(r"[a-z]_?\d\d+\Z", value)  # mySecret123 is somebody's password
    is_an_item = _ENDS_AN_ITEM.match(text, end) and not _IN_A_SENTENCE.search(before)
    return bool((is_assigned or is_an_item) and _VARIABLE.fullmatch(value))


def _is_made_of_words(name: str) -> bool:
    """Nearly all the letters of a name stand in words, and few of a random key's do."""
    letters = sum(map(str.isalpha, name))
    has_few_numbers = all(len(re.findall(r"\d+", part)) <= 2 for part in name.split("."))
    return has_few_numbers and 4 * sum(map(len, _WORD.findall(name))) >= 3 * letters
