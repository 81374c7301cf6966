"""Computing in float32 from weights that are stored at lower precision."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn


@contextmanager
def compute_in_float32(decoder: nn.Module) -> Iterator[None]:
    """Upcast one module at a time. In bfloat16, rounding noise can exceed a small edit's effect."""
    original_data: dict[nn.Module, list[tuple[nn.Parameter, Tensor]]] = {}

    def upcast(module: nn.Module, inputs: object) -> None:
        original_data[module] = [
            (parameter, parameter.data) for parameter in module.parameters(recurse=False)
        ]
        for parameter, data in original_data[module]:
            parameter.data = data.float()

    def restore(module: nn.Module, inputs: object, output: object) -> None:
        for parameter, data in original_data.pop(module, ()):
            parameter.data = data

    with ExitStack() as hooks:
        for module in decoder.modules():
            if any(parameter.dtype != torch.float32 for parameter in module.parameters(recurse=False)):
                hooks.enter_context(module.register_forward_pre_hook(upcast))
                hooks.enter_context(module.register_forward_hook(restore, always_call=True))
        yield
