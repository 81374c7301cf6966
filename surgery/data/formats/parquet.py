"""Parquet tables, including those that the `datasets` library writes."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from surgery.data.rows import Row, create_row
from surgery.utils.errors import InputError


def read_parquet(path: Path) -> Iterator[Row]:
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            table = file.read()
        metadata = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
        features = metadata.get("info", {}).get("features", {})
        columns = [
            _convert_column(column, features.get(name))
            for name, column in zip(table.column_names, table.columns, strict=True)
        ]
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from None
    for row_number, values in enumerate(zip(*columns, strict=True), 1):
        yield create_row(f"{path}, row {row_number}", zip(table.column_names, values, strict=True))


def _convert_column(column: pyarrow.ChunkedArray, feature: object) -> list[Any]:
    if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
        labels = dict(enumerate(feature.get("names", ())))  # The column stores indices, with -1 for none.
        return [labels.get(index) for index in column.to_pylist()]
    if pyarrow.types.is_floating(column.type):
        # pandas stores integers as floats if one is missing. Arrow formats 7123.0 as "7123".
        return [None if text == "nan" else text for text in column.cast(pyarrow.string()).to_pylist()]
    return column.to_pylist()
