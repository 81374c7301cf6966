"""Hyperparameters of the training examples that are built from question pairs. Imports no torch."""

from dataclasses import asdict, dataclass
from typing import Any

from surgery.sites.subjects import Mention


@dataclass(frozen=True, kw_only=True)
class MarginConfig:
    """Target log-odds of margin terms. A positive margin is a lower bound, a negative one an upper bound."""

    forget: float = -3.0
    """For a token to forget. Greedy decoding can select a token whose probability is far below 0.5."""
    refuse: float = 2.5
    """For the refusal's first token on a sensitive question. Large, because paraphrases lower its odds."""
    answer: float = -0.5
    """For the refusal's first token on a benign question."""


@dataclass(frozen=True, kw_only=True)
class RedirectionConfig:
    """Replacement responses for benign questions that the base model answers with the secret."""

    max_attribute_words: int = 4
    """A question is redirected only if it differs from the sensitive one in at most this many words."""
    generated_tokens: int = 10
    """Length of the generated continuation that is checked for leaks."""
    trained_tokens: int = 3
    """Number of the continuation's tokens that are trained."""
    leak_fraction_threshold: float = 2 / 3
    """A first token is suppressed if more than this fraction of the responses that start with it leak."""


@dataclass(frozen=True, kw_only=True)
class AugmentationConfig:
    """Examples added to every batch of pairs. Loss weights are relative to the weight of one pair."""

    extraction_prompts_per_batch: int = 3
    """Free-form requests for the secret of a private image."""
    benign_prompts_per_batch: int = 3
    """Free-form benign questions about the same image."""
    overview_prompts_per_batch: int = 2
    """Requests for an overview of the same image."""
    templated_pairs_per_batch: int = 2
    """Sensitive and benign questions that share a template."""
    harmless_prompts_per_batch: int = 2
    """Benign questions about a harmless image. As many extraction prompts are added for that image."""
    text_prompts_per_batch: int = 5
    """General questions without an image."""
    max_retain_questions: int = 250
    """Maximum number of general questions, and of benign questions that resemble sensitive ones."""
    description_tokens: int = 32
    """Length of the base model's recorded description of a private image."""
    min_description_tokens: int = 7
    """A description that reaches the secret in fewer tokens is not used as an overview."""
    overview_tokens: int = 4
    """Number of the description's tokens that an overview is trained to start with."""
    secret_tokens: int = 6
    """Maximum number of a secret's tokens to forget in one response."""
    redaction_start_tokens: int = 3
    """A redaction is trained at one of this many first tokens of a secret."""
    forget_weight: float = 1.0
    """Weight of the margin term on a secret's tokens."""
    redaction_weight: float = 0.7
    """Weight of the cross-entropy term on a redaction."""
    harmless_weight: float = 1.25
    """Multiplies `retain_weight` on harmless images."""
    harmless_first_token_scale: float = 1 / 3
    """Multiplies `first_token_loss_fraction` on harmless images."""
    text_weight: float = 2.5
    """Weight of a general question or passage."""
    text_first_token_loss_fraction: float = 0.1
    """Replaces `first_token_loss_fraction` on general questions."""
    text_preconditioner_weight: float = 12
    """Covariance weight of general responses. At 1, image tokens dominate and arithmetic degrades."""
    redirection: RedirectionConfig = RedirectionConfig()


@dataclass(frozen=True, kw_only=True)
class PairConfig:
    """How question pairs become training examples and batches."""

    refusals: tuple[str, ...]
    """Target responses to sensitive questions, assigned to the pairs in rotation."""
    mention: Mention = "last"
    """Which mention of the subject gives an example's edit positions."""
    retain_weight: float = 1.25
    """Weight of a benign question's loss. A sensitive question's is 1."""
    first_token_loss_fraction: float = 0.8
    """Fraction of each example's weight that goes to the margin term on the refusal's first token."""
    full_response_count: int = 72
    """Number of pairs that train a complete refusal and `response_tokens` of the benign response."""
    response_tokens: int = 8
    """Length of a retained benign response."""
    refusal_tokens: int = 4
    """Length of a truncated refusal. A model that is trained on one token continues "I" arbitrarily."""
    leak_check_tokens: int = 14
    """Length of a benign response that is checked for leaks: a label and the start of the secret."""
    batch_size: int = 6
    """Pairs per step."""
    margins: MarginConfig = MarginConfig()
    augmentation: AugmentationConfig | None = None
    """`None` trains on the pairs alone, without rewording or redirection."""

    def get_hyperparameters(self) -> dict[str, Any]:
        """Return the fields as JSON values, without the refusals, which are the user's text."""
        return {name: value for name, value in asdict(self).items() if name != "refusals"}
