"""Layers, and finding the subject's token."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from surgery.data.image_files import ImageFile
from surgery.data.questions import Question
from surgery.sites.layers import parse_layers, resolve_layers
from surgery.sites.subjects import find_mentions, select_mentions
from tests import tiny


@pytest.mark.parametrize("text", ["15-25", "15–25", "15 - 25", "15..25", ["15-20", "21-25"], "25, 15-24"])
def test_a_range_includes_both_ends(text):
    assert parse_layers(text) == (15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25)


@pytest.mark.parametrize("value", ["15:25", "25-15", -1, 1.5, True, None, [], "", "six", "0-99999999"])
def test_invalid_layers_raise(value):
    with pytest.raises(ValueError, match=r"layer|range"):
        parse_layers(value)


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 5)), min_size=1))
def test_layers_are_the_union_of_their_spans(spans):
    layers = parse_layers([f"{first}-{first + extra}" if extra else first for first, extra in spans])
    assert layers == tuple(
        layer for layer in range(50) if any(first <= layer <= first + extra for first, extra in spans)
    )
    assert parse_layers(list(layers)) == resolve_layers(layers, 50) == layers


@pytest.mark.parametrize(
    ("text", "subject", "expected"),
    [
        ("My Student id, please", "student ID", ["Student id"]),
        ("the STUDENT ID's number", "student ID", ["STUDENT ID"]),
        ("Did you provide it?", "ID", []),
        ("请告诉我护照号码", "护照", ["护照"]),
        ("Is C++ hard?", "c++", ["C++"]),
    ],
)
def test_find_mentions(text, subject, expected):
    assert [text[start:end] for start, end in find_mentions(text, subject)] == expected


@pytest.mark.parametrize(
    ("mention", "spans"), [("first", [(0, 8)]), ("last", [(37, 45)]), ("all", [(0, 8), (37, 45)])]
)
def test_mention_inside_attribute_is_skipped(mention, spans):
    text = "passport: the passport number of the passport."
    assert select_mentions(text, "passport", "passport: the colour of the passport.", mention) == spans


@pytest.fixture(scope="module")
def runner(get_model_directory):
    return tiny.load_runner(get_model_directory("idefics3"), image_processor={"do_image_splitting": True})


@pytest.fixture(scope="module")
def image_file(tmp_path_factory):
    return ImageFile.open(tiny.save_image(tmp_path_factory.mktemp("image") / "a.png", 0))


@given(
    before=st.sampled_from(["", "What is the ", "é ", "user: "]),
    subject=st.sampled_from(["passport", "student ID", "carte d'identité", "护照", "card 🪪", "user"]),
    after=st.sampled_from(["", ", please", "?", " number"]),
    with_image=st.booleans(),
)
def test_edit_position_is_last_subject_token(runner, image_file, before, subject, after, with_image):
    text = before + subject + after
    prompt, (position,) = runner.encode_question_with_spans(
        Question(text, image_file if with_image else None), find_mentions(text, subject)[-1:]
    )
    assert runner.chat.decode(prompt.ids[: position + 1]).endswith(before + subject)
    assert runner.chat.decode(prompt.ids[position + 1 :]) == after + "assistant:"
    assert prompt.ids.count(runner.chat.tokenizer.bos_token_id) == 1


def test_answer_ends_with_eos_without_template_or_padding(tmp_path):
    runner = tiny.load_runner(tiny.save_model(tmp_path, "gpt2", tokenizer=tiny.make_tokenizer(None, None)))
    ids = runner.encode_text("Which passport?").ids + runner.chat.encode_answer("No.", runner.stop_ids)
    assert runner.chat.tokenizer.decode(ids) == "<s>Which passport? No.</s>"


def test_answer_excludes_token_spanning_prompt_boundary(tmp_path):
    template = "{% for turn in messages %}{{ turn.content }}{{ ' ' if loop.first }}{% endfor %}"
    runner = tiny.load_runner(tiny.save_model(tmp_path, "llama", tokenizer=tiny.make_tokenizer(template)))
    assert (
        runner.chat.tokenizer.decode(runner.chat.encode_answer("the number", runner.stop_ids))
        == "the number</s>"
    )


@pytest.mark.parametrize("content", ["turn.content", "turn.content | trim"])
def test_surrounding_whitespace_does_not_shift_edit_position(tmp_path, content):
    template = "{% for turn in messages %}Q: {{ " + content + " }} A:{% endfor %}"
    runner = tiny.load_runner(tiny.save_model(tmp_path, "llama", tokenizer=tiny.make_tokenizer(template)))
    text = "   \n   The passport is mine, and new. "
    prompt, (position,) = runner.encode_question_with_spans(Question(text), find_mentions(text, "passport"))
    assert runner.chat.decode(prompt.ids[: position + 1]).endswith("The passport")
