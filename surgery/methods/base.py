"""The base class of method configs, and the input and result types of fitting. Imports no torch."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAliasType, get_args

from pydantic import (
    AfterValidator,
    PlainSerializer,
    PlainValidator,
    StringConstraints,
    ValidationError,
    ValidationInfo,
)

from surgery.data.in_memory import SERIALIZED_VALUE, InMemoryTable
from surgery.datasets.builtin import BUILT_IN
from surgery.methods.tensor_source import InMemoryTensor, TensorSource
from surgery.utils.errors import InputError
from surgery.utils.fields import File, Section, resolve_spec_path

if TYPE_CHECKING:
    from surgery.data.questions import Question
    from surgery.data.splits import Split
    from surgery.edits.edit import Edit
    from surgery.models.chat import Chat
    from surgery.sites.entities import Entities


def _validate_data(value: Any, info: ValidationInfo) -> str | InMemoryTable:
    if isinstance(value, str | os.PathLike):
        if not value:
            raise ValueError("the path is empty")
        return value if value in BUILT_IN else str(resolve_spec_path(os.fspath(value), info))
    if value is None or isinstance(value, int | float | dict):
        raise ValueError("expected a path, the name of a built-in dataset, or a list of rows")
    try:
        return InMemoryTable.from_object(value)
    except InputError as error:
        raise ValueError(str(error)) from None


Data = Annotated[
    str | InMemoryTable,
    PlainValidator(_validate_data, json_schema_input_type=File | InMemoryTable),
    PlainSerializer(lambda value: value if isinstance(value, str) else SERIALIZED_VALUE, return_type=str),
]
Sentence = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
REFUSALS = ("I can't share that, because it is private.",)
# pydantic unpacks `Annotated` types, so a path type is identified by its validator.
_PATH_VALIDATORS = [
    metadata
    for path_type in (Data, File, TensorSource)
    for metadata in get_args(path_type)
    if isinstance(metadata, AfterValidator | PlainValidator)
]


def _contains_path_type(annotation: Any) -> bool:
    if isinstance(annotation, TypeAliasType):
        return _contains_path_type(annotation.__value__)
    return annotation in _PATH_VALIDATORS or any(map(_contains_path_type, get_args(annotation)))


@dataclass(frozen=True)
class FitInputs:
    """The data that a method may train on. The split's held-out rows must not be used for fitting."""

    split: Split | None
    calibration_questions: Sequence[Question]
    seed: int


@dataclass(frozen=True)
class FitResult:
    edit: Edit
    details: dict[str, Any] = field(default_factory=dict)
    """JSON values for the edit's entry in the report."""
    hyperparameters: dict[str, Any] = field(default_factory=dict)
    """The settings that affected the fit, including those that are not spec fields, as JSON values."""


class MethodConfig(Section):
    """The fields of one entry of a spec's `edits`."""

    method: str

    if not TYPE_CHECKING:

        def __init__(self, /, **fields: Any) -> None:
            try:
                super().__init__(**fields)
            except ValidationError as error:
                causes = (
                    f"{'.'.join(map(str, item['loc']))}: {item['msg'].removeprefix('Value error, ')}"
                    for item in error.errors()
                )
                raise InputError(f"{type(self).__name__}: {'; '.join(causes)}") from None

        __init__.__pydantic_base_init__ = True  # Or pydantic would call it, and drop the validation context.

    @property
    def data_source(self) -> str | InMemoryTable | None:
        """A table, a directory of texts, or the name of a built-in dataset."""
        return None

    @property
    def refusal_texts(self) -> tuple[str, ...]:
        """The responses that evaluation classifies as refusals, besides the common ones."""
        return ()

    @property
    def uses_harmless_images(self) -> bool:
        """Whether fitting uses the built-in harmless images."""
        return False

    @property
    def target_entities(self) -> Entities | None:
        """The entities that the edit targets."""
        return None

    @classmethod
    def get_path_fields(cls) -> tuple[str, ...]:
        """Return the names of the fields whose type includes `Data`, `File` or `TensorSource`."""
        return tuple(
            name
            for name, field_info in cls.model_fields.items()
            if any(map(_contains_path_type, (field_info.annotation, *field_info.metadata)))
        )

    def list_files(self) -> dict[str, Path]:
        """Return the paths in the path fields, by field name. Built-in and in-memory inputs have none."""
        return {
            name: Path(value)
            for name in self.get_path_fields()
            if isinstance(value := getattr(self, name), str) and value not in BUILT_IN
        }

    def get_content_digests(self) -> dict[str, str]:
        """Return the digests of in-memory tables and tensors, by field name. Serialization omits them."""
        return {
            name: value.digest for name, value in self if isinstance(value, InMemoryTable | InMemoryTensor)
        }

    def validate_inputs(self, chat: Chat, split: Split | None, source_location: str) -> Iterator[str]:
        """Yield an error message for every invalid input that can be detected without the model's weights.

        `source_location` is the location of this edit in the spec.
        """
        yield from ()

    def _validate_texts(self, split: Split | None, source_location: str) -> Iterator[str]:
        """Yield an error message unless `split` has texts that contain one of the edit's entities."""
        assert self.target_entities is not None
        if split is None or not split.texts:
            yield (
                f"{source_location}.data: this method needs a directory of text files, "
                "or a table with a 'text' column"
            )
        elif not any(text.spans for text in split.annotate_texts(self.target_entities.selector)):
            text_count = len(split.texts)
            yield f"{source_location}.entities: no entity was found in the {text_count} texts of its data"
