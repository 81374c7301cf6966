"""The data in a patch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import torch

from surgery.edits.deltas import AdditiveDelta
from surgery.edits.edit import Edit, get_deltas, get_instruction, get_interventions
from surgery.edits.interventions import StoredIntervention
from surgery.models.families import Family
from surgery.models.source import ModelSource
from surgery.patch.fingerprint import Fingerprint
from surgery.patch.structure import changes_vocabulary_weights
from surgery.patch.verdict import Verdict
from surgery.sites.selector import Selector
from surgery.utils.errors import InputError
from surgery.utils.fields import is_local_path


@dataclass(frozen=True, repr=False, eq=False)
class PatchContents:
    source: ModelSource
    """The model that the patch was fitted on."""
    fingerprint: Fingerprint
    edits: Sequence[Edit]
    backend: Literal["torch", "nnsight"] = "torch"
    approximate_deltas: Sequence[AdditiveDelta] = ()
    """Verified deltas that approximate the interventions that have no exact fold."""
    verdict: Verdict | None = None
    """None if the gates have not run on this patch, or if it was stored in format 1."""
    recorded_spec: dict[str, Any] | None = None
    """The whole spec of the job. It is saved in the local record, never in the patch's files."""

    @property
    def deltas(self) -> list[AdditiveDelta]:
        return get_deltas(self.edits)

    @property
    def interventions(self) -> list[StoredIntervention]:
        return get_interventions(self.edits)

    @property
    def instruction(self) -> str:
        return get_instruction(self.edits)

    @property
    def family(self) -> Family:
        return self.source.get_family(self.fingerprint.model_type)

    @property
    def changes_vocabulary_weights(self) -> bool:
        return changes_vocabulary_weights(self.family, (delta.weight for delta in self.deltas))

    def check(self, model: Any) -> None:
        """Raise `InputError` unless the patch was fitted on `model`."""
        self.fingerprint.check(model, self.deltas)
        parameters = dict(model.named_parameters())
        for intervention in self.interventions:
            path = self.family.get_projection_path(intervention.site)
            weight = parameters.get(f"{path}.weight")
            if weight is None or not intervention.matches_features(*self.family.get_feature_counts(weight)):
                raise InputError(
                    f"the {intervention.kind} intervention at layer {intervention.site.layer} does not match "
                    f"this model's {path}"
                )

    def with_tagger(self, edit_index: int, directory: str | Path) -> Self:
        """Return a copy in which edit `edit_index` loads its local tagger from `directory`."""
        edits, tagger = list(self.edits), str(Path(directory).expanduser().absolute())
        replacements = {
            selector: selector.model_copy(update={"tagger": tagger})
            for selector in (edits[edit_index].selectors if 0 <= edit_index < len(edits) else ())
            if selector.tagger and is_local_path(selector.tagger)
        }
        if not replacements:
            raise InputError(f"edits.{edit_index} of the patch has no local tagger")
        interventions = [
            replace(intervention, selector=replacements.get(intervention.selector, intervention.selector))
            for intervention in edits[edit_index].interventions
        ]
        edits[edit_index] = replace(edits[edit_index], interventions=interventions)
        return replace(self, edits=edits)

    def has_same_edits(self, other: PatchContents) -> bool:
        if self.instruction != other.instruction or self._list_targets() != other._list_targets():
            return False
        if not all(map(torch.equal, self._list_tensors(), other._list_tensors(), strict=True)):
            return False
        pairs = zip(self.interventions, other.interventions, strict=True)
        return all(_is_same_selector(*pair) for pair in {(a.selector, b.selector) for a, b in pairs})

    def _list_targets(self) -> list[tuple[type, object]]:
        return [
            *((type(intervention), intervention.site) for intervention in self.interventions),
            *((type(delta), delta.weight) for delta in self.deltas),
        ]

    def _list_tensors(self) -> list[torch.Tensor]:
        components: list[StoredIntervention | AdditiveDelta] = [*self.interventions, *self.deltas]
        return [tensor for component in components for tensor in component.tensors.values()]


def _is_same_selector(first: Selector, second: Selector) -> bool:
    """Compare up to redaction, because a patch loaded without its local record has redacted selectors."""
    try:
        return first == second or first.redact() == second or first == second.redact()
    except InputError:  # Format 1 stored patterns that cannot be hashed.
        return False
