"""Excel workbooks. Every sheet is read, and a cell whose displayed text is unknown is unreadable."""

import warnings
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from surgery.data.rows import Row, UnreadableCell, create_row
from surgery.utils.errors import InputError, quote_value, raise_input_errors

_EXCEL_DIGITS = 15
type _Grid = dict[int, list[object]]
"""The non-blank rows of a sheet, by row number."""


def read_workbook(path: Path) -> Iterator[Row]:
    workbook = _load_workbook(path, cached_values=False)
    load_results = cache(lambda: _load_workbook(path, cached_values=True))
    sheets = [sheet for sheet in workbook.worksheets if not sheet.title.startswith("_")]
    grids = {sheet: grid for sheet in sheets if (grid := _read_grid(sheet, load_results))}
    headers = {sheet: _get_header(grid) for sheet, grid in grids.items()}
    raise_input_errors(
        f"{path}: {problem} (to ignore a sheet, start its name with '_')"
        for problem in _find_sheet_problems(headers)
    )
    for sheet, grid in grids.items():
        prefix = f"{path}, sheet '{sheet.title}'" if len(grids) > 1 else path
        header_values = next(iter(grid.values()))
        for row_number, values in grid.items():
            if values != header_values:  # Pasted tables repeat the header.
                yield create_row(f"{prefix}, row {row_number}", zip(headers[sheet], values, strict=True))


def _load_workbook(path: Path, *, cached_values: bool) -> Any:
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # About styles and extensions.
            return openpyxl.load_workbook(path, data_only=cached_values)
    except Exception as error:  # openpyxl passes on the errors of zipfile, its XML parser and its own.
        raise InputError(f"{path} cannot be read as an Excel workbook: {error}") from None


def _get_header(grid: _Grid) -> list[str]:
    return [value if isinstance(value, str) else "" for value in next(iter(grid.values()))]


def _find_sheet_problems(headers: dict[Any, list[str]]) -> Iterator[str]:
    columns = {sheet: {name.strip().lower() for name in header} - {""} for sheet, header in headers.items()}
    first_sheet = next((sheet for sheet in headers if sheet.sheet_state == "visible"), None)
    for sheet in headers:
        if sheet.sheet_state != "visible":
            yield f"sheet '{sheet.title}' is hidden and not empty: unhide it"
        elif different := sorted(columns[sheet] ^ columns[first_sheet]):
            yield (
                f"sheets '{first_sheet.title}' and '{sheet.title}' have different headers "  # type: ignore[union-attr]
                f"(only one has {quote_value(different[0])}). Every sheet is read, "
                "so give them the same columns"
            )
        elif sheet._images:
            yield (
                f"sheet '{sheet.title}' contains images, which are not read: "
                "save them as files, put their paths in the 'image' column, and delete them from the sheet"
            )


def _read_grid(sheet: Any, load_results: Callable[[], Any]) -> _Grid:
    def read_cell(cell: Any) -> object:
        if cell.data_type != "f":
            return _convert_cell(cell)
        result = load_results()[sheet.title][cell.coordinate]
        # Libraries that do not calculate store no result, or 0. An empty string has the type "str".
        if result.data_type == "n" and not result.value:
            return UnreadableCell(
                f"cell {cell.coordinate} is a formula with no cached result, or 0. "
                "Recalculate and save the workbook in a spreadsheet program, or paste the values"
            )
        return _convert_cell(result)

    # `iter_rows` would create every cell up to the last styled one, which can be a million rows down.
    cells = {position: cell for position, cell in sheet._cells.items() if cell.value is not None}
    values = {position: read_cell(cell) for position, cell in cells.items()}
    column_count = max((column for _, column in values), default=0)
    row_numbers = sorted({row for (row, _), value in values.items() if str(value).strip()})
    for merged in sheet.merged_cells.ranges:  # A merged cell is displayed in each of its rows.
        if merged.min_row not in row_numbers[:1]:
            anchor = values.get((merged.min_row, merged.min_col), "")
            values |= {(row, merged.min_col): anchor for row in range(merged.min_row, merged.max_row + 1)}
    return {
        row: [values.get((row, column), "") for column in range(1, column_count + 1)] for row in row_numbers
    }


def _convert_cell(cell: Any) -> object:
    value, number_format = cell.value, cell.number_format
    if value is None or isinstance(value, str):
        return unescape(value or "")
    if isinstance(value, bool):
        return value
    is_plain = number_format.lower() in ("general", "@") or (number_format == "0" and isinstance(value, int))
    if not is_plain or not isinstance(value, int | float):
        return UnreadableCell(
            f"cell {cell.coordinate} has the number format {quote_value(number_format)}, so its stored value "
            "differs from its displayed text. Save the sheet as 'CSV UTF-8', or enter the value as text"
        )
    if abs(value) >= 10**_EXCEL_DIGITS:
        return UnreadableCell(
            f"cell {cell.coordinate} was damaged by a spreadsheet, which keeps {_EXCEL_DIGITS} digits of a "
            "number. Format the cell as text and enter the value again"
        )
    return f"{value:.{_EXCEL_DIGITS}g}"
