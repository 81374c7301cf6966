"""The settings of selective fine-tuning that are not spec fields."""

from dataclasses import dataclass

from surgery.training.examples.retain_set import RetainSetConfig
from surgery.training.examples.windows import DEFAULT_WINDOWS, ContinuationConfig, WindowConfig
from surgery.training.loop import MAX_GRADIENT_NORM

_CONTINUATIONS = ContinuationConfig(count=256)
_RETAIN_SET = RetainSetConfig(passage_tokens=48)


@dataclass(frozen=True, kw_only=True)
class UnlearningExampleConfig:
    retain_windows_per_batch: int = 7
    """Windows without an entity. Each batch also has one general passage and one general question."""
    general_weight: float = 2.0
    """Total weight of those examples, as a multiple of the spec's `keep`."""
    redaction_weight: float = 0.5
    """Total weight of the examples that train a redaction marker at an entity's position."""
    relocation_interval: int = 2
    """One in this many windows of a batch also has an entity suppressed after unrelated text."""
    max_relocation_prefix_tokens: int = 8
    """Maximum length of that text."""
    continuation_trim_tokens: int = 6
    """Tokens dropped from a sampled continuation's end, where an incomplete entity cannot be detected."""
    continuations: ContinuationConfig = _CONTINUATIONS
    windows: WindowConfig = DEFAULT_WINDOWS
    retain_set: RetainSetConfig = _RETAIN_SET


@dataclass(frozen=True, kw_only=True)
class ScoringConfig:
    max_entity_windows: int = 64
    """Windows with an entity whose gradients score the weights."""
    general_batch_count: int = 12
    """Batches of general examples for `score: relative`."""
    damping: float = 1.0
    """Added to a relative score's denominator, times its mean, so that unused weights do not rank first."""


@dataclass(frozen=True, kw_only=True)
class UnlearningConfig:
    min_auto_steps: int = 60
    """`steps: auto` is this, or `auto_epochs` epochs if that is more."""
    auto_epochs: int = 3
    min_batch_count: int = 30
    """Small data sets are repeated with different general examples, until they give this many batches."""
    adam_beta1: float = 0.8
    adam_beta2: float = 0.99
    max_gradient_norm: float = MAX_GRADIENT_NORM
    examples: UnlearningExampleConfig = UnlearningExampleConfig()


@dataclass(frozen=True, kw_only=True)
class SelectiveHyperparameters:
    relative_learning_rate: float = 0.05
    """For `lr: auto`: the learning rate divided by the weights' median standard deviation."""
    reference_fraction: float = 0.001
    """The `fraction` at which that ratio applies. It scales with the inverse square root of `fraction`."""
    scoring: ScoringConfig = ScoringConfig()
    unlearning: UnlearningConfig = UnlearningConfig()


DEFAULT_HYPERPARAMETERS = SelectiveHyperparameters()
