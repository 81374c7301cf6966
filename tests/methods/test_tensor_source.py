"""`vector` and `mask` as in-memory tensors."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from surgery import InputError
from surgery.methods.direction.config import DirectionConfig
from surgery.methods.ffn_mask.config import FfnMaskConfig
from surgery.methods.tensor_files import load_layer_vectors
from tests import tiny


@pytest.fixture(scope="module")
def info(get_model_directory):
    return tiny.load_runner(get_model_directory("llama")).info


@pytest.mark.parametrize(("method", "field"), [("direction", "vector"), ("ffn_mask", "mask")])
def test_a_tensor_gives_the_same_patch_as_its_file(get_model_directory, tensor_file, method, field):
    tensor = load_file(tensor_file())["tensor"]
    expected, *patches = (
        tiny.fit_patch(get_model_directory("llama"), [{"method": method, "layers": "1-2", field: source}])
        for source in (tensor_file(), tensor.clone().requires_grad_(), tensor.double().numpy())
    )
    assert all(patch.has_same_edits(expected) for patch in patches)


def test_a_config_holds_a_copy_of_a_strided_bfloat16_tensor(info):
    tensor = torch.arange(2.0 * tiny.WIDTH).view(tiny.WIDTH, 2).T.bfloat16()
    expected = {1: tensor[0].float(), 3: tensor[1].float()}
    config = DirectionConfig(layers=[1, 3], vector=tensor)
    tensor.zero_()
    torch.testing.assert_close(load_layer_vectors(config.vector, config.layers, info, 0), expected)


def test_a_tensor_has_a_digest_and_is_neither_a_file_nor_serialized():
    first, same, other, reshaped = (
        FfnMaskConfig(layers=1, mask=mask)
        for mask in (torch.ones(4), np.ones(4), torch.zeros(4), torch.ones(2, 2))
    )
    assert first == same and first.get_content_digests() == same.get_content_digests()
    assert other.get_content_digests() != first.get_content_digests() != reshaped.get_content_digests()
    assert first.list_files() == {}
    assert first.model_dump(mode="json")["mask"] == "<in memory>"


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (torch.ones(3, tiny.WIDTH), r"its shape is \[3, 32\], not \[32\] or \[2, 32\]"),
        (torch.ones(0), r"its shape is \[0\]"),
        (torch.tensor(1.0), r"its shape is \[\]"),
        (torch.full((tiny.WIDTH,), torch.nan), "not finite"),
    ],
)
def test_a_tensor_is_validated_like_a_file(info, tensor, message):
    config = DirectionConfig(layers="1-2", vector=tensor)
    with pytest.raises(InputError, match=f"the in-memory tensor: .*{message}"):
        load_layer_vectors(config.vector, config.layers, info, 0)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([1.0, 2.0], "not list"),
        ("", "the path is empty"),
        (np.array(["1"]), "expected real numbers"),
        (torch.ones(2, dtype=torch.complex64), "expected real numbers"),
        (torch.ones(2, device="meta"), "meta device"),
    ],
)
def test_other_values_are_rejected(value, message):
    with pytest.raises(InputError, match=message):
        DirectionConfig(layers=1, vector=value)
