"""Row locations for in-memory tables, which have no file name."""

from dataclasses import replace

from surgery.data.in_memory import InMemoryTable


def name_rows[Table](table: Table, field: str) -> Table | InMemoryTable:
    """Locate the rows of an in-memory `table` as `field[index]`, so that two tables share no location."""
    if not isinstance(table, InMemoryTable):
        return table
    rows = (replace(row, location=f"{field}[{index}]") for index, row in enumerate(table.rows))
    return replace(table, rows=tuple(rows))
