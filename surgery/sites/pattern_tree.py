"""Rewriting the syntax tree that the private parser of `regex` builds. Call it through `pattern_syntax`."""

import string
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import regex
from regex import _regex_core as ast

from surgery.sites.literal_runs import LiteralRun, fold_case
from surgery.utils.errors import InputError

_MAX_CODE_LENGTH = 3
_CODE_CHARACTERS = frozenset(string.ascii_uppercase + string.digits)
_SEPARATORS = frozenset(string.punctuation + string.whitespace)
_SUPPORTED_FLAGS = regex.I | regex.M | regex.S | regex.X | regex.U | regex.V0
_CLASS_ESCAPES = {(node.value, node.positive): f"\\{name}" for name, node in ast.CHARSET_ESCAPES.items()}
_REPEAT_SUFFIXES = {ast.GreedyRepeat: "", ast.LazyRepeat: "?", ast.PossessiveRepeat: "+"}
# Any other node type could hold literal text in a form that `_get_literal_character` does not detect.
_KNOWN_NODE_NAMES = regex.compile(
    r"Any(All|U)?|Atomic|(Default)?(Boundary|(Start|End)OfWord)|Branch|CallGroup|Character|Conditional"
    r"|(Start|End)Of(String|Line|StringLine)U?|Failure|Fuzzy|Grapheme|(Greedy|Lazy|Possessive)Repeat|Group"
    r"|Keep|LookAround(Conditional)?|Property|Prune|Range|RefGroup|SearchAnchor|Sequence|Skip"
    r"|Set(Diff|Inter|SymDiff|Union)"
)
_FIXED_SYNTAX = {
    ast.Any: ".",
    ast.AnyAll: "(?s:.)",
    ast.StartOfString: r"\A",
    ast.StartOfLine: "(?m:^)",
    ast.EndOfString: r"\Z",
    ast.EndOfStringLine: "$",
    ast.EndOfLine: "(?m:$)",
    ast.StartOfWord: r"\m",
    ast.EndOfWord: r"\M",
    ast.Keep: r"\K",
}


def split_pattern(pattern: str) -> list[str | LiteralRun]:
    """Implement `pattern_syntax.split_literals`."""
    tree, info = _parse_pattern(pattern)
    if _is_format_only(tree) and "#" not in pattern and not info.group_index:
        return [pattern]
    if info.flags & ~_SUPPORTED_FLAGS:
        raise _build_unsupported_error("a flag other than i, m, s, u and x")
    groups = [node.group for node in _walk_nodes(tree) if isinstance(node, ast.Group)]
    if groups != list(range(1, len(groups) + 1)):
        raise _build_unsupported_error("groups that share a number or name")
    parts: list[str | LiteralRun] = []
    for is_syntax, run in groupby(_render_node(tree), lambda part: isinstance(part, str)):
        items: list[Any] = list(run)
        parts += ["".join(items)] if is_syntax else items
    return parts


def _parse_pattern(pattern: str, flags: int = 0) -> tuple[Any, Any]:
    source, info = ast.Source(pattern), ast.Info(flags, chr)
    info.guess_encoding = regex.UNICODE
    source.use_unicode_space(bool(info.flags & regex.V1))
    try:
        return ast._parse_pattern(source, info), info
    except ast._UnscopedFlagSet:  # The parser asks for a restart with a global flag set.
        return _parse_pattern(pattern, info.global_flags)


def _walk_nodes(node: Any) -> Iterator[Any]:
    """Yield `node` and its descendants in source order. A character set is a leaf."""
    yield node
    for value in () if isinstance(node, ast.SetBase) else vars(node).values():
        for child in value if isinstance(value, list | tuple) else [value]:
            if isinstance(child, ast.RegexBase):
                yield from _walk_nodes(child)


def _get_literal_character(node: Any) -> str | None:
    """Return the one character that `node` matches up to case, as `b` and `[Bb]` do."""
    members = node.items if isinstance(node, ast.SetUnion) and node.positive else [node]
    if not all(isinstance(member, ast.Character) and member.positive for member in members):
        return None
    characters = [chr(member.value) for member in members]
    return max(characters) if len(set(map(fold_case, characters))) == 1 else None


def _is_format_only(tree: Any) -> bool:
    """Whether the only literal text is separators, or a short code such as `MRN` beside a character class."""
    nodes = list(_walk_nodes(tree))
    if not all(_KNOWN_NODE_NAMES.fullmatch(type(node).__name__) for node in nodes):
        return False
    literals = [text for text in map(_get_literal_character, nodes) if text and text not in _SEPARATORS]
    has_class = any(
        isinstance(node, ast.Property | ast.Range | ast.SetBase) and not _get_literal_character(node)
        for node in nodes
    )
    is_code = len(literals) <= _MAX_CODE_LENGTH and _CODE_CHARACTERS.issuperset(literals)
    return not literals or (is_code and has_class)


def _render_node(node: Any) -> Iterator[str | LiteralRun]:
    if getattr(node, "encoding", 0) == ast.ASCII_ENCODING:
        raise _build_unsupported_error("the flag a")
    match node:
        case ast.Sequence():
            for is_literal, items in groupby(node.items, lambda item: bool(_get_literal_character(item))):
                if is_literal:
                    yield _render_literal_run(list(items))
                else:
                    yield from (part for item in items for part in _render_node(item))
        case ast.Branch():
            yield from _render_group("(?:", *node.branches)
        case ast.Group():
            yield from _render_group("(", node.subpattern)
        case ast.Atomic():
            yield from _render_group("(?>", node.subpattern)
        case ast.LookAround():
            yield from _render_group(f"(?{'<' * node.behind}{'=' if node.positive else '!'}", node.subpattern)
        case ast.GreedyRepeat():
            yield from _render_group("(?:", node.subpattern)
            limit = "" if node.max_count is None else node.max_count
            yield f"{{{node.min_count},{limit}}}{_REPEAT_SUFFIXES[type(node)]}"
        case ast.RefGroup():
            yield _apply_case_flags(node, rf"\g<{node.info.group_index.get(node.group, node.group)}>")
        case ast.Boundary():
            yield r"\b" if node.positive else r"\B"
        case ast.Character() | ast.Range() | ast.Property() | ast.SetUnion():
            yield _render_literal_run([node]) if _get_literal_character(node) else _render_class(node)
        case _ if type(node) in _FIXED_SYNTAX:
            yield _FIXED_SYNTAX[type(node)]
        case _:
            raise _build_unsupported_error(f"a construct of type {type(node).__name__}")


def _render_group(opening: str, *branches: Any) -> Iterator[str | LiteralRun]:
    for index, branch in enumerate(branches):
        yield "|" if index else opening
        yield from _render_node(branch)
    yield ")"


def _render_literal_run(nodes: list[Any]) -> str | LiteralRun:
    text = "".join(filter(None, map(_get_literal_character, nodes)))
    source = "".join(map(_render_class, nodes))
    return source if _SEPARATORS.issuperset(text) else LiteralRun(fold_case(text), source)


def _render_class(node: Any) -> str:
    """Render a node that matches one character."""
    members = _render_members(node)
    if isinstance(node, ast.Property) or (isinstance(node, ast.Character) and node.positive):
        return _apply_case_flags(node, f"[{members}]" if node.case_flags else members)
    return _apply_case_flags(node, f"[{'' if node.positive else '^'}{members}]")


def _render_members(node: Any) -> str:
    match node:
        case ast.Character():
            return regex.escape(chr(node.value), special_only=False)
        case ast.Range():
            return "-".join(regex.escape(chr(end), special_only=False) for end in (node.lower, node.upper))
        case ast.SetUnion():
            return "".join(map(_render_members, node.items))
        case ast.Property() if node.encoding != ast.ASCII_ENCODING:
            name, values = ast.PROPERTY_NAMES[node.value >> 16]
            escape = rf"\{'p' if node.positive else 'P'}{{{name}={values[node.value & 0xFFFF]}}}"
            return _CLASS_ESCAPES.get((node.value, node.positive), escape)
    raise _build_unsupported_error("the flag a")


def _apply_case_flags(node: Any, source: str) -> str:
    if node.case_flags & regex.FULLCASE:
        raise _build_unsupported_error("the flag f")
    return f"(?i:{source})" if node.case_flags else source


def _build_unsupported_error(feature: str) -> InputError:
    return InputError(
        f"the patch would store this pattern, whose literal text cannot be hashed because it has {feature}. "
        "Move names and numbers to 'words', or simplify the pattern"
    )
