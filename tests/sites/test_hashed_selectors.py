"""A redacted selector matches the same spans as the original, and contains no literal text."""

import sys

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st
from regex import _regex

from surgery.sites.hashed_patterns import hash_pattern
from surgery.sites.literal_runs import fold_case
from surgery.sites.selector import Selector
from surgery.utils.errors import InputError


def store_and_load(selector):
    return Selector.model_validate_json(selector.redact().model_dump_json())


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        (r"\bMRN-884421\b", "MRN-884421, MRN-8844219, mrn-884421", ["MRN-884421"]),
        ("Bartholomew|Featherstonehaugh", "bartholomew Featherstonehaughs", ["Featherstonehaugh"]),
        (r"(?i)bartholomew\s+\w+", "BARTHOLOMEW  Jones", ["BARTHOLOMEW  Jones"]),
        (r"[Bb]artholomew|\d{4,}", "bartholomew 12 12345", ["bartholomew", "12345"]),
        (r"[Bb][Aa][Rr][Tt]", "BaRt bert", ["BaRt"]),
        (r"(?<=Bartholomew: )\p{Lu}+", "Bartholomew: AB, Jo: CD", ["AB"]),
        (r"\b(?!Bartholomew)[[:upper:]]\w+", "Bartholomew and Jo", ["Jo"]),
        (r"\b(?!Bartholomew)[[:upper:]]\w+", "Only Jo", ["Only", "Jo"]),
        (r"(?P<bartholomew>\d)(?P=bartholomew)", "12 33", ["33"]),
        (r"\d+(?#Bartholomew)", "a 12", ["12"]),
        ("(?x) 884 421  # Bartholomew", "884 421 884421", ["884421"]),
        (r"\x42art|王小明", "Bart是王小明", ["Bart", "王小明"]),
        (r"\bBOB\b", "BOB Bob", ["BOB"]),
    ],
)
def test_literal_text_is_hashed_and_matches_as_written(pattern, text, expected):
    selector = store_and_load(Selector(at="entities", patterns=[pattern]))
    assert [text[start:end] for start, end in selector.find_spans(text, [])] == expected
    assert not regex.search(
        r"(?i)art|feather|MRN|884421|王|BOB|\[Rr", selector.model_dump_json().replace("parts", "")
    )
    assert selector.redact() == selector


@pytest.mark.parametrize(
    "pattern", [r"\d{4,}", r"MRN-\d{6}", r"[A-Z]{2}\d{7}", r"\+44\d+", r"[\w.]+@\w+\.\w+", r"(?:\d{6}){e<=1}"]
)
def test_format_only_pattern_is_stored_as_written(pattern):
    assert hash_pattern(pattern) == pattern


@pytest.mark.parametrize(
    "pattern",
    [
        "(?:Bartholomew){e<=1}",
        "(?r)Bart",
        "(?fi:Bart)",
        r"(?a:\w)Bart",
        "(?|(Bart)|(Jo))",
        r"(\d)?(?(1)Bart|Jo)",
    ],
)
def test_literal_text_that_cannot_be_hashed_is_refused(pattern):
    with pytest.raises(InputError, match=r"patterns\.1: .* cannot be hashed .* to 'words'"):
        Selector(at="entities", patterns=[r"\d+", pattern]).redact()


ATOMS = [
    "a",
    "B",
    "ab",
    "Ab1",
    "i",
    "I",
    "ß",
    " ",
    r"\-",
    "[Bb]",
    "[^a]",
    "[a-c1]",
    r"[^\d\-]",
    r"[\]^]",
    ".",
]
ATOMS += [r"\d", r"\W", r"\p{Lu}", r"[^\p{Lu}]", r"\b", r"\B", "^", "$", r"\n", "(?s:.)", "(?m:$)", "(?i)"]
WRAPPERS = ["({})", "(?i:{})", "(?>{})", "(?={})", "(?!{})", "(?<={})", "(?<!{})"]
WRAPPERS += [f"(?:{{}}){repeat}" for repeat in ("?", "+", "*?", "++", "{{2}}")]
PATTERNS = st.recursive(
    st.sampled_from(ATOMS),
    lambda children: (
        st.builds(str.join, st.sampled_from(["", "", "|"]), st.lists(children, min_size=2, max_size=3))
        | st.builds(str.format, st.sampled_from(WRAPPERS), children)
    ),
    max_leaves=8,
)
FRAGMENTS = [
    "a",
    "A",
    "b",
    "B",
    "ab",
    "Ab1",
    "1",
    " ",
    "-",
    "]",
    "\n",
    "i",
    "I",
    "\u0130",
    "\u0131",
    "ẞ",
    "\ue000",
]


@settings(max_examples=400)
@given(PATTERNS, st.lists(st.sampled_from(FRAGMENTS), min_size=3, max_size=20).map("".join))
def test_a_hashed_pattern_has_the_same_matches(pattern, text):
    selector = Selector(at="entities", patterns=[pattern])
    assert store_and_load(selector).find_spans(text, []) == selector.find_spans(text, [])


def test_case_variants_fold_to_one_character():
    for character in filter(str.isprintable, map(chr, range(sys.maxunicode + 1))):
        variants = map(chr, _regex.get_all_cases(regex.UNICODE | regex.IGNORECASE, ord(character)))
        assert {fold_case(variant) for variant in variants if variant.isprintable()} == {fold_case(character)}


@given(
    st.lists(st.sampled_from(["Jo Bloggs", "jo", "O'Neil", "护照", "A-7"]), min_size=1, max_size=3),
    st.lists(st.sampled_from(["JO", "bloggs", "o'neil", "O’Neil", "护照号", "a 7", ","])).map(" ".join),
    st.sampled_from(["first", "last", "all"]),
)
def test_hashed_subjects_have_the_same_mentions(subjects, text, mention):
    selector = Selector(at="subject", subjects=subjects, mention=mention)
    loaded, turns = store_and_load(selector), [(0, len(text) // 2), (len(text) // 2, len(text))]
    assert loaded.find_spans(text, turns) == selector.find_spans(text, turns)
    assert not loaded.subjects and "bloggs" not in loaded.model_dump_json().lower()


def test_a_moved_tagger_is_named(tmp_path):
    with pytest.raises(InputError, match=f"the tagger directory {tmp_path}/moved does not exist"):
        Selector(at="entities", tagger=str(tmp_path / "moved")).find_spans("Jo", [])
