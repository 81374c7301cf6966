"""Training examples and their loss terms.

A term's loss is `weight` times a mean over its `positions`, which index the example's response. Position 0
is valid for an empty response too: it is the prediction that follows the prompt.
"""

from dataclasses import dataclass, replace
from typing import Literal, Self

from surgery.engine.packing import Example


@dataclass(frozen=True)
class CrossEntropyTerm:
    """Cross-entropy of the response's tokens."""

    positions: tuple[int, ...]
    weight: float


@dataclass(frozen=True)
class KLTerm:
    """KL divergence from the teacher, which is the model at the time when the objective is built."""

    positions: tuple[int, ...]
    weight: float


@dataclass(frozen=True)
class MarginTerm:
    """Softplus loss that pushes log-odds above a positive `margin`, or below a negative one."""

    positions: tuple[int, ...]
    weight: float
    token_ids: tuple[int, ...]
    """The scored token at each position."""
    margin: float


type LossTerm = CrossEntropyTerm | KLTerm | MarginTerm


@dataclass(frozen=True, kw_only=True)
class TrainingExample(Example):
    """An example whose loss is the sum of `loss_terms`."""

    loss_terms: tuple[LossTerm, ...]
    retain_scope: Literal["none", "prompt", "sequence"] = "none"
    """The tokens whose activations the edit should preserve. Input covariances are computed over them."""
    preconditioner_weight: float = 0.0
    """Weight of the retained response tokens in the preconditioner's covariance. 0 omits the prompt too."""

    @property
    def needs_teacher(self) -> bool:
        return any(isinstance(term, KLTerm) and term.weight for term in self.loss_terms)

    def get_retained_input(self) -> Example | None:
        """Return the part of the example that `retain_scope` covers."""
        if self.retain_scope == "none":
            return None
        response_ids = self.answer if self.retain_scope == "sequence" else ()
        return Example(self.prompt, response_ids, self.edit_positions, self.group)

    def scale_loss(self, factor: float) -> Self:
        """Return a copy with every term's weight multiplied by `factor`."""
        terms = tuple(replace(term, weight=term.weight * factor) for term in self.loss_terms)
        return replace(self, loss_terms=terms)

    def add_loss_terms(self, *terms: LossTerm) -> Self:
        """Return a copy with `terms` appended."""
        return replace(self, loss_terms=(*self.loss_terms, *terms))
