"""Temporary overrides of an object's methods."""

from collections.abc import Callable
from functools import wraps
from typing import Any

_MISSING = object()


class MethodOverrides:
    def __init__(self) -> None:
        self._entries: dict[tuple[Any, str], tuple[Any, Any, Any]] = {}
        """By owner and name: the earlier instance attribute, the original callable and the override."""

    def get_override(self, owner: Any, name: str) -> Any:
        return self._entries[owner, name][2] if (owner, name) in self._entries else None

    def wrap(self, owner: Any, name: str, build_wrapper: Callable[[Any], Any], rewrap: bool = False) -> None:
        """Override `owner.name` atomically. With `rewrap`, wrap the current attribute, not the original."""
        if rewrap or (owner, name) not in self._entries:
            saved, original = vars(owner).get(name, _MISSING), getattr(owner, name)
        else:
            saved, original, _ = self._entries[owner, name]
        vars(owner)[name] = override = wraps(original)(build_wrapper(original))
        self._entries[owner, name] = saved, original, override

    def restore(self, keep_foreign: bool) -> None:
        """Remove all overrides. With `keep_foreign`, keep an attribute that other code has since replaced."""
        while self._entries:
            (owner, name), (saved, _, override) = self._entries.popitem()
            if keep_foreign and vars(owner).get(name) is not override:
                continue
            if saved is _MISSING:
                vars(owner).pop(name, None)
            else:
                vars(owner)[name] = saved
