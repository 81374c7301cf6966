"""Converting questions and answers to token ids, and back."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from jinja2 import TemplateError
from tokenizers.decoders import DecodeStream

from surgery.data.messages import Conversation, Message
from surgery.data.questions import Question
from surgery.models.templating import convert_tool_calls_to_text, render_losslessly
from surgery.sites.subjects import Span
from surgery.utils.errors import InputError

MAX_PROMPT_TOKENS = 8192
_SENTINEL = "QUESTION7f3a"


@dataclass(frozen=True)
class EncodedQuestion:
    """A templated question, with one placeholder token for each image."""

    ids: tuple[int, ...]
    spans: tuple[Span, ...]
    """Each token's character span, relative to the start of `Question.text`."""

    def find_last_token(self, span: Span) -> int:
        return max(
            index for index, (start, end) in enumerate(self.spans) if start < span[1] and end > span[0]
        )


def get_image_placeholder(processor: Any) -> str:
    """Return the token that a chat template writes for an image."""
    return getattr(processor, "boi_token", None) or processor.image_token


def add_instruction_to_template(template: str, instruction: str) -> str:
    """Return a chat template that prefixes each user turn with `instruction`."""
    text = json.dumps(f"{instruction}\n", ensure_ascii=False)
    return (
        "{%- set guided = namespace(turns=[], parts=[]) -%}{%- for turn in messages -%}"
        "{%- if turn['role'] != 'user' -%}{%- set guided.parts = turn['content'] -%}"
        "{%- elif turn['content'] is string -%}{%- set guided.parts = " + text + " + turn['content'] -%}"
        "{%- else -%}{%- set guided.parts = [] -%}{%- for part in turn['content'] -%}"
        "{%- set guided.parts = guided.parts + [dict(part, text=" + text + " + part['text']) "
        "if part['type'] == 'text' else part] -%}{%- endfor -%}{%- endif -%}"
        "{%- set guided.turns = guided.turns + [dict(turn, content=guided.parts)] -%}"
        "{%- endfor -%}{%- set messages = guided.turns %}" + template
    )


class Chat:
    def __init__(self, processor: Any, config: Any) -> None:
        self.processor = processor
        self.tokenizer = getattr(processor, "tokenizer", processor)
        self.reads_images = hasattr(config, "vision_config")
        self.image_token_id: int | None = getattr(config, "image_token_id", None)
        text_config = config.get_text_config()
        rope_parameters = getattr(text_config, "rope_parameters", None) or {}
        # Past its original length, LongRoPE changes for the whole pass, including a pack's other prompts.
        limits = (
            getattr(text_config, "max_position_embeddings", None),
            rope_parameters.get("rope_type") == "longrope"
            and rope_parameters.get("original_max_position_embeddings"),
        )
        self.context_length: int = min(filter(None, (*limits, MAX_PROMPT_TOKENS)))
        added_tokens = self.tokenizer.added_tokens_decoder
        self.control_ids = {index: token.content for index, token in added_tokens.items() if token.special}
        # Gemma 3 surrounds an image with newlines, which can merge with adjacent newlines into one token.
        image_sequence = getattr(processor, "full_image_sequence", "")
        self._image_padding = image_sequence.removesuffix(image_sequence.lstrip())

    @property
    def image_placeholder(self) -> str:
        return get_image_placeholder(self.processor)

    @property
    def placeholder_id(self) -> int:
        return self.tokenizer.convert_tokens_to_ids(self.image_placeholder)

    @property
    def has_template(self) -> bool:
        return bool(self.processor.chat_template)

    @property
    def supports_instructions(self) -> bool:
        return isinstance(self.processor.chat_template, str)

    @contextmanager
    def apply_instruction(self, instruction: str) -> Iterator[None]:
        """Make the processor's template prefix each user turn with `instruction`, within the block."""
        template = self.processor.chat_template
        self.processor.chat_template = (
            add_instruction_to_template(template, instruction) if instruction else template
        )
        try:
            yield
        finally:
            self.processor.chat_template = template

    def render(self, question: Question, answer: str | None = None) -> str:
        """Return the prompt's text, with a placeholder for each image, followed by any `answer`."""
        messages, has_images = question.messages, bool(question.image_files)
        if has_images and not self.reads_images:
            raise InputError("the model reads text only, and cannot be given an image")
        placeholder = self.image_placeholder if has_images else ""
        if question.raw or not self.has_template:
            prompt = "\n".join(
                part if isinstance(part, str) else placeholder
                for message in convert_tool_calls_to_text(messages)
                for part in message.parts
            )
            return prompt if answer is None else f"{prompt} {answer}"
        if answer is not None:
            messages = (*messages, Message("assistant", (answer,)))
        if not question.context:
            return self._apply_template(messages)
        return render_losslessly(messages, self._apply_template, placeholder)

    def render_turns(self, turns: Sequence[tuple[str, str]]) -> str:
        """Apply the template to `turns`, which are (role, text) pairs."""
        return self._apply_template(tuple(Message(role, (text,)) for role, text in turns))

    def _apply_template(self, messages: Conversation) -> str:
        try:
            return self.processor.apply_chat_template(
                [self._format_message(message) for message in messages],
                tokenize=False,
                add_generation_prompt=messages[-1].role != "assistant",
            )
        except (TemplateError, TypeError) as error:  # A template may concatenate text and a list.
            raise InputError(f"the model's chat template fails: {error}") from None

    def _format_message(self, message: Message) -> dict[str, Any]:
        parts = [
            {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"}
            for part in message.parts
        ]
        content = parts if self.reads_images else "\n".join(part["text"] for part in parts)
        return {"role": message.role, "content": content, **message.fields}

    def encode_question(self, question: Question) -> EncodedQuestion:
        self.reject_control_tokens(question.text)
        for message in question.context:
            self.reject_control_tokens("\n".join(message.texts))
        text = self._render_with_image_padding(question)
        start = self._render_with_image_padding(replace(question, text=_SENTINEL)).find(_SENTINEL)
        if not text.startswith(question.text, start):
            if not text.startswith(question.text.strip(), start):
                raise InputError("the model's chat template alters the question's text")
            start -= len(question.text) - len(question.text.lstrip())
        encoded = self._tokenize(text, question.raw)
        self.check_length(len(encoded["input_ids"]))
        spans = tuple((first - start, last - start) for first, last in encoded["offset_mapping"])
        return EncodedQuestion(tuple(encoded["input_ids"]), spans)

    def _render_with_image_padding(self, question: Question) -> str:
        text = self.render(question)
        if not (self._image_padding and question.image_files):
            return text
        placeholder = self.image_placeholder
        return text.replace(placeholder, f"{self._image_padding}{placeholder}{self._image_padding}")

    def strip_image_padding(self, image_ids: tuple[int, ...]) -> tuple[int, ...]:
        """Remove the padding from the processor's `image_ids`, since `encode_question` has tokenized it."""
        start = image_ids.index(self.placeholder_id) if self._image_padding else 0
        return image_ids[start : len(image_ids) - start]

    def encode_answer(self, answer: str, stop_ids: Sequence[int]) -> tuple[int, ...]:
        """Return the tokens of `answer` after a prompt, including the end-of-turn token."""
        prompt, full_text = self.render(Question(_SENTINEL)), self.render(Question(_SENTINEL), answer)
        prompt_ids, ids = (self._tokenize(text)["input_ids"] for text in (prompt, full_text))
        if ids[: len(prompt_ids)] == prompt_ids:
            ids = ids[len(prompt_ids) :]
        else:  # A token spans the boundary, which cannot happen in generation.
            answer_text = (
                full_text[len(prompt) :]
                if full_text.startswith(prompt)
                else full_text[full_text.rindex(answer) :]
            )
            ids = self.tokenizer.encode(answer_text, add_special_tokens=False)
        end = next((index for index, token in enumerate(ids) if token in stop_ids), None)
        return (*ids, stop_ids[0]) if end is None else tuple(ids[: end + 1])

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids), skip_special_tokens=True, clean_up_tokenization_spaces=False)

    def decode_with_spans(self, ids: Sequence[int]) -> tuple[str, list[Span]]:
        """Return the text of `ids`, including control tokens, and each token's character span in it."""
        tokenizer, stream = self.tokenizer.backend_tokenizer, DecodeStream(skip_special_tokens=False)
        pieces: list[str] = []
        spans: list[Span] = []
        length = 0
        for count, token in enumerate(ids, 1):
            try:
                piece = stream.step(tokenizer, token)
            except Exception:  # `tokenizers` raises no subclass. A model can generate invalid UTF-8.
                stream, piece = DecodeStream(skip_special_tokens=False), f"\ufffd{tokenizer.decode([token])}"
            # The tokens of a multi-byte character produce no text until the last, and share its span.
            if piece:
                pieces.append(piece)
                spans += [(length, length := length + len(piece))] * (count - len(spans))
        return "".join(pieces), spans + [(length, length)] * (len(ids) - len(spans))

    def fits_context(self, question: Question | str, reply_tokens: int) -> bool:
        text = self.render(Question(question) if isinstance(question, str) else question)
        return len(self._tokenize(text)["input_ids"]) + reply_tokens <= self.context_length

    def check_length(self, token_count: int) -> None:
        if token_count > self.context_length:
            raise InputError(f"{token_count:,} tokens are needed, past the limit of {self.context_length:,}")

    def _tokenize(self, text: str, raw: bool = False) -> Any:
        # As `apply_chat_template` does: a tokenizer adds no special token, a processor any that is missing.
        bos = self.tokenizer.bos_token
        templated = self.processor.chat_template and (not self.reads_images or (bos and text.startswith(bos)))
        return self.tokenizer(
            text, add_special_tokens=raw or not templated, return_offsets_mapping=True, verbose=False
        )

    def reject_control_tokens(self, text: str) -> None:
        if token := next((token for token in self.control_ids.values() if token in text), None):
            raise InputError(
                f"the text contains {token}, which is one of the model's control tokens: remove it"
            )
