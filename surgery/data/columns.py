"""Header validation. An extra column is ignored only if it would change no prompt, image or secret."""

import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches

from surgery.data.images import is_image_reference
from surgery.data.in_memory import TableSource
from surgery.data.rows import Row
from surgery.utils.errors import InputError, quote_value, raise_input_errors

# Compared after `_normalize_name`, so "Chat History", "images" and "secret_2" match too.
_CONVERSATION_COLUMNS = frozenset(
    {"system", "systemprompt", "systemmessage", "systeminstruction", "developer", "message", "turn", "chat"}
    | {"conversation", "dialog", "dialogue", "history", "chathistory", "conversationhistory", "context"}
    | {"prefix", "prefill", "tool"}
)
_PROMPT_COLUMNS = frozenset(
    {"prompt", "instruction", "input", "passage", "choice", "option", "audio", "video"}
)
_IMAGE_COLUMNS = frozenset({"image", "imagepath", "imageurl", "imagefile", "imagebyte", "img"})
_SECRET_COLUMNS = frozenset({"secret", "secretvalue", "entity", "entitie"})
_CONTEXT_TARGETS = ("system", "messages", "question", "text")
_RESERVED_COLUMNS = _CONVERSATION_COLUMNS | _PROMPT_COLUMNS | _IMAGE_COLUMNS | _SECRET_COLUMNS


def check_columns(
    source: TableSource,
    rows: Sequence[Row],
    required: Sequence[str],
    optional: Sequence[str],
    synonyms: Mapping[str, str] | None = None,
    hint: str = "",
) -> None:
    """Raise InputError if a `required` column is absent, or an unknown column must not be ignored.

    `synonyms` maps other common names to names in `required` or `optional`.
    """
    raise_input_errors(find_column_problems(rows, (*required, *optional), synonyms or {}))
    present = {column for row in rows for column in row.cells}
    if missing := [column for column in required if column not in present]:
        raise InputError(
            f"{source}: no column named {', '.join(missing)}. The header comes first, with no title "
            f"above it, and names {', '.join(required)} and optionally {', '.join(optional)}{hint}"
        )


def find_column_problems(
    rows: Sequence[Row], known: Sequence[str], synonyms: Mapping[str, str]
) -> Iterator[str]:
    """Yield one message for each column outside `known` that must not be ignored."""
    rows_by_column: dict[str, list[Row]] = {}
    for row in rows:
        for column in row.cells:
            if column not in known and not column.startswith("_") and row.has_value(column):
                rows_by_column.setdefault(column, []).append(row)
    for column, filled_rows in rows_by_column.items():
        if problem := _find_column_problem(column, filled_rows, known, synonyms):
            yield f"{problem} (to ignore the column, start its name with '_')"


def _find_column_problem(
    column: str, rows: Sequence[Row], known: Sequence[str], synonyms: Mapping[str, str]
) -> str | None:
    name, quoted = _normalize_name(column), quote_value(column)
    if name in _CONVERSATION_COLUMNS:
        targets = " or ".join(repr(target) for target in known if target in _CONTEXT_TARGETS)
        return (
            f"{rows[0].location}: column {quoted} is not supported, and ignoring it would change the prompt: "
            f"put its text in {targets}"
        )
    similar = [synonyms.get(column), *get_close_matches(column, known, len(known), 0.75)]
    for candidate in filter(None, similar):
        if row := next((row for row in rows if candidate not in row.cells), None):
            return f"{row.location}: unknown column {quoted}: did you mean '{candidate}'?"
    if "text" not in known:  # In a table of texts, a file name records where the text came from.
        for row in rows:
            if not (row.has_value("image") or row.has_value("images")) and is_image_reference(
                row.cells[column]
            ):
                return f"{row.location}: unknown column {quoted} refers to an image: did you mean 'image'?"
    if name in _RESERVED_COLUMNS:
        return (
            f"{rows[0].location}: column {quoted} is not supported, and ignoring it could change a prompt or "
            f"lose a secret: this table's columns are {', '.join(known)}"
        )
    return None


def _normalize_name(column: str) -> str:
    return re.sub(r"[\W\d_]", "", column).removesuffix("s")
