"""Convert the interventions that have an exact fold into weight deltas."""

from collections.abc import Sequence
from typing import Any

from surgery.edits.deltas import Delta, DenseDelta, ScaleDelta
from surgery.edits.edit import Edit, get_deltas, get_interventions
from surgery.edits.interventions import Mask, Steer, StoredIntervention
from surgery.edits.plan import EditPlan, InterventionPlan
from surgery.models.families import Family


class FoldPlanner:
    """Determines how edits fold into one model. It reads no weights, so the model may be on `meta`."""

    def __init__(self, model: Any, family: Family) -> None:
        self._model, self._family = model, family

    def is_exact(self, intervention: StoredIntervention | InterventionPlan) -> bool:
        if intervention.selector.at != "all" or intervention.site.point == "values":
            return False
        if intervention.kind != "shift":
            return intervention.kind == "mask"
        family = self._family
        has_bias = self._model.get_submodule(family.get_projection_path(intervention.site)).bias is not None
        can_add_bias = family.may_gain_biases and self._model.config.get_text_config().model_type == "llama"
        return (has_bias or can_add_bias) and not family.ffn_norm

    def select_approximate(
        self, edits: Sequence[Edit | EditPlan]
    ) -> list[StoredIntervention | InterventionPlan]:
        return [
            intervention
            for edit in edits
            for intervention in edit.interventions
            if not self.is_exact(intervention)
        ]

    def describe(self, plan: EditPlan) -> str:
        descriptions = ["exact: adds to the weights"] * bool(plan.weights)
        descriptions += ["exact: goes into the chat template"] * plan.changes_chat_template
        descriptions += map(self._describe_intervention, plan.interventions)
        return "; ".join(dict.fromkeys(descriptions))

    def _describe_intervention(self, intervention: InterventionPlan) -> str:
        if self.is_exact(intervention):
            return "exact: a bias in the FFN" if intervention.kind == "shift" else "exact: scales output rows"
        if intervention.site.point == "values":
            return "approximate: distilled into the weights"
        if intervention.kind == "shift" and intervention.selector.at == "all":
            return "approximate: rank one, since the family has no bias slot"
        return "approximate: least squares on the FFN's keys"

    def build_exact_deltas(self, edits: Sequence[Edit]) -> list[Delta]:
        """Return the edits' deltas, then those of exact interventions. A bias may be new to the model."""
        deltas: list[Delta] = list(get_deltas(edits))
        exact = filter(self.is_exact, get_interventions(edits))
        # Masks go first: they scale the FFN's output, but not a direction that is added after it.
        for intervention in sorted(exact, key=lambda intervention: isinstance(intervention, Steer)):
            projection_path = self._family.get_projection_path(intervention.site)
            if isinstance(intervention, Steer):
                deltas.append(DenseDelta(f"{projection_path}.bias", intervention.shift))
            elif isinstance(intervention, Mask):
                for name, parameter in self._model.get_submodule(projection_path).named_parameters(
                    projection_path
                ):
                    scales_rows = parameter.ndim == 2 and not self._family.inputs_first
                    deltas.append(
                        ScaleDelta(
                            name, intervention.factors[:, None] if scales_rows else intervention.factors
                        )
                    )
        return deltas
