"""Hyperparameters of the approximate folds."""

from dataclasses import dataclass

from surgery.training.examples.retain_set import RetainSetConfig
from surgery.training.examples.windows import DEFAULT_WINDOWS, ContinuationConfig, WindowConfig
from surgery.training.loop import MAX_GRADIENT_NORM
from surgery.training.preconditioning import DEFAULT_PRECONDITIONER, PreconditionerConfig

_CONTINUATIONS = ContinuationConfig(count=160)
_RETAIN_SET = RetainSetConfig(passage_tokens=48)


@dataclass(frozen=True, kw_only=True)
class DistillationConfig:
    """The examples and training of a fold that imitates the hooked model."""

    max_regression_examples: int
    """Maximum number of examples for the least-squares solution."""
    batch_size: int
    steps: int
    passages_per_question: float = 0.0
    """General passages to add for each calibration question."""
    passage_weight: float = 1.5
    logit_shift_weight: float = 0.0
    """Weight of the penalty for shifting the logits less than the hooks do."""
    response_tokens: int = 12
    """Length of the hooked model's response to a question without an answer."""
    answer_tokens: int = 16
    """Maximum length of a question's given answer."""
    max_windows: int = 48
    """Windows without an entity, from the user's texts."""
    validation_interval: int = 8
    """One in this many examples is held out for validation."""
    max_gradient_norm: float = MAX_GRADIENT_NORM
    continuations: ContinuationConfig = _CONTINUATIONS
    windows: WindowConfig = DEFAULT_WINDOWS
    retain_set: RetainSetConfig = _RETAIN_SET


@dataclass(frozen=True, kw_only=True)
class FfnFoldConfig(DistillationConfig):
    """The fold of interventions on FFN or block outputs."""

    max_regression_examples: int = 320
    batch_size: int = 8
    steps: int = 80
    ridge: float = 0.003
    gain_ridge: float = 0.01
    """Regularizes the division by a norm's gains, which may be near 0."""
    distillation_threshold: float = 0.98
    """Distillation runs only if least squares keeps less than this fraction of the effect."""
    relative_learning_rate: float = 0.0025
    """The learning rate divided by the whitened RMS of the least-squares solution."""
    preconditioner: PreconditionerConfig = DEFAULT_PRECONDITIONER


@dataclass(frozen=True, kw_only=True)
class AttentionFoldConfig(DistillationConfig):
    """The fold of masks on attention values. It needs passages, since it costs more on general text."""

    max_regression_examples: int = 300
    batch_size: int = 10
    steps: int = 75
    passages_per_question: float = 0.6
    logit_shift_weight: float = 1.3
    ridge: float = 0.01
    whitening_ridge: float = 0.1
    learning_rate: float = 0.1
    """In units of a projection's median RMS output."""
    read_learning_rate_scale: float = 0.2
    """The step size of a read vector, relative to that of a write vector."""
