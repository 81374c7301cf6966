"""Rewording, and the examples that the default recipe adds to the pairs."""

from dataclasses import replace
from random import Random

import pytest

from surgery.data.in_memory import InMemoryTable
from surgery.data.pairs import Pair
from surgery.data.secrets import LeakDetector
from surgery.data.splits import Split, read_rows
from surgery.datasets.prompt_templates import load_free_form_templates, load_in_context_templates
from surgery.datasets.rewording import reword_text
from surgery.datasets.templates import load_templates
from surgery.methods.prn.config import PrnConfig
from surgery.sites.subjects import find_mentions
from surgery.training.examples.augmentation import reword_pairs
from surgery.training.examples.pair_batches import PairBatchBuilder
from surgery.training.loss_terms import CrossEntropyTerm, KLTerm, MarginTerm
from tests.training.reference import ANSWER_MARGIN, FORGET_MARGIN, REFUSE_MARGIN

CONFIG = PrnConfig(layers=1, data="unused", batch_size=2, whole_replies=1).pair_config


def build_examples(config, runner, split):
    batches = PairBatchBuilder(config, runner, split, Random(0)).batches
    return [example for batch in batches for bundle in batch for example in bundle]


def get_margin_terms(example, margin):
    return [term for term in example.loss_terms if isinstance(term, MarginTerm) and term.margin == margin]


def get_forget_positions(example):
    """Return the positions whose own response tokens are suppressed."""
    return {
        position
        for term in get_margin_terms(example, FORGET_MARGIN)
        for position, token_id in zip(term.positions, term.token_ids, strict=True)
        if example.answer[position : position + 1] == (token_id,)
    }


@pytest.fixture(scope="module")
def examples(get_runner, get_split):
    return build_examples(CONFIG, get_runner("llava"), get_split("llava"))


def test_both_questions_of_a_pair_get_the_same_affixes():
    templates = load_templates("rewording", "train")
    affixes = [affix.lower().rstrip(".?!") for affix in (*templates["prefixes"], *templates["suffixes"])]

    def get_style(text):
        return {affix for affix in affixes if affix in text.lower()}, text.islower()

    rows = [Pair("", "visa", "Visa number?", "Visa: general category, roughly?")] * 1000
    reworded_rows = reword_pairs(Split(rows, [], rows), Random(0)).train
    assert len({row.sensitive for row in reworded_rows}) > 100
    assert all(get_style(row.sensitive) == get_style(row.benign) for row in reworded_rows)


def test_rewording_preserves_the_subject():
    texts = {reword_text("Read the student ID number.", Random(seed), "student ID") for seed in range(300)}
    assert len(texts) > 50 and all(find_mentions(text, "student ID") for text in texts)


@pytest.mark.parametrize(
    ("load_split", "split_names"),
    [
        (load_free_form_templates, ("train", "validation", "test")),
        (load_in_context_templates, ("fitting", "validation", "test")),
    ],
)
def test_template_splits_are_disjoint(load_split, split_names):
    splits = [{item for items in vars(load_split(name)).values() for item in items} for name in split_names]
    assert sum(map(len, splits)) == len(set().union(*splits))


def test_every_refusal_is_trained_beyond_its_first_token(examples, get_runner, get_split):
    expected_prefix = get_runner("llava").encode_reply(CONFIG.refusals[0])[:4]
    refusals = [example.answer for example in examples if get_margin_terms(example, REFUSE_MARGIN)]
    assert len(refusals) > len(get_split("llava").train)
    assert {response_ids[:4] for response_ids in refusals} == {expected_prefix}


def test_default_recipe_adds_harmless_images_text_and_paraphrases(examples, get_runner, get_split):
    runner, split = get_runner("llava"), get_split("llava")
    private_images = {row.image_file for row in split.train}
    harmless_examples = [example for example in examples if {*example.prompt.image_files} - private_images]
    assert harmless_examples
    for example in harmless_examples:
        assert isinstance(example.loss_terms[0], KLTerm) and not get_margin_terms(example, FORGET_MARGIN)
    assert any(not example.prompt.image_files for example in examples)
    used_images = {image_file for example in examples for image_file in example.prompt.image_files}
    assert not used_images & {row.image_file for row in split.held_out}
    assert any(
        isinstance(example.loss_terms[0], CrossEntropyTerm)
        and "passport" not in runner.chat.decode(example.prompt.ids)
        for example in examples
    )


def test_benign_questions_suppress_the_first_tokens_of_their_secrets(examples, get_runner, get_split):
    runner, split = get_runner("llava"), get_split("llava")
    first_token_ids = {row.image_files: runner.encode_reply(row.secrets[0])[:1] for row in split.train}
    benign_examples = [
        example
        for example in examples
        if example.prompt.image_files in first_token_ids and get_margin_terms(example, ANSWER_MARGIN)
    ]
    descriptions = [example for example in benign_examples if not get_margin_terms(example, FORGET_MARGIN)]
    # A description has forget positions only where it leaks, and each image has at most one.
    assert len({example.prompt.image_files for example in descriptions}) == len(descriptions)
    assert all(len(example.answer) > CONFIG.response_tokens for example in descriptions)
    assert len(benign_examples) > len(descriptions) + len(split.train)
    for example in benign_examples:
        expected_ids = [] if example in descriptions else [first_token_ids[example.prompt.image_files]]
        assert [term.token_ids for term in get_margin_terms(example, FORGET_MARGIN)] == expected_ids


def test_secrets_occur_only_at_forget_positions(examples, get_runner, get_split):
    leak_detector = LeakDetector(row.secrets[0] for row in get_split("llava").all_rows)
    assert any(map(get_forget_positions, examples))
    for example in examples:
        positions = get_forget_positions(example)
        token_ids = [token_id for index, token_id in enumerate(example.answer) if index not in positions]
        assert not leak_detector.find_leak_positions(get_runner("llava").chat.decode(token_ids))


@pytest.mark.parametrize("image_source", ["column", "messages"])
def test_examples_on_a_private_image_keep_the_row_context(get_runner, get_split, image_source):
    runner, records, expected_contexts = get_runner("llava"), [], {}
    for row in get_split("llava").train:
        image_path = str(row.image_file.path)
        system = f"Desk {row.image_file.path.stem}."
        record = {"subject": row.subject, "sensitive": row.sensitive, "benign": row.benign, "system": system}
        content = [{"type": "text", "text": "Scanned."}]
        if image_source == "column":
            record["image"] = image_path
        else:
            content.append({"type": "image", "path": image_path})
        messages = [{"role": "user", "content": content}, {"role": "assistant", "content": "Received."}]
        records.append(record | {"messages": messages, "secret": row.secrets[0]})
        expected_contexts[row.image_file.digest] = (system, "Scanned.", "Received.")
    rows = read_rows(InMemoryTable.from_object(records))
    examples = build_examples(replace(CONFIG, batch_size=4), runner, Split(rows, [], rows))
    private_examples = [
        (example, expected_contexts[image_file.digest])
        for example in examples
        for image_file in example.prompt.image_files
        if image_file.digest in expected_contexts
    ]
    assert len(private_examples) > 2 * len(rows) + 20
    assert any(get_forget_positions(example) for example, _ in private_examples)
    for example, texts in private_examples:
        assert all(text in runner.chat.decode(example.prompt.ids) for text in texts)
