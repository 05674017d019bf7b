"""The words beside a number, which say what it is where its digits can't."""

from __future__ import annotations

import re
from functools import cached_property, lru_cache
from typing import NamedTuple

from remand.text.tables import read_columns

REACH = 60  # characters before a number in which a word still counts

_WORDS = {
    "phone": r"(?:tele|cell ?|smart)?phon(?:e[sd]?|ing)|tel|(?<![a-z]-)ph|mob(?:ile)?|cell|fax(?:ed)?"
    r"|call(?:s|ed|ing|er|back)?|dial(?:l?ed|l?ing)?|ring|text(?:s|ed|ing)?|sms|whats ?app|voicemail"
    r"|(?:land|hot|help)line|messages?(?! id)|contact(?:ed)?|reach(?:ed|able)?"
    r"|(?:my|his|her|their|your|our|home|work|office|new) number"
    r"|t[eé]l[eé](?:fono?|phone)\w*|tél|m[oó]vil|celular|cellulare|handynummer|(?:an)?ruf(?:en|nummer)?"
    r"|appele[rz]|ll[aá]m[ae]\w*|ligue|chiama\w*|(?:meine|mon|mi|meu|mio) n[uú]m+[eé]ro?"
    r"|тел|телефон\w*|(?:по)?звон\w+|\w{0,3}(?:هاتف|جوال|اتصل)\w{0,2}"
    r"|[ובלהמ]{0,2}(?:טלפון|נייד|פלאפון|פקס|וואטסאפ)|טל|ו?[לתי]?ה?תקשר\w*|ו?חייג\w*",
    "card": r"cards?|cc|credit|debit|visa|master ?card|amex|maestro|diners|jcb|\w{0,2}(?:כרטיס|אשראי)",
    "sin": r"sin|social insurance",
    "ssn": r"ssns?|ss|social(?: security)?|i?tin|tax(?:payer)? id",
    "israeli_id": r"identity|identification|teudat|zehut|[ובלה]{0,2}(?:ת[.\"']?ז|זהות)",
    "nhs": r"nhs",
    "aadhaar": r"aadhaa?r",
    "cpf": r"cpf",
    "id": r"id",
    "account": r"account|acct",
    # What shops and programs give numbers to.
    "other": r"(?<!to )orders?|invoices?|tracking|shipment|parcel|ref(?:erence)?|confirmation|booking"
    r"|reservation|tickets?|receipt|transaction|serial|sku|isbn(?:-1[03])?|ean|upc|gtin|imei|barcode|part"
    r"|item|product|model|(?<!this )(?<!that )(?<!in )case|claim"
    r"|policy|po|rma|coupon|voucher|routing|zip|version|build|timestamp"
    r"|(?:message|request|session|job|run|user|post|event|chat|file) id|waybill|patent|doi|total|price"
    r"|costs?|amount|balance|population|(?:bestell|rechnung|sendung|auftrag)\w*|commande|fa[ct]tur[ae]"
    r"|pedido|ordine|заказ\w*|\w{0,2}(?:طلب|فاتورة)\w?"
    r"|[ובלהמ]{0,2}(?:הזמנה|הזמנת\w*|חשבונית|משלוח|מעקב|אסמכתא|קבלה|מק\"ט|ברקוד|ח\.פ|מחיר|אוכלוסי\w+)",
}
_UNSPACED = {"phone": "电话|電話|手机|手機|전화", "card": "卡号|信用卡", "other": "订单|訂單|注文|주문"}


def _any_of(words_by_kind: dict[str, str]) -> str:
    """A pattern whose matching group names the kind."""
    return "|".join(f"(?P<{kind}>{words})" for kind, words in words_by_kind.items())


_CUE = re.compile(rf"(?<![^\W\d])(?:{_any_of(_WORDS)})(?![^\W\d])")  # as whole words
_UNSPACED_CUE = re.compile(_any_of(_UNSPACED))
_PHRASE = re.compile(r"[^\W\d](?:[^\d,:;|@\n]++|(?<=isbn-)1[03])*+")  # no cue reaches past one
_IN_A_NAME = re.compile("_|(?<=[a-z]{2})(?=[A-Z][a-z]|ID)")  # phone_number, phoneNumber, not iPhone
# What may stand between a label and its number: "order no. is #", "call me at".
_LINK = r"\W|number|num|no|nr|id|code|is|was|ist|est|es|le|al|מספר|מס|שלך|הוא|היא|号"
_LABELS = re.compile(rf"(?:{_LINK})*+")
_LABELS_PHONE = re.compile(rf"(?:{_LINK}|me|us|him|her|them|back|at|on|to|[לב])*+")
_LOOSE = re.compile(r"\W*[.:,!?\n(-]\W*(?<!#)")  # "Help with your order: 212-555-0134"
_PHONE_AFTER = re.compile(r"[ (-]{1,3}(?:mobile|cell|fax|phone|tel|office|home|work)\b(?! \w)", re.IGNORECASE)
_NAMED_AFTER = re.compile(r" is (?:my|his|her|their|your|our|the)(?: \w+){1,2}")  # "is her order number"
_NO_AMOUNT = re.compile(r"(?:\(|0\d).*|\+(?:\D*\d){10,}|\d{4}(?:\D*\d){9,}|\d{3}-\d{2,3}-\d{4}")
_CURRENCIES = "usd|eur|gbp|ils|nis|chf|jpy|cny|inr|brl|idr|rp|clp|vnd|huf|sek|nok|dkk|pln|czk"
_AMOUNT_BEFORE = re.compile(rf"(?:[$€£₪¥₹₫₺₽]|\b(?i:{_CURRENCIES})) ?\Z")
_AMOUNT_AFTER = re.compile(
    rf" ?(?:[$€£₪¥₹₫₺₽%]|(?:{_CURRENCIES}|dollars?|euros?|pesos|reais|rupiah|francs|franken|kr|zł|shekels"
    r"|bytes|[kmg]b|[kcm]m|kg|[mn]s|seconds"
    r"|people|users|units|points|miles|ש\"ח|שקלים)\b)(?! ?\d)",
    re.IGNORECASE,
)
_GLUED_BEFORE = re.compile(r"(?:[a-zA-Z#]|[A-Z0-9][A-Z][-_]|[0-9][a-f][-_]|\d:)\Z")
_GLUED_TO_DIGITS = re.compile(r"(?:[a-zA-Z][-_]?|#|\d:)\Z")
_GLUED_AFTER = re.compile(r"[a-zA-Z]|-[a-f]+\d|(?<= \d\d):\d\d")
_LINK_BEFORE = re.compile(r"://(?!wa\.me/)\S*\Z")
_COUNTS = re.compile(r"\b(?:calls|messages|texts|reach)\b")
_ADDRESS_OR_VERSION = re.compile(
    r"\b(?:(?P<address>ip(?:v4)?s?|address(?:es)?|host|server|dns|gateway|router|ping|ssh|connect\w*|https?)"
    r"|versions?|ver|v|releases?d?|builds?|firmware|kernel|patch|driver|up(?:dat|grad)\w+|install\w*"
    r"|specs?|specification|oid|identifier|section|clause|chapter|paragraph|\w?גרס\w+|\w?סעיף)\b"
)
_IN_THOUSANDS = re.compile(r"\d{1,3}(?:\.\d{3}){3}")
# Much of the world writes decimals with a comma. In CSV, a row's first field and the second look the same.
_WHOLE_PART = re.compile(r"(?:(?<![\w,.])0|(?<=[^\w,.\n])\d{1,3}(?:\.\d{3})*),\Z")
_NEXT_FIELD = re.compile(r",\S")
_MANTISSA = re.compile(r"\d[eE]\Z")
# What leads up to a number in a program: an operator, a call or a list, and perhaps other numbers.
_NUMBERS = r"[-+\d\s,.]*+"
_OPERAND = re.compile(rf"(?:[=\[]|\w\(|[\w)] [*/%^]|[,\[(] ?\(){_NUMBERS}\Z|[\d,]\s+-\Z")
_OPERAND_END = re.compile(r"[\w)]")
_CODE = re.compile(r"[a-z]\((?!e?s\))|\w (?:[=!<>]?=|<<|>>) |[\w)]\*\*?\w(?![\w ]*\*\*(?!\w))|[)\]],\s+[(\[]")
_ITEM = re.compile(rf"(?:\A|[\[(])(?=[^,]*+,){_NUMBERS}\Z")
_VERSION_MARK = re.compile(r"(?:[A-Za-z]/|[=<>~]=|§ ?|[\w/]#[a-z-]*)\Z")  # Chrome/120.0.0.0, lib==1.2.3.4
_WORD_BEFORE = re.compile(r"([^\W\d][\w.+-]*\w)(?:[*`]* [*`(]*|-)\Z")
_LEADS_TO_AN_ADDRESS = {
    "at",
    "from",
    "to",
    "on",
    "is",
    "was",
    "via",
    "by",
    "as",
    "and",
    "or",
    "for",
    "of",
    "use",
}


class Cues:
    """What is written around one number or, in a table, at the head of its column."""

    def __init__(self, text: str, start: int, end: int, heading: str | None) -> None:
        self._text, self._start, self._end = text, start, end
        window = _words_before(text, start)
        if heading and not _cues_in(window.rpartition("\n")[2]):  # words in its own row come first
            window = f"{heading}:"
        found = _cues_in(window)
        self._kinds = [cue.kind for cue in found]
        # The kind named right before the number. In "order id", that is the order.
        self.label: str | None = None
        self._firm = False
        for cue in found:
            links = _LABELS_PHONE if cue.kind == "phone" else _LABELS
            if links.fullmatch(window, cue.end):
                self.label, self._firm = cue.kind, not _LOOSE.fullmatch(window, cue.end)
                break
        calls = self._kinds[-1:] == ["phone"] and window.endswith((" at ", " on "))
        if not self.label and (calls or _PHONE_AFTER.match(text, end)):
            self.label = "phone"
        elif not self.label and (after := _NAMED_AFTER.match(text, end)):
            self.label = next((match.lastgroup for match in _CUE.finditer(after[0].lower())), None)

    @cached_property
    def nearest(self) -> str | None:
        return self.label or next(reversed(self._kinds), None)

    @property
    def harmless(self) -> bool:
        """Labelled beyond doubt as an order's number or the like, which outweighs what it looks like."""
        return self.label == "other" and self._firm

    def point_to(self, kind: str) -> bool:
        """Whether they point to this kind, and don't label the number as something else."""
        labelled_otherwise = self._firm and self.label not in ("id", "account")
        return self.label == kind or (kind in self._kinds and not labelled_otherwise)

    @property
    def in_a_link(self) -> bool:
        return bool(_LINK_BEFORE.search(self._text, max(0, self._start - 2 * REACH), self._start))

    @property
    def in_code(self) -> bool:
        """Whether source code is around it, where "call" and "text" are the names of functions."""
        return bool(_CODE.search(self._text, max(0, self._start - REACH), self._end + REACH))

    @property
    def is_an_integer(self) -> bool:
        """Whether it is one of a program's or a table's numbers, such as a seed or a size."""
        text, start = self._text, self._start
        if text.endswith(('"', "'"), 0, start) and text.startswith(('"', "'"), self._end):
            return False
        return bool(_OPERAND.search(text, max(0, start - REACH), start)) or self.in_code or self.among_numbers

    @property
    def is_added(self) -> bool:
        """Whether its plus sign is that of a sum, and not of a country's code."""
        text, start = self._text, self._start
        stands_between = text.startswith("+ ", start) or _OPERAND_END.match(text, max(0, start - 1), start)
        return bool(stands_between) and self.in_code and not self.label

    @property
    def among_numbers(self) -> bool:
        """Whether it is in a list of nothing but numbers, in brackets or longer than we look back."""
        before = self._text[max(0, self._start - REACH) : self._start]
        listed = _ITEM.search(before)
        return bool(listed and (listed[0][0] in "[(" or (len(before) == REACH and re.search(r",\s", before))))

    @property
    def _is_a_fraction(self) -> bool:
        text, start, end = self._text, self._start, self._end
        follows_a_comma = _WHOLE_PART.search(text, max(0, start - 20), start) and text[start:end].isdigit()
        return bool(follows_a_comma and not self.label and not _NEXT_FIELD.match(text, end))

    @property
    def part_of_something(self) -> bool:
        """An amount, or a piece of a code such as INV-2125550134; but "SSN#" and "tel" only label it."""
        text, start, end = self._text, self._start, self._end
        if _AMOUNT_BEFORE.search(text, max(0, start - 4), start) or _AMOUNT_AFTER.match(text, end):
            return not _NO_AMOUNT.fullmatch(text, start, end)  # "212-555-0134 Ms. Lee"
        if self._is_a_fraction or (text[start] == "+" and _MANTISSA.search(text, max(0, start - 2), start)):
            return True
        glue = _GLUED_TO_DIGITS if text[start:end].isdigit() else _GLUED_BEFORE
        glued = text[start].isdigit() and glue.search(text, max(0, start - 3), start)
        ends_a_code = glued and self.label in (None, "other", "id")
        return bool(ends_a_code or _GLUED_AFTER.match(text, end))


def headings(text: str) -> dict[int, str]:
    """In tables and CSV: where each cell begins, with its column's heading if that names a kind of number."""
    return {span.start: words for span, words in read_columns(text, heading).cells}


def heading(cell: str) -> str:
    words = _words_before(cell, len(cell)).strip(' "*`\r')
    return words if _cues_in(words) and not _COUNTS.search(words) else ""


def _words_before(text: str, start: int) -> str:
    window = text[max(0, start - REACH) : start]
    if start > REACH and text[start - REACH - 1].isalpha():
        window = window.lstrip("abcdefghijklmnopqrstuvwxyz")  # half a word could be another word
    return _IN_A_NAME.sub(" ", window).lower()


class _Cue(NamedTuple):
    kind: str | None
    end: int


def _cues_in(words: str) -> list[_Cue]:
    """Phrase by phrase, since records repeat their keys and the patterns are slow."""
    found = [
        _Cue(kind, phrase.start() + end)
        for phrase in _PHRASE.finditer(words)
        for kind, end in _cues_in_phrase(phrase[0])
    ]
    if not words.isascii():
        found += [_Cue(match.lastgroup, match.end()) for match in _UNSPACED_CUE.finditer(words)]
    return found


@lru_cache(4096)
def _cues_in_phrase(phrase: str) -> tuple[_Cue, ...]:
    return tuple(_Cue(match.lastgroup, match.end()) for match in _CUE.finditer(phrase))


def is_address(text: str, start: int, end: int) -> bool:
    """Four dotted numbers are an IP address, unless they read as a version, a section or an amount."""
    in_thousands = _IN_THOUSANDS.fullmatch(text, start, end)
    if in_thousands and (
        _AMOUNT_BEFORE.search(text, max(0, start - 4), start) or _AMOUNT_AFTER.match(text, end)
    ):
        return False
    if _VERSION_MARK.search(text, max(0, start - 12), start):
        return False
    window = _words_before(text, start)
    named = list(_ADDRESS_OR_VERSION.finditer(window))
    if named and _LABELS.fullmatch(window, named[-1].end()):
        return bool(named[-1].lastgroup)
    if any(match.lastgroup for match in named):
        return True
    parts = [int(part) for part in text[start:end].split(".")]
    if named:
        return parts[0] >= 30 or (parts[0] == 10 and parts[1] == 0)
    if _follows_a_name(text, start) and _counts_up_like_a_version(parts):
        return False
    if in_thousands and (Cues(text, start, end, None).label == "other" or _is_a_count(text, start, end)):
        return False
    return parts[0] >= 10 or max(parts) >= 30 or len(set(parts)) == 1


def _is_a_count(text: str, start: int, end: int) -> bool:
    """Billions in running text, as in "betrug 4.119.158.121". Few addresses start with one digit."""
    has_a_port = re.match(r"[:/]\d", text[end : end + 2])
    return text[start + 1] == "." and not has_a_port and _follows_a_name(text, start)


def _follows_a_name(text: str, start: int) -> bool:
    """A version stands right after its product's name; an address after a preposition or a mark."""
    word = _WORD_BEFORE.search(text, max(0, start - REACH), start)
    return word is not None and word[1].lower() not in _LEADS_TO_AN_ADDRESS


def _counts_up_like_a_version(parts: list[int]) -> bool:
    """Versions start small, or end in zeros as no host's address does."""
    major, minor, patch, build = parts
    starts_small = major < 10 and minor < 30 and len(set(parts)) > 2
    return starts_small or (major != 10 and minor == 0 and 0 in (patch, build))
