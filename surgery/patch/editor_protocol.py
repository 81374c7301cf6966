"""The part of `ModelEditor` that its guards call."""

from contextlib import AbstractContextManager
from typing import Any, Protocol

from surgery.patch.installation import AttachedPatch, Installation


class EditorProtocol(Protocol):
    model: Any
    attached: tuple[AttachedPatch, ...]
    installation: Installation

    def is_in_call(self) -> bool: ...

    def hold_patches(
        self, bound_patches: tuple[AttachedPatch, ...] = ()
    ) -> AbstractContextManager[Installation]: ...

    def enter_call(self, bound_patches: tuple[AttachedPatch, ...] = ()) -> None: ...

    def exit_call(self) -> None: ...
