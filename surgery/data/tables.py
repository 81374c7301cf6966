"""Reading a table of any supported format, and writing one as JSON Lines."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from surgery.data.formats.delimited import read_delimited
from surgery.data.formats.json_rows import read_json_array, read_json_lines
from surgery.data.in_memory import InMemoryTable, TableSource
from surgery.data.rows import Row
from surgery.utils.errors import InputError

SUFFIXES = (".jsonl", ".json", ".csv", ".tsv", ".xlsx", ".parquet")


def read_table(source: TableSource) -> list[Row]:
    """Return the non-blank rows of `source`."""
    all_rows = source.rows if isinstance(source, InMemoryTable) else _read_file(source)
    if not (rows := [row for row in all_rows if any(row.cells.values())]):
        raise InputError(f"{source} has no rows")
    return rows


def _read_file(path: Path) -> Iterator[Row]:
    """Choose the reader by suffix. openpyxl and pyarrow are slow to import, so they are imported on use."""
    if path.is_dir():
        raise InputError(f"{path} is a directory: name the table in it ({', '.join(SUFFIXES)})")
    if not path.exists():
        raise InputError(f"{path} does not exist")
    match path.suffix.lower():
        case ".jsonl":
            return read_json_lines(path)
        case ".json":
            return read_json_array(path)
        case ".csv" | ".tsv":
            return read_delimited(path)
        case ".xlsx":
            from surgery.data.formats.workbook import read_workbook

            return read_workbook(path)
        case ".parquet":
            from surgery.data.formats.parquet import read_parquet

            return read_parquet(path)
    raise InputError(f"{path}: a table's name ends in one of {', '.join(SUFFIXES)}")


def write_rows(path: Path, rows: Iterable[Mapping[str, object]]) -> None:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
