"""Finders for email addresses, IP addresses and URLs in normalised text."""

from collections.abc import Iterator
from ipaddress import IPv6Address

import regex

from surgery.sites.normalization import UNSPACED_SCRIPTS, Span

_FLAGS = regex.VERSION1 | regex.VERBOSE
_UNSPACED = rf"[[{UNSPACED_SCRIPTS}\u30fc]&&\w]"
_LETTER = rf"[[\p{{L}}\p{{M}}]--{_UNSPACED}]"
_ALPHANUMERIC = rf"[{_LETTER}0-9]"
_LABEL = rf"[{_ALPHANUMERIC}_\-]{{1,63}}+"

_OCTET = r"(?:25[0-5]|2[0-4]\d|[01]?\d?\d)"
IPV4_PATTERN = rf"(?<!\d\.?){_OCTET}(?:\.{_OCTET}){{3}}(?!\.?\d)"
_IPV4 = regex.compile(IPV4_PATTERN)
VERSION_LABEL = regex.compile(
    r"(?i)(?<=\b(?:v|ver\.?|version|release|build|firmware|section)(?: is)?:? ?|[a-z]==(?=\d+\.))"
)
"""Matches, with zero width, at the start of a number that is labelled as a version."""
_IPV6 = regex.compile(
    r"""(?:(?<![0-9A-Za-z]) | (?<=[A-Za-z])(?=2[0-9A-Fa-f]{3}:\w))
    (?:::)? [0-9A-Fa-f]{1,4}+ (?:::?[0-9A-Fa-f]{1,4}+){0,7}
    (?:(?:\.\d{1,3}){3}|::)? (?:%[0-9A-Za-z]{1,15})? (?![0-9A-Za-z])""",
    _FLAGS,
)
_SUBSCRIPT = regex.compile(r"(?<=[0-9A-Za-z_)\]]\[[\d:, ]{0,20})[\d:]+[\],]")

# The match starts at "@" and reads the local part backwards, so text without "@" costs one scan.
_EMAIL = regex.compile(
    rf"""@ (?<=(?P<local>
        [{_ALPHANUMERIC}_] (?:[{_ALPHANUMERIC}_+%&'\-] | \\(?=_) | \.(?!\.\.))* | {_UNSPACED}{{1,64}}
    )@)
    (?!\dx\.(?:png|jpe?g|webp)\b)
    (?:
        (?:{_LABEL}\.){{0,8}} {_UNSPACED}{{1,63}}\.
        (?:(?:{_LABEL}\.){{0,3}}{_LETTER}{{2,63}} | {_UNSPACED}{{2,6}})
      | (?:{_LABEL}\.){{1,8}} (?:xn--[a-z0-9\-]+ | {_LETTER}{{2,63}}\d*)
      | \[{IPV4_PATTERN}\] | {IPV4_PATTERN}
    )""",
    _FLAGS,
)

# A script without spaces continues a URL only from the start of a host label, path segment or value.
_URL_CHARACTER = rf"""(?:
    [[!-~\w]--[<>"'`()\[\]]--{_UNSPACED}] | '(?=\w) | (?<=[/=\#_+\-]|(?://|www\.)(?:{_UNSPACED}{{1,63}}\.)?){_UNSPACED}++
)"""
_URL = regex.compile(
    rf"""(?:
        (?i:(?:https?|s?ftps?|wss?)://) | (?<![0-9A-Za-z@])(?i:www)\.
      | (?<![{_ALPHANUMERIC}@./\-]) (?:[0-9A-Za-z\-]{{1,63}}+\.){{1,8}}
        (?:com|org|net|edu|gov|info|io|co|me|ly|be|uk|de|fr|es|it|nl|ru|cn|jp|kr|in|br|au|ca|ch|eu) (?=/\w)
    )
    (?P<path>(?:{_URL_CHARACTER} | \({_URL_CHARACTER}{{0,200}}+\) | \[[\w:.%]{{0,60}}+\])++)""",
    _FLAGS,
)


def find_emails(text: str) -> Iterator[Span]:
    for match in _EMAIL.finditer(text):
        start, end = match.start("local"), match.end()
        if text.startswith("_", end):  # Markdown emphasis.
            start = match.start() - len(match["local"].lstrip("_"))
        yield start, end


def find_ip_addresses(text: str) -> Iterator[Span]:
    ipv6_spans = [match.span() for match in _IPV6.finditer(text) if _is_ipv6(match)]
    yield from ipv6_spans
    ipv6_ends = {end for _, end in ipv6_spans}
    for match in _IPV4.finditer(text):
        if match.end() not in ipv6_ends and not VERSION_LABEL.match(text, match.start()):
            yield match.span()


def _is_ipv6(match: regex.Match[str]) -> bool:
    address = match[0]
    # `Face::add`, `1::2` and `items[100::2]` parse as addresses, but are source code.
    if ":" not in address or _SUBSCRIPT.match(match.string, match.start()):
        return False
    if address != "::1" and not (regex.search(r"\d", address) and regex.search(r"\w{3}", address)):
        return False
    try:
        IPv6Address(address)
    except ValueError:
        return False
    return True


def find_urls(text: str) -> Iterator[Span]:
    for match in _URL.finditer(text):
        trailing = ".,;:!?*" + "_" * text.endswith("_", 0, match.start())
        if path := match["path"].rstrip(trailing):
            yield match.start(), match.start("path") + len(path)
