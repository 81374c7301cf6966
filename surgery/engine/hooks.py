"""Hooks, and the interface of the backends that install them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor, nn

from surgery.models.families import Family
from surgery.sites.selector import Selector

TokenMasks = Mapping[Selector, Tensor | bool]
"""For one forward pass, each selector's mask [..., token, 1], or one bool for all tokens."""


class _GeneratedTokenMasks(dict[Selector, bool]):
    def __missing__(self, selector: Selector) -> bool:
        return selector.covers_generated


GENERATED: TokenMasks = _GeneratedTokenMasks()
"""The masks of a pass that contains only generated tokens."""


@dataclass(frozen=True)
class Hook:
    path: str
    """The path of the hooked module."""
    transform: Callable[[Tensor | None, Tensor, TokenMasks], Tensor]
    """Maps the module's input, output and token masks to its new output."""
    reads_input: bool = False
    is_weight: bool = False
    """Whether the hook applies a weight delta, and so runs before the module's other hooks."""
    selectors: tuple[Selector, ...] = ()
    shift: Tensor | None = None
    """Set if the hook only adds this vector, in the output's dtype, which a backend can do directly."""
    prompt_only: bool = False


class Backend(Protocol):
    def register_decoder(self, module: nn.Module) -> None:
        """Register a module that will be called, before any of its blocks is skipped."""

    def call(
        self,
        model: nn.Module,
        path: str,
        inputs: dict[str, Any],
        hooks: Sequence[Hook],
        token_masks: TokenMasks,
    ) -> Any:
        """Run the module at `path` with `hooks`, which are in execution order."""


def sort_hooks(family: Family, hooks: Iterable[Hook]) -> list[Hook]:
    """Return `hooks` in execution order."""
    return sorted(hooks, key=lambda hook: (family.get_execution_index(hook.path), not hook.is_weight))


def select_active_hooks(hooks: Iterable[Hook], token_masks: TokenMasks) -> list[Hook]:
    return [hook for hook in hooks if not (hook.prompt_only and token_masks is GENERATED)]


def get_selectors(hooks: Iterable[Hook]) -> list[Selector]:
    return list(dict.fromkeys(selector for hook in hooks for selector in hook.selectors))
