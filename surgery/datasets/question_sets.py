"""Loading one split of a question table."""

from surgery.data.in_memory import InMemoryTable
from surgery.data.question_files import read_questions
from surgery.data.questions import Question
from surgery.datasets.builtin import locate_questions
from surgery.utils.errors import InputError


def load_questions(source: str | InMemoryTable, split: str) -> list[Question]:
    """Return the questions of `source` that are in `split` or have no split."""
    all_questions = read_questions(locate_questions(source))
    questions = [question for question in all_questions if question.split in ("", split)]
    if not questions:
        raise InputError(f"{source}: no row has the split '{split}'")
    return questions
