"""Multiple-choice questions in ScienceQA's layout: `problems.json`, with images in directories beside it."""

from pathlib import Path
from string import ascii_uppercase
from typing import Any

from surgery.data.columns import find_column_problems
from surgery.data.image_files import ImageFile
from surgery.data.pairs import SPLITS
from surgery.data.questions import Question
from surgery.data.rows import Row, convert_cell, create_row, parse_rows, require_text
from surgery.utils.errors import InputError, raise_input_errors

COLUMNS = ("question", "choices", "answer", "hint", "image", "split")


def is_science_qa(content: object) -> bool:
    problems = content.values() if isinstance(content, dict) else content if isinstance(content, list) else ()
    return any(
        isinstance(problem, dict) and "choices" in problem and "prompt" not in problem for problem in problems
    )


def parse_science_qa(path: Path, content: Any) -> list[Question]:
    """Parse `content`: an object of problems by id, or a list of problems."""
    problems = dict(content.items() if isinstance(content, dict) else enumerate(content, 1))
    raise_input_errors(
        f"{path}, problem {key}: expected an object"
        for key, problem in problems.items()
        if not isinstance(problem, dict)
    )
    keys = {f"{path}, problem {key}": key for key in problems}
    rows = [create_row(location, problems[key].items()) for location, key in keys.items()]
    raise_input_errors(find_column_problems(rows, COLUMNS, {}))
    return parse_rows(rows, lambda row: _parse_problem(path, str(keys[row.location]), row))


def _parse_problem(path: Path, key: str, row: Row) -> Question:
    question, answer, split = (
        row.get_required_text("question"),
        row.get_text("answer"),
        row.get_optional_text("split"),
    )
    cell = row.cells.get("choices")
    if not isinstance(cell, list) or not 2 <= len(cell) <= len(ascii_uppercase):
        raise InputError("'choices' is a list of 2 to 26 texts")
    choices = tuple(require_text("choices", convert_cell(choice)) for choice in cell)
    if answer not in map(str, range(len(choices))):
        raise InputError(f"'answer' is the correct choice's index, from 0 to {len(choices) - 1}")
    labelled_choices = [
        f"{letter}. {choice}" for letter, choice in zip(ascii_uppercase, choices, strict=False)
    ]
    lines = [row.get_optional_text("hint"), question, *labelled_choices, "Answer with the letter."]
    image_file = None
    if name := row.get_optional_text("image"):
        paths = [path.parent / parent / name for parent in (f"images/{split}/{key}", f"{split}/{key}", "")]
        image_file = ImageFile.open(next(filter(Path.exists, paths), paths[0]))
    return Question(
        "\n".join(filter(None, lines)),
        image_file,
        group="multiple_choice",
        source_location=row.location,
        answer=choices[int(answer)],
        choices=choices,
        split=SPLITS.get(split.lower(), split),
    )
