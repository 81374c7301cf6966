"""Rebuilding a patch's edits from its tensors, which are validated against the manifest."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

from surgery.edits.deltas import AdditiveDelta, DenseDelta, LowRankDelta, SparseDelta
from surgery.edits.edit import Edit
from surgery.edits.interventions import Steer, StoredIntervention
from surgery.patch.contents import PatchContents
from surgery.patch.fingerprint import Fingerprint
from surgery.patch.manifest import DeltaEntry, EditEntry, InterventionEntry, Manifest
from surgery.patch.tensor_keys import (
    APPROXIMATE_DELTAS_PREFIX,
    FINGERPRINT_INDICES_KEY,
    FINGERPRINT_VALUES_KEY,
    STORED_CLASSES,
    TENSOR_KEYS,
    build_delta_prefixes,
    build_intervention_prefixes,
)
from surgery.sites.selector import Selector
from surgery.sites.site import Site
from surgery.utils.errors import InputError

_ALLOWED_POINTS = {"mask": ("ffn", "values"), "steer": ("block",), "soft_mask": ("values",)}
_MAX_INDEX = 2**62  # A damaged manifest can specify a size that overflows int64.


class TensorReader:
    """Consumes each tensor once, so that a missing, misshapen or unexpected tensor raises `InputError`."""

    def __init__(self, manifest: Manifest, tensors: dict[str, Tensor]) -> None:
        self._manifest, self._tensors = manifest, tensors
        self._weight_shapes = dict(manifest.fingerprint.shapes)

    def read_contents(self, recorded_spec: dict[str, Any] | None) -> PatchContents:
        manifest = self._manifest
        edits = [self._read_edit(index, entry) for index, entry in enumerate(manifest.edits)]
        deltas = self._read_deltas(APPROXIMATE_DELTAS_PREFIX, manifest.approximate_deltas)
        fingerprint = self._read_fingerprint()
        if self._tensors:
            raise InputError(f"tensor '{min(self._tensors)}' is not listed in patch.json")
        return PatchContents(
            manifest.source, fingerprint, edits, manifest.backend, deltas, manifest.verdict, recorded_spec
        )

    def _read_edit(self, index: int, entry: EditEntry) -> Edit:
        deltas = self._read_deltas(index, entry.deltas)
        prefixes = build_intervention_prefixes(index, len(entry.interventions))
        interventions = [
            self._read_intervention(prefix, intervention_entry, entry.selectors)
            for prefix, intervention_entry in zip(prefixes, entry.interventions, strict=True)
        ]
        return Edit(entry.method, deltas, interventions, entry.instruction)

    def _read_fingerprint(self) -> Fingerprint:
        indices = self._pop_tensor(FINGERPRINT_INDICES_KEY, 2, torch.int64)
        values = self._pop_tensor(FINGERPRINT_VALUES_KEY, 2, torch.float32)
        _check_shape(FINGERPRINT_INDICES_KEY, indices, [len(self._weight_shapes), indices.shape[1]])
        _check_shape(FINGERPRINT_VALUES_KEY, values, indices.shape)
        for row, (name, shape) in zip(indices.tolist(), self._weight_shapes.items(), strict=True):
            size = prod(shape)
            if not all(0 <= index < size for index in row):
                raise InputError(
                    f"tensor '{FINGERPRINT_INDICES_KEY}' has an index outside {name}, of shape {shape}"
                )
        return Fingerprint(self._manifest.fingerprint.model_type, self._weight_shapes, indices, values)

    def _read_deltas(self, group_prefix: int | str, entries: list[DeltaEntry]) -> list[AdditiveDelta]:
        prefixes = build_delta_prefixes(group_prefix, [entry.weight_name for entry in entries])
        return list(map(self._read_delta, prefixes, entries, strict=True))

    def _read_delta(self, prefix: str, entry: DeltaEntry) -> AdditiveDelta:
        shape = self._weight_shapes.get(entry.weight_name, [])
        if len(shape) != 2:
            raise InputError(f"delta '{prefix}' changes a weight that patch.json does not list as a matrix")
        delta = self._read_component(prefix, entry.kind, entry.weight_name)
        match delta:
            case DenseDelta():
                _check_shapes(prefix, delta, [shape])
            case LowRankDelta(_, left):
                _check_shapes(prefix, delta, [[shape[0], left.shape[1]], [left.shape[1], shape[1]]])
            case SparseDelta(_, indices):
                _check_shapes(prefix, delta, [indices.shape, indices.shape])
                bounds = indices.new_tensor([-1]), indices.new_tensor([max(0, min(prod(shape), _MAX_INDEX))])
                if not (indices.diff(1, 0, *bounds) > 0).all():
                    raise InputError(
                        f"tensor '{prefix}/indices' must be strictly increasing and within shape {shape}"
                    )
        return delta

    def _read_intervention(
        self, prefix: str, entry: InterventionEntry, selectors: Sequence[Selector]
    ) -> StoredIntervention:
        if entry.selector_index >= len(selectors):
            raise InputError(
                f"intervention '{prefix}' uses selector {entry.selector_index}; "
                f"patch.json lists {len(selectors)} for its edit"
            )
        if entry.point not in _ALLOWED_POINTS[entry.kind]:
            raise InputError(f"intervention '{prefix}' of kind '{entry.kind}' cannot act at '{entry.point}'")
        site = Site(entry.layer, entry.point)
        intervention = self._read_component(prefix, entry.kind, site, selectors[entry.selector_index])
        if isinstance(intervention, Steer):
            shape = intervention.input_directions.shape
            _check_shapes(prefix, intervention, [shape[1:], shape, shape])
        return intervention

    def _read_component(self, prefix: str, kind: str, *arguments: object) -> Any:
        """Construct the delta or intervention of `kind` from `arguments` and the tensors under `prefix`."""
        stored_class = STORED_CLASSES[kind]
        tensors = {
            field.attribute: self._pop_tensor(prefix + suffix, field.ndim, field.dtype)
            for suffix, field in TENSOR_KEYS[stored_class].items()
        }
        return stored_class(*arguments, **tensors)

    def _pop_tensor(self, key: str, ndim: int, dtype: torch.dtype) -> Tensor:
        if key not in self._tensors:
            raise InputError(f"tensor '{key}' is missing; patch.json lists it")
        # A copy, because the file's memory map can change or be unaligned.
        tensor = self._tensors.pop(key).clone()
        if tensor.ndim != ndim:
            raise InputError(f"tensor '{key}' has shape {list(tensor.shape)}; expected {ndim} dimensions")
        if tensor.dtype != dtype:
            raise InputError(f"tensor '{key}' has dtype {tensor.dtype}; expected {dtype}")
        if not tensor.isfinite().all():
            raise InputError(f"tensor '{key}' contains NaN or infinity")
        return tensor


def _check_shapes(prefix: str, component: object, expected_shapes: Sequence[Sequence[int]]) -> None:
    """Check the tensors of `component`. `expected_shapes` follows the order of `TENSOR_KEYS`."""
    for (suffix, field), shape in zip(TENSOR_KEYS[type(component)].items(), expected_shapes, strict=True):
        _check_shape(prefix + suffix, getattr(component, field.attribute), shape)


def _check_shape(key: str, tensor: Tensor, expected_shape: Sequence[int]) -> None:
    if list(tensor.shape) != list(expected_shape):
        raise InputError(
            f"tensor '{key}' has shape {list(tensor.shape)}; patch.json specifies {list(expected_shape)}"
        )
