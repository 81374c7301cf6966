"""Finders for payment card numbers, IBANs and US Social Security numbers in normalised text.

The usual layouts match whatever their checksum, because a mistyped number is as private as a valid one.
"""

from collections.abc import Iterator
from functools import cache

import regex
from stdnum import iban, luhn, numdb

from surgery.sites.normalization import Span, mask_spans

CURRENCY_PATTERN = r"(?:\p{Sc}|(?<![A-Za-z])(?:USD|EUR|GBP|CHF|JPY|CNY|INR|RUB|PLN|SEK|kr|Rs|zł)(?![A-Za-z]))"
COMPACT_DATE_PATTERN = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])"

_SEPARATOR = r"(?:[ ]?[-.][ ]?|\s{1,2}|_)"
_CARD = regex.compile(
    rf"""(?<!\d|\+|\d\.|{CURRENCY_PATTERN}) (?:
        \d{{12,19}}
      | \d{{4}} {_SEPARATOR}? \d{{6}} {_SEPARATOR}? \d{{4,5}}
      # An adjacent year looks like one more group, so it is included rather than a real group left out.
      | \d{{4}} (?:{_SEPARATOR}?\d{{4}}){{3}} (?:(?:[ -]\d{{4}}){{1,3}}+(?![ -]\d{{4}}) | [ -]?\d{{3}})?
      | \d{{4}} (?:{_SEPARATOR}\d{{4}}){{2}} (?:{_SEPARATOR}\d{{1,3}}(?![/:]\d)|\d)?
      | \d{{4}} (?:{_SEPARATOR}\d{{3}}){{3}}
      | 62\d{{4}} {_SEPARATOR} \d{{13}}
    ) (?!\d|\.\d\d?(?!\d))""",
    regex.VERBOSE,
)
_CARD_LAYOUT = regex.compile(
    r"(?<![0-9A-Za-z]|\d-)(?:\d{4}[ -]?\d{6}[ -]?\d{4,5}|\d{4}(?:[ -]?\d{4}){3})(?![A-Za-z]|-\d{5})"
)
_CARD_ISSUER = regex.compile(r"[2-6]|1800|0604|8[16]")
_CARD_LABEL = regex.compile(
    r"(?i)(?<=(?:\b(?:cards?|cc|visa|mastercard|maestro|amex|carte|tarjeta)\b|karte|卡|カード|카드)\D{0,25})"
)
# Timestamps, lists of years, and round amounts.
_NOT_A_CARD = regex.compile(
    rf"{COMPACT_DATE_PATTERN}(?:[0-2]\d[0-5]\d(?:[0-5]\d)?)|(?:(?:1[89]|20)\d\d\D*)+|[1-9]\d?0+"
    r"|(?:\d\d[05]0\D+)+\d\d[05]0(?<!0000.*)"
)

_IBAN_START = regex.compile(r"(?<=^|[^0-9A-Za-z]|(?i:iban))([A-Za-z]{2})( ?)\d\d")
_IBAN_LAYOUT = regex.compile(r"[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){2,7}(?: ?[A-Z\d]{1,3})?(?![0-9A-Za-z])")
_MIN_IBAN_DIGITS = 8

_SSN = regex.compile(r"(?<!\d)\d{3}(?: ?[-./] ?| {0,2})\d\d(?: ?[-./] ?| {0,2})\d{4}(?!\d)")
_SSN_LAYOUT = regex.compile(
    r"(?<!\d-)\d{3} ?- ?\d\d ?- ?\d{4}(?!-\d)|(?<![\d)][ .-]|\+)\d{3}([ .])\d\d\1\d{4}(?![.-]\d| \d{3})"
)
_SSN_LABEL = regex.compile(r"(?i)(?<=(?:(?<![a-z])(?:ssns?(?![a-z])|ss ?#)|social[ _-]?security)\D{0,30})")


def find_cards(text: str) -> Iterator[Span]:
    text = mask_spans(text, find_ibans(text))
    for match in _CARD.finditer(text):
        digits = regex.sub(r"\D", "", match[0])
        if not _NOT_A_CARD.fullmatch(match[0]) and (
            _CARD_LAYOUT.match(text, match.start())
            or (_CARD_ISSUER.match(digits) and luhn.is_valid(digits))
            or _CARD_LABEL.match(text, match.start())
        ):
            yield match.span()


def find_ibans(text: str) -> Iterator[Span]:
    previous_end = 0
    for start in _IBAN_START.finditer(text):
        if start.start() < previous_end:
            continue
        matches = (pattern.match(text, start.start()) for pattern in _get_iban_patterns(start[1].upper()))
        match = next(filter(None, matches), None)
        if not match or sum(map(str.isdigit, match[0])) < _MIN_IBAN_DIGITS:
            continue
        # A country code followed by a space may be a word, as in "card no 4012...".
        if not start[2] or iban.is_valid(match[0], check_country=False):
            previous_end = match.end()
            yield match.span()


@cache
def _get_iban_patterns(country_code: str) -> list[regex.Pattern[str]]:
    """Return the pattern of the IBAN registry's entry for `country_code`, if any, then the generic one."""
    structure = numdb.get("iban").info(country_code)[0][1].get("bban")
    if not structure:
        return [_IBAN_LAYOUT]
    # The exact length separates an IBAN in any case and grouping from the words that follow it.
    fields = "".join(
        rf"(?:{_SEPARATOR}?{'[0-9]' if field_type == 'n' else '[0-9A-Za-z]'}){{{length}}}"
        for length, field_type in regex.findall(r"(\d+)!(\w)", structure)
    )
    return [regex.compile(rf".. ?\d\d{fields}(?![0-9A-Za-z])"), _IBAN_LAYOUT]


def find_ssns(text: str) -> Iterator[Span]:
    for match in _SSN.finditer(text):
        if _SSN_LAYOUT.match(text, match.start()) or _SSN_LABEL.match(text, match.start()):
            yield match.span()
