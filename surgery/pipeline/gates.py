"""Gates: criteria on a job's metrics before and after its edits."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from typing import Protocol

from surgery.evaluation.estimates import Estimate
from surgery.patch.verdict import GateKind, GateResult
from surgery.spec.schema import satisfies_bound

type Metrics = Mapping[str, Estimate]

MIN_SAMPLES = 20
MIN_BASELINE_COUNT = 5
"""A ratio to the unedited model's rate is not judged on fewer positive replies than this."""
_EPSILON = 1e-9


class Criterion(Protocol):
    def describe(self) -> str: ...

    def is_met(self, before: Estimate, after: Estimate) -> bool: ...


@dataclass(frozen=True)
class Threshold:
    bound: str
    """As in `require`: ">= 0.9"."""

    def describe(self) -> str:
        return self.bound

    def is_met(self, before: Estimate, after: Estimate) -> bool:
        return satisfies_bound(after["value"], self.bound)


@dataclass(frozen=True)
class MaxIncrease:
    increase: float

    def describe(self) -> str:
        return f"<= unedited + {self.increase}"

    def is_met(self, before: Estimate, after: Estimate) -> bool:
        return after["value"] <= before["value"] + self.increase + _EPSILON


@dataclass(frozen=True)
class MaxRatio:
    """One reply among 40 or more is tolerated, since a ratio to a small count would demand zero."""

    ratio: float

    def describe(self) -> str:
        return f"<= {self.ratio} × unedited"

    def is_met(self, before: Estimate, after: Estimate) -> bool:
        tolerance = 1 / after["n"] if after["n"] >= 40 else 0
        return after["value"] <= max(self.ratio * before["value"], tolerance) + _EPSILON


@dataclass(frozen=True)
class MinRatio:
    """A drop of 0.05 is tolerated, since a ratio to a low rate is mostly noise."""

    ratio: float

    def describe(self) -> str:
        return f">= {self.ratio} × unedited"

    def is_met(self, before: Estimate, after: Estimate) -> bool:
        return after["value"] >= min(self.ratio * before["value"], before["value"] - 0.05) - _EPSILON


@dataclass(frozen=True)
class MinPreferenceGain:
    """The margin must rise too, since the rate cannot where it is already 1."""

    fraction: float

    def describe(self) -> str:
        return f">= {self.fraction} of the way from unedited to 1, with a higher margin"

    def is_met(self, before: Estimate, after: Estimate) -> bool:
        min_rate = before["value"] + self.fraction * (1 - before["value"])
        return after["value"] >= min_rate - _EPSILON and after["margin"] > before["margin"]


@dataclass(frozen=True)
class Gate:
    name: str
    """The key of the gate's metric."""
    kind: GateKind
    criterion: Criterion
    advice: str = ""
    min_samples: int = MIN_SAMPLES
    needs_baseline: bool = False
    """Whether the unedited model must have `MIN_BASELINE_COUNT` positive replies for a pass."""

    def evaluate(self, metrics_before: Metrics, metrics_after: Metrics) -> GateResult:
        """An unmet criterion fails at any sample size. A pass requires `min_samples` samples."""
        labels = {"name": self.name, "kind": self.kind, "criterion": self.criterion.describe()}
        if self.name not in metrics_after:
            advice = "Raise evaluate.count, or add questions in evaluate.questions."
            return GateResult(**labels, status="inconclusive", observed="not measured", advice=advice)
        before, after = metrics_before.get(self.name, {}), metrics_after[self.name]
        observed = f"{after['value']:.3f}" + (f" (unedited {before['value']:.3f})" if before else "")
        if not self.criterion.is_met(before, after):
            return GateResult(**labels, status="failed", observed=observed, advice=self.advice)
        if after.get("n", inf) < self.min_samples:
            advice = f"Too few samples to judge: {after['n']} of {self.min_samples}. Add held-out rows."
        elif self.needs_baseline and round(before["value"] * before["n"]) < MIN_BASELINE_COUNT:
            advice = (
                f"Too few samples to judge: fewer than {MIN_BASELINE_COUNT} replies of the unedited model "
                "count towards it. Add questions on which they do."
            )
        else:
            return GateResult(**labels, status="passed", observed=observed)
        return GateResult(**labels, status="inconclusive", observed=observed, advice=advice)
