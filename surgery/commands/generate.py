"""The `generate` command: the base and the edited model's replies to one conversation."""

import gc
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from rich import box
from rich.table import Table
from rich.text import Text

from surgery.backends.editing import apply_edits
from surgery.data.image_files import ImageFile
from surgery.data.messages import Message, parse_conversation
from surgery.data.plain_text import read_utf8
from surgery.data.questions import Question
from surgery.data.rows import require_unicode
from surgery.engine.decoding import generate
from surgery.engine.packing import Example, Prompt
from surgery.engine.runner import ModelRunner
from surgery.patch.patch import Patch
from surgery.pipeline.loading import load_base_runner, load_patch, reload_checkpoint, resolve_base_checkpoint
from surgery.sites.subjects import Span
from surgery.utils.errors import InputError, prefix_error_location


@dataclass(frozen=True)
class Replies:
    base: str
    edited: str
    changed_spans: list[Span]
    """Character ranges of `edited`: the tokens that the base model would not have chosen there."""
    prompt: str
    """The text of the last user turn."""
    selected_spans: list[Span]
    """Character ranges of `prompt`: the tokens that an edit selects as a subject or entity."""

    def to_json(self) -> dict[str, Any]:
        """Return the output of `generate --json`, whose keys are a public format."""
        return {
            "base": self.base,
            "edited": self.edited,
            "touched": self.changed_spans,
            "prompt": self.prompt,
            "acted_on": self.selected_spans,
        }


def compare_replies(
    target: Path,
    prompt_text: str | None,
    image_paths: Path | Sequence[Path] | None,
    max_new_tokens: int,
    model: str | None = None,
    *,
    system: str | None = None,
    messages_path: Path | None = None,
) -> Replies:
    """An output directory replies from its checkpoint, and a patch from the base model with its hooks."""
    image_paths = [image_paths] if isinstance(image_paths, Path) else image_paths or ()
    question = build_question(prompt_text, image_paths, system, messages_path)
    patch, checkpoint_directory = load_patch(target, model), target.expanduser() / "model"
    base = resolve_base_checkpoint(patch, model)
    base.chat.encode_question(question)  # Rejects a bad conversation before any weight is loaded.

    def generate_reply(runner: ModelRunner) -> tuple[int, ...]:
        return generate(runner, [runner.encode_question(question)], max_new_tokens)[0]

    if checkpoint_directory.is_dir():
        edited_ids = generate_reply(reload_checkpoint(checkpoint_directory, base.source))
        gc.collect()
        runner = load_base_runner(patch, base)
    else:
        runner = load_base_runner(patch, base)
        with apply_edits(runner, patch.edits):
            edited_ids = generate_reply(runner)
    base_ids, prompt = generate_reply(runner), runner.encode_question(question)
    return Replies(
        base=runner.chat.decode(base_ids).strip(),
        edited=runner.chat.decode(edited_ids).strip(),
        changed_spans=[] if edited_ids == base_ids else _find_changed_spans(runner, prompt, edited_ids),
        prompt=question.text,
        selected_spans=_find_selected_spans(runner, patch, question),
    )


def build_question(
    prompt_text: str | None, image_paths: Sequence[Path], system: str | None, messages_path: Path | None
) -> Question:
    """Return the conversation of `generate`'s options. `image_paths` start its last user turn."""
    if prompt_text is None and messages_path is None:
        raise InputError("give --prompt, or --messages that end in a user turn")
    if prompt_text is not None and not prompt_text.strip():
        raise InputError("the prompt is empty")
    if messages_path is None:
        messages = list(parse_conversation(None, system or ""))
    else:
        messages_path = messages_path.expanduser()
        messages_json = read_utf8(messages_path)
        with prefix_error_location(messages_path):
            if not messages_json.strip():
                raise InputError("the file is empty")
            messages = list(parse_conversation(messages_json, system or "", messages_path.parent))
    if prompt_text is not None:
        messages.append(Message("user", (require_unicode("--prompt", prompt_text.strip()),)))
    elif not messages or messages[-1].role not in ("user", "tool"):
        raise InputError(
            f"{messages_path}: the messages do not end in a user turn: add one, or give --prompt"
        )
    if image_files := [ImageFile.open(path.expanduser()) for path in image_paths]:
        if messages[-1].role != "user":
            raise InputError(f"--image needs a last user turn, and {messages_path} ends in a tool result")
        messages[-1] = replace(messages[-1], parts=(*image_files, *messages[-1].parts))
    return Question.from_conversation(tuple(messages))


def format_replies(replies: Replies, is_terminal: bool) -> Iterator[Text | Table]:
    if replies.selected_spans:
        selected_texts = ", ".join(repr(replies.prompt[start:end]) for start, end in replies.selected_spans)
        yield _underline_spans(replies.prompt, replies.selected_spans)
        yield Text(f"The edit acts at: {selected_texts}")
    table = Table(box=box.SIMPLE_HEAD, expand=True)
    if is_terminal:
        table.caption = "Underlined: tokens that the base model would not have chosen."
    for heading in ("Base", "Edited"):
        table.add_column(heading, ratio=1, overflow="fold")
    table.add_row(Text(replies.base), _underline_spans(replies.edited, replies.changed_spans))
    yield table


def _underline_spans(text: str, spans: Sequence[Span]) -> Text:
    styled_text = Text(text)
    for start, end in spans:
        styled_text.stylize("bold underline", start, end)
    return styled_text


def _find_selected_spans(runner: ModelRunner, patch: Patch, question: Question) -> list[Span]:
    encoded, length = runner.chat.encode_question(question), len(question.text)
    selectors = {intervention.selector for intervention in patch.interventions}
    masks = [
        runner.finder.find_tokens(selector, encoded.ids) for selector in selectors if selector.reads_text
    ]
    spans = (span for span, *flags in zip(encoded.spans, *masks, strict=True) if any(flags))
    return [(max(start, 0), min(end, length)) for start, end in spans if end > 0 and start < length]


@torch.no_grad()
def _find_changed_spans(runner: ModelRunner, prompt: Prompt, reply_ids: tuple[int, ...]) -> list[Span]:
    """Return the ranges, in the stripped reply, of tokens that are not `runner`'s most likely next token."""
    pack = next(runner.build_packs([[Example(prompt, reply_ids)]]))
    predicted_ids = (
        runner.head.compute_logits(runner.run_pack(pack)[pack.get_output_indices(0)]).argmax(-1).tolist()
    )
    reply = runner.chat.decode(reply_ids)
    indent, length = len(reply) - len(reply.lstrip()), len(reply.strip())
    offsets = [
        min(max(len(runner.chat.decode(reply_ids[:token_count])) - indent, 0), length)
        for token_count in range(len(reply_ids) + 1)
    ]
    return [
        (offsets[index], offsets[index + 1])
        for index, (token_id, predicted_id) in enumerate(zip(reply_ids, predicted_ids, strict=True))
        if token_id != predicted_id and offsets[index] < offsets[index + 1]
    ]
