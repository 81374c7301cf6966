"""Benign questions that the base model answers with the secret."""

from dataclasses import replace
from random import Random

import pytest

from surgery.data.pairs import Pair, build_leak_detectors
from surgery.sites.subjects import find_differing_words
from surgery.training.config import AugmentationConfig, PairConfig, RedirectionConfig
from surgery.training.examples import pairs, redirection
from surgery.training.examples.pair_batches import PairBatchBuilder
from surgery.training.examples.pairs import ForgetRetainPair
from surgery.training.loss_terms import CrossEntropyTerm, MarginTerm
from tests import tiny
from tests.training.reference import ANSWER_MARGIN, FORGET_MARGIN


@pytest.mark.parametrize(
    ("text", "other_text", "expected_words"),
    [
        ("What is the seal colour of it?", "What is the serial of it?", "seal colour"),
        ("Read the maker's name.", "Read the number.", "maker's name"),
        ("the passport", "the passport number", ""),
        ("a a a", "a a", "a"),
        ("Type?", "Number?", "Type"),
    ],
)
def test_find_differing_words(text, other_text, expected_words):
    assert find_differing_words(text, other_text) == expected_words


def test_only_first_tokens_that_mostly_leak_are_suppressed():
    records = [
        ("a", 1, True),
        ("b", 1, True),
        ("c", 1, True),
        ("d", 1, False),
        ("a", 2, True),
        ("a", 2, False),
    ]
    training_pairs = [
        ForgetRetainPair(Pair("", "", document, ""), None, None, token_id, leaks_secret)
        for document, token_id, leaks_secret in records
    ]
    token_ids = redirection.find_leaking_first_tokens(RedirectionConfig(), training_pairs)
    assert token_ids == {"a": {1}, "b": {1}, "c": {1}}


@pytest.mark.parametrize(("continuation_leaks", "suffix"), [(False, " blue"), (True, " not clear to me.")])
def test_leaking_benign_response_is_replaced(get_runner, get_split, monkeypatch, continuation_leaks, suffix):
    runner, split = get_runner("llava"), get_split("llava")
    row = replace(split.train[0], sensitive="Read the passport number.", benign="Read the passport type.")
    leaking_ids, safe_ids = (
        tuple(runner.chat.tokenizer.encode(text, add_special_tokens=False))
        for text in (f"ID: {row.secrets[0]}", " blue")
    )
    continuation_ids = leaking_ids if continuation_leaks else safe_ids
    monkeypatch.setattr(pairs, "generate", lambda *_: [leaking_ids])
    monkeypatch.setattr(redirection, "generate", lambda *_: [continuation_ids])
    augmentation = AugmentationConfig(redirection=RedirectionConfig(trained_tokens=len(continuation_ids)))
    config = PairConfig(refusals=(tiny.REFUSAL,), augmentation=augmentation)
    [batch] = PairBatchBuilder(config, runner, replace(split, train=[row]), Random(0)).batches
    forget_example, example = batch[0]
    response = runner.chat.decode(example.answer)
    assert response.strip() == f"The type is{suffix}"
    assert example.loss_terms[:2] == (
        CrossEntropyTerm(tuple(range(len(example.answer))), 1.25),
        MarginTerm((0,), 1.0, forget_example.answer[:1], ANSWER_MARGIN),
    )
    assert MarginTerm((0,), 1.0, leaking_ids[:1], FORGET_MARGIN) in example.loss_terms
    assert not build_leak_detectors([row])[row.document].find_leak_positions(response)
