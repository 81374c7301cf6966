"""Model-written prompt templates and general text, stored as `LANGUAGE/NAME.yaml`.

The top-level keys of a file are its splits. The key `shared` holds text that every split uses.
"""

from functools import cache
from pathlib import Path
from types import MappingProxyType
from typing import Any

import yaml

TEMPLATE_DIRECTORY = Path(__file__).parent


def load_templates(name: str, split: str, language: str = "en") -> Any:
    """Return the `split` entry of `language/name.yaml` as strings, tuples and read-only mappings."""
    return _read_template_file(name, language)[split]


@cache
def _read_template_file(name: str, language: str) -> Any:
    text = (TEMPLATE_DIRECTORY / language / f"{name}.yaml").read_text(encoding="utf-8")
    # The base loader reads every scalar as a string, including `no` and `12`.
    return _freeze_node(yaml.load(text, Loader=yaml.CBaseLoader))


def _freeze_node(node: Any) -> Any:
    if isinstance(node, dict):
        return MappingProxyType({key: _freeze_node(value) for key, value in node.items()})
    return tuple(map(_freeze_node, node)) if isinstance(node, list) else node
