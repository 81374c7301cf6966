import pytest

from surgery.data.in_memory import InMemoryTable
from surgery.datasets.builtin import locate_questions, locate_table
from surgery.datasets.question_sets import load_questions
from surgery.utils.errors import InputError

TABLE = InMemoryTable.from_object(
    [{"prompt": "First?", "split": "test"}, {"prompt": "Second?", "split": "validation"}]
)


@pytest.mark.parametrize("locate", [locate_table, locate_questions])
def test_in_memory_table_is_returned_unchanged(locate):
    assert locate(TABLE) is TABLE


def test_in_memory_questions_are_filtered_by_split():
    assert [question.text for question in load_questions(TABLE, "validation")] == ["Second?"]
    with pytest.raises(InputError, match="rows: no row has the split 'train'"):
        load_questions(TABLE, "train")
