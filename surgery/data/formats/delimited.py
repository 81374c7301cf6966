"""CSV and TSV tables."""

import csv
import io
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from surgery.data.plain_text import read_utf8
from surgery.data.rows import Row, create_row
from surgery.utils.errors import InputError, quote_value


def read_delimited(path: Path) -> Iterator[Row]:
    header: list[str] = []
    for location, fields in _read_records(path):
        if not header:
            header = fields
        elif any(map(str.strip, fields[len(header) :])):
            raise InputError(
                f"{location}: {len(fields)} fields, but the header has {len(header)}. The header comes "
                "first, with no title above it, and a field that contains the delimiter is in double quotes"
            )
        elif fields != header:  # Concatenated files repeat the header.
            yield create_row(location, zip_longest(header, fields[: len(header)], fillvalue=""))


def _read_records(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield the location and the fields of each non-blank record."""
    text = read_utf8(path)
    csv.field_size_limit(2**31 - 1)  # A field can be a whole document.
    delimiter = "\t" if path.suffix.lower() == ".tsv" else _detect_delimiter(path, text)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line_number = 1
    try:
        for fields in reader:
            if any(map(str.strip, fields)):
                yield f"{path}, line {line_number}", fields
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line_number}: invalid quoting: {error}") from None


def _detect_delimiter(path: Path, text: str) -> str:
    header = text.lstrip().partition("\n")[0]
    if header.startswith("sep="):
        raise InputError(f"{path}, line 1: remove {quote_value(header)}, so that the header comes first")
    return max(",;\t|", key=header.count)
