"""The built-in entity kinds and their finders."""

from functools import cache
from typing import Literal

from surgery.sites.normalization import Finder, Span, normalize_text

EntityKind = Literal["email", "phone", "card", "iban", "ssn", "ip", "url"]


def find_kind(kind: EntityKind, text: str) -> list[Span]:
    """Return the sorted spans of `text` that hold a value of `kind`."""
    normalized = normalize_text(text)
    return sorted(normalized.map_spans(_load_finders()[kind](normalized.text)))


@cache
def _load_finders() -> dict[EntityKind, Finder]:
    """Import the finders on first use, so that loading a spec does not compile their patterns."""
    from surgery.sites import account_numbers, network_addresses, phone_numbers

    return {
        "email": network_addresses.find_emails,
        "phone": phone_numbers.find_phone_numbers,
        "card": account_numbers.find_cards,
        "iban": account_numbers.find_ibans,
        "ssn": account_numbers.find_ssns,
        "ip": network_addresses.find_ip_addresses,
        "url": network_addresses.find_urls,
    }
