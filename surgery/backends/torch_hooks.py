"""The torch backend: forward hooks that are scoped to a `with` block."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn

from surgery.engine.hooks import GENERATED, Hook, TokenMasks


class TorchBackend:
    def register_decoder(self, module: nn.Module) -> None:
        pass

    def call(
        self,
        model: nn.Module,
        path: str,
        inputs: dict[str, Any],
        hooks: Sequence[Hook],
        token_masks: TokenMasks,
    ) -> Any:
        with register_hooks(model, hooks, lambda: token_masks):
            return model.get_submodule(path)(**inputs)


@contextmanager
def register_hooks(
    model: nn.Module, hooks: Sequence[Hook], get_token_masks: Callable[[], TokenMasks]
) -> Iterator[None]:
    """Register `hooks` before each module's existing hooks, so that those observe the edited output."""
    with ExitStack() as stack:
        for hook in reversed(hooks):
            module = model.get_submodule(hook.path)
            stack.enter_context(
                module.register_forward_hook(_build_forward_hook(hook, get_token_masks), prepend=True)
            )
        yield


def _build_forward_hook(hook: Hook, get_token_masks: Callable[[], TokenMasks]) -> Callable[..., Tensor]:
    change, shift, reads_input, prompt_only = hook.transform, hook.shift, hook.reads_input, hook.prompt_only
    if shift is not None:
        return lambda module, inputs, output: output + shift

    def run_hook(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        token_masks = get_token_masks()
        if prompt_only and token_masks is GENERATED:
            return output
        return change(inputs[0] if reads_input else None, output, token_masks)

    return run_hook
