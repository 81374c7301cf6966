"""The keys of `patch.safetensors`. They are part of the patch format, so no Python name determines them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from surgery.edits.deltas import AdditiveDelta, DenseDelta, LowRankDelta, SparseDelta
from surgery.edits.interventions import Mask, SoftMask, Steer, StoredIntervention
from surgery.patch.contents import PatchContents

type StoredDeltaKind = Literal["dense", "low_rank", "sparse"]
type StoredInterventionKind = Literal["mask", "steer", "soft_mask"]


class TensorField(NamedTuple):
    attribute: str
    ndim: int
    dtype: torch.dtype = torch.float32


FINGERPRINT_INDICES_KEY = "fingerprint/indices"
FINGERPRINT_VALUES_KEY = "fingerprint/values"
APPROXIMATE_DELTAS_PREFIX = "stand_ins"
STORED_CLASSES: dict[str, Any] = {
    "dense": DenseDelta,
    "low_rank": LowRankDelta,
    "sparse": SparseDelta,
    "mask": Mask,
    "steer": Steer,
    "soft_mask": SoftMask,
}
STORED_KINDS: dict[type, Any] = {stored_class: kind for kind, stored_class in STORED_CLASSES.items()}
TENSOR_KEYS: dict[type, dict[str, TensorField]] = {
    DenseDelta: {"": TensorField("change", 2)},
    LowRankDelta: {"/left": TensorField("left", 2), "/right": TensorField("right", 2)},
    SparseDelta: {"/indices": TensorField("indices", 1, torch.int64), "/values": TensorField("values", 1)},
    Mask: {"/factors": TensorField("factors", 1)},
    Steer: {
        "/shift": TensorField("shift", 1),
        "/read": TensorField("input_directions", 2),
        "/write": TensorField("output_directions", 2),
    },
    SoftMask: {
        "/nodes": TensorField("strengths", 1),
        "/first": TensorField("fc1_weight", 2),
        "/first_bias": TensorField("fc1_bias", 1),
        "/second": TensorField("fc2_weight", 2),
        "/second_bias": TensorField("fc2_bias", 1),
    },
}
"""For each class, the key suffix of each tensor and the field that holds it."""


def build_delta_prefixes(group_prefix: int | str, weight_names: Iterable[str]) -> Iterator[str]:
    """Yield each delta's key prefix. `group_prefix` is an edit index or `APPROXIMATE_DELTAS_PREFIX`.

    An included patch can have several deltas for one weight. Each repetition adds a "+".
    """
    counts: Counter[str] = Counter()
    for weight_name in weight_names:
        yield f"{group_prefix}/{weight_name}{'+' * counts[weight_name]}"
        counts[weight_name] += 1


def build_intervention_prefixes(edit_index: int, intervention_count: int) -> list[str]:
    return [f"{edit_index}/{index}" for index in range(intervention_count)]


def collect_tensors(patch: PatchContents) -> dict[str, Tensor]:
    """Return every tensor of `patch` by its stored key."""
    components: dict[str, AdditiveDelta | StoredIntervention] = {}
    delta_groups: list[tuple[int | str, Any]] = [(APPROXIMATE_DELTAS_PREFIX, patch.approximate_deltas)]
    for index, edit in enumerate(patch.edits):
        delta_groups.append((index, edit.deltas))
        prefixes = build_intervention_prefixes(index, len(edit.interventions))
        components.update(zip(prefixes, edit.interventions, strict=True))
    for group_prefix, deltas in delta_groups:
        weight_names = [delta.weight for delta in deltas]
        components.update(zip(build_delta_prefixes(group_prefix, weight_names), deltas, strict=True))
    return {
        FINGERPRINT_INDICES_KEY: patch.fingerprint.indices,
        FINGERPRINT_VALUES_KEY: patch.fingerprint.values,
        **{
            prefix + suffix: getattr(component, field.attribute)
            for prefix, component in components.items()
            for suffix, field in TENSOR_KEYS[type(component)].items()
        },
    }
