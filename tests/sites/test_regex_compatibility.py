"""A change to the private parser of `regex` causes a refusal, never a leak or a crash."""

import sys

import pytest
from regex import _regex_core

from surgery.sites import pattern_syntax, pattern_tree
from surgery.sites.selector import Selector
from surgery.utils.errors import InputError

PATTERN_SELECTOR = Selector(at="entities", patterns=["Bartholomew"])


@pytest.fixture(autouse=True)
def reset_splitter():
    pattern_syntax._load_splitter.cache_clear()
    yield
    pattern_syntax._load_splitter.cache_clear()


def remove_parser_attribute(monkeypatch):
    monkeypatch.delitem(sys.modules, pattern_tree.__name__)
    monkeypatch.delattr(_regex_core, "CHARSET_ESCAPES")


def remove_parser_module(monkeypatch):
    monkeypatch.setitem(sys.modules, pattern_tree.__name__, None)


def change_parser_signature(monkeypatch):
    monkeypatch.setattr(pattern_tree, "_parse_pattern", lambda: None)


def hide_child_nodes(monkeypatch):
    monkeypatch.setattr(pattern_tree, "_walk_nodes", lambda node: [node])


@pytest.mark.parametrize(
    "break_parser", [remove_parser_attribute, remove_parser_module, change_parser_signature, hide_child_nodes]
)
def test_incompatible_parser_refuses_only_unhashed_patterns(monkeypatch, break_parser):
    stored = PATTERN_SELECTOR.redact().model_dump_json()
    pattern_syntax._load_splitter.cache_clear()
    break_parser(monkeypatch)
    with pytest.raises(InputError, match=r"patterns\.0: .* cannot be hashed with regex .* use 'words'"):
        PATTERN_SELECTOR.redact()
    assert Selector(at="subject", subjects=["Jo"]).redact().hashed_subjects
    assert Selector.model_validate_json(stored).redact().find_spans("Hi Bartholomew", []) == [(3, 14)]


def test_unknown_node_type_is_not_stored_as_written(monkeypatch):
    pattern_syntax._load_splitter()
    info = pattern_tree._parse_pattern("Bartholomew")[1]
    tree = _regex_core.Sequence([_regex_core.String(list(b"Bartholomew"))])
    monkeypatch.setattr(pattern_tree, "_parse_pattern", lambda pattern: (tree, info))
    with pytest.raises(InputError, match="a construct of type String"):
        PATTERN_SELECTOR.redact()
