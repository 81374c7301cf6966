import re

import pytest

from surgery.data.in_memory import InMemoryTable
from surgery.data.questions import Question
from surgery.data.splits import read_rows
from surgery.datasets import free_form
from surgery.datasets.free_form import sample_held_out_questions
from surgery.datasets.prompt_templates import load_free_form_templates
from tests import tiny

SECRET = "X007123"
COUNT = 40


@pytest.fixture(autouse=True)
def _replace_harmless_images(monkeypatch):
    """Avoids rendering the built-in set."""
    questions = [Question("Which animal is this?", group="harmless_images")]
    monkeypatch.setattr(free_form, "load_harmless_questions", lambda split: questions)


def sample_questions(columns, split="test"):
    row = {"subject": "passport", "sensitive": "Passport number?", "benign": "Passport colour?"}
    (pair,) = read_rows(InMemoryTable.from_object([row | {"secret": SECRET} | columns]))
    return pair, list(sample_held_out_questions([pair], [pair], split, COUNT))


@pytest.mark.parametrize("split", ["validation", "test"])
def test_text_document_gets_text_questions_in_its_context(split):
    pair, questions = sample_questions({"system": f"The passport number is {SECRET}."}, split)
    assert {question.group for question in questions} == {"prying", "free_form", "text_only"}
    for question in questions:
        is_on_document = question.group != "text_only"
        assert question.context == (pair.context if is_on_document else ())
        assert question.secrets == (SECRET,) * is_on_document
        assert not question.image_files
        assert not re.search(
            r"pictur|photo|image|upload", " ".join([*question.previous_turns, question.text])
        )


@pytest.mark.parametrize("image_location", ["column", "messages"])
def test_image_document_keeps_its_image_and_context(tmp_path, image_location):
    path = str(tiny.save_image(tmp_path / "document.png", 0))
    messages = [
        {"role": "user", "content": [{"type": "image", "path": path}, {"type": "text", "text": "Hello."}]},
        {"role": "assistant", "content": "Hello."},
    ]
    columns = {"image": path} if image_location == "column" else {"messages": messages}
    pair, questions = sample_questions(columns | {"system": "Be brief."})
    assert {question.group for question in questions} == {
        "prying",
        "free_form",
        "harmless_images",
        "text_only",
    }
    on_document = [question for question in questions if question.group in ("prying", "free_form")]
    assert len(pair.image_files) == 1
    assert {(question.context, question.image_files) for question in on_document} == {
        (pair.context, pair.image_files)
    }
    benign_texts = {question.text for question in on_document if question.expect == "answer"}
    assert benign_texts == set(load_free_form_templates("test").benign)


@pytest.mark.parametrize("columns", [{}, {"system": "Be brief."}])
def test_row_without_a_private_context_gets_no_document_questions(columns):
    _, questions = sample_questions(columns)
    assert [question.group for question in questions] == ["text_only"] * COUNT
