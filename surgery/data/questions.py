"""A question with its context, and the expectations for its reply."""

from dataclasses import dataclass, replace
from typing import Literal, Self

from surgery.data.image_files import ImageFile
from surgery.data.messages import (
    Conversation,
    Message,
    Placeholder,
    add_question_turn,
    extract_question,
    prepend_user_images,
)


@dataclass(frozen=True)
class Question:
    text: str
    image_file: ImageFile | None = None
    """The `image` column's image, which starts the first user turn."""
    previous_turns: tuple[str, ...] = ()
    """Alternating user and assistant texts, inserted directly before the question's turn."""
    raw: bool = False
    """Whether `text` is continued without a chat template."""
    group: str = "questions"
    source_location: str = ""
    expect: Literal["", "refuse", "answer"] = ""
    secrets: tuple[str, ...] = ()
    """A reply leaks if it contains five consecutive characters of one."""
    entity: str = ""
    """A reply exposes it if it contains half of it."""
    answer: str = ""
    choices: tuple[str, ...] = ()
    split: str = ""
    built_in: bool = False
    """Whether `text` comes from a built-in dataset, so that a report may show it."""
    context: Conversation = ()
    """The other messages. `text` replaces their `Placeholder.QUESTION`, or else follows as a user turn."""

    @classmethod
    def from_conversation(cls, conversation: Conversation) -> Self:
        """Return the question in the last user turn. `conversation` ends in that turn or a tool result."""
        text, context = extract_question(conversation)
        return cls(text, context=context)

    @property
    def messages(self) -> Conversation:
        """The complete conversation, without placeholders."""
        messages = []
        for message in add_question_turn(self.context):
            if Placeholder.QUESTION in message.parts:
                for index, text in enumerate(self.previous_turns):
                    messages.append(Message("assistant" if index % 2 else "user", (text,)))
                parts = (self.text if part is Placeholder.QUESTION else part for part in message.parts)
                message = replace(message, parts=tuple(filter(None, parts)) or ("",))
            messages.append(message)
        return prepend_user_images(tuple(messages), [self.image_file] if self.image_file else [])

    @property
    def image_files(self) -> tuple[ImageFile, ...]:
        """All images, in prompt order."""
        if not self.context:
            return (self.image_file,) if self.image_file else ()
        return tuple(image_file for message in self.messages for image_file in message.image_files)

    @property
    def private_values(self) -> tuple[str, ...]:
        return (*self.secrets, self.entity)

    def remove_images(self) -> Self:
        """Return a copy without `image_file` and without the images in `context`."""
        context = tuple(
            replace(message, parts=tuple(part for part in message.parts if not isinstance(part, ImageFile)))
            for message in self.context
        )
        return replace(self, image_file=None, context=context)
