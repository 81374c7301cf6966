"""Registered methods in specs. These tests load no model."""

import json
import runpy
import sys
from types import SimpleNamespace
from typing import Literal

import jsonschema
import pytest
from typer.testing import CliRunner

from surgery import InputError, MethodConfig, Spec, register_method
from surgery.cli import app
from surgery.methods import registry
from surgery.pipeline.cache_keys import compute_content_digest
from surgery.spec.loading import load_spec
from surgery.utils.fields import File

IMPLEMENTATION = SimpleNamespace(plan_edit=lambda *_: "plan", fit_edit=lambda *_: "result")
INSTRUCTION = {"method": "instruction", "text": "Be brief.", "data": "privacy-pairs"}


class CustomConfig(MethodConfig):
    method: Literal["custom"] = "custom"
    strength: float = 1.0
    weights: File | None = None
    note: str = ""


def register_custom(implementation=IMPLEMENTATION):
    register_method("custom", config=CustomConfig, implementation=implementation)


def test_a_method_registered_after_import_validates_and_serializes():
    with pytest.raises(InputError, match=r"edits\.0\.method: unknown method 'custom'"):
        Spec(model="a/b", edits=[{"method": "custom"}])
    register_custom()
    spec = Spec(model="a/b", edits=[{"method": "custom", "strength": 2}, CustomConfig(strength=3)])
    assert spec.edits == (CustomConfig(strength=2), CustomConfig(strength=3))
    assert spec.model_dump()["edits"][1]["strength"] == 3
    assert Spec.model_validate_json(spec.model_dump_json()) == spec


@pytest.mark.parametrize(
    "implementation", [IMPLEMENTATION, f"{__name__}:IMPLEMENTATION"], ids=["object", "str"]
)
def test_the_implementation_is_an_object_or_an_import_string(implementation):
    register_custom(implementation)
    assert registry.plan_edit(CustomConfig(), None) == "plan"
    assert registry.fit_edit(CustomConfig(), None, None) == "result"


@pytest.mark.parametrize(
    ("implementation", "message"),
    [("no_such_module", "cannot import 'no_such_module'"), ("json", "no plan_edit")],
)
def test_a_bad_import_string_fails_on_first_use(implementation, message):
    register_custom(implementation)
    with pytest.raises(InputError, match=message):
        registry.plan_edit(CustomConfig(), None)


@pytest.mark.parametrize(
    ("name", "config", "implementation", "message"),
    [
        ("prn", CustomConfig, IMPLEMENTATION, "'prn' is already registered"),
        ("my method", CustomConfig, IMPLEMENTATION, "lowercase letters"),
        ("custom", dict, IMPLEMENTATION, "subclass of MethodConfig"),
        ("custom", CustomConfig(), IMPLEMENTATION, "subclass of MethodConfig"),
        ("other", CustomConfig, IMPLEMENTATION, "needs the field method: Literal"),
        ("custom", CustomConfig, SimpleNamespace(plan_edit=print), "has no fit_edit"),
    ],
)
def test_a_bad_registration_changes_nothing(name, config, implementation, message):
    methods = registry.list_methods()
    with pytest.raises(InputError, match=message):
        register_method(name, config=config, implementation=implementation)
    assert registry.list_methods() == methods


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("method: custom\n  strenght: 2", "line 4: edits.0.strenght: unknown key: did you mean 'strength'?"),
        ("method: custom\n  strength: high", "line 4: edits.0.strength: should be a valid number"),
        ("method: custon", "line 3: edits.0.method: unknown method 'custon': did you mean 'custom'?"),
        ("method: [custom]", "line 3: edits.0.method: unknown method"),
        ("strength: 2", "line 3: edits.0.method: this field is required"),
        ("custom", "line 3: edits.0: expected a mapping of keys to values"),
    ],
)
def test_errors_name_the_line(tmp_path, edit, message):
    register_custom()
    (path := tmp_path / "spec.yaml").write_text(f"model: a/b\nedits:\n- {edit}\n")
    with pytest.raises(InputError) as error:
        load_spec(path)
    assert str(error.value).startswith(f"{path}, {message}") and "\n" not in str(error.value)


def test_paths_start_at_the_spec_or_for_an_override_at_the_working_directory(tmp_path, monkeypatch):
    register_custom()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "w.bin").touch()
    (path := tmp_path / "study" / "spec.yaml").parent.mkdir()
    path.write_text("model: a/b\nedits: [{method: custom, weights: w.bin}]")
    assert load_spec(path).edits[0].weights == str(path.parent / "w.bin")
    edit = load_spec(path, ["edits.0.weights=w.bin", "edits.0.note=w.bin"]).edits[0]
    assert (edit.weights, edit.note) == (str(tmp_path / "w.bin"), "w.bin")


def test_the_schema_covers_registered_methods_and_skips_a_broken_plugin(install_plugin):
    register_custom()
    install_plugin("broken_plugin", "import no_such_module", {"broken": "broken_plugin"})
    result = CliRunner().invoke(app, ["schema"], catch_exceptions=False)
    assert "method 'broken' (broken_plugin) failed to load" in result.stderr
    validator = jsonschema.Draft202012Validator(json.loads(result.stdout))
    assert validator.is_valid({"model": "a/b", "edits": [{"method": "custom", "strength": 2}]})
    assert not validator.is_valid({"model": "a/b", "edits": [{"method": "custom", "strenght": 2}]})


@pytest.mark.parametrize(
    ("source", "message"),
    [("1 / 0", "failed to load: ZeroDivisionError"), ("", "does not call register_method")],
)
def test_a_broken_plugin_fails_only_the_specs_that_name_it(install_plugin, source, message):
    install_plugin("broken_plugin", source, {"broken": "broken_plugin"})
    assert Spec(model="a/b", edits=[INSTRUCTION]).edits[0].text == "Be brief."
    with pytest.raises(InputError, match="did you mean 'broken'"):
        Spec(model="a/b", edits=[{"method": "brokem"}])
    assert "broken_plugin" not in sys.modules
    with pytest.raises(InputError, match=rf"edits\.0\.method: the plug-in .* {message}"):
        Spec(model="a/b", edits=[{"method": "broken"}])


def test_the_content_digest_covers_a_plugins_source(tmp_path):
    source = tmp_path / "plugin.py"
    source.write_text("plan_edit = fit_edit = lambda *arguments: 1\n")
    register_custom(SimpleNamespace(**runpy.run_path(str(source))))
    spec = Spec(model="a/b", edits=[CustomConfig()])
    original_digest = compute_content_digest(spec, [], [])
    assert compute_content_digest(spec, [], []) == original_digest
    source.write_text("plan_edit = fit_edit = lambda *arguments: 2\n")
    assert compute_content_digest(spec, [], []) != original_digest
