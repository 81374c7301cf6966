"""The type of an item of `edits`. It is resolved through the method registry at validation time."""

from collections.abc import Mapping
from functools import reduce
from operator import or_
from typing import Annotated, Any

from pydantic import Field, GetCoreSchemaHandler, GetJsonSchemaHandler, TypeAdapter, ValidationError
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema, InitErrorDetails, core_schema

from surgery.methods.base import MethodConfig
from surgery.methods.registry import get_method, list_methods
from surgery.utils.errors import InputError


def _validate_edit(value: object, info: core_schema.ValidationInfo) -> MethodConfig:
    if isinstance(value, MethodConfig):
        name: object = value.method
    elif not isinstance(value, Mapping):
        raise ValueError("expected a mapping of keys to values")
    elif "method" not in value:
        raise _build_method_error(InitErrorDetails(type="missing", input=value))
    else:
        name = value["method"]
    try:
        config_class = get_method(str(name)).config_class
    except InputError as error:
        details = InitErrorDetails(type="value_error", input=name, ctx={"error": ValueError(error)})
        raise _build_method_error(details) from error
    if isinstance(value, MethodConfig) and not isinstance(value, config_class):
        raise ValueError(f"{type(value).__name__} is not the config class registered for method '{name}'")
    return config_class.model_validate(value, context=info.context)


def _build_method_error(details: InitErrorDetails) -> ValidationError:
    return ValidationError.from_exception_data("edit", [{**details, "loc": ("method",)}])


class _RegistryLookup:
    def __get_pydantic_core_schema__(self, source_type: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        # The `any` serializer uses the instance's class, so that a subclass keeps its fields.
        return core_schema.with_info_plain_validator_function(
            _validate_edit, serialization=core_schema.simple_ser_schema("any")
        )

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        union = reduce(or_, (method.config_class for method in list_methods().values()))
        tagged_union: Any = Annotated[union, Field(discriminator="method")]
        return handler(TypeAdapter(tagged_union).core_schema)


EditField = Annotated[MethodConfig, _RegistryLookup()]
