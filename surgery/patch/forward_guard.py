"""Wraps each forward pass of a patched model, to validate its KV cache and compute its token masks."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from transformers import Cache

from surgery.backends.cache_history import has_history, read_history, update_history
from surgery.backends.call_inputs import CallInputs, find_cache
from surgery.backends.token_tracker import GenerationPrompt
from surgery.engine.hooks import TokenMasks
from surgery.patch.editor_protocol import EditorProtocol
from surgery.patch.installation import AttachedPatch, Installation
from surgery.patch.overrides import MethodOverrides
from surgery.utils.errors import InputError

NO_CONTINUOUS_BATCHING = (
    "continuous batching (`generate_batch`) packs requests into one row, where a patch cannot locate its "
    "selected tokens: use `generate`, or fold the patch with `patch.merge_into(model, processor)`"
)
_CHECKPOINT_FUNCTION = "_gradient_checkpointing_func"


class _ThreadState(threading.local):
    skips_guard = False
    token_masks: TokenMasks | None = None
    prompt: GenerationPrompt | None = None

    @contextmanager
    def override(self, **values: Any) -> Iterator[None]:
        previous = {name: getattr(self, name) for name in values}
        vars(self).update(values)
        try:
            yield
        finally:
            vars(self).update(previous)


class ForwardGuard:
    """Wraps `forward`, since torch runs no forward hook after a KeyboardInterrupt."""

    def __init__(self, editor: EditorProtocol) -> None:
        self._editor, self._state, self._overrides = editor, _ThreadState(), MethodOverrides()

    def install(self, patches: Sequence[AttachedPatch]) -> None:
        model = self._editor.model
        if not self._overrides.get_override(model.base_model, "forward"):
            self._overrides.wrap(model.base_model, "forward", self._guard_decoder)
        edits_head = any(patch.scaled.changes_vocabulary_weights for patch in patches)
        if edits_head and not self._overrides.get_override(model, "forward"):
            self._overrides.wrap(model, "forward", self._guard_model)

    def uninstall(self) -> None:
        self._overrides.restore(keep_foreign=True)

    def get_token_masks(self) -> TokenMasks:
        if (token_masks := self._state.token_masks) is not None:
            return token_masks
        if self._editor.installation.tracker:
            raise InputError("the patch applies at selected tokens: call the whole model, not a submodule")
        return {}

    def run_generate(
        self, installation: Installation, generate: Callable[..., Any], args: Any, kwargs: Any
    ) -> Any:
        if not installation.edit_key:
            return generate(*args, **kwargs)
        inputs = CallInputs.from_generate(self._editor.model, args, kwargs)
        history = read_history(inputs.cache, installation.edit_key)
        if installation.tracker:
            with self._state.override(prompt=GenerationPrompt.from_inputs(inputs), skips_guard=False):
                return generate(*args, **kwargs)
        # Without selectors no pass needs its tokens, so the cache is checked once and not at each step.
        installation.check_hooked_modules()
        with self._state.override(skips_guard=True):
            output = generate(*args, **kwargs)
        if (cache := find_cache(output) if inputs.cache is None else inputs.cache) is not None:
            update_history(cache, history, installation.edit_key)
        return output

    def _guard_decoder(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        state, editor = self._state, self._editor
        run_decoder = torch.compiler.disable(self._run_decoder, recursive=False)

        def guarded_forward(*args: Any, **kwargs: Any) -> Any:
            # Without selectors the guard adds no graph break, so `fullgraph=True` compiles.
            if (is_dynamo_compiling() and editor.installation.tracker is None) or state.skips_guard:
                return forward(*args, **kwargs)
            cache = kwargs.get("cache")
            if editor.installation.tracker or editor.is_in_call() or not has_history(cache):
                return run_decoder(forward, args, kwargs)
            # A step of a manual decoding loop. Without selectors it needs only the cache check.
            try:
                editor.enter_call()
                edit_key = editor.installation.edit_key
                history = read_history(cache, edit_key) if edit_key else None
                if history is None or editor.installation.tracker:
                    return run_decoder(forward, args, kwargs)
                output = forward(*args, **kwargs)
                update_history(cache, history, edit_key)
                return output
            finally:
                editor.exit_call()

        return guarded_forward

    def _guard_model(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        """Hold the patches for the whole model call, because the head runs after the decoder returns."""

        def guarded_forward(*args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling() or self._editor.is_in_call() or _is_paged(kwargs.get("cache")):
                return forward(*args, **kwargs)
            with self._editor.hold_patches():
                return forward(*args, **kwargs)

        return guarded_forward

    def _run_decoder(self, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        outputs: list[Any] = []
        close_pass = self._open_pass(forward, args, kwargs, outputs)
        try:
            outputs.append(forward(*args, **kwargs))
        finally:
            close_pass()
        return outputs[0]

    @torch.compiler.disable
    def _open_pass(self, forward: Callable[..., Any], args: Any, kwargs: Any, outputs: list[Any]) -> Any:
        """Start a pass and return its cleanup. `torch.compiler.disable` cannot wrap a context manager."""
        inputs = CallInputs.from_forward(self._editor.model.base_model, args, kwargs)
        with ExitStack() as stack:
            if _is_paged(inputs.cache):
                if self._editor.installation.tracker:
                    raise InputError(NO_CONTINUOUS_BATCHING)
            elif (installation := stack.enter_context(self._editor.hold_patches())).edit_key:
                stack.enter_context(self._track_pass(installation, forward, inputs, outputs))
            return partial(_close_stack, stack.pop_all())

    @contextmanager
    def _track_pass(
        self, installation: Installation, forward: Callable[..., Any], inputs: CallInputs, outputs: list[Any]
    ) -> Iterator[None]:
        def run_forward(token_masks: TokenMasks, arguments: dict[str, Any]) -> None:
            with self._state.override(token_masks=token_masks, skips_guard=True):
                forward(**arguments)

        history = read_history(inputs.cache, installation.edit_key)
        if history is None:
            installation.check_hooked_modules()
        if self._editor.model.base_model.training:
            self._wrap_checkpoint_functions()
        token_masks, record_tokens = None, None
        if installation.tracker:
            token_masks, record_tokens = installation.tracker.resolve(
                inputs, history, self._state.prompt, run_forward
            )
        with self._state.override(token_masks=token_masks, skips_guard=True):
            yield
        if (
            outputs
            and (cache := find_cache(outputs[0]) if inputs.cache is None else inputs.cache) is not None
        ):
            history = update_history(cache, history, installation.edit_key)
            if record_tokens:
                record_tokens(history)

    def _wrap_checkpoint_functions(self) -> None:
        """Run at each training pass, because gradient checkpointing can be enabled after `attach`."""
        for module in self._editor.model.modules():
            function = vars(module).get(_CHECKPOINT_FUNCTION)
            if function and function is not self._overrides.get_override(module, _CHECKPOINT_FUNCTION):
                self._overrides.wrap(module, _CHECKPOINT_FUNCTION, self._bind_masks, rewrap=True)

    def _bind_masks(self, checkpoint: Callable[..., Any]) -> Callable[..., Any]:
        """Make the recomputation in `backward` use the masks of its own forward pass."""

        def checkpoint_with_masks(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            token_masks, edit_key = self._state.token_masks, self._editor.installation.edit_key

            def run_block(*block_args: Any, **block_kwargs: Any) -> Any:
                if self._editor.installation.edit_key != edit_key:
                    raise InputError(
                        "gradient checkpointing recomputes the forward pass: "
                        "call `backward` before a patch is attached or detached"
                    )
                with self._state.override(token_masks=token_masks):
                    return function(*block_args, **block_kwargs)

            return checkpoint(run_block, *args, **kwargs)

        return checkpoint_with_masks


def _is_paged(cache: Any) -> bool:
    """Detect continuous batching, whose worker thread must not wait for the call that started it."""
    return cache is not None and not isinstance(cache, Cache)


@torch.compiler.disable
def _close_stack(stack: ExitStack) -> None:
    stack.close()
