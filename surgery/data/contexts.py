"""The columns that give a row its context: `system`, `messages`, `image` and `images`."""

from typing import Any, NamedTuple

from surgery.data.formats.json_rows import decode_json_cell
from surgery.data.image_files import ImageFile, ImageLoader
from surgery.data.messages import (
    Conversation,
    add_question_turn,
    extract_question,
    parse_messages,
    prepend_user_images,
)
from surgery.data.rows import Row
from surgery.utils.errors import InputError

CONTEXT_COLUMNS = ("system", "messages", "image", "images")


class RowContext(NamedTuple):
    messages: Conversation
    image_file: ImageFile | None
    extracted_question: str


def get_list_cell(row: Row, column: str) -> list[Any]:
    """Return the list in `column`, decoding it if it is JSON text. An empty cell gives an empty list."""
    if not row.has_value(column):
        return []
    cell = row.cells[column]
    if not isinstance(cell, list | dict | bytes):
        cell = decode_json_cell(column, row.get_text(column))
    if not isinstance(cell, list):
        raise InputError(f"'{column}' must be a list")
    return cell


def parse_context(
    row: Row, messages: list[Any], image_loader: ImageLoader, *, contains_question: bool = False
) -> RowContext:
    """Parse `messages` with the other context columns of `row`.

    The columns' images fill the image parts that have no source, or else start the first user turn.
    If `contains_question`, the question is extracted from the last user turn.
    """
    image_files = _load_column_images(row, image_loader)
    iterator = iter(image_files)
    conversation = parse_messages(messages, row.get_optional_text("system"), image_loader, iterator)
    remaining = list(iterator)
    if 0 < len(remaining) < len(image_files):
        raise InputError(
            f"'images' has {len(image_files)} items, but the messages have image parts for "
            f"{len(image_files) - len(remaining)}"
        )
    question = ""
    if contains_question:
        question, conversation = extract_question(conversation)
    if len(remaining) > 1:
        return RowContext(prepend_user_images(add_question_turn(conversation), remaining), None, question)
    return RowContext(conversation, remaining[0] if remaining else None, question)


def _load_column_images(row: Row, image_loader: ImageLoader) -> list[ImageFile]:
    image_file = image_loader.load("image", row.cells.get("image"))
    sources = get_list_cell(row, "images")
    if image_file and sources:
        raise InputError("'image' and 'images' are both set: list every image in 'images'")
    image_files = [image_loader.load("images", source) for source in sources]
    if None in image_files:
        raise InputError(f"item {image_files.index(None) + 1} of 'images' is empty")
    return list(filter(None, [image_file, *image_files]))
