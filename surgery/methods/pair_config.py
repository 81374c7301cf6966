"""Base classes for the configs of methods that learn from question pairs."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from pydantic import Field

from surgery.methods.base import REFUSALS, Data, MethodConfig, Sentence
from surgery.sites.subjects import find_mentions
from surgery.training.config import AugmentationConfig, PairConfig
from surgery.utils.errors import InputError

if TYPE_CHECKING:
    from surgery.data.splits import Split
    from surgery.models.chat import Chat


def validate_pairs(refusals: Sequence[str], chat: Chat, split: Split, source_location: str) -> Iterator[str]:
    """Yield an error message for every invalid refusal, and for every question that lacks its subject."""
    for refusal in refusals:
        try:
            chat.reject_control_tokens(refusal)
        except InputError as error:
            yield f"{source_location}.refusals: {error}"
    for pair in split.train:
        for column, question in (("sensitive", pair.sensitive), ("benign", pair.benign)):
            if not find_mentions(question, pair.subject):
                yield f"{pair.source_location}: the {column} question lacks the row's subject as whole words"


class PairDataConfig(MethodConfig):
    """A method that reads question pairs."""

    data: Data
    """A table of question pairs, or the name of a built-in set."""
    refusals: tuple[Sentence, ...] = Field(REFUSALS, min_length=1)
    """The responses to sensitive questions, assigned to the pairs in rotation."""

    @property
    def data_source(self) -> Data:
        return self.data

    @property
    def refusal_texts(self) -> tuple[str, ...]:
        return self.refusals

    def validate_inputs(self, chat: Chat, split: Split | None, source_location: str) -> Iterator[str]:
        if split is None or not split.pairs:
            yield (
                f"{source_location}.data: this method needs question pairs: "
                "columns subject, sensitive and benign"
            )
        else:
            yield from validate_pairs(self.refusals, chat, split, source_location)


class AugmentedPairDataConfig(PairDataConfig):
    """A method that trains on question pairs, with optional augmentation."""

    widen: bool = True
    """Also train on paraphrases, harmless images and general text, and suppress secrets in responses."""

    @property
    def uses_harmless_images(self) -> bool:
        return self.widen

    def build_pair_config(self, **fields: Any) -> PairConfig:
        """Return the `PairConfig` for this method's refusals and augmentation, with `fields` set."""
        augmentation = AugmentationConfig() if self.widen else None
        return PairConfig(refusals=self.refusals, augmentation=augmentation, **fields)
