"""A finder for the phone numbers of any country in normalised text.

Most digit sequences are possible in some country's numbering plan, and mistyped ones are valid in none.
A national number is therefore recognised by its layout and by nearby labels.
"""

from collections.abc import Iterator

import phonenumbers
import regex
from phonenumbers import UNKNOWN_REGION

from surgery.sites.account_numbers import COMPACT_DATE_PATTERN, CURRENCY_PATTERN, find_ibans
from surgery.sites.network_addresses import IPV4_PATTERN, VERSION_LABEL
from surgery.sites.normalization import Span, mask_spans

_MIN_DIGITS = 7
_MAX_DIGITS = 16  # E.164 allows 15, and a trunk prefix may be written as well.

# Dates, times, amounts and other numbers, which are masked before the search.
_DAY, _MONTH, _YEAR = r"(?:0?[1-9]|[12]\d|3[01])", r"(?:0?[1-9]|1[0-2])", r"(?:1[6-9]|2[01])\d\d"
_DAY_AND_MONTH = rf"(?:{_DAY}[-./][ ]?{_MONTH}|{_MONTH}[-./]{_DAY})"
_DATE = rf"(?:{_YEAR}[-./][ ]?{_MONTH}[-./][ ]?{_DAY}|{_DAY_AND_MONTH}[-./][ ]?{_YEAR})"
_AMOUNT = r"(?:[1-9]\d{0,2}(?:[ .,']\d{3}){1,6}|[1-9]\d{0,18})(?:[.,]\d\d?)?"
_OTHER_NUMBER = regex.compile(
    rf"""(?=\d) (?<!\d|\+) (?:
        (?<={CURRENCY_PATTERN}[ ]?) {_AMOUNT} (?:[ ]?-[ ]?{_AMOUNT})? (?![-.]?\d)
      | (?<!\d[-./ ]) {_AMOUNT} (?:[ ]?-[ ]?{_AMOUNT})? (?=[ ]?(?:{CURRENCY_PATTERN}(?![ ]?\d)|%|円|元|원))
      | \d\d?:\d\d (?::\d\d(?:[.,]\d+)?)? (?:[ ]?[-+]\d\d:?\d\d)? (?!\d)
      | (?<!\d[-./]) (?:
            {_DATE} (?:-{_DATE})?
          | (?<![\d)][ ]) {_DAY_AND_MONTH} (?:[-./]\d\d | -{_DAY_AND_MONTH}[./]{_YEAR})
          | (?<![\d)][ ]) [0-2]?\d\.[0-5]\d [ ]?-[ ]? [0-2]?\d\.[0-5]\d
          | (?<![\d)][ ]) {IPV4_PATTERN}
          | [1-9]\d{{0,2}} (?:,\d{{3}})++ (?:\.\d+)?
          | (?!0\d|\d{{3,4}}\.\d{{4}}(?!\d)) \d++\.\d++              # A decimal fraction.
          | \d{{4}} (?:[ -]\d{{4}}){{3}} | [3-6]\d{{3}}[ -]\d{{6}}[ -]\d{{4,5}}  # A card number.
          | 97[89] (?:-?\d){{10}}                                     # An ISBN.
        ) (?![-./]?\d)
    )""",
    regex.VERBOSE,
)

_SEPARATOR = r"(?: ?[-/] ?|\.| {1,2})"
_GROUPS = (
    rf"(?:\(\d{{1,6}}\){_SEPARATOR}?)?\d++(?:{_SEPARATOR}?\(\d{{1,6}}\){_SEPARATOR}?\d++|{_SEPARATOR}\d++)"
)
_INTERNATIONAL = regex.compile(rf"(?<!\d)(?:\(\+\d{{1,4}}\){_SEPARATOR}?|\+ ?){_GROUPS}{{0,8}}")
_NORTH_AMERICAN = regex.compile(
    r"(?<!\d[-.]?|\+)(?:(?:00\d{1,3}|[018])[-. ]?)?(?:\(\d{3}\)[- ]?|\d{3}[-. ])\d{3}[-.]\d{4}(?![-.]?\d)"
)
_NATIONAL = regex.compile(rf"{_GROUPS}*+")
# Splits a run of digit groups that is too long for one number.
_RUN_PART = regex.compile(r"(?<![^ /])(?:[0(][^/]{9,16}?(?= [0(]| ?/|$)|[^ /]{9,}+|\d{3} \d{3} \d{4}(?!\d))")
_EXTENSION = regex.compile(
    r"(?i)[,;]? ?(?:x|#|(?:ext|extn|extension|poste|ramal|durchwahl|доб|内線|转|分机)[.:=]? ?)\d{1,6}(?!\d)"
)
_IDENTIFIER_PREFIX = regex.compile(r"(?<=[A-Za-z]|\d[A-Za-z]{1,4}-|[A-Z]-|\b[a-f\d]{4,8}-)\d")
_IDENTIFIER_SUFFIX = regex.compile(r"[A-Za-z]")

_PHONE_WORD = (
    r"(?:(?<![a-z])(?:t[eé]l|tlf|ph|mob|cell|fax|call(?:s|ed|ing)?|dial|ring|text|sms|whatsapp|contact|reach"
    r"|landline|hotline|messages?|(?:my|his|her|your|their|our) number|handy|portable"
    r"|m[oó]vil|celular)(?![a-z])"
    r"|phone|mobil|t[eé]l[eé][fp][oh]|puhelin|тел|τηλ"
    r"|电话|電話|手机|手機|携帯|전화|هاتف|تلفن|טלפון|फ़?ोन|โทร)"
)
_PHONE_LABEL_BEFORE = regex.compile(rf"(?i)(?<={_PHONE_WORD}(?:(?![.!?] (?-i:[A-Z][a-z]+) )\D){{0,30}})")
_PHONE_LABEL_AFTER = regex.compile(r"(?i)[ (-]{1,2}(?:office|home|work|fax|mobile|cell|phone)\b(?! ?[a-z:])")
_OTHER_LABEL = regex.compile(
    r"(?i)(?<=(?<![a-z])(?:order|invoice|account|card|cc|licen[cs]e|passport|serial|tracking|id|isbn|ssn"
    r"|social security|zip|postcode|pages|pp|timestamp|population)(?: (?:number|no|code))?"
    r"(?: is| of)?[ .:#-]{0,3})"
)

# Rejected even after a phone label: years, dates, round amounts and lists of single digits.
_NOT_A_PHONE_NUMBER = regex.compile(
    rf"""{_YEAR}(?:[-/ ]{{1,3}}{_YEAR})+ | {COMPACT_DATE_PATTERN}(?:[- ]?\d{{4}}(?:\d\d)?)?
    | (?:{_DAY}[ ]{_MONTH}|{_MONTH}[ ]{_DAY})[ ]{_YEAR} | {_YEAR}[ ]{_MONTH}[ ]{_DAY}
    | [1-9]\d{{0,2}}(?:[ .]?000){{2,}} | (?:\d+\D+)?(?:\d\D+){{3}}.*""",
    regex.VERBOSE,
)
# These need a phone label, since amounts, ranges, postcodes, house numbers, versions and SSNs share them.
_AMBIGUOUS_LAYOUT = regex.compile(
    r"""[1-9]\d{0,2}(?:\.\d{3})+ | [1-9]\d?(?:[ ]\d{3})+ | [1-9]\d*(?:[ ]\d{3})*[ ]000
    | [1-9]\d*0[ ]?-[ ]?\d+00 | (?:[1-9]\d*0\D+){2,}\d+0 | [1-9]\d*(?:[ ][-/][ ]|[./])\d+
    | \d{5}-\d{3,4} | [1-9]\d{3}-\d{1,3} | [1-9]\d{0,4}[ ]\d{1,5}(?<!\d{5}[ ]\d{5})
    | \d{3,5}[ ]\d{3,4}(?<!\d{4}[ ]\d{4})
    | [1-9]\d?(?:\.\d+){2,3} | \d{3}([- ])\d\d\1\d{4} | [1-9]\d{3}(?:[- ]\d{4}){2}.* | (?:19|20)\d\d-\d+
    | [1-9]\d?(?:[ ]\d\d?){4,} | [1-9]\d*\.\d(?:\.\d+)+""",
    regex.VERBOSE,
)
# Without separators: a trunk prefix, ten digits as in North America and India, or a Chinese mobile number.
_UNSEPARATED = regex.compile(r"0[1-9]\d{7,10}|00[1-9]\d{7,13}|1?[2-9]\d{9}(?<!0000)")


def find_phone_numbers(text: str) -> Iterator[Span]:
    masked = mask_spans(text, [*find_ibans(text), *(match.span() for match in _OTHER_NUMBER.finditer(text))])
    # From the most distinctive layout to the least, so that adjacent numbers are not merged.
    for finder in (_find_international, _find_north_american, _find_national):
        spans = [(start, _skip_extension(text, end)) for start, end in finder(masked, text)]
        yield from spans
        masked = mask_spans(masked, spans)


def _find_international(masked: str, text: str) -> Iterator[Span]:
    for match in _INTERNATIONAL.finditer(masked):
        prefixes = [match[0][: group.end()] for group in regex.finditer(r"\d(?= |/|$)", match[0])]
        prefixes = [prefix for prefix in prefixes if _MIN_DIGITS <= _count_digits(prefix) <= _MAX_DIGITS]
        if not prefixes or regex.fullmatch(
            r"\+ ?(?:\d+\.\d{1,7}|\d{1,3}(?:[ .]?000)+)|\+ \d{7,9}", prefixes[-1]
        ):
            continue
        number = prefixes[-1]
        if len(prefixes) > 1 and not phonenumbers.is_possible_number_string(number, UNKNOWN_REGION):
            number = next(filter(_is_valid_number, reversed(prefixes)), number)
        yield match.start(), match.start() + len(number)


def _find_north_american(masked: str, text: str) -> Iterator[Span]:
    return (match.span() for match in _NORTH_AMERICAN.finditer(masked))


def _find_national(masked: str, text: str) -> Iterator[Span]:
    for run in _NATIONAL.finditer(masked):
        spans = [run.span()]
        if _count_digits(run[0]) > _MAX_DIGITS:
            spans = [
                (run.start() + part.start(), run.start() + part.end()) for part in _RUN_PART.finditer(run[0])
            ]
        yield from (span for span in spans if _is_national_number(text, *span))


def _is_national_number(text: str, start: int, end: int) -> bool:
    number = text[start:end]
    digit_count = _count_digits(number)
    max_digits = _MAX_DIGITS if number.startswith("0") else 13
    if not _MIN_DIGITS <= digit_count <= max_digits or _NOT_A_PHONE_NUMBER.fullmatch(number):
        return False
    if _OTHER_LABEL.match(text, start) or VERSION_LABEL.match(text, start):
        return False
    end = _skip_extension(text, end)
    if _PHONE_LABEL_BEFORE.match(text, start) or _PHONE_LABEL_AFTER.match(text, end):
        return True
    if _IDENTIFIER_PREFIX.match(text, start) or _IDENTIFIER_SUFFIX.match(text, end):
        return False
    if number.isdigit():
        return bool(_UNSEPARATED.fullmatch(number)) or (digit_count > 10 and _is_valid_number(f"+{number}"))
    return not _AMBIGUOUS_LAYOUT.fullmatch(number)


def _is_valid_number(international_number: str) -> bool:
    try:
        return phonenumbers.is_valid_number(phonenumbers.parse(international_number))
    except phonenumbers.NumberParseException:
        return False


def _skip_extension(text: str, end: int) -> int:
    """Return the end of the extension that starts at index `end`, or `end` if there is none."""
    match = _EXTENSION.match(text, end)
    return match.end() if match else end


def _count_digits(number: str) -> int:
    return sum(map(str.isdigit, number))
