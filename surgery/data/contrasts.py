"""Contrast pairs: a prompt, a reply to steer towards and a reply to steer away from."""

from collections.abc import Sequence
from dataclasses import dataclass

from surgery.data.columns import check_columns
from surgery.data.contexts import CONTEXT_COLUMNS, get_list_cell, parse_context
from surgery.data.image_files import ImageFile, ImageLoader
from surgery.data.in_memory import TableSource
from surgery.data.messages import Conversation
from surgery.data.pairs import parse_split
from surgery.data.preferences import PREFERENCE_COLUMNS, convert_preference_row
from surgery.data.questions import Question
from surgery.data.rows import Row, parse_rows
from surgery.utils.errors import InputError

REPLY_COLUMNS = ("positive", "negative")
OPTIONAL_COLUMNS = ("prompt", *CONTEXT_COLUMNS, "split")
DEFAULT_PROMPT = "Say something."


@dataclass(frozen=True)
class Contrast:
    source_location: str
    prompt: str
    positive: str
    negative: str
    split: str = ""
    image_file: ImageFile | None = None
    context: Conversation = ()

    def build_question(self, text: str) -> Question:
        """Return `text` as a question in this row's context."""
        return Question(text, self.image_file, context=self.context)

    @property
    def image_files(self) -> tuple[ImageFile, ...]:
        return self.build_question(self.prompt).image_files

    @property
    def prompts(self) -> tuple[str, ...]:
        return (self.prompt,)

    @property
    def document(self) -> str:
        """The key of the rows that stay on one side of a split: their images, or else their conversation."""
        if image_files := self.image_files:
            return " ".join(image_file.digest for image_file in image_files)
        text = self.positive if self.prompt == DEFAULT_PROMPT else self.prompt
        return "\n".join([*(part for message in self.context for part in message.texts), text]).casefold()


def parse_contrasts(source: TableSource, rows: Sequence[Row]) -> list[Contrast]:
    columns = {column for row in rows for column in row.cells}
    is_preference = columns.isdisjoint(REPLY_COLUMNS)
    if not is_preference and columns.issuperset((*REPLY_COLUMNS, *PREFERENCE_COLUMNS)):
        raise InputError(f"{source}: use 'positive' and 'negative', or 'chosen' and 'rejected', but not both")
    synonyms = dict.fromkeys(("question", "instruction", "input"), "prompt")
    check_columns(
        source, rows, PREFERENCE_COLUMNS if is_preference else REPLY_COLUMNS, OPTIONAL_COLUMNS, synonyms
    )
    has_splits, image_loader = any(row.has_value("split") for row in rows), ImageLoader(source.parent)
    return parse_rows(
        rows,
        lambda row: _parse_contrast(
            convert_preference_row(row) if is_preference else row, image_loader, has_splits
        ),
    )


def _parse_contrast(row: Row, image_loader: ImageLoader, has_splits: bool) -> Contrast:
    positive, negative = map(row.get_required_text, REPLY_COLUMNS)
    if positive == negative:
        raise InputError("the positive and the negative reply are the same")
    prompt, messages = row.get_optional_text("prompt"), get_list_cell(row, "messages")
    contains_question = not prompt and any(
        isinstance(message, dict) and message.get("role") == "user" for message in messages
    )
    context, image_file, question = parse_context(
        row, messages, image_loader, contains_question=contains_question
    )
    prompt = question if contains_question else prompt or DEFAULT_PROMPT
    split = parse_split(row) if has_splits else ""
    return Contrast(row.location, prompt, positive, negative, split, image_file, context)
