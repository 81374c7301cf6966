"""One fitted edit: weight deltas, activation interventions and an instruction."""

from collections.abc import Sequence
from dataclasses import dataclass

from surgery.edits.deltas import AdditiveDelta, SparseDelta
from surgery.edits.interventions import StoredIntervention
from surgery.edits.plan import EditPlan, InterventionPlan, WeightPlan
from surgery.sites.selector import Selector


@dataclass(frozen=True)
class Edit:
    method: str
    deltas: Sequence[AdditiveDelta] = ()
    interventions: Sequence[StoredIntervention] = ()
    instruction: str = ""
    """Text to prepend to each user turn."""

    @property
    def selectors(self) -> list[Selector]:
        """The distinct selectors of its interventions, in order."""
        return self.plan.selectors

    @property
    def plan(self) -> EditPlan:
        weights = [
            WeightPlan(delta.weight, len(delta.values) if isinstance(delta, SparseDelta) else None)
            for delta in self.deltas
        ]
        interventions = [
            InterventionPlan(intervention.kind, intervention.site, intervention.selector)
            for intervention in self.interventions
        ]
        return EditPlan(self.method, weights, interventions, bool(self.instruction))


def get_deltas(edits: Sequence[Edit]) -> list[AdditiveDelta]:
    return [delta for edit in edits for delta in edit.deltas]


def get_interventions(edits: Sequence[Edit]) -> list[StoredIntervention]:
    return [intervention for edit in edits for intervention in edit.interventions]


def get_instruction(edits: Sequence[Edit]) -> str:
    return " ".join(edit.instruction for edit in edits if edit.instruction)
