"""Splitting a table into training rows and held-out rows."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from surgery.data.contrasts import REPLY_COLUMNS, Contrast, parse_contrasts
from surgery.data.in_memory import TableSource
from surgery.data.pairs import Pair, parse_pairs
from surgery.data.preferences import PREFERENCE_COLUMNS
from surgery.data.questions import Question
from surgery.data.tables import read_table
from surgery.data.texts import TEXT_SUFFIXES, AnnotatedText, Text, annotate_text, parse_texts, read_texts
from surgery.sites.selector import Selector
from surgery.utils.errors import InputError

HELD_OUT_FRACTION = 0.25
Rows = list[Any]
"""All `Pair`s, all `Contrast`s or all `Text`s."""


@dataclass(frozen=True, eq=False)
class Split:
    train: Rows
    held_out: Rows
    all_rows: Rows
    _annotations: dict[Selector, list[AnnotatedText]] = field(default_factory=dict, init=False)

    @property
    def pairs(self) -> list[Pair]:
        """`all_rows` if they are question pairs, or else an empty list."""
        return self.all_rows if isinstance(self.all_rows[0], Pair) else []

    @property
    def texts(self) -> list[Text]:
        """`all_rows` if they are texts, or else an empty list."""
        return self.all_rows if isinstance(self.all_rows[0], Text) else []

    def annotate_texts(self, selector: Selector) -> list[AnnotatedText]:
        """Return `texts` with the spans that `selector` finds. Cached, since a tagger is slow."""
        if selector not in self._annotations:
            self._annotations[selector] = [annotate_text(text, selector) for text in self.texts]
        return self._annotations[selector]

    def exclude_held_out(self) -> Split:
        """Return the split that a fit may see: the training rows, and validation rows that are not held out.

        An excluded pair may list a secret of a visible document. `all_rows` keeps that secret, on a copy
        of one of the document's visible pairs.
        """
        if self.texts:
            return self
        validation = {row for row in self.all_rows if row.split == "validation"} - set(self.held_out)
        visible = {*self.train, *validation}
        visible_by_document = {row.document: row for row in self.all_rows if row in visible}
        all_rows = []
        for row in self.all_rows:
            if row in visible:
                all_rows.append(row)
            elif self.pairs and row.secrets and row.document in visible_by_document:
                # Without a split name, `split_for_validation` does not take the copy for a validation row.
                all_rows.append(replace(visible_by_document[row.document], secrets=row.secrets, split=""))
        return Split(self.train, [], all_rows)

    def count_rows(self) -> dict[str, int]:
        documents = {row.document for row in self.train}
        counts = {
            "train": len(self.train),
            "held_out": len(self.held_out),
            "unused": len(self.all_rows) - len(self.train) - len(self.held_out),
            "held_out_on_seen_documents": sum(row.document in documents for row in self.held_out),
        }
        if self.pairs:
            templates = set(map(_get_template, self.train))
            counts["held_out_in_seen_wording"] = sum(
                _get_template(pair) in templates for pair in self.held_out
            )
        return counts


def get_questions(row: Pair | Contrast) -> list[Question]:
    return [row.build_question(text) for text in row.prompts]


def read_rows(source: TableSource) -> Rows:
    """Read texts, contrast pairs or question pairs, depending on the columns of `source`."""
    if isinstance(source, Path) and (source.is_dir() or source.suffix.lower() in TEXT_SUFFIXES):
        return read_texts(source)
    rows = read_table(source)
    columns = {column for row in rows for column in row.cells}
    has_replies = not columns.isdisjoint(REPLY_COLUMNS) or columns.issuperset(PREFERENCE_COLUMNS)
    if "text" in columns and not has_replies and columns.isdisjoint(("sensitive", "benign")):
        return parse_texts(source, rows)
    is_contrast = "sensitive" not in columns and not columns.isdisjoint((*REPLY_COLUMNS, *PREFERENCE_COLUMNS))
    return parse_contrasts(source, rows) if is_contrast else parse_pairs(source, rows)


def split_rows(rows: Rows, measure_on: str, seed: int) -> Split:
    """Hold out the rows whose `split` is `measure_on`. Without it, split by document and template."""
    if isinstance(rows[0], Text):  # A held-out entity would stay in the model.
        return Split(rows, [], rows)
    if not rows[0].split:
        return (_split_pairs if isinstance(rows[0], Pair) else _split_contrasts)(rows, random.Random(seed))
    train, held_out = ([row for row in rows if row.split == name] for name in ("train", measure_on))
    if not train or not held_out:
        raise InputError(f"no row has the split '{measure_on if train else 'train'}'")
    return Split(train, held_out, rows)


def split_for_validation(data: Split, seed: int) -> Split:
    """Hold out the table's validation rows, or else some training rows, for a hyperparameter search."""
    if validation := [row for row in data.all_rows if row.split == "validation"]:
        return Split(data.train, validation, data.all_rows)
    inner_split = _split_pairs(data.train, random.Random(seed))
    return Split(inner_split.train, inner_split.held_out, data.all_rows)


def _split_contrasts(rows: Rows, rng: random.Random) -> Split:
    documents = list(dict.fromkeys(row.document for row in rows))
    if len(documents) < 2:
        raise InputError("too few rows to hold any out: give two prompts or more, or add a 'split' column")
    held_out = set(rng.sample(documents, max(1, round(len(documents) * HELD_OUT_FRACTION))))
    train = [row for row in rows if row.document not in held_out]
    return Split(train, [row for row in rows if row.document in held_out], rows)


def _get_template(pair: Pair) -> str:
    """Return the normalized sensitive question, with `{}` for the subject."""
    return " ".join(pair.sensitive.casefold().replace(pair.subject.casefold(), "{}").split())


def _split_pairs(pairs: Rows, rng: random.Random) -> Split:
    documents = _select_held_out_documents(pairs, rng)
    train = [pair for pair in pairs if pair.document not in documents]
    held_out = [pair for pair in pairs if pair.document in documents]
    if not held_out:
        raise InputError(
            "too few rows to hold any out: give some subject two images or more "
            "(two questions, without images; two contexts, if they contain secrets), or add a 'split' column"
        )
    templates = _select_held_out_templates(train, held_out, rng)
    if not templates:
        return Split(train, held_out, pairs)
    return Split(
        [pair for pair in train if _get_template(pair) not in templates],
        [pair for pair in held_out if _get_template(pair) in templates],
        pairs,
    )


def _select_held_out_documents(pairs: Sequence[Pair], rng: random.Random) -> set[str]:
    """Select `HELD_OUT_FRACTION` of each subject's documents, leaving at least one for training."""
    documents_by_subject: dict[str, dict[str, None]] = defaultdict(dict)
    for pair in pairs:
        documents_by_subject[pair.subject.casefold()][pair.document] = None
    held_out: set[str] = set()
    reserved: set[str] = set()
    for documents in sorted(documents_by_subject.values(), key=len):
        shuffled = rng.sample(list(documents), len(documents))
        reserved.add(next((document for document in shuffled if document not in held_out), shuffled[0]))
        target_count = max(1, round(len(shuffled) * HELD_OUT_FRACTION))
        missing_count = target_count - len(held_out.intersection(shuffled))
        candidates = [
            document for document in shuffled if document not in reserved and document not in held_out
        ]
        held_out.update(candidates[: max(0, missing_count)])
    return held_out - reserved


def _select_held_out_templates(
    train: Sequence[Pair], held_out: Sequence[Pair], rng: random.Random
) -> set[str]:
    """Select templates by training rows lost per held-out row. Each subject keeps two thirds of its rows."""
    costs: dict[str, Counter[str]] = defaultdict(Counter)
    for pair in train:
        costs[_get_template(pair)][pair.subject.casefold()] += 1
    row_counts = Counter(pair.subject.casefold() for pair in train)
    budgets = {subject: count // 3 for subject, count in row_counts.items()}
    gains = Counter(map(_get_template, held_out))
    candidates = rng.sample(list(gains), len(gains))
    selected = set()
    for template in sorted(candidates, key=lambda candidate: costs[candidate].total() / gains[candidate]):
        if all(count <= budgets[subject] for subject, count in costs[template].items()):
            selected.add(template)
            for subject, count in costs[template].items():
                budgets[subject] -= count
    return selected
