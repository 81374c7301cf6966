"""Specs that are built in Python."""

import pytest

from surgery import InputError, InstructionConfig, PrnConfig, Spec
from surgery.data.in_memory import InMemoryTable
from surgery.spec.loading import load_spec

ROWS = [{"prompt": "Hello", "expect": "answer"}]
EDITS = [InstructionConfig(text="Be brief.", data="privacy-pairs")]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"edits": []}, "spec: edits: the list is empty"),
        ({"sead": 1}, "spec: sead: unknown key: did you mean 'seed'?"),
        ({"calibration": ["Hello"]}, "spec: calibration: rows[0]: expected a dict"),
        ({"edits": [{"method": "patch", "pth": "a"}]}, "spec: edits.0.pth: unknown key: did you mean"),
    ],
)
def test_the_constructor_raises_input_error(fields, message):
    with pytest.raises(InputError) as error:
        Spec(**{"model": "a/b", "edits": EDITS} | fields)
    assert str(error.value).startswith(message)


def test_overrides_keep_in_memory_tables_and_leave_the_original_spec():
    spec = Spec(model="a/b", edits=EDITS, calibration=ROWS, require={"eta": "> 0.5"})
    content = spec.model_dump(mode="json")
    loaded = load_spec(spec, ["edits.0.text=Be kind.", "require.eta=none", "model.dtype=float16"])
    assert loaded.calibration == InMemoryTable.from_object(ROWS) and loaded.list_files() == {}
    assert (loaded.edits[0].text, loaded.require, loaded.model.dtype) == (
        "Be kind.",
        {"eta": "none"},
        "float16",
    )
    assert spec.model_dump(mode="json") == content and content["calibration"] == "<in memory>"


def test_a_config_constructor_raises_input_error():
    with pytest.raises(InputError, match=r"PrnConfig: layers: .*not a layer"):
        PrnConfig(layers="x", data="privacy-pairs")
