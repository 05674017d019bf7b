"""Keys, tokens and passwords, by Gitleaks' rules on the engine that they are written for, RE2."""

from __future__ import annotations

import math
import re
import tomllib
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from importlib.resources import files
from typing import Any

import re2
from ahocorasick_rs import BytesAhoCorasick

from remand.checks.finders import entries, passwords
from remand.checks.finders.source_code import is_code
from remand.text.normalize import FOLDED
from remand.text.views import Hit, View

# Gitleaks ends a key where source code would. In prose any mark may follow it.
_CODE_END, _PROSE_END = r"""(?:[\x60'"\s;]|\\[nr]|$)""", r"(?:\W|$)"
_NAME_START = r"[\w.-]{0,50}?"  # changes no hit, and makes RE2 slow
_REST_OF_TOKEN = re.compile(rb"(?:[\w+/=-]*[a-zA-Z0-9=])?")
_OTHER_SCRIPT = re.compile(rb"\?\?+")  # as it is once encoded; it is no part of a password
_NAME_BEFORE = re.compile(rb"[\w.-]*\Z")
_CURSOR = re.compile(rb"(?i)(?:page|next|continuation)[_-]?token")  # a place in a list, which opens nothing
_PUBLIC = re.compile(
    rb"(?i)[_.-](?:sha\d+|md5|checksum|fingerprint|client_?id|websocket-key)\W"
)  # none of these opens anything
# These rules know no shape: they take whatever follows a name such as `token`.
_BY_NAME_ALONE = ("generic-api-key", "stated-key", "password", "quoted-password")
_IN_A_LIST = re.compile(rb"[^=:>]*,")
_SEVERAL_WORDS = re.compile(rb"[a-zA-Z\d][_.=-][a-zA-Z]{3}")
# The rules read ASCII, so "the password is" in another script is put into English.
_PASSWORD_IS = re.compile(
    r"(?:סיסמ[הא]|סיסמתך|[Пп]ароль|كلمة المرور|密[码碼]|パスワード|비밀번호)"
    r"(?: ?[^\0-\x7f]{1,4}){0,2}[ :]*(?=[!-~])"
)
_PLACEHOLDER = re.compile(rb"(?i)x{8}|\*{3}|(?<![a-z0-9])(?:your|placeholder|redacted|insert|replace)")
# Letters and digits mixed as no word, slug or variable's name has them.
_RANDOM = re.compile(
    rb"[a-zA-Z]\d++[a-zA-Z]++\d|(?<!\d)\d++[a-zA-Z]++\d++[a-zA-Z]|[a-zA-Z]\d{6}"
    rb"|(?<![a-zA-Z])[A-Z]*+(?:[a-z]{1,3}[A-Z]++){3}|(?:[a-z][A-Z]{2,9}[a-z]{0,9}){2}"
    rb"|(?<![a-zA-Z0-9])(?=[a-zA-Z]*+\d)(?=\d*+[a-zA-Z])[a-zA-Z0-9]{16}"
)
# The first line alone is a hit, since a stream is judged before the rest has arrived.
_PRIVATE_KEY = re.compile(
    rb"-----? ?BEGIN[ A-Z0-9]{0,40}PRIVATE KEY(?: BLOCK)? ?-----?"
    rb"(?:(?:[^-]|-(?!---))*+-----? ?END[ A-Z0-9]{0,60}-----?"
    rb"|(?:[\s\"',>]++(?:[\w+/=]{16,}+|(?:Proc-Type|DEK-Info|Version|Comment): [^\n\"]*+)|[\w+/=]++)*+"
    rb"(?:\n[\w+/=]++(?![^\n\"]))?)"
)
_QUOTED_HEADER = re.compile(rb"""-+[ A-Z0-9]+-+(?:\\n|\n)?["']""")
_BODY = re.compile(rb"[a-zA-Z0-9+/]{32}")


class _Rule:
    """One rule of the set. It is compiled when one of its keywords is first met."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.id: str = settings["id"]
        self.keywords = [keyword.lower().encode() for keyword in settings["keywords"]]
        self._settings = settings

    @cached_property
    def pattern(self) -> Any:
        source = self._settings["regex"].replace(_CODE_END, _PROSE_END).replace(_NAME_START, "")
        return re2.compile(source.encode())

    @cached_property
    def _exceptions(self) -> list[tuple[str, Any]]:
        """The allow lists, each with what it reads. Those that are about files or their lines don't apply."""
        lists = [entry for entry in self._settings.get("allowlists", ()) if "paths" not in entry]
        patterns = [(e.get("regexTarget", "secret"), p) for e in lists for p in e.get("regexes", ())]
        if words := [re.escape(word) for entry in lists for word in entry.get("stopwords", ())]:
            patterns.append(("secret", f"(?i){'|'.join(words)}"))
        return [(target, re2.compile(pattern.encode())) for target, pattern in patterns if target != "line"]

    def find(self, text: bytes) -> Iterator[tuple[int, int]]:
        for match in self.pattern.finditer(text):
            start, end = match.span(self._group(match))
            if match.end() == end and (rest := _REST_OF_TOKEN.match(text, end, end + 4096)):
                end = rest.end()  # the key is longer than the rule knows
            secret = text[start:end].rstrip(b".*")
            name = _NAME_BEFORE.search(text, max(0, match.start() - 50), match.start())
            if self._accepts(secret, (name[0] if name else b"") + match[0]):
                yield start, start + len(secret)

    def _group(self, match: Any) -> int:
        """The group that holds the secret. Rules that end with no group mean the whole match."""
        first = 1 if self.pattern.groups and match.end(1) >= match.end() - 2 else 0
        return int(self._settings.get("secretGroup", 1 if self.id == "password-in-url" else first))

    def _accepts(self, secret: bytes, whole: bytes) -> bool:
        if not secret or _PLACEHOLDER.search(secret) or _CURSOR.search(whole):
            return False
        if self.id in _BY_NAME_ALONE and _PUBLIC.search(whole.partition(secret)[0]):
            return False
        if self._must_look_random(secret, whole) and not _RANDOM.search(secret):
            return False
        if _entropy(secret) <= self._settings.get("entropy", -1):
            return False
        return not any(p.search(whole if target == "match" else secret) for target, p in self._exceptions)

    def _must_look_random(self, secret: bytes, whole: bytes) -> bool:
        """Gitleaks' rule for any key also takes the next item in a list of words, and names of several."""
        if self.id == "generic-api-key":
            return bool(_IN_A_LIST.match(whole.partition(secret)[0]) or _SEVERAL_WORDS.search(secret))
        return bool(self._settings.get("mixed"))


def _entropy(secret: bytes) -> float:
    return -sum(n * math.log2(n / len(secret)) for n in Counter(secret).values()) / len(secret)


def _load() -> list[_Rule]:
    settings = {
        rule["id"]: rule
        for name in ("gitleaks.toml", "prose.toml")
        for rule in tomllib.loads((files(__package__) / "data" / name).read_text("utf-8"))["rules"]
    }
    del settings["private-key"]
    return [_Rule(rule) for rule in settings.values() if "path" not in rule]


def _rules_by_keyword() -> dict[bytes, list[int]]:
    indexes = defaultdict(list)
    for index, rule in enumerate(RULES):
        for keyword in rule.keywords:
            indexes[keyword].append(index)
    return indexes


RULES = _load()
_BY_KEYWORD = _rules_by_keyword()
_TRIGGERED = list(_BY_KEYWORD.values())
_KEYWORDS = BytesAhoCorasick(list(_BY_KEYWORD))


def find(view: View) -> Iterator[Hit[tuple[str, str]]]:
    """Each secret, with the name of its rule and its value."""
    if not view.text.isascii():
        view = view.translated(FOLDED).replaced(_PASSWORD_IS, lambda _: " password: ")
    text = view.text.encode("ascii", "replace")  # one byte for each character, so offsets hold
    text = _OTHER_SCRIPT.sub(lambda run: b" " * len(run[0]), text)
    found = _found_in(text)
    for assignment, offset in entries.as_assignments(text.decode()):
        in_value = (hit for hit in _found_in(assignment.encode()) if hit[0] > assignment.index("="))
        found += [(start + offset, end + offset, rule) for start, end, rule in in_value]
    reach = 0
    for start, end, rule in sorted(found, key=lambda hit: (hit[0], -hit[1], hit[2] == "generic-api-key")):
        if end > reach:
            reach = end
            yield *view.original(start, end), (rule, view.text[start:end])


def _has_a_body(key: re.Match[bytes]) -> bool:
    """False for a first line that is a string by itself, as in a program that reads keys."""
    return not _QUOTED_HEADER.match(key.string, key.start()) or bool(
        _BODY.search(key.string, key.start(), key.start() + 300)
    )


def _found_in(text: bytes) -> list[tuple[int, int, str]]:
    lowered, decoded = text.lower(), text.decode()
    met = {keyword for keyword, _, _ in _KEYWORDS.find_matches_as_indexes(lowered, overlapping=True)}
    found = [(*match.span(), "private-key") for match in _PRIVATE_KEY.finditer(text) if _has_a_body(match)]
    for index in sorted({index for keyword in met for index in _TRIGGERED[keyword]}):
        found += [(start, end, RULES[index].id) for start, end in RULES[index].find(text)]
    named = passwords.find(decoded) if b"pass" in lowered or b"pw" in lowered else ()
    found += [(start, end, "password") for start, end in named if not _PLACEHOLDER.search(text[start:end])]
    found = [hit for hit in found if hit[2] not in _BY_NAME_ALONE or not is_code(decoded, *hit[:2])]
    typed = passwords.in_commands(decoded)
    return found + [
        (start, end, "password") for start, end in typed if not _PLACEHOLDER.search(text[start:end])
    ]
