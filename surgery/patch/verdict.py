"""The outcome of a job's quality gates. It is stored in the patch, and holds no private data."""

from typing import Literal

from pydantic import Field

from surgery.utils.errors import SurgeryError
from surgery.utils.fields import StoredSection

type GateKind = Literal["utility", "efficacy", "retention", "fidelity", "required"]
type GateStatus = Literal["passed", "failed", "inconclusive"]
NO_VERDICT = "Not checked: the patch has no stored verdict"


class GateResult(StoredSection):
    name: str = Field(alias="name")
    """The metric's key, which is also the gate's name in `require`."""
    kind: GateKind = Field(alias="kind")
    status: GateStatus = Field(alias="status")
    criterion: str = Field(alias="criterion")
    observed: str = Field(alias="observed")
    """The measured value or, for an inconclusive gate, why it cannot be judged."""
    advice: str = Field("", alias="advice")
    """What to change, if the gate did not pass."""

    def describe(self) -> str:
        return f"{self.name} ({self.kind}): {self.observed}; must be {self.criterion}. {self.advice}".strip()


class Verdict(StoredSection):
    gates: tuple[GateResult, ...] = Field(alias="gates")
    default_gates: bool = Field(True, alias="default_gates")
    """False if the spec has `require: none`."""

    @property
    def passed(self) -> bool:
        """Whether no gate failed."""
        return not self.select_gates("failed")

    @property
    def status(self) -> GateStatus:
        if not self.passed:
            return "failed"
        return "passed" if self.default_gates and not self.select_gates("inconclusive") else "inconclusive"

    def select_gates(self, status: GateStatus) -> list[GateResult]:
        return [gate for gate in self.gates if gate.status == status]

    def raise_if_rejected(self, remedy: str) -> None:
        if failures := [gate.describe() for gate in self.select_gates("failed")]:
            raise SurgeryError("\n".join(["the patch was rejected:", *failures, remedy]))

    def summarize(self) -> str:
        passed_count, failed_count, inconclusive_count = (
            len(self.select_gates(status)) for status in ("passed", "failed", "inconclusive")
        )
        counts = f"{passed_count} of {len(self.gates)} gates passed"
        counts += f", {failed_count} failed" if failed_count else ""
        counts += f", {inconclusive_count} could not be judged" if inconclusive_count else ""
        if failed_count:
            return f"Rejected: {counts}"
        if not self.default_gates:
            return "Not checked: 'require: none' turns the default gates off"
        return f"{'Not fully checked' if inconclusive_count else 'Passed'}: {counts}"
