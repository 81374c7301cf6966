"""Split texts of any length into token windows, in which every token is predicted once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from random import Random

from surgery.data.texts import AnnotatedText
from surgery.datasets.sampling import ShuffledSampler
from surgery.engine.decoding import generate
from surgery.engine.packing import Prompt
from surgery.engine.runner import ModelRunner
from surgery.models.chat import Chat
from surgery.training.examples.builders import build_retain_example
from surgery.training.loss_terms import TrainingExample


@dataclass(frozen=True, kw_only=True)
class WindowConfig:
    size: int = 96
    """Predicted tokens per window, capped at half of the model's context length."""
    context_size: int = 24
    """Preceding tokens that a window includes without predicting them, capped at half of its size."""


@dataclass(frozen=True, kw_only=True)
class ContinuationConfig:
    count: int
    """Number of prefixes to draw. Duplicates are dropped."""
    max_prefix_tokens: int = 16
    generated_tokens: int = 28
    """Capped at a quarter of the model's context length."""


DEFAULT_WINDOWS = WindowConfig()


@dataclass(frozen=True)
class Window:
    context: tuple[int, ...]
    ids: tuple[int, ...]
    is_entity: tuple[bool, ...]
    """One flag for each of `ids`."""

    @property
    def entity_spans(self) -> list[tuple[int, int]]:
        """The start and stop index in `ids` of each entity."""
        flags = (False, *self.is_entity, False)
        edges = [index for index, (previous, current) in enumerate(pairwise(flags)) if previous != current]
        return list(zip(edges[::2], edges[1::2], strict=True))

    def build_example(self, *, retain_weight: float = 1.0, forget_weight: float = 0.0) -> TrainingExample:
        """Return an example that suppresses the entity tokens and retains the other predictions."""
        return build_retain_example(
            Prompt(self.context),
            self.ids,
            weight=retain_weight,
            forget_positions=[index for index, is_entity in enumerate(self.is_entity) if is_entity],
            forget_weight=forget_weight,
        )


def tokenize_text(chat: Chat, text: AnnotatedText) -> Window:
    """Return `text` as one window. Its context is a start token, so a leading entity is predicted too."""
    tokenizer = chat.tokenizer
    encoded = tokenizer(
        text.text,
        add_special_tokens=False,
        return_offsets_mapping=True,
        verbose=False,
        split_special_tokens=True,
    )
    character_mask = bytearray(len(text.text))
    for start, end in text.spans:
        character_mask[start:end] = b"\1" * (end - start)
    start_ids = tokenizer.encode("") or tokenizer.encode("\n", add_special_tokens=False)
    is_entity = tuple(any(character_mask[start:end]) for start, end in encoded["offset_mapping"])
    return Window(tuple(start_ids), tuple(encoded["input_ids"]), is_entity)


def split_into_windows(
    chat: Chat, texts: Sequence[AnnotatedText], config: WindowConfig = DEFAULT_WINDOWS
) -> Iterator[Window]:
    size = min(config.size, chat.context_length // 2)
    context_size = min(config.context_size, size // 2)
    for text in texts:
        tokenized = tokenize_text(chat, text)
        for start in range(0, len(tokenized.ids), size):
            context = tokenized.context + tokenized.ids[max(0, start - context_size) : start]
            span = slice(start, start + size)
            yield Window(context, tokenized.ids[span], tokenized.is_entity[span])


def sample_continuations(
    runner: ModelRunner, windows: Sequence[Window], config: ContinuationConfig, rng: Random
) -> list[Window]:
    """Continue prefixes of `windows` by sampling, to cover what the model knows beyond the user's text."""
    sample, lengths = ShuffledSampler(rng), range(1, config.max_prefix_tokens + 1)
    sampled = (windows[sample(range(len(windows)))] for _ in range(config.count if windows else 0))
    prefixes = list(dict.fromkeys((window.context, window.ids[: rng.choice(lengths)]) for window in sampled))
    prompts = [Prompt(context + prefix) for context, prefix in prefixes]
    token_count = min(config.generated_tokens, runner.chat.context_length // 4)
    continuations = generate(runner, prompts, token_count, seed=rng.getrandbits(32))
    return [
        Window(context, prefix + continuation, (False,) * len(prefix + continuation))
        for (context, prefix), continuation in zip(prefixes, continuations, strict=True)
    ]
