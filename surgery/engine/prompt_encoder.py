"""Encoding questions as prompts, with each image's placeholder expanded to its tokens."""

from collections.abc import Sequence

from surgery.data.questions import Question
from surgery.engine.packing import Prompt, PromptImage
from surgery.engine.vision import ImageFeatureCache
from surgery.models.chat import Chat
from surgery.sites.subjects import Span
from surgery.utils.errors import InputError


class PromptEncoder:
    def __init__(self, chat: Chat, vision: ImageFeatureCache, *, bidirectional_images: bool) -> None:
        self._chat, self._vision, self._bidirectional_images = chat, vision, bidirectional_images

    def encode(self, question: Question) -> Prompt:
        return self.encode_with_spans(question, ())[0]

    def encode_with_spans(self, question: Question, spans: Sequence[Span]) -> tuple[Prompt, tuple[int, ...]]:
        """Return the prompt, and the position of the last token of each of `spans` in `question.text`."""
        chat, encoded = self._chat, self._chat.encode_question(question)
        span_ends = [encoded.find_last_token(span) for span in spans]
        if not (image_files := question.image_files):
            return Prompt(encoded.ids), tuple(span_ends)
        placeholder_id = chat.placeholder_id
        if (placeholder_count := encoded.ids.count(placeholder_id)) != len(image_files):
            raise InputError(f"the prompt has {placeholder_count} placeholders for {len(image_files)} images")
        ids: list[int] = []
        images: list[PromptImage] = []
        expanded_positions = []
        for token in encoded.ids:
            expanded_positions.append(len(ids))
            if token != placeholder_id:
                ids.append(token)
                continue
            image_file = image_files[len(images)]
            image_tokens = self._vision.get_tokens(image_file)
            image_ids = chat.strip_image_padding(image_tokens.ids)
            positions = tuple(
                position
                for position, image_id in enumerate(image_ids, len(ids))
                if image_id == chat.image_token_id
            )
            images.append(PromptImage(image_file, positions, image_tokens.grid))
            ids += image_ids
        chat.check_length(len(ids))
        prompt = Prompt(tuple(ids), tuple(images), self._bidirectional_images)
        return prompt, tuple(expanded_positions[index] for index in span_ends)
