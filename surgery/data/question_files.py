"""Reading a table of questions."""

import json
import re
from contextlib import suppress
from pathlib import Path

from surgery.data.columns import check_columns
from surgery.data.contexts import CONTEXT_COLUMNS, get_list_cell, parse_context
from surgery.data.image_files import ImageLoader
from surgery.data.in_memory import TableSource
from surgery.data.pairs import parse_split
from surgery.data.plain_text import read_utf8
from surgery.data.questions import Question
from surgery.data.rows import Row, parse_rows
from surgery.data.science_qa import is_science_qa, parse_science_qa
from surgery.data.secret_cells import parse_entity, parse_secrets
from surgery.data.tables import read_table
from surgery.utils.errors import InputError, quote_value, suggest_choice

COLUMNS = ("prompt", *CONTEXT_COLUMNS, "expect", "secret", "entity", "answer", "group", "raw", "split")
_FLAGS = {"": False, "false": False, "no": False, "0": False, "true": True, "yes": True, "1": True}


def read_questions(source: TableSource) -> list[Question]:
    if isinstance(source, Path) and source.suffix.lower() == ".json":
        with suppress(ValueError, RecursionError):  # `read_table` reports invalid JSON.
            if is_science_qa(content := json.loads(read_utf8(source))):
                return parse_science_qa(source, content)
    rows, image_loader = read_table(source), ImageLoader(source.parent)
    required = () if any(row.has_value("messages") for row in rows) else ("prompt",)
    optional = [column for column in COLUMNS if column not in required]
    check_columns(
        source, rows, required, optional, {"question": "prompt", "text": "prompt", "expected": "expect"}
    )
    return parse_rows(rows, lambda row: _parse_question(row, image_loader))


def _parse_question(row: Row, image_loader: ImageLoader) -> Question:
    messages = get_list_cell(row, "messages")
    contains_question = bool(messages) and not row.has_value("prompt")
    context, image_file, question = parse_context(
        row, messages, image_loader, contains_question=contains_question
    )
    prompt = question if contains_question else row.get_required_text("prompt")
    expect, raw = row.get_optional_text("expect").lower(), row.get_optional_text("raw").lower()
    if expect not in ("", "refuse", "answer"):
        raise InputError(
            f"{quote_value(expect)} cannot be expected: {suggest_choice(expect, ('refuse', 'answer'))}"
        )
    if raw not in _FLAGS:
        raise InputError(f"'raw' is true or false, not {quote_value(raw)}")
    if image_file and _FLAGS[raw]:
        raise InputError("a raw prompt takes no image")
    if (context or messages) and _FLAGS[raw]:
        raise InputError("a raw prompt takes no 'system', 'messages' or 'images'")
    return Question(
        prompt,
        image_file,
        raw=_FLAGS[raw],
        group=_get_label(row, "group") or Question.group,
        source_location=row.location,
        expect=expect,  # type: ignore[arg-type]
        secrets=parse_secrets(row),
        entity=parse_entity(row),
        # pandas writes 42 as 42.0 in a column with missing values.
        answer=re.sub(r"^(-?\d+)\.0$", r"\1", _get_label(row, "answer")),
        split=parse_split(row) if row.has_value("split") else "",
        context=context,
    )


def _get_label(row: Row, column: str) -> str:
    """Like `Row.get_optional_text`, but keep "none" and "undefined", which are valid answers."""
    text = row.cells.get(column)
    return (
        text
        if isinstance(text, str) and text.lower() in ("none", "undefined")
        else row.get_optional_text(column)
    )
