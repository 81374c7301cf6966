"""Path fields and in-memory tables of `MethodConfig`."""

from pathlib import Path

import pytest

from surgery import InputError
from surgery.methods.base import Data, MethodConfig
from surgery.methods.tensor_source import TensorSource
from surgery.utils.fields import File

type OptionalFile = File | None


class PluginConfig(MethodConfig):
    method: str = "plugin"
    data: Data
    weights: File = "weights.bin"
    extra_data: Data | None = None
    vector: TensorSource | None = None
    vocabulary: OptionalFile = None
    label: str = "data.csv"


def test_path_fields_are_derived_from_types():
    assert PluginConfig.get_path_fields() == ("data", "weights", "extra_data", "vector", "vocabulary")
    config = PluginConfig(data="privacy-pairs", weights="a.bin", extra_data=Path("b.csv"))
    assert config.list_files() == {
        "weights": Path("a.bin").absolute(),
        "extra_data": Path("b.csv").absolute(),
    }
    assert config.get_content_digests() == {}


def test_in_memory_table_has_a_digest_and_is_not_serialized():
    first, same, other = (PluginConfig(data=[{"text": text}]) for text in ("secret", "secret", "other"))
    assert first.get_content_digests() == same.get_content_digests() == {"data": first.data.digest}
    assert first.get_content_digests() != other.get_content_digests()
    assert "data" not in first.list_files()
    assert first.model_dump(mode="json")["data"] == "<in memory>"


@pytest.mark.parametrize(
    ("data", "message"),
    [("", "the path is empty"), (5, "expected a path"), (["a.csv"], r"rows\[0\]: expected a dict")],
)
def test_invalid_data_is_rejected(data, message):
    with pytest.raises(InputError, match=message) as error:
        PluginConfig(data=data)
    assert str(error.value).startswith("PluginConfig: data: ") and str(error.value).count("data: ") == 1
