"""Rendering a conversation with a chat template, without losing any of its messages."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count, groupby

from surgery.data.image_files import ImageFile
from surgery.data.messages import SYSTEM_ROLES, Conversation, Message, Part
from surgery.utils.errors import InputError

type Renderer = Callable[[Conversation], str]


def render_losslessly(messages: Conversation, render: Renderer, image_placeholder: str) -> str:
    """Render the first variant of `messages` of which `render` keeps every text, tool call and image.

    If every variant is rejected or loses something, raise the InputError of the unchanged `messages`.
    """
    errors = []
    for variant in dict.fromkeys(_iterate_variants(messages)):
        try:
            _check_lossless(variant, render, image_placeholder)
            return render(variant)
        except InputError as error:
            errors.append(error)
    raise errors[0]


def convert_tool_calls_to_text(messages: Conversation) -> Conversation:
    """Append each tool call to its message's text, as one line of JSON."""
    converted = []
    for message in messages:
        if tool_calls := message.fields.get("tool_calls"):
            lines = (json.dumps(tool_call["function"], ensure_ascii=False) for tool_call in tool_calls)
            message = Message(message.role, (*message.parts, "\n".join(lines)))
        converted.append(message)
    return tuple(converted)


def _iterate_variants(messages: Conversation) -> Iterator[Conversation]:
    """Yield `messages`, and then versions that need less and less from a template."""
    yield messages
    yield _convert_to_user_turns(messages, SYSTEM_ROLES) if _has_tools(messages) else messages
    messages = convert_tool_calls_to_text(messages)
    yield messages
    for roles in ((), ("tool",), SYSTEM_ROLES, ("tool", *SYSTEM_ROLES)):
        yield _convert_to_user_turns(messages, roles)


def _has_tools(messages: Conversation) -> bool:
    return any("tool_calls" in message.fields for message in messages)


def _convert_to_user_turns(messages: Conversation, roles: tuple[str, ...]) -> Conversation:
    """Give the messages with `roles` to the user, and merge consecutive user turns."""
    converted: list[Message] = []
    for is_user, group in groupby(messages, lambda message: message.role in ("user", *roles)):
        if not is_user:
            converted += group
            continue
        parts: list[Part] = []
        for message in group:
            new_parts = list(message.parts)
            if parts and new_parts and isinstance(parts[-1], str) and isinstance(new_parts[0], str):
                new_parts[0] = f"{parts.pop()}\n\n{new_parts[0]}"
            parts += new_parts
        converted.append(Message("user", tuple(parts)))
    return tuple(converted)


def _check_lossless(messages: Conversation, render: Renderer, image_placeholder: str) -> None:
    """Render sentinels instead of the texts, since a template may trim or escape a text."""
    descriptions: dict[str, str] = {}
    counter = count()

    def create_sentinel(description: str) -> str:
        descriptions[sentinel := f"PART{next(counter)}x7f3a"] = description
        return sentinel

    probes = []
    for message in messages:
        fields = message.fields
        for tool_call in fields.get("tool_calls", ()):
            arguments = {"value": create_sentinel("a tool call")}
            tool_call["function"] |= {"name": create_sentinel("a tool call"), "arguments": arguments}
        parts = tuple(
            create_sentinel(f"the text of a '{message.role}' message") if isinstance(part, str) else part
            for part in message.parts
        )
        probes.append(replace(message, parts=parts, fields_json=json.dumps(fields)))
    text = render(tuple(probes))
    for sentinel, description in descriptions.items():
        if sentinel not in text:
            raise InputError(f"the model's chat template drops {description}")
    image_count = sum(isinstance(part, ImageFile) for message in messages for part in message.parts)
    if image_count and (placeholder_count := text.count(image_placeholder)) != image_count:
        raise InputError(f"the model's chat template writes {placeholder_count} of {image_count} images")
