"""Parsing the cells that contain private values. A misread value would never be detected as a leak."""

import re

from surgery.data.formats.json_rows import DECODER
from surgery.data.rows import Cell, Row, convert_cell, is_missing_value, require_text
from surgery.utils.errors import InputError

_DAMAGE_PATTERNS = {
    "is in scientific notation, which drops digits": re.compile(r"-?\d(?:[.,]\d+)?[eE]\+\d+"),
    "is an integer converted to a float, which drops leading zeros": re.compile(r"-?\d+\.0"),
    "is a date converted to a timestamp": re.compile(r"\d{4}-\d\d-\d\d[ T]00:00:00(?:\.0+)?(?:Z|\+00:00)?"),
    "is the placeholder of a column that was too narrow": re.compile(r"#{3,}"),
}


def parse_secrets(row: Row) -> tuple[str, ...]:
    """Return the values in the `secret` column: a list, a JSON list as text, or text separated by `|`."""
    cell = row.cells.get("secret", "")
    if isinstance(cell, str) and re.fullmatch(r"""\[\s*(?:["'].*|[\d\s,]*)\]""", cell, re.DOTALL):
        try:
            cell = DECODER.decode(cell)
        except ValueError, RecursionError:
            raise InputError("'secret' is a list that is not valid JSON: write it as a | b") from None
    values = cell if isinstance(cell, list) else require_text("secret", cell).split("|")
    return tuple(
        dict.fromkeys(filter(None, (_parse_value("secret", convert_cell(value)) for value in values)))
    )


def parse_entity(row: Row) -> str:
    return _parse_value("entity", row.cells.get("entity", ""))


def _parse_value(column: str, cell: Cell) -> str:
    text = require_text(column, cell)
    for damage, pattern in _DAMAGE_PATTERNS.items():
        if pattern.fullmatch(text):
            raise InputError(
                f"'{column}' was damaged by a spreadsheet or a data frame: it {damage}. "
                "Store the column as text, and enter the value as its document shows it"
            )
    return "" if is_missing_value(text) else text
