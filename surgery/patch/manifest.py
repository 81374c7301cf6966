"""The schema of `patch.json`. Each field's alias is its stored name."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from surgery.edits.deltas import AdditiveDelta
from surgery.edits.edit import Edit
from surgery.models.source import ModelSource
from surgery.patch.tensor_keys import STORED_KINDS, StoredDeltaKind, StoredInterventionKind
from surgery.patch.verdict import Verdict
from surgery.sites.selector import Selector
from surgery.sites.site import Point
from surgery.utils.fields import StoredSection

FORMAT_VERSION = 2


class DeltaEntry(StoredSection):
    kind: StoredDeltaKind = Field("dense", alias="kind")
    weight_name: str = Field(alias="weight", pattern=r"\.weight$")


class InterventionEntry(StoredSection):
    kind: StoredInterventionKind = Field(alias="kind")
    layer: int = Field(alias="layer", ge=0)
    point: Point = Field(alias="point")
    selector_index: int = Field(alias="selector", ge=0)
    """An index into the edit's `selectors`."""


class EditEntry(StoredSection):
    method: str = Field(alias="method")
    deltas: list[DeltaEntry] = Field(alias="deltas")
    selectors: list[Selector] = Field(alias="selectors")
    interventions: list[InterventionEntry] = Field(alias="interventions")
    instruction: str = Field("", alias="instruction")


class FingerprintEntry(StoredSection):
    model_type: str = Field(alias="model_type")
    shapes: list[tuple[str, list[int]]] = Field(alias="shapes")
    """A list, because the fingerprint's rows follow this order and tools may sort a JSON object's keys."""


class Manifest(StoredSection):
    format_version: int = Field(alias="format_version")
    verdict: Verdict | None = Field(None, alias="verdict")
    record_id: str | None = Field(None, alias="record_id", pattern=r"^[0-9a-f]{64}$")
    """The id of the local record that holds the redacted values."""
    source: ModelSource = Field(alias="model")
    """Stored under the keys of a spec's `model` section."""
    backend: Literal["torch", "nnsight"] = Field(alias="backend")
    edits: list[EditEntry] = Field(alias="edits")
    approximate_deltas: list[DeltaEntry] = Field(alias="stand_ins")
    tensors_sha256: str = Field(alias="tensors_sha256")
    fingerprint: FingerprintEntry = Field(alias="fingerprint")


def build_delta_entries(deltas: Sequence[AdditiveDelta]) -> list[DeltaEntry]:
    return [DeltaEntry(kind=STORED_KINDS[type(delta)], weight_name=delta.weight) for delta in deltas]


def build_edit_entry(edit: Edit) -> EditEntry:
    """Describe `edit` with redacted selectors. Raises `InputError` if a pattern cannot be hashed."""
    selectors = edit.selectors
    interventions = [
        InterventionEntry(
            kind=STORED_KINDS[type(intervention)],
            layer=intervention.site.layer,
            point=intervention.site.point,
            selector_index=selectors.index(intervention.selector),
        )
        for intervention in edit.interventions
    ]
    return EditEntry(
        method=edit.method,
        deltas=build_delta_entries(edit.deltas),
        selectors=[selector.redact() for selector in selectors],
        interventions=interventions,
        instruction=edit.instruction,
    )
