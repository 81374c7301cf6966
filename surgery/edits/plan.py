"""What an edit will change, described without tensors, so that a spec can be checked before weights load."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from surgery.sites.selector import ALL_TOKENS, Selector
from surgery.sites.site import Site

type InterventionKind = Literal["mask", "shift", "projection", "soft_mask"]


@dataclass(frozen=True)
class WeightPlan:
    name: str
    """The parameter's name in the loaded model."""
    entry_count: int | None = None
    """The number of entries that a sparse delta trains. None if all of them may change."""

    @property
    def module(self) -> str:
        return self.name.rpartition(".")[0]


@dataclass(frozen=True)
class InterventionPlan:
    kind: InterventionKind
    site: Site
    selector: Selector = ALL_TOKENS


@dataclass(frozen=True)
class EditPlan:
    method: str
    weights: Sequence[WeightPlan] = ()
    interventions: Sequence[InterventionPlan] = ()
    changes_chat_template: bool = False

    @property
    def selectors(self) -> list[Selector]:
        """The distinct selectors of its interventions, in order."""
        return list(dict.fromkeys(intervention.selector for intervention in self.interventions))
