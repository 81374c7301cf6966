"""Read YAML 1.2 safely, with the line of every key."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from surgery.spec.origin import Key
from surgery.utils.errors import InputError

MAX_BYTES = 256 * 1024
MAX_VALUES = 20_000
MAX_DEPTH = 20


def read_spec_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    if len(text) > MAX_BYTES:
        raise InputError(f"{path} is past the limit of {MAX_BYTES // 1024} KiB for a spec")
    return text


def parse_yaml(text: str, name: str) -> tuple[Any, dict[Key, str]]:
    """Return the content of `text` and the source location of each key. `name` labels the source."""
    limit_message = (
        f"{name} is past the limit of {MAX_VALUES:,} values, aliases expanded, or {MAX_DEPTH} levels"
    )
    source_locations: dict[Key, str] = {(): name}
    try:
        yaml = YAML(typ="safe", pure=True)
        yaml.max_depth = MAX_DEPTH
        for count, (key, line) in enumerate(_iterate_key_lines(yaml.compose(text), ())):
            if count >= MAX_VALUES or len(key) > MAX_DEPTH:
                raise InputError(limit_message)
            source_locations[key] = f"{name}, line {line}"
        return _copy_aliases(yaml.load(text)), source_locations
    except MarkedYAMLError as error:
        line, problem = _describe_syntax_error(error, text)
        raise InputError(f"{name}, line {line}: {problem}") from None
    except (YAMLError, ValueError, TypeError, KeyError, AssertionError) as error:
        raise InputError(f"{name} is not valid YAML: {error}") from None


def _iterate_key_lines(node: Node, key: Key) -> Iterator[tuple[Key, int]]:
    if isinstance(node, MappingNode):
        for name, value in node.value:
            if not isinstance(name.value, str):
                raise MarkedYAMLError(problem="a key must be plain text", problem_mark=name.start_mark)
            yield (*key, name.value), name.start_mark.line + 1
            yield from _iterate_key_lines(value, (*key, name.value))
    elif isinstance(node, SequenceNode):
        for index, item in enumerate(node.value):
            yield (*key, index), item.start_mark.line + 1
            yield from _iterate_key_lines(item, (*key, index))


def _copy_aliases(value: Any) -> Any:
    """Copy each aliased value, so that overriding one use does not change the others."""
    if isinstance(value, dict):
        return {key: _copy_aliases(item) for key, item in value.items()}
    return [_copy_aliases(item) for item in value] if isinstance(value, list) else value


def _describe_syntax_error(error: MarkedYAMLError, text: str) -> tuple[int, str]:
    """Return the line line_number and the cause of `error`."""
    line, problem = error.problem_mark.line + 1, str(error.problem)
    # A spec copied from a web page has non-breaking spaces, and the parser fails only at a later line.
    for line_number, line_text in enumerate(text.split("\n")[:line], 1):
        if re.search(r"(^[ -]*|:)\xa0", line_text):
            return line_number, "replace the non-breaking space with a space"
    if "'\\t'" in problem:
        return line, "YAML does not allow a tab here: indent with spaces"
    if "block scalar" in str(error.context):
        return line, 'a value that begins with > or | needs quotes, as in ">= 0.9"'
    if "max_depth" in problem:
        return line, f"nested past the limit of {MAX_DEPTH} levels"
    return line, problem.partition(" with value")[0]
