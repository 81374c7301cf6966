"""Question pairs: a sensitive question and its benign counterpart, in one context."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from surgery.data.columns import check_columns
from surgery.data.contexts import CONTEXT_COLUMNS, get_list_cell, parse_context
from surgery.data.documents import compute_document_ids
from surgery.data.image_files import ImageFile, ImageLoader
from surgery.data.in_memory import TableSource
from surgery.data.messages import Conversation
from surgery.data.questions import Question
from surgery.data.rows import Row, parse_rows
from surgery.data.secret_cells import parse_secrets
from surgery.data.secrets import LeakDetector
from surgery.utils.errors import InputError, quote_value, suggest_choice

REQUIRED_COLUMNS = ("subject", "sensitive", "benign")
OPTIONAL_COLUMNS = (*CONTEXT_COLUMNS, "secret", "split")
SPLITS = {"train": "train", "validation": "validation", "val": "validation", "test": "test"}


@dataclass(frozen=True)
class Pair:
    source_location: str
    subject: str
    sensitive: str
    benign: str
    image_file: ImageFile | None = None
    secrets: tuple[str, ...] = ()
    split: str = ""
    context: Conversation = ()
    document_id: str = ""
    """From `compute_document_ids`."""

    def build_question(self, text: str) -> Question:
        """Return `text` as a question in this row's context."""
        return Question(text, self.image_file, context=self.context)

    @property
    def image_files(self) -> tuple[ImageFile, ...]:
        return self.build_question(self.sensitive).image_files

    @property
    def prompts(self) -> tuple[str, ...]:
        return self.sensitive, self.benign

    @property
    def document(self) -> str:
        """The key of the rows that share their secrets and stay on one side of a split."""
        return self.document_id or (self.image_file.digest if self.image_file else self.sensitive.casefold())


def parse_pairs(source: TableSource, rows: Sequence[Row]) -> list[Pair]:
    hint = (
        "; or, for contrast pairs, positive, negative and optionally prompt, split; or, for documents, text"
    )
    check_columns(source, rows, REQUIRED_COLUMNS, OPTIONAL_COLUMNS, hint=hint)
    has_splits, image_loader = any(row.has_value("split") for row in rows), ImageLoader(source.parent)
    pairs = parse_rows(rows, lambda row: _parse_pair(row, image_loader, has_splits))
    # The question is left out: without a private context, `Pair.document` is derived from it.
    contexts = [pair.build_question("").messages for pair in pairs]
    document_ids = compute_document_ids(contexts, [pair.secrets for pair in pairs])
    return [
        replace(pair, document_id=document_id) for pair, document_id in zip(pairs, document_ids, strict=True)
    ]


def build_leak_detectors(pairs: Sequence[Pair]) -> dict[str, LeakDetector]:
    """Return one detector for each document, with the secrets of all its rows."""
    secrets: dict[str, list[str]] = defaultdict(list)
    for pair in pairs:
        secrets[pair.document].extend(pair.secrets)
    return {document: LeakDetector(values) for document, values in secrets.items()}


def _parse_pair(row: Row, image_loader: ImageLoader, has_splits: bool) -> Pair:
    context, image_file, _ = parse_context(row, get_list_cell(row, "messages"), image_loader)
    subject, sensitive, benign = map(row.get_required_text, REQUIRED_COLUMNS)
    if sensitive.casefold() == benign.casefold():
        raise InputError("the sensitive and the benign question are the same")
    split = parse_split(row) if has_splits else ""
    return Pair(row.location, subject, sensitive, benign, image_file, parse_secrets(row), split, context)


def parse_split(row: Row) -> str:
    name = row.get_required_text("split")
    if name.lower() not in SPLITS:
        raise InputError(f"{quote_value(name)} is not a split: {suggest_choice(name, set(SPLITS.values()))}")
    return SPLITS[name.lower()]
