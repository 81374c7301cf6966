"""Functions that edit the activations [batch, token, feature] at a site, without modifying them in place.

`inputs` is the input of the site's module. Only `SoftMask` uses it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Protocol, Self

import torch
from torch import Tensor
from torch.nn.functional import linear

from surgery.edits.plan import InterventionKind
from surgery.edits.tensor_fields import TensorFields
from surgery.sites.selector import ALL_TOKENS, Selector
from surgery.sites.site import Site


class Intervention(Protocol):
    @property
    def site(self) -> Site: ...

    @property
    def selector(self) -> Selector: ...

    def __call__(self, activations: Tensor, inputs: Tensor | None = None) -> Tensor: ...


@dataclass(frozen=True)
class _StoredIntervention(TensorFields):
    """An intervention that a patch can store."""

    site: Site
    selector: Selector

    def matches_features(self, in_features: int, out_features: int) -> bool:
        """Whether the tensors' shapes match a site whose projection has these feature counts."""
        return all(tensor.shape[-1] == out_features for tensor in self.tensors.values())

    def to(self, device: torch.device | str, dtype: torch.dtype = torch.float32) -> Self:
        return self.replace_tensors(
            {name: tensor.detach().to(device, dtype) for name, tensor in self.tensors.items()}
        )


@dataclass(frozen=True)
class Mask(_StoredIntervention):
    """Multiplies activations by `factors` [feature]."""

    factors: Tensor

    @property
    def kind(self) -> InterventionKind:
        return "mask"

    def __call__(self, activations: Tensor, inputs: Tensor | None = None) -> Tensor:
        return activations * self.factors.to(activations)

    def scale(self, factor: float) -> Self:
        return replace(self, factors=1 + (self.factors - 1) * factor)

    def compose(self, following: Mask) -> Mask:
        return replace(self, factors=self.factors * following.factors)


@dataclass(frozen=True)
class Steer(_StoredIntervention):
    """Adds `shift` [feature] and a low-rank linear function of the activations."""

    shift: Tensor
    input_directions: Tensor
    """[rank, feature]: the directions whose components are measured. The rank is 0 for a pure shift."""
    output_directions: Tensor
    """[rank, feature]: the vector that is added per unit of each component."""

    @property
    def kind(self) -> InterventionKind:
        return "projection" if self.has_projection else "shift"

    @classmethod
    def from_vector(cls, site: Site, selector: Selector, vector: Tensor) -> Steer:
        empty_directions = vector.new_zeros(0, len(vector))
        return cls(site, selector, vector, empty_directions, empty_directions)

    @classmethod
    def from_projection(cls, site: Site, selector: Selector, vector: Tensor, fraction: float) -> Steer:
        """Return the intervention that removes `fraction` of the component along `vector`."""
        unit_vector = torch.nn.functional.normalize(vector[None])
        return cls(site, selector, torch.zeros_like(vector), unit_vector, -fraction * unit_vector)

    @property
    def has_projection(self) -> bool:
        return self.input_directions.shape[0] > 0

    def __call__(self, activations: Tensor, inputs: Tensor | None = None) -> Tensor:
        shifted = activations + self.shift.to(activations)
        if self.has_projection:
            return shifted + activations @ self.input_directions.to(
                activations
            ).T @ self.output_directions.to(activations)
        return shifted

    def scale(self, factor: float) -> Self:
        return replace(self, shift=self.shift * factor, output_directions=self.output_directions * factor)

    def compose(self, following: Steer) -> Steer:
        composed_directions = (
            following.input_directions
            + following.input_directions @ self.output_directions.T @ self.input_directions
        )
        return replace(
            self,
            shift=following(self.shift),
            input_directions=torch.cat([self.input_directions, composed_directions]),
            output_directions=torch.cat([self.output_directions, following.output_directions]),
        )


@dataclass(frozen=True)
class SoftMask(_StoredIntervention):
    """Multiplies activations by 1 − p · strength, where a two-layer MLP predicts p from `inputs`."""

    strengths: Tensor
    """[feature]: the mask strength at value features, and 0 at query and key features."""
    fc1_weight: Tensor
    fc1_bias: Tensor
    fc2_weight: Tensor
    fc2_bias: Tensor

    @property
    def kind(self) -> InterventionKind:
        return "soft_mask"

    def matches_features(self, in_features: int, out_features: int) -> bool:
        hidden_size = len(self.fc1_weight)
        shapes = [tuple(tensor.shape) for tensor in self.tensors.values()]
        return shapes == [(out_features,), (hidden_size, in_features), (hidden_size,), (1, hidden_size), (1,)]

    def scale(self, factor: float) -> Self:
        return replace(self, strengths=self.strengths * factor)

    def compute_logits(self, inputs: Tensor) -> Tensor:
        """Return the logit of p, [..., 1], for the attention input `inputs` [..., hidden]."""
        hidden_states = linear(inputs, self.fc1_weight.to(inputs), self.fc1_bias.to(inputs)).relu()
        return linear(hidden_states, self.fc2_weight.to(inputs), self.fc2_bias.to(inputs))

    def __call__(self, activations: Tensor, inputs: Tensor | None = None) -> Tensor:
        assert inputs is not None
        return activations * (1 - self.compute_logits(inputs).sigmoid() * self.strengths.to(activations))


StoredIntervention = Mask | Steer | SoftMask


def merge_interventions(interventions: Iterable[Intervention]) -> dict[Site, list[Intervention]]:
    """Group `interventions` by site, in order, composing those with equal selectors where order allows."""
    by_site: dict[Site, list[Intervention]] = {}
    for intervention in interventions:
        merged = by_site.setdefault(intervention.site, [])
        for index in reversed(range(len(merged))):
            previous = merged[index]
            if (
                isinstance(intervention, Mask | Steer)
                and type(previous) is type(intervention)
                and previous.selector == intervention.selector
            ):
                merged[index] = previous.compose(intervention)  # type: ignore[arg-type]
                break
            if not _are_commutative(previous, intervention):
                merged.append(intervention)
                break
        else:
            merged.append(intervention)
    return by_site


def _are_commutative(*interventions: Intervention) -> bool:
    return all(isinstance(intervention, Mask | SoftMask) for intervention in interventions) or all(
        isinstance(intervention, Steer) and not intervention.has_projection for intervention in interventions
    )


def _scatter_rows(activations: Tensor, token_indices: Tensor, values: Tensor, fill_value: float) -> Tensor:
    rows = activations.new_full(activations.shape[-2:], fill_value)
    return rows.index_put((token_indices.to(rows.device),), values.to(rows))


@dataclass(frozen=True)
class PerTokenScale:
    """Multiplies the activations at the pack indices `indices` [n] by `factors` [n, feature]."""

    site: Site
    indices: Tensor
    factors: Tensor
    selector: Selector = ALL_TOKENS

    def __call__(self, activations: Tensor, inputs: Tensor | None = None) -> Tensor:
        return activations * _scatter_rows(activations, self.indices, self.factors, 1)


@dataclass(frozen=True)
class PerTokenShift:
    """Adds `shifts` [n, feature] to the activations at the pack indices `indices` [n]."""

    site: Site
    indices: Tensor
    shifts: Tensor
    selector: Selector = ALL_TOKENS

    def __call__(self, activations: Tensor, inputs: Tensor | None = None) -> Tensor:
        return activations + _scatter_rows(activations, self.indices, self.shifts, 0)


@dataclass(frozen=True)
class GradientGate:
    """The identity function, with a gradient mask at the pack indices `indices` [n]."""

    site: Site
    indices: Tensor
    gradient_mask: Tensor
    """[n, feature]: true where the gradient propagates."""
    propagates_at_other_tokens: bool
    """Whether the gradient propagates at all other tokens."""
    selector: Selector = ALL_TOKENS

    def __call__(self, activations: Tensor, inputs: Tensor | None = None) -> Tensor:
        is_enabled = _scatter_rows(
            activations, self.indices, self.gradient_mask, self.propagates_at_other_tokens
        ).bool()
        return activations.where(is_enabled, activations.detach())
