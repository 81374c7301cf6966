"""Tables that are passed as lists of dicts or as datasets."""

from dataclasses import replace

import datasets
import numpy as np
import pytest
from PIL import Image

from surgery import InputError
from surgery.data.images import read_image
from surgery.data.in_memory import InMemoryTable
from surgery.data.question_files import read_questions
from tests import tiny

ROWS = [
    {"prompt": "Who?", "secret": ["4821", "Bob"], "answer": 7},
    {"prompt": "Why?", "secret": [], "answer": None},
]


@pytest.mark.parametrize("convert", [list, datasets.Dataset.from_list])
def test_rows_are_read_as_from_a_file(tmp_path, convert):
    from_file = read_questions(tiny.save_rows(tmp_path / "table.jsonl", ROWS))
    expected = [
        replace(question, source_location=f"rows[{index}]") for index, question in enumerate(from_file)
    ]
    assert read_questions(InMemoryTable.from_object(convert(ROWS))) == expected


@pytest.mark.parametrize("convert", [list, datasets.Dataset.from_list])
def test_pil_images_keep_their_pixels(tmp_path, convert):
    images = [read_image(tiny.save_image(tmp_path / f"{seed}.png", seed)) for seed in range(2)]
    [question] = read_questions(InMemoryTable.from_object(convert([{"prompt": "Who?", "images": images}])))
    pixels = [read_image(image_file.path).tobytes() for image_file in question.image_files]
    assert pixels == [image.tobytes() for image in images]


def test_class_labels_are_names_and_the_dataset_is_unchanged():
    features = {"prompt": datasets.Value("string"), "answer": datasets.ClassLabel(names=["cat", "dog"])}
    dataset = datasets.Dataset.from_list(
        [{"prompt": "What?", "answer": 1, "image": Image.new("RGB", (2, 2))}],
        datasets.Features(features | {"image": datasets.Image()}),
    )
    assert read_questions(InMemoryTable.from_object(dataset))[0].answer == "dog"
    assert isinstance(dataset[0]["image"], Image.Image)


def test_table_is_a_snapshot_with_a_content_digest():
    rows = [{"prompt": "Who?", "secret": [np.int64(4821)]}]
    table = InMemoryTable.from_object(rows)
    assert {table} == {InMemoryTable.from_object([{"prompt": "Who?", "secret": [4821]}])}
    rows[0]["secret"].append("Bob")
    assert table.digest != InMemoryTable.from_object(rows).digest
    assert read_questions(table)[0].secrets == ("4821",)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"prompt": ["Who?"]}, "expected a list of dicts or a datasets.Dataset, not dict"),
        ([ROWS[0], "Who?"], r"rows\[1\]: expected a dict"),
        ([ROWS[0], {"prompt": "", "answer": 1}], r"rows\[1\]: 'prompt' is empty"),
        ([], "has no rows"),
    ],
)
def test_invalid_table_is_rejected(value, message):
    with pytest.raises(InputError, match=message):
        read_questions(InMemoryTable.from_object(value))
