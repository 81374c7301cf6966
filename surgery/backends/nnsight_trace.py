"""The nnsight backend: hooks as reads and writes in a trace."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from nnsight import NNsight
from torch import nn

from surgery.engine.hooks import Hook, TokenMasks


class NnsightBackend:
    def __init__(self) -> None:
        self._envoys: dict[nn.Module, Any] = {}

    def register_decoder(self, module: nn.Module) -> None:
        self._envoys[module] = NNsight(module)

    def call(
        self,
        model: nn.Module,
        path: str,
        inputs: dict[str, Any],
        hooks: Sequence[Hook],
        token_masks: TokenMasks,
    ) -> Any:
        module = model.get_submodule(path)
        if not hooks:
            return module(**inputs)
        envoy = self._envoys[module]
        with envoy.trace(**inputs) as tracer:
            apply_hooks_in_trace(envoy, hooks, token_masks, f"{path}.")
            result = tracer.result.save()
        return result  # noqa: RET504  A trace's body cannot return.


def apply_hooks_in_trace(
    envoy: Any, hooks: Sequence[Hook], token_masks: TokenMasks, prefix: str = ""
) -> None:
    """Apply `hooks` in the active trace. `prefix` is the path of `envoy`, which starts each hook's path."""
    for path, grouped in groupby(hooks, lambda hook: hook.path):
        module, module_hooks = envoy.get(path.removeprefix(prefix)), list(grouped)
        inputs = module.input if any(hook.reads_input for hook in module_hooks) else None
        output = module.output
        for hook in module_hooks:
            output = (
                hook.transform(inputs, output, token_masks) if hook.shift is None else output + hook.shift
            )
        module.output = output
