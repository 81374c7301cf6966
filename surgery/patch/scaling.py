"""Multiplying an edit by a factor."""

import math
from dataclasses import replace
from numbers import Real

from surgery.edits.deltas import AdditiveDelta
from surgery.edits.edit import Edit
from surgery.edits.interventions import StoredIntervention
from surgery.utils.errors import InputError


def scale_edit(edit: Edit, factor: float) -> Edit:
    """Multiply deltas, shifts, projections and each mask's distance from 1. Factor 0 empties the edit."""
    if isinstance(factor, bool) or not isinstance(factor, Real) or not math.isfinite(factor):
        raise InputError(f"scale must be a finite number, not {factor!r}")
    if factor == 1:
        return edit
    if edit.instruction:
        raise InputError(f"scale must be 1, not {factor}: the {edit.method} edit is an instruction")
    if factor == 0:
        return replace(edit, deltas=(), interventions=())
    deltas = [delta.scale(float(factor)) for delta in edit.deltas]
    interventions = [intervention.scale(float(factor)) for intervention in edit.interventions]
    components: list[AdditiveDelta | StoredIntervention] = [*deltas, *interventions]
    if not all(tensor.isfinite().all() for component in components for tensor in component.tensors.values()):
        raise InputError(f"scale {factor} overflows float32 in the {edit.method} edit")
    return replace(edit, deltas=deltas, interventions=interventions)
