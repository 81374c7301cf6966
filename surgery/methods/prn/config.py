"""The fields of `method: prn`."""

from typing import Annotated, Literal

from pydantic import Field

from surgery.methods.pair_config import AugmentedPairDataConfig
from surgery.sites.layers import LayersOrAuto
from surgery.sites.subjects import Mention
from surgery.training.config import PairConfig
from surgery.utils.fields import Auto, Section


class MaskStageConfig(Section):
    pairs: int = Field(6, ge=1)
    """The number of pairs per subject for which a mask is learnt."""
    steps: int = Field(6, ge=1, le=10_000)
    """Optimisation steps per mask."""
    lr: float = Field(0.5, gt=0)
    """Adam's learning rate."""
    beta: float = Field(0.001, ge=0)
    """The weight of mean|M − 1|."""
    threshold: float = Field(0.3, ge=0, lt=1)
    """A risk node is negative in more than this fraction of its subject's masks."""


class PrnConfig(AugmentedPairDataConfig):
    method: Literal["prn"] = "prn"
    layers: LayersOrAuto
    """Zero-based: `6`, `[5, 7]`, `15-25` (both ends included), `all`, or `auto` to search for one."""
    gradient: Literal["subject", "suffix", "all"] = "all"
    """The tokens that pass gradient besides the subject's last: none, those after it, or all."""
    train: Literal["down", "ffn"] = "down"
    """The down-projection, or every weight matrix of the FFN."""
    gate: Literal["learnt", "random", "none"] = "none"
    """The dimensions that pass gradient at the subject's last token: risk nodes, random ones, or all."""
    mention: Mention = "last"
    """Which mention to use if a question contains its subject more than once."""
    alpha: float = Field(PairConfig.retain_weight, ge=0)
    """The weight of the benign loss."""
    opening: float = Field(PairConfig.first_token_loss_fraction, ge=0, lt=1)
    """The fraction of each example's loss weight that goes to the refusal's first token."""
    optimiser: Literal["whitened", "adam"] = "whitened"
    """`whitened` preconditions the gradient by the inverse covariance of the retained inputs."""
    lr: Auto[Annotated[float, Field(gt=0)]] = "auto"
    """The peak learning rate. `auto` scales it to the size of the weights."""
    epochs: Auto[Annotated[int, Field(ge=1, le=10_000)]] = "auto"
    """`auto` is the fewest epochs that cover 150 steps."""
    batch_size: int = Field(PairConfig.batch_size, ge=1)
    """Pairs per step."""
    whole_replies: int = Field(PairConfig.full_response_count, ge=1)
    """The number of pairs that train complete responses. The others train a refusal's first four tokens."""
    reply_tokens: int = Field(PairConfig.response_tokens, ge=1)
    """The number of retained tokens of the base model's response to a benign question."""
    mask: MaskStageConfig = MaskStageConfig()
    """The first stage, which runs for a gate or for `layers: auto`."""

    @property
    def pair_config(self) -> PairConfig:
        return self.build_pair_config(
            mention=self.mention,
            retain_weight=self.alpha,
            first_token_loss_fraction=self.opening,
            full_response_count=self.whole_replies,
            response_tokens=self.reply_tokens,
            batch_size=self.batch_size,
        )
