"""Methods by name. An implementation is imported on first use, so that spec loading needs no torch."""

import logging
import re
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal

from surgery.methods.attention_mask.config import AttentionMaskConfig
from surgery.methods.base import FitInputs, FitResult, MethodConfig
from surgery.methods.closed_form.config import AlphaEditConfig, MemitConfig
from surgery.methods.dinm.config import DinmConfig
from surgery.methods.direction.config import DirectionConfig
from surgery.methods.ffn_mask.config import FfnMaskConfig
from surgery.methods.instruction.config import InstructionConfig
from surgery.methods.prn.config import PrnConfig
from surgery.methods.saved_patch.config import SavedPatchConfig
from surgery.methods.selective.config import SelectiveFinetuneConfig
from surgery.utils.errors import InputError, suggest_choice

if TYPE_CHECKING:
    from surgery.edits.plan import EditPlan
    from surgery.engine.runner import ModelRunner
    from surgery.models.info import ModelInfo

ENTRY_POINT_GROUP = "surgery.methods"
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RegisteredMethod:
    config_class: type[MethodConfig]
    implementation: object
    """An object with `plan_edit`, `fit_edit` and optionally `validate_weights`, or its import string."""


_methods: dict[str, RegisteredMethod] = {}


def register_method(name: str, *, config: type[MethodConfig], implementation: object) -> None:
    """Make `method: NAME` available in specs and in `surgery.fit`.

    Args:
        name: Lowercase letters, digits and underscores.
        config: A `MethodConfig` subclass with the field `method: Literal[name] = name`.
        implementation: A module or other object with `plan_edit(config, info)` and
            `fit_edit(config, runner, fit_inputs)`, or its import string: `module` or `module:attribute`.

    Raises:
        InputError: If `name` is invalid or already registered, or another argument lacks a required member.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise InputError(f"method name {name!r} must be lowercase letters, digits and underscores")
    if name in _methods:
        raise InputError(f"method '{name}' is already registered")
    if not (isinstance(config, type) and issubclass(config, MethodConfig)):
        raise InputError(f"method '{name}': config must be a subclass of MethodConfig, not {config!r}")
    method_field = config.model_fields["method"]
    if method_field.annotation != Literal[name] or method_field.default != name:
        raise InputError(
            f"""method '{name}': {config.__name__} needs the field method: Literal["{name}"] = "{name}\""""
        )
    if not isinstance(implementation, str):
        _validate_implementation(name, implementation)
    _methods[name] = RegisteredMethod(config, implementation)


def get_method(name: str) -> RegisteredMethod:
    """Return the method `name`. If it is not registered, load the entry point with that name first."""
    if name not in _methods:
        installed = entry_points(group=ENTRY_POINT_GROUP)
        if name not in installed.names:
            suggestion = suggest_choice(name, {*_methods, *installed.names})
            raise InputError(f"unknown method '{name}': {suggestion}")
        _load_plugin(installed[name])
    return _methods[name]


def is_method_available(name: str) -> bool:
    """Return whether `name` is registered or has an entry point. No plug-in is loaded."""
    return name in _methods or name in entry_points(group=ENTRY_POINT_GROUP).names


def list_methods() -> dict[str, RegisteredMethod]:
    """Return all methods, installed plug-ins included. A plug-in that fails to load is logged and skipped."""
    for name in sorted(entry_points(group=ENTRY_POINT_GROUP).names):
        try:
            get_method(name)
        except InputError as error:
            logger.warning("%s", error)
    return dict(_methods)


def plan_edit(config: MethodConfig, info: ModelInfo) -> EditPlan:
    """Return the names and sites that the edit will change. No weight is read."""
    return _load_implementation(config.method).plan_edit(config, info)


def validate_weights(config: MethodConfig, runner: ModelRunner) -> None:
    """Raise if the edit does not suit the loaded model. It is called before any edit is fitted."""
    if validate := getattr(_load_implementation(config.method), "validate_weights", None):
        validate(config, runner)


def fit_edit(config: MethodConfig, runner: ModelRunner, fit_inputs: FitInputs) -> FitResult:
    """Fit the edit, leaving `runner` and its model unchanged."""
    return _load_implementation(config.method).fit_edit(config, runner, fit_inputs)


def find_plugin_source(config: MethodConfig) -> Path | None:
    """Return the file that defines a plug-in's `fit_edit`. None for a built-in method, or without a file."""
    if type(config).__module__.startswith("surgery."):
        return None
    code = getattr(_load_implementation(config.method).fit_edit, "__code__", None)
    return Path(code.co_filename) if code and Path(code.co_filename).is_file() else None


def _load_plugin(entry_point: EntryPoint) -> None:
    """Import the entry point's module, which must call `register_method` with the entry point's name."""
    description = f"the plug-in for method '{entry_point.name}' ({entry_point.value})"
    try:
        entry_point.load()
    except Exception as error:
        raise InputError(f"{description} failed to load: {type(error).__name__}: {error}") from error
    if entry_point.name not in _methods:
        raise InputError(f"{description} does not call register_method('{entry_point.name}', ...) on import")


def _load_implementation(name: str) -> Any:
    implementation = get_method(name).implementation
    if not isinstance(implementation, str):
        return implementation
    try:
        loaded = resolve_name(implementation if ":" in implementation else f"{implementation}:")
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"method '{name}': cannot import '{implementation}': {error}") from error
    _validate_implementation(name, loaded)
    return loaded


def _validate_implementation(name: str, implementation: object) -> None:
    for function_name in ("plan_edit", "fit_edit"):
        if not callable(getattr(implementation, function_name, None)):
            raise InputError(f"method '{name}': implementation {implementation!r} has no {function_name}()")


register_method("prn", config=PrnConfig, implementation="surgery.methods.prn.fit")
register_method("ffn_mask", config=FfnMaskConfig, implementation="surgery.methods.ffn_mask.fit")
register_method("direction", config=DirectionConfig, implementation="surgery.methods.direction.fit")
register_method(
    "attention_mask", config=AttentionMaskConfig, implementation="surgery.methods.attention_mask.fit"
)
register_method(
    "selective_finetune", config=SelectiveFinetuneConfig, implementation="surgery.methods.selective.fit"
)
register_method("patch", config=SavedPatchConfig, implementation="surgery.methods.saved_patch.fit")
register_method("instruction", config=InstructionConfig, implementation="surgery.methods.instruction.fit")
register_method("dinm", config=DinmConfig, implementation="surgery.methods.dinm.fit")
register_method("memit", config=MemitConfig, implementation="surgery.methods.closed_form.fit")
register_method("alphaedit", config=AlphaEditConfig, implementation="surgery.methods.closed_form.fit")
