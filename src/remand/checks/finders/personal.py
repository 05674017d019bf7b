"""Personal data in a text: addresses here, numbers in `numbers`."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.resources import files

from stdnum import iban, numdb

from remand.checks.finders import cues
from remand.checks.finders.numbers import Found, KnownNumbers, Numbers
from remand.checks.finders.phones import Phones
from remand.text.normalize import FOLDED
from remand.text.spans import blanked
from remand.text.views import View
from remand.verdict import Span

# Each search starts at a rare character and looks back from there, which is what makes it fast.
_LATIN = "a-zA-Z0-9\u00c0-\u024f\u0300-\u036f"
_AT = re.compile(r"@|%40|\[at\]|\(at\)|\[AT\]")
_DIGIT_OR_AT = re.compile(rf"[0-9]|{_AT.pattern}")  # every kind has one
_DOT = r"(?:\.| ?[\[(](?i:dot)[\])] ?)"
_DOMAIN = re.compile(
    rf"(?:(?:[{_LATIN}-]{{1,63}}+{_DOT}){{1,8}}(?:xn--[a-z0-9-]+|[a-zA-Z]{{2,24}})"
    rf"|(?:[\w-]{{1,63}}+\.){{1,8}}[^\W\d_]{{2,24}})(?![a-zA-Z])"
)
_LOCAL_BACKWARDS = re.compile(
    rf"[{_LATIN}_+-](?:[{_LATIN}_%+-]|['.](?=\w)|(?<=_)\\){{0,127}}|\w[\w.+-]{{0,63}}"
)
_NOT_A_DOMAIN = re.compile(r"\dx\.(?:png|jpe?g|gif|webp|svg)\b|v?\d+\.\d+\.")  # logo@2x.png, react@1.2.0-rc.a
_USUAL_ENDING = re.compile(r"\.(?:com|org|net|edu|gov|info|biz|example|[a-z]{2})\Z", re.IGNORECASE)
_PRIVATE_ENDINGS = ("example", "test", "invalid", "localhost", "local", "internal", "intranet", "corp", "lan")
# With a slip of the finger, or with the next word run on.
_FAMILIAR_DOMAIN = re.compile(
    r"\.(?:com|org|net\b|edu\b|gov\b|xn--|c\wm\Z|co\w\Z)|\A(?:gmail|hotmail|yahoo)\."
)
_MAIL_WORD = re.compile(r"(?i)mail|\b(?:write|contact|reach|send|address|cc|bcc)\b")
_NO_REPLY = re.compile(r"(?:no|do[_.-]?not)[_.-]?reply")
_SSH_NAME = re.compile(r"[a-z\d]+(?:-[a-z\d]+)+@(?:openssh\.com|libssh\.org)")  # of an algorithm
_DOI = re.compile(r"0\.(?<=(?<![\w.])10\.)\d{4,9}/[^\s\"'<>|,]+")
_LOGIN = re.compile(r"://(?:[\w.-]*:)?\Z")  # postgres://app@db.internal
_IPV4 = re.compile(r"\.(?<=\d\.)\d{1,3}\.\d{1,3}\.\d{1,3}(?![a-zA-Z0-9]|\.\d)", re.ASCII)
_FIRST_OCTET = re.compile(r"(?<![a-zA-Z0-9])(?<![a-zA-Z0-9]\.)\d{1,3}\Z", re.ASCII)
_IPV6 = re.compile(r":(?:[0-9a-fA-F]{0,4}:){1,7}(?:\d{1,3}(?:\.\d{1,3}){3}|[0-9a-fA-F]{0,4})(?!\w)", re.ASCII)
_FIRST_GROUP = re.compile(r"(?<![a-zA-Z0-9])[0-9a-fA-F]{4}\Z")
_PREFIX_LENGTH = re.compile(r"/(\d{1,3})(?![\w/])", re.ASCII)
_IBAN = re.compile(r"\d(?<=(?<![a-zA-Z0-9])[a-zA-Z]{2}\d)\d", re.ASCII)


class PersonalData:
    def __init__(self, kinds: Sequence[str], allow: Sequence[str], regions: Sequence[str]) -> None:
        self._kinds = frozenset(kinds)
        self._phones = Phones(regions)
        allow = [value.translate(FOLDED).lower() for value in allow]
        self._allowed = {form for value in allow for form in self._spellings(value)}

    def _spellings(self, value: str) -> Iterator[str]:
        yield from (value, re.sub(r"[\s().\-/]", "", value).upper(), f"@{value}")
        if address := _address(value):
            yield str(address)
        elif not re.search("[a-z]", value):
            yield from self._phones.spellings(value)

    def find(self, view: View, known: KnownNumbers) -> Iterator[Found]:
        view = view if view.text.isascii() else view.translated(FOLDED)
        text = view.text
        if not _DIGIT_OR_AT.search(text):
            return
        found = [*_emails(text), *_ibans(text), *_ipv6s(text)]
        found += _dois(_blanked(text, found))
        found += _ipv4s(_blanked(text, found))
        # The digits of an address, an IBAN or a DOI are not also a phone number, even where it is allowed.
        found += Numbers(_blanked(text, found), self._phones, known).wrapped()
        found += Numbers(_blanked(text, found), self._phones, known).in_lines()
        for start, end, (kind, value) in found:
            if kind in self._kinds and not (self._allowed and self.allows(kind, value, text[start:end])):
                yield *view.original(start, end), (kind, value)

    def allows(self, kind: str, value: str, written: str) -> bool:
        if kind == "email":
            return value in self._allowed or value[value.rindex("@") :] in self._allowed
        spellings = self._phones.spellings(written) if kind == "phone" else ()
        return not self._allowed.isdisjoint([value, *spellings])


def _blanked(text: str, hits: list[Found]) -> str:
    return blanked(text, (Span(start, end) for start, end, _ in hits))


def _emails(text: str) -> Iterator[Found]:
    for at in _AT.finditer(text):
        start, end = at.span()
        if len(at[0]) == 4:  # "pat [at] example [dot] com"
            start, end = start - (text[start - 1 : start] == " "), end + (text[end : end + 1] == " ")
        if not (domain := _DOMAIN.match(text, end)) or _NOT_A_DOMAIN.match(text, end):
            continue
        if local := _LOCAL_BACKWARDS.match(text[max(0, start - 128) : start][::-1]):
            name = local[0][::-1].lstrip("_-") or local[0]  # Markdown's marks are not part of it
            value = f"{name}@{re.sub(_DOT, '.', domain[0])}".lower().replace("\\", "")
            start -= len(name)
            if _is_a_matrix_product(text, name, domain) or not _is_a_mailbox(text, start, value):
                continue
            is_remote = name == "git" and text.startswith(":", domain.end())
            if not (is_remote or (at[0] == "@" and _LOGIN.search(text, max(0, start - 40), start))):
                yield start, domain.end(), ("email", value)


def _is_a_mailbox(text: str, start: int, address: str) -> bool:
    """False for a decorator in a diff, a unit such as worker@blue.service, and a sender that is no person."""
    name, _, domain = address.rpartition("@")
    if not any(map(str.isalnum, name)) or _NO_REPLY.fullmatch(name) or _SSH_NAME.fullmatch(address):
        return False
    ending = domain.rpartition(".")[2]
    if len(ending) == 2 or not ending.isascii() or ending in _endings() or _FAMILIAR_DOMAIN.search(domain):
        return True
    return bool(_MAIL_WORD.search(text, max(0, start - cues.REACH), start))  # it may be mistyped


@cache
def _endings() -> frozenset[str]:
    """The endings of domains. `.target` is one, but a closed one, and systemd has many units with it."""
    listed = (files(__package__) / "data" / "top_level_domains.txt").read_text().partition("\n")[2].split()
    return frozenset([*listed, *_PRIVATE_ENDINGS]) - {"target"}


def _is_a_matrix_product(text: str, name: str, domain: re.Match[str]) -> bool:
    """In `A@B.sum()` and `x@w.weight`, what would be the domain's ending is a method or an attribute."""
    if text.startswith("()", domain.end()):
        return True
    is_called = text.startswith("(", domain.end())
    has_short_names = len(name) == 1 and domain[0].find(".") == 1
    return (is_called or has_short_names) and not _USUAL_ENDING.search(domain[0])


def _dois(text: str) -> Iterator[Found]:
    for doi in _DOI.finditer(text):
        yield doi.start() - 1, doi.end(), ("doi", doi[0])


def _ibans(text: str) -> Iterator[Found]:
    for match in _IBAN.finditer(text):
        start = match.start() - 2
        if (layout := _iban_layout(text[start : start + 2].upper())) and (whole := layout.match(text, start)):
            value = iban.compact("".join(whole[0].split()))
            if iban.is_valid(value, check_country=False):
                yield start, whole.end(), ("iban", value)


@cache
def _iban_layout(country: str) -> re.Pattern[str] | None:
    """As many characters as that country's IBANs have."""
    fields = numdb.get("iban").info(country)[0][1].get("bban", "")
    length = sum(map(int, re.findall(r"\d+", fields)))
    return (
        re.compile(rf"\w{{4}}(?:[ -]?(?:\r?\n *)?\w){{{length}}}(?![a-zA-Z0-9])", re.ASCII)
        if length
        else None
    )


def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None


def _ipv4s(text: str) -> Iterator[Found]:
    for rest in _IPV4.finditer(text):
        if not (first := _FIRST_OCTET.search(text, max(0, rest.start() - 3), rest.start())):
            continue
        start, end = first.start(), rest.end()
        address = _address(text[start:end])
        if address and _is_of_a_host(address, text, end) and cues.is_address(text, start, end):
            yield start, end, ("ip", str(address))


def _is_of_a_host(address: ipaddress.IPv4Address | ipaddress.IPv6Address, text: str, end: int) -> bool:
    """Nobody is known by a loopback address, a netmask, a whole network or an address that all share."""
    if address.is_loopback or address.is_unspecified or address.is_multicast:
        return False
    if (prefix := _PREFIX_LENGTH.match(text, end)) and (
        host_bits := address.max_prefixlen - int(prefix[1])
    ) > 1:
        return int(address) % (1 << host_bits) != 0
    if address.version == 6:
        return int(address) % 2**64 != 0
    first, *rest = address.packed
    return not (address.is_reserved or address.is_link_local or first == 0 or rest in ([0] * 3, [255] * 3))


def _ipv6s(text: str) -> Iterator[Found]:
    for rest in _IPV6.finditer(text):
        first = _FIRST_GROUP.search(text, max(0, rest.start() - 4), rest.start())
        if first and re.search(r"\d", rest[0]):
            end = rest.end() - (rest[0].endswith(":") and not rest[0].endswith("::"))
            address = _address(text[first.start() : end])
            # A short one in a reserved range is more likely a slice such as [1000::2], or a fingerprint.
            is_likely = address and (not address.is_reserved or len(str(address)) > 24)
            if address and is_likely and _is_of_a_host(address, text, end):
                yield first.start(), end, ("ip", str(address))
