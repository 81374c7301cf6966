"""JSON and JSON Lines tables."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from surgery.data.plain_text import read_utf8
from surgery.data.rows import Row, create_row
from surgery.utils.errors import InputError, quote_value


def read_json_lines(path: Path) -> Iterator[Row]:
    for line_number, line in enumerate(read_utf8(path).split("\n"), 1):
        if line.strip():
            yield _convert_record(f"{path}, line {line_number}", _parse_document(path, line, line_number))


def read_json_array(path: Path) -> Iterator[Row]:
    records = _parse_document(path, read_utf8(path))
    if not isinstance(records, list):
        raise InputError(f"{path}: expected a list of rows")
    for row_number, record in enumerate(records, 1):
        yield _convert_record(f"{path}, row {row_number}", record)


def _build_object(items: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(result := dict(items)) < len(items):
        [(key, _)] = Counter(key for key, _ in items).most_common(1)
        raise ValueError(f"key {quote_value(key)} appears twice")
    return result


class JsonNumber(str):
    """A number as it is written, so that a long one is not rounded."""


# Python writes a missing value as NaN.
DECODER = json.JSONDecoder(
    parse_int=JsonNumber,
    parse_float=JsonNumber,
    parse_constant=lambda name: None if name == "NaN" else name,
    object_pairs_hook=_build_object,
)


def decode_json_cell(column: str, text: str) -> Any:
    try:
        return DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"'{column}' is not valid JSON: {error}") from None


def _parse_document(path: Path, text: str, line_number: int | None = None) -> Any:
    location = f"{path}, line {line_number}" if line_number else path
    try:
        return DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {line_number or error.lineno}: invalid JSON: {error.msg}") from None
    except ValueError as error:
        raise InputError(f"{location}: {error}") from None
    except RecursionError:
        raise InputError(f"{location}: the JSON is nested too deeply") from None


def _convert_record(location: str, record: object) -> Row:
    if not isinstance(record, dict):
        raise InputError(f"{location}: expected an object with one key for each column")
    return create_row(location, record.items())
