"""A table row, independent of its file format."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from surgery.data.plain_text import normalize_text
from surgery.utils.errors import InputError, parse_located_items, quote_value

# How pandas, R, SQL, spreadsheets and people write a missing value. Case matters: Nan and Null are names.
_MISSING_VALUES = frozenset(
    {"", "NA", "N/A", "n/a", "N/a", "n.a.", "N.A.", "#N/A", "<NA>", "NaN", "nan", "NAN", "NaT"}
    | {"NULL", "null", "(null)", "\\N", "undefined", "None", "none", "NONE", "-", "--", "–", "—", "[]", "{}"}
)
_SPREADSHEET_ERRORS = frozenset(
    {"#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#ERROR!"}
)


@dataclass(frozen=True)
class UnreadableCell:
    """A cell whose text is unknown. It is an error only in a column that is read."""

    reason: str


type Cell = str | bytes | list[Any] | dict[str, Any] | UnreadableCell


@dataclass(frozen=True)
class Row:
    location: str
    cells: dict[str, Cell]
    """By lower-case column name. Scalars are text and nulls are "". Lists, objects and bytes are kept."""

    def has_value(self, column: str) -> bool:
        cell = self.cells.get(column, "")
        return cell not in _MISSING_VALUES if isinstance(cell, str) else bool(cell)

    def get_text(self, column: str) -> str:
        """Return the text in `column`, or "" if the row has no such column."""
        return require_text(column, self.cells.get(column, ""))

    def get_optional_text(self, column: str) -> str:
        """Like `get_text`, but return "" for a missing-value marker such as `NaN`."""
        return self.get_text(column) if self.has_value(column) else ""

    def get_required_text(self, column: str) -> str:
        if not (text := self.get_text(column)):
            raise InputError(f"'{column}' is empty")
        return text


def is_missing_value(text: str) -> bool:
    return text in _MISSING_VALUES


def require_text(column: str, cell: Cell) -> str:
    if isinstance(cell, UnreadableCell):
        raise InputError(f"'{column}' cannot be read: {cell.reason}")
    if not isinstance(cell, str):
        description = {list: "a list", dict: "an object", bytes: "binary data"}[type(cell)]
        raise InputError(f"'{column}' must be text, not {description}")
    if cell in _SPREADSHEET_ERRORS:
        raise InputError(f"'{column}' is the spreadsheet error {cell}")
    return require_unicode(column, cell)


def require_unicode(column: str, text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(f"'{column}' contains an unpaired surrogate, which is not valid Unicode") from None
    return text


def convert_cell(value: object) -> Cell:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, bytes | list | dict | UnreadableCell):
        return value
    return normalize_text(str(value))


def create_row(location: str, items: Iterable[tuple[str, object]]) -> Row:
    """Build a row from (column name, value) pairs. An unnamed column is named by its position."""
    cells: dict[str, Cell] = {}
    for position, (name, value) in enumerate(items, 1):
        column = normalize_text(name).lower() or f"unnamed {position}"
        if column in cells:
            raise InputError(f"{location}: column {quote_value(column)} appears twice")
        cells[column] = convert_cell(value)
    return Row(location, cells)


def parse_rows[Parsed](rows: Iterable[Row], parse: Callable[[Row], Parsed]) -> list[Parsed]:
    return parse_located_items(((row.location, row) for row in rows), parse)
