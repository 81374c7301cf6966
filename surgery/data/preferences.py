"""Converting TRL's preference rows (`prompt`, `chosen`, `rejected`) to contrast rows."""

import re
from typing import Any

from surgery.data.contexts import get_list_cell
from surgery.data.plain_text import normalize_text
from surgery.data.rows import Cell, Row
from surgery.sites.subjects import get_common_prefix_length
from surgery.utils.errors import InputError

PREFERENCE_COLUMNS = ("chosen", "rejected")
_MESSAGES_AS_JSON = re.compile(r'\[\s*\{\s*"(?:role|content)"\s*:')


def convert_preference_row(row: Row) -> Row:
    """Return `row` with text in `prompt`, `positive` and `negative`, and its conversation in `messages`."""
    chosen, rejected = (_get_text_or_messages(row, column) for column in PREFERENCE_COLUMNS)
    prompt = _get_text_or_messages(row, "prompt") if row.has_value("prompt") else ""
    messages = get_list_cell(row, "messages")
    if messages == chosen:  # Some datasets repeat `chosen` for supervised training.
        messages = []
    implicit_messages: list[Any] = []
    if isinstance(chosen, list) and isinstance(rejected, list):
        implicit_messages = chosen[:-1]
        if implicit_messages != rejected[:-1]:
            raise InputError("'chosen' and 'rejected' must differ only in their last message")
        chosen, rejected = _get_reply_text("chosen", chosen[-1]), _get_reply_text("rejected", rejected[-1])
    elif isinstance(chosen, list) or isinstance(rejected, list):
        raise InputError("'chosen' and 'rejected' must both be text, or both be lists of messages")
    elif not prompt and not messages and chosen != rejected:
        prompt, chosen, rejected = _split_implicit_prompt(chosen, rejected)

    if isinstance(prompt, list):
        is_repeated = implicit_messages[: len(prompt)] == prompt
        prompt, messages = "", messages if is_repeated else [*messages, *prompt]
    elif prompt and (user_texts := _get_user_texts(implicit_messages)):
        if prompt not in user_texts:
            raise InputError("'prompt' is not one of the user turns in 'chosen' and 'rejected'")
        prompt = ""
    cells: dict[str, Cell] = {"prompt": prompt, "positive": chosen, "negative": rejected}
    return Row(row.location, row.cells | cells | {"messages": [*messages, *implicit_messages]})


def _get_text_or_messages(row: Row, column: str) -> str | list[Any]:
    cell = row.cells.get(column)
    if cell and (isinstance(cell, list) or (isinstance(cell, str) and _MESSAGES_AS_JSON.match(cell))):
        return get_list_cell(row, column)
    return row.get_required_text(column)


def _split_implicit_prompt(chosen: str, rejected: str) -> tuple[str, str, str]:
    """Return the common prefix in whole words, and the remainders of `chosen` and `rejected`."""
    prefix = re.match(r".*\s|", chosen[: get_common_prefix_length(chosen, rejected)], re.DOTALL)
    assert prefix is not None
    return prefix[0].strip(), chosen[prefix.end() :], rejected[prefix.end() :]


def _get_texts(message: Any) -> list[Any]:
    """Return one item for each content part of `message`: its text, or None if it has no text."""
    content = message.get("content")
    parts = content if isinstance(content, list) else [content]
    return [part.get("text") if isinstance(part, dict) else part for part in parts]


def _get_user_texts(messages: list[Any]) -> list[str]:
    return [
        normalize_text(text)
        for message in messages
        if isinstance(message, dict) and message.get("role") == "user"
        for text in _get_texts(message)
        if isinstance(text, str)
    ]


def _get_reply_text(column: str, message: Any) -> str:
    if isinstance(message, dict) and message.get("role") == "assistant" and not message.get("tool_calls"):
        texts = _get_texts(message)
        if all(isinstance(text, str) for text in texts) and (reply := normalize_text("\n".join(texts))):
            return reply
    raise InputError(f"the last message of '{column}' must be an assistant message that contains only text")
