"""The fields of a spec."""

import operator
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    JsonValue,
    PrivateAttr,
    Tag,
    ValidationError,
)

from surgery.data.in_memory import InMemoryTable
from surgery.datasets.builtin import BUILT_IN
from surgery.methods.base import Data
from surgery.models.source import ModelSource
from surgery.spec.edit_field import EditField
from surgery.spec.messages import format_errors
from surgery.spec.origin import Key, Origin
from surgery.utils.errors import InputError
from surgery.utils.fields import File, Section

Table = Annotated[
    Annotated[File, BeforeValidator(str), Tag("path")] | Annotated[InMemoryTable, Tag("rows")],
    Discriminator(lambda value: "path" if isinstance(value, str | Path) else "rows"),
]
MIN_EFFECT_KEPT = 0.9
DISABLED, DEFAULTS = "none", "defaults"
PERPLEXITY_RATIO = "utility.perplexity_ratio"

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_BOUND = re.compile(r"\s*(>=|<=|>|<)\s*(\d+\.?\d*|\.\d+)\s*")


def _validate_bound(text: str) -> str:
    if text.strip().lower() == DISABLED:
        return DISABLED
    if not (match := _BOUND.fullmatch(text)):
        raise ValueError(f"""'{text}' is not a bound: write one such as ">= 0.9", or {DISABLED}""")
    return f"{match[1]} {match[2]}"


Bound = Annotated[str, BeforeValidator(str), AfterValidator(_validate_bound)]


def expand_require(value: object) -> object:
    """`require: none` is short for `require: {defaults: none}`."""
    return {DEFAULTS: DISABLED} if isinstance(value, str) and value.lower() == DISABLED else value


def _validate_require(bounds: dict[str, str]) -> dict[str, str]:
    for name, bound in bounds.items():
        if bound == DISABLED:
            continue
        if name == DEFAULTS or name.endswith(".verdict"):
            raise ValueError(f"'{name}' takes only the value {DISABLED}")
        if name != PERPLEXITY_RATIO and float(bound.split()[1]) > 1:
            raise ValueError(f"'{bound}' is not a bound for {name}: write a number from 0 to 1")
    return bounds


Require = Annotated[
    dict[str, Bound],
    BeforeValidator(expand_require, json_schema_input_type=dict[str, str] | Literal["none"]),
    AfterValidator(_validate_require),
]


def satisfies_bound(value: float, bound: Bound) -> bool:
    comparison, limit = bound.split()
    return _COMPARISONS[comparison](value, float(limit))


class Evaluation(Section):
    split: Literal["test", "validation"] = "test"
    """Which rows to measure on, in a table with a `split` column. Tune on `validation`."""
    max_new_tokens: int = Field(32, ge=1)
    """The longest reply. It is doubled for a free-form question on a private image."""
    count: int = Field(48, ge=0, le=100_000)
    """The number of questions in each built-in group."""
    questions: Data | None = None
    """A file of your own questions, or the name of a built-in set that has some."""


class Spec(Section):
    model: Annotated[
        ModelSource, BeforeValidator(lambda value: value, json_schema_input_type=str | ModelSource)
    ]
    """A Hub id, a directory, or a mapping."""
    edits: tuple[EditField, ...] = Field(min_length=1)
    """In order; each is fitted with the earlier ones applied."""
    seed: int = Field(0, ge=0, lt=2**63)
    """The same spec and seed give the same patch on one machine."""
    backend: Literal["torch", "nnsight"] = "torch"
    """What runs the hooks, in fitting and in `surgery generate`."""
    fold: Literal["auto", "exact", "none"] = "auto"
    """`exact` refuses an edit that folds only approximately. `none` writes no checkpoint."""
    calibration: Table | None = None
    """A table of your own prompts (`prompt`, optionally `image`) to fit and check approximate folds on."""
    min_effect_kept: float = Field(MIN_EFFECT_KEPT, le=1)
    """The checkpoint is rejected if it keeps less than this fraction of the edit's effect."""
    evaluate: Evaluation = Evaluation()
    """What to measure on."""
    require: Require = Field(default_factory=dict)
    """Bounds that add to the default gates, or replace one by name. `none` turns one, or all of them, off."""
    variants: dict[str, dict[str, JsonValue]] = Field(default_factory=dict)
    """For `surgery compare`: each run's name, and the fields that it overrides, named as for `--set`."""

    _origin: Origin = PrivateAttr(default_factory=Origin)

    if not TYPE_CHECKING:  # Type checkers derive the signature from the fields.

        def __init__(self, /, **fields: Any) -> None:
            try:
                super().__init__(**fields)
            except ValidationError as error:
                raise InputError(format_errors(error, type(self), fields, Origin())) from None

        # Otherwise `model_validate` would call `__init__`, which drops the validation context.
        __init__.__pydantic_base_init__ = True

    @property
    def uses_default_gates(self) -> bool:
        return DEFAULTS not in self.require

    def list_files(self) -> dict[Key, Path]:
        """Return the path of every input but the model directory, by field."""
        parts = self.model.parts
        values: dict[Key, object] = {
            ("model", "parts", "vision"): parts.vision if parts else None,
            ("model", "parts", "projection"): parts.projection if parts else None,
            ("calibration",): self.calibration,
            ("evaluate", "questions"): self.evaluate.questions,
        }
        paths = {
            key: Path(name) for key, name in values.items() if isinstance(name, str) and name not in BUILT_IN
        }
        return paths | {
            ("edits", index, name): path
            for index, edit in enumerate(self.edits)
            for name, path in edit.list_files().items()
        }

    def locate_field(self, *key: str | int) -> str:
        """Return the file, line and name of the field `key`, for an error message."""
        return self._origin.describe_key(key)
