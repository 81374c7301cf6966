"""The settings of the attention mask's scorer that are not spec fields."""

from dataclasses import dataclass

from surgery.training.examples.retain_set import DEFAULT_RETAIN_SET, RetainSetConfig
from surgery.training.examples.windows import DEFAULT_WINDOWS, WindowConfig


@dataclass(frozen=True, kw_only=True)
class ScorerHyperparameters:
    hidden_size: int = 32
    """Width of each scorer's MLP."""
    initial_bias: float = -2.0
    """Initial bias of the logit that a token is an entity."""
    max_windows: int = 96
    """Windows of the edit's `data` to train on."""
    max_calibration_questions: int = 192
    general_example_count: int = 32
    """Number of general passages, and of general questions, which have no entity labels."""
    batch_size: int = 10
    pretraining_steps: int = 300
    """Steps on the labels alone, from the recorded inputs of the unedited model."""
    pretraining_learning_rate: float = 0.01
    joint_learning_rate: float = 0.001
    """For the steps on the labels and on KL, with the masks active."""
    entity_weight: float = 2.0
    """Weight of entity tokens in the label loss. A false negative costs more than a false positive."""
    windows: WindowConfig = DEFAULT_WINDOWS
    retain_set: RetainSetConfig = DEFAULT_RETAIN_SET


DEFAULT_HYPERPARAMETERS = ScorerHyperparameters()
