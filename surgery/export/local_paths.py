"""Removal of local paths from a checkpoint's JSON settings, since a path can name a person or a project."""

import re
from typing import Any

_PATH_KEY = re.compile(r"(^|_)(path|file|dir|directory|folder)s?$")
_ROOTED_PATH = re.compile(r"/[^/\s][^/\n]*/|(~\w*|\.\.?)[/\\]|[A-Za-z]:[/\\]|\\\\\w|file://")
# Tokens, templates and tensor names are text that the model depends on, even if it resembles a path.
_VERBATIM_KEY = re.compile(r"_tokens?(_decoder)?$|_template$|^(response_schema|stop_strings|weight_map)$")


def remove_local_paths(settings: Any) -> Any:
    """Return a copy of the JSON value `settings` without the keys, at any depth, whose value is a path."""
    if isinstance(settings, list):
        return list(map(remove_local_paths, settings))
    if not isinstance(settings, dict):
        return settings
    return {
        key: value if _VERBATIM_KEY.search(key) else remove_local_paths(value)
        for key, value in settings.items()
        if _VERBATIM_KEY.search(key) or not _is_path(key, value)
    }


def _is_path(key: str, value: Any) -> bool:
    if isinstance(value, list):
        # A list of bare file names, such as `fast_tokenizer_files`, refers to the checkpoint's own files.
        return any(_is_path(key, item) for item in value if re.search(r"[/\\]", str(item)))
    # A relative path cannot be told from a Hub id, so the key decides.
    return isinstance(value, str) and bool(value and (_PATH_KEY.search(key) or _ROOTED_PATH.match(value)))
