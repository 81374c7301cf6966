"""`parse_conversation` validates messages in transformers' chat format, and returns them as `Message`s."""

import base64
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path
from typing import Any

from surgery.data.formats.json_rows import JsonNumber, decode_json_cell
from surgery.data.image_files import ImageFile, ImageLoader
from surgery.data.in_memory import convert_value
from surgery.data.rows import require_unicode
from surgery.utils.errors import InputError, prefix_error_location, quote_value, suggest_choice

SYSTEM_ROLES = ("system", "developer")
ROLES = (*SYSTEM_ROLES, "user", "assistant", "tool")
_IMAGE_KEYS = ("image", "path", "url", "image_url", "bytes")


class Placeholder(Enum):
    QUESTION = "question"
    """The position of a `Question`'s text within its context."""


type Part = str | ImageFile | Placeholder


@dataclass(frozen=True)
class Message:
    role: str
    parts: tuple[Part, ...]
    fields_json: str = "{}"
    """The keys other than `role` and `content`, such as `tool_calls`. JSON text keeps the class hashable."""

    @property
    def fields(self) -> dict[str, Any]:
        return json.loads(self.fields_json)

    @property
    def texts(self) -> tuple[str, ...]:
        """The text parts, followed by the keys and values in `fields`."""
        return (*(part for part in self.parts if isinstance(part, str)), *_iterate_scalars(self.fields))

    @property
    def image_files(self) -> tuple[ImageFile, ...]:
        return tuple(part for part in self.parts if isinstance(part, ImageFile))


type Conversation = tuple[Message, ...]


def parse_conversation(messages: Any, system: str = "", base_directory: Path = Path()) -> Conversation:
    """Return `messages` (a list, its JSON text or None), preceded by a system message if `system` is set.

    Image paths are relative to `base_directory`. Pass the result to `Question.from_conversation`.
    """
    return parse_messages(convert_value(messages), system, ImageLoader(base_directory), iter(()))


def parse_messages(
    messages: Any, system: str, image_loader: ImageLoader, column_images: Iterator[ImageFile]
) -> Conversation:
    """Like `parse_conversation`. An image part without a source consumes the next of `column_images`."""
    if isinstance(messages, str):
        messages = decode_json_cell("messages", messages) if messages else None
    if not isinstance(messages, list | None):
        raise InputError("'messages' must be a list of objects with 'role' and 'content'")
    conversation = []
    for message_number, message in enumerate(messages or (), 1):
        with prefix_error_location(f"message {message_number}"):
            conversation.append(_parse_message(message, image_loader, column_images))
    if not system:
        return tuple(conversation)
    if any(message.role in SYSTEM_ROLES for message in conversation):
        raise InputError("'system' is set and 'messages' has a system message too: remove one of them")
    return Message("system", (require_unicode("system", system),)), *conversation


def add_question_turn(context: Conversation) -> Conversation:
    """Append a user turn for the question, unless `context` already has its placeholder."""
    if any(Placeholder.QUESTION in message.parts for message in context):
        return context
    return *context, Message("user", (Placeholder.QUESTION,))


def prepend_user_images(conversation: Conversation, image_files: Sequence[ImageFile]) -> Conversation:
    """Insert `image_files` at the start of the first user turn."""
    index = [message.role for message in conversation].index("user")
    message = replace(conversation[index], parts=(*image_files, *conversation[index].parts))
    return *conversation[:index], message, *conversation[index + 1 :]


def extract_question(conversation: Conversation) -> tuple[str, Conversation]:
    """Return the last text part of the last user turn, and `conversation` with a placeholder for it."""
    user_indices = [index for index, message in enumerate(conversation) if message.role == "user"]
    if not user_indices:
        raise InputError("the conversation has no user turn: add one, or set 'prompt'")
    if conversation[-1].role not in ("user", "tool"):
        raise InputError(
            f"the conversation's last message has the role '{conversation[-1].role}': end it with a user "
            "turn or a tool result, or put the question in 'prompt'"
        )
    index = user_indices[-1]
    parts = list(conversation[index].parts)
    texts = {part_index: part for part_index, part in enumerate(parts) if isinstance(part, str)}
    text_index = max(texts, default=len(parts))
    parts[text_index : text_index + 1] = [Placeholder.QUESTION]
    message = replace(conversation[index], parts=tuple(parts))
    if message == Message("user", (Placeholder.QUESTION,)) and index == len(conversation) - 1:
        return texts[text_index], conversation[:-1]
    return texts.get(text_index, ""), (*conversation[:index], message, *conversation[index + 1 :])


def _parse_message(message: Any, image_loader: ImageLoader, column_images: Iterator[ImageFile]) -> Message:
    if not isinstance(message, dict) or not isinstance(message.get("role"), str):
        raise InputError("expected an object with 'role' and 'content'")
    fields = _drop_nulls(message)
    role, content = fields.pop("role"), fields.pop("content", [])
    if role not in ROLES:
        raise InputError(f"unknown role {quote_value(role)}: {suggest_choice(role, ROLES)}")
    if unsupported := sorted(fields.keys() & {"image", "images", "audio", "video"}):
        raise InputError(f"the key '{unsupported[0]}' is not supported: give images as parts of 'content'")
    if not isinstance(content, str | list):
        raise InputError("'content' must be text or a list of parts")
    items = [content] if isinstance(content, str) else content
    parts = tuple(filter(None, (_parse_part(item, image_loader, column_images) for item in items)))
    if tool_calls := fields.pop("tool_calls", None):
        if role != "assistant" or not isinstance(tool_calls, list):
            raise InputError("'tool_calls' must be a list, in an assistant message")
        fields["tool_calls"] = list(map(_parse_tool_call, tool_calls))
    elif not parts and role != "tool":
        raise InputError("'content' is empty")
    return Message(
        role, parts, require_unicode("message", json.dumps(_restore_numbers(fields), ensure_ascii=False))
    )


def _parse_part(part: Any, image_loader: ImageLoader, column_images: Iterator[ImageFile]) -> str | ImageFile:
    if isinstance(part, str):
        return require_unicode("content", str(part))
    part = _drop_nulls(part) if isinstance(part, dict) else {}
    if part.get("type") == "text" and isinstance(part.get("text"), str):
        return require_unicode("content", str(part["text"]))
    if part.get("type") not in ("image", "image_url"):
        raise InputError("a content part must have 'type': 'text' with 'text', or 'type': 'image'")
    source = next((part[key] for key in _IMAGE_KEYS if part.get(key)), None)
    if isinstance(source, dict) and "url" in source:
        source = source["url"]
    if "base64" in part:
        try:
            source = base64.b64decode(part["base64"], validate=True)
        except ValueError, TypeError:
            raise InputError("'base64' is not valid Base64") from None
    if image_file := image_loader.load("image", source) or next(column_images, None):
        return image_file
    raise InputError("an image part has no 'path' or 'image', and 'images' has no item left for it")


def _parse_tool_call(tool_call: Any) -> dict[str, Any]:
    """Return `tool_call` as chat templates expect it: nested under `function`, with decoded arguments."""
    tool_call = _drop_nulls(tool_call) if isinstance(tool_call, dict) else {}
    if "function" not in tool_call:
        function = {key: tool_call.pop(key) for key in ("name", "arguments") if key in tool_call}
        tool_call |= {"type": "function", "function": function}
    function = tool_call["function"]
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise InputError("a tool call must have a 'function' with a 'name'")
    arguments = function.get("arguments") or {}
    if isinstance(arguments, str):
        arguments = decode_json_cell("arguments", arguments)
    return tool_call | {"function": function | {"arguments": arguments}}


def _drop_nulls(record: dict[str, Any]) -> dict[str, Any]:
    """Arrow gives every object in a column the same keys, and fills the absent ones with null."""
    return {key: value for key, value in record.items() if value is not None}


def _restore_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _restore_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_restore_numbers, value))
    if isinstance(value, bytes):
        raise InputError("binary data is supported only in an image part")
    return json.loads(value) if isinstance(value, JsonNumber) else convert_value(value)


def _iterate_scalars(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for item in value:
            yield from _iterate_scalars(item)
    else:
        yield str(value)
