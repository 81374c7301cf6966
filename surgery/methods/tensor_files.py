"""Load and validate the tensor that a `vector` or `mask` field specifies."""

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from surgery.methods.tensor_source import InMemoryTensor
from surgery.models.info import ModelInfo
from surgery.sites.layers import Layers, resolve_layers
from surgery.utils.errors import InputError, prefix_error_location


def load_layer_vectors(
    source: str | InMemoryTensor | None, layers: Layers, info: ModelInfo, fill_value: float
) -> dict[int, Tensor]:
    """Return a float32 [hidden] vector for each of `layers`, filled with `fill_value` if `source` is None.

    `source` has one row for all layers, one for each of `layers`, or one for each layer of the model.
    """
    indices, hidden_size = resolve_layers(layers, info.layer_count), info.text_config.hidden_size
    if source is None:
        return {layer: torch.full((hidden_size,), float(fill_value)) for layer in indices}
    with prefix_error_location(source if isinstance(source, str) else "the in-memory tensor"):
        tensor = _load_tensor(source)
        if not tensor.isfinite().all():
            raise InputError("the tensor contains a value that is not finite")
        rows = tensor[None] if tensor.ndim == 1 else tensor
        if rows.shape not in [(row_count, hidden_size) for row_count in (1, len(indices), info.layer_count)]:
            raise InputError(
                f"its shape is {list(tensor.shape)}, not [{hidden_size}] or [{len(indices)}, {hidden_size}]"
            )
    if len(rows) == info.layer_count:
        return {layer: rows[layer] for layer in indices}
    return dict(zip(indices, rows.expand(len(indices), -1), strict=True))


def _load_tensor(source: str | InMemoryTensor) -> Tensor:
    if isinstance(source, InMemoryTensor):
        return torch.from_numpy(np.frombuffer(source.content, np.float32).reshape(source.shape).copy())
    try:
        tensors = load_file(source)
    except (OSError, SafetensorError) as error:
        raise InputError(f"cannot be read as a safetensors file: {error}") from None
    if len(tensors) != 1:
        raise InputError(f"the file contains {len(tensors)} tensors; expected exactly one")
    return next(iter(tensors.values())).to(torch.float32, copy=True)
