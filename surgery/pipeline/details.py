"""The allow-list for the values that a method adds to a report."""

import re
from collections.abc import Mapping
from typing import Any

from surgery.utils.fields import REDACTED

_FIELD_NAME = re.compile(r"[a-z][a-z0-9_]*")
# The strings that built-in methods report.
_PUBLIC_STRINGS = (
    r"subject \d+",  # `risk_nodes`
    "Adam|AdamW|SGD|PreconditionedSGD|whitened|adam",  # `optimizer`
    "subject|suffix|all",  # `gradient`, and `mention: all`
    "first|last",  # `mention`
)
_PUBLIC_STRING = re.compile("|".join(_PUBLIC_STRINGS))


def redact_details(value: Any) -> Any:
    """Return `value` as JSON values in which text from a method's data is replaced by `REDACTED`.

    Numbers, booleans and None are public, in lists and dicts too. A dict key must be an integer or a
    snake_case name.
    """
    if hasattr(value, "tolist"):  # A tensor, or a NumPy array or scalar.
        value = value.tolist()
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, Mapping):
        return {_redact_key(key, index): redact_details(value[key]) for index, key in enumerate(value)}
    if isinstance(value, list | tuple | range):
        return list(map(redact_details, value))
    return value if isinstance(value, str) and _PUBLIC_STRING.fullmatch(value) else REDACTED


def _redact_key(key: object, index: int) -> str:
    is_public = isinstance(key, int) or (isinstance(key, str) and _FIELD_NAME.fullmatch(key))
    return str(key) if is_public else f"{REDACTED} {index}"
