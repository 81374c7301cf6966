"""The schema of `report.json`. Renderers take its JSON form, so that they also read stored reports."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from surgery.patch.verdict import Verdict

_OMIT_NONE = Field(exclude_if=lambda value: value is None)


class ReportSection(BaseModel):
    # A diverged model's perplexity or loss is reported as it is, even if it is not finite.
    model_config = ConfigDict(extra="forbid", frozen=True, ser_json_inf_nan="constants")


class Estimate(ReportSection):
    """A metric. Some have further keys, such as `margin` or `perplexity`."""

    model_config = ConfigDict(extra="allow")

    value: float
    n: int
    """The sample size."""
    interval: tuple[float, float]
    """The 95% confidence interval."""


type Metrics = dict[str, Estimate]


class JobMetrics(ReportSection):
    before: Metrics
    after: Metrics


class EditMetrics(ReportSection):
    unedited: Annotated[Metrics | None, _OMIT_NONE] = None
    when_fitted: Metrics
    """With this edit and the earlier ones applied."""
    at_end: Metrics
    """With all edits applied."""


class SiteReport(ReportSection):
    layer: int
    point: str
    at: str


class Fault(ReportSection):
    row: str
    """The spec field and row number."""
    fault: str
    question: Annotated[str | None, _OMIT_NONE] = None
    """Only the text of a built-in question is reported."""


class EditReport(ReportSection):
    """One edit. Its other keys are the method's `FitResult.details`."""

    model_config = ConfigDict(extra="allow")

    method: str
    changes: list[str]
    weights: list[str]
    sites: list[SiteReport]
    rows: Annotated[dict[str, int] | None, _OMIT_NONE] = None
    table_sha256: Annotated[str | None, _OMIT_NONE] = None
    fold: str
    hyperparameters: dict[str, Any]
    """The settings of the fit that are not fields of the spec."""
    metrics: Annotated[EditMetrics | None, _OMIT_NONE] = None
    """This field and the following ones are set only if the spec has several edits."""
    effect_beside_the_others: Annotated[Estimate | None, _OMIT_NONE] = None
    effect_kept: Annotated[Estimate | None, _OMIT_NONE] = None


class Report(ReportSection):
    passed: bool
    failed_checks: list[str]
    model: str
    measured_on: Literal["hooked model", "reloaded checkpoint"]
    metrics: JobMetrics
    verdict: Verdict
    seconds: dict[str, float]
    """By stage."""
    approximate_fold: Annotated[dict[str, Any] | None, _OMIT_NONE] = None
    images_encoded: int
    faults: list[Fault]
    edits: list[EditReport]
    spec: dict[str, Any]
    """With its private values redacted."""
    inputs_sha256: str
    processes: int
    device: str
    dtype: str
    versions: dict[str, str]

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `report.json`."""
        return self.model_dump(mode="json")
