"""Overrides of a patched model's generation and saving methods."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import WeakSet

from surgery.patch.base_model import has_peft_adapter
from surgery.patch.editor_protocol import EditorProtocol
from surgery.patch.forward_guard import NO_CONTINUOUS_BATCHING, ForwardGuard
from surgery.patch.installation import AttachedPatch
from surgery.patch.overrides import MethodOverrides
from surgery.utils.errors import InputError

Method = Callable[..., Any]
_EDITOR_ATTRIBUTE = "_surgery_editor"


class MethodGuards:
    def __init__(self, editor: EditorProtocol, forward_guard: ForwardGuard) -> None:
        self._editor, self._forward_guard, self._overrides = editor, forward_guard, MethodOverrides()
        self._wrappers: set[Any] = set()
        self._managers: WeakSet[Any] = WeakSet()

    def add_wrappers(self, wrappers: Sequence[Any]) -> None:
        """Also guard `wrappers`: a `PeftModel` has separate `generate` and `save_pretrained` methods."""
        self._wrappers.update(wrappers)

    def install(self, patches: tuple[AttachedPatch, ...]) -> None:
        model, wrap = self._editor.model, self._overrides.wrap
        # A copy's overrides would call the original model. The editor raises when it is copied.
        vars(model)[_EDITOR_ATTRIBUTE] = self._editor
        wrap(model, "generate", partial(self._guard_generate, patches))
        wrap(model, "generate_batch", partial(self._guard_call, patches))
        wrap(model, "init_continuous_batching", self._guard_manager)
        for wrapper in self._wrappers:
            wrap(wrapper, "generate", partial(self._guard_call, patches))
        for owner in (model, *self._wrappers):
            for name in ("save_pretrained", "push_to_hub"):
                wrap(owner, name, partial(self._guard_save, name))

    def uninstall(self) -> None:
        self._overrides.restore(keep_foreign=False)
        self._wrappers.clear()
        vars(self._editor.model).pop(_EDITOR_ATTRIBUTE, None)

    def check_no_running_manager(self) -> None:
        if any(manager.is_running() for manager in self._managers):
            raise InputError(
                "the patch stays attached, since a continuous batching manager is running: "
                "call `manager.stop()` before `detach`"
            )

    def _guard_generate(self, patches: tuple[AttachedPatch, ...], generate: Method) -> Method:
        def guarded_generate(*args: Any, **kwargs: Any) -> Any:
            with self._editor.hold_patches(patches) as installation:
                return self._forward_guard.run_generate(installation, generate, args, kwargs)

        return guarded_generate

    def _guard_call(self, patches: tuple[AttachedPatch, ...], method: Method) -> Method:
        def guarded_call(*args: Any, **kwargs: Any) -> Any:
            with self._editor.hold_patches(patches):
                return method(*args, **kwargs)

        return guarded_call

    def _guard_manager(self, create_manager: Method) -> Method:
        def guarded_create_manager(*args: Any, **kwargs: Any) -> Any:
            is_in_generate_batch = self._editor.is_in_call()
            with self._editor.hold_patches() as installation:
                if installation.tracker:
                    raise InputError(NO_CONTINUOUS_BATCHING)
                manager = create_manager(*args, **kwargs)
                if not is_in_generate_batch:
                    self._managers.add(manager)
                return manager

        return guarded_create_manager

    def _guard_save(self, name: str, save: Method) -> Method:
        def guarded_save(*args: Any, **kwargs: Any) -> Any:
            with self._editor.hold_patches() as installation:
                for patch in installation.patches:
                    if cause := self._find_unsaved_part(patch):
                        raise InputError(
                            f"`{name}` would lose {cause}: detach the patch, "
                            "and fold it with `patch.merge_into(model, processor)` before saving"
                        )
                return save(*args, **kwargs)

        return guarded_save

    def _find_unsaved_part(self, patch: AttachedPatch) -> str | None:
        contents = patch.scaled
        if contents.interventions:
            return "the attached patch's hooks"
        if contents.instruction or contents.source.image_processor:
            return "the attached patch's processor settings"
        if contents.changes_vocabulary_weights:
            return "the attached patch's embeddings or head, if they are tied on loading"
        if contents.deltas and has_peft_adapter(self._editor.model):
            return "the attached patch's weights, since peft saves only the adapter"
        return None
