"""Naming failed rows by spec field and row number, because a file name can be private."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from surgery.data.in_memory import InMemoryTable, TableSource
from surgery.data.questions import Question
from surgery.data.texts import iterate_text_files
from surgery.datasets.builtin import BUILT_IN, locate_questions
from surgery.pipeline.plan import Plan
from surgery.utils.fields import REDACTED

_POSITION = r"(?:line|row|problem) \d+"
_BUILT_IN_ROW = re.compile(rf"built-in (?:prompt|question) \d+|(?:{'|'.join(BUILT_IN)}), {_POSITION}")


def label_plan_rows(plan: Plan) -> dict[str, str]:
    """Map each row's location to its public label. A file that several fields name gets the first field's."""
    questions = plan.spec.evaluate.questions
    labels = label_questions("evaluate.questions", questions, plan.user_questions) if questions else {}
    for index, (table, split) in reversed(list(enumerate(zip(plan.tables, plan.splits, strict=True)))):
        if table and split:
            labels.update(_label_rows(f"edits.{index}.data", table, split.all_rows))
    return labels


def label_questions(field: str, name: str | InMemoryTable, questions: Sequence[Question]) -> dict[str, str]:
    return dict(_label_rows(field, locate_questions(name), questions))


def relabel_faults(faults: Sequence[dict[str, str]], labels: dict[str, str]) -> list[dict[str, str]]:
    def get_label(location: str) -> str:
        return labels.get(location) or (location if _BUILT_IN_ROW.fullmatch(location) else REDACTED)

    return [fault | {"row": get_label(fault["row"])} for fault in faults]


def _label_rows(field: str, path: TableSource, rows: Sequence[Any]) -> Iterator[tuple[str, str]]:
    files = iterate_text_files(path) if isinstance(path, Path) and path.is_dir() else [path]
    file_numbers = {str(file): number for number, file in enumerate(files, 1)}
    for number, row in enumerate(rows, 1):
        position = row.source_location.removeprefix(f"{path}, ")
        if row.source_location in file_numbers:
            position = f"file {file_numbers[row.source_location]}"
        elif not re.fullmatch(_POSITION, position):
            position = f"entry {number}"
        yield row.source_location, f"{field}, {position}"
