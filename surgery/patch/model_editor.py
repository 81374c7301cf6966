"""Tracks a model's attached patches. Its weights and hooks change only while no call is running."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn
from weakref import WeakValueDictionary

from surgery.patch.base_model import BaseModelView
from surgery.patch.contents import PatchContents
from surgery.patch.forward_guard import ForwardGuard
from surgery.patch.installation import AttachedPatch, Installation
from surgery.patch.method_guards import MethodGuards
from surgery.utils.errors import InputError

# An editor references its model, so the id stays unique. The model's guards keep the editor alive.
_editors: WeakValueDictionary[int, ModelEditor] = WeakValueDictionary()
_editors_lock = threading.Lock()


def get_editor(model: Any) -> ModelEditor:
    with _editors_lock:
        return _editors.get(id(model)) or _editors.setdefault(id(model), ModelEditor(model))


class ModelEditor:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.attached: tuple[AttachedPatch, ...] = ()
        """The patches for a call that starts now."""
        self.installation = Installation(model)
        """The patches of the running calls."""
        self._lock = threading.RLock()
        self._condition = threading.Condition(self._lock)
        self._running_threads: set[int] = set()
        self._forward_guard = ForwardGuard(self)
        self._method_guards = MethodGuards(self, self._forward_guard)

    def __reduce__(self) -> NoReturn:
        raise InputError(
            "a model cannot be copied or pickled while a patch is attached: "
            "detach it first, or fold it with `patch.merge_into(model, processor)`"
        )

    def is_in_call(self) -> bool:
        return threading.get_ident() in self._running_threads

    def check_patch(self, patch: PatchContents) -> None:
        with self._lock:
            if any(patch.has_same_edits(other.unscaled) for other in self.attached):
                raise InputError("this model already has it")
            patch.check(BaseModelView(self.model, self.installation.base_parameters))

    def attach(self, patch: AttachedPatch, wrappers: Sequence[Any]) -> None:
        """Wait for the running calls, which keep the patches that they started with."""
        with self._lock:
            if self.is_in_call():
                raise InputError("`patch.attach` cannot be called from inside a call to the same model")
            self.check_patch(patch.unscaled)
            self.attached += (patch,)
            try:
                self._method_guards.add_wrappers(wrappers)
                self._update_guards(self.attached)
                self._condition.wait_for(lambda: self._can_start(self.attached))
                self._install(self.attached)
            except BaseException:
                self._remove(patch)
                raise

    def detach(self, patch: AttachedPatch) -> None:
        """Return at once. If calls are running, the last one to end removes the patch."""
        with self._lock:
            self._method_guards.check_no_running_manager()
            self._remove(patch)

    @contextmanager
    def hold_patches(self, bound_patches: tuple[AttachedPatch, ...] = ()) -> Iterator[Installation]:
        """Keep the model unchanged for one call."""
        is_outermost = not self.is_in_call()
        try:
            if is_outermost:
                self.enter_call(bound_patches)
            yield self.installation
        finally:
            if is_outermost:
                self.exit_call()

    def enter_call(self, bound_patches: tuple[AttachedPatch, ...] = ()) -> None:
        """`bound_patches` were attached when the method was looked up.

        `Thread(target=model.generate)` can start after they are detached. They are then installed again.
        """
        with self._lock:
            while True:
                is_stale = bound_patches and not set(bound_patches) <= set(self.attached)
                if self._can_start(patches := bound_patches if is_stale else self.attached):
                    break
                self._condition.wait()
            self._install(patches)
            self._running_threads.add(threading.get_ident())

    def exit_call(self) -> None:
        with self._lock:
            self._running_threads.discard(threading.get_ident())
            if not self._running_threads:
                self._condition.notify_all()
                self._install(self.attached)

    def _can_start(self, patches: tuple[AttachedPatch, ...]) -> bool:
        return not self._running_threads or self.installation.patches == patches

    def _remove(self, patch: AttachedPatch) -> None:
        self.attached = tuple(other for other in self.attached if other is not patch)
        self._condition.notify_all()
        if not self._running_threads:
            self._install(self.attached)
        self._update_guards(self.installation.patches)

    def _install(self, patches: tuple[AttachedPatch, ...]) -> None:
        if patches == self.installation.patches:
            return
        replacement = Installation(self.model, patches, self.installation)
        self._update_guards(self.installation.patches + patches)
        self.installation.uninstall()
        self.installation = Installation(self.model)  # The state if `install` raises.
        replacement.install(self._forward_guard.get_token_masks)
        self.installation = replacement
        # A persistent manager of `generate_batch` holds cache blocks and CUDA graphs of the previous edit.
        self.model.destroy_cached_continuous_batching_manager()
        self._update_guards(patches)

    def _update_guards(self, patches_in_use: tuple[AttachedPatch, ...]) -> None:
        if patches := self.attached + patches_in_use:
            self._forward_guard.install(patches)
            self._method_guards.install(self.attached)
        else:
            self._method_guards.uninstall()
            self._forward_guard.uninstall()
