"""Documents: a directory of text files, or a table with a `text` column."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from surgery.data.columns import find_column_problems
from surgery.data.formats.mail import is_mail, read_mail
from surgery.data.in_memory import TableSource
from surgery.data.plain_text import normalize_text, read_utf8
from surgery.data.rows import Row, parse_rows
from surgery.sites.selector import Selector
from surgery.sites.subjects import Span
from surgery.utils.errors import InputError, prefix_error_location, raise_input_errors
from surgery.utils.storage import DESKTOP_METADATA_NAMES

TEXT_SUFFIXES = (".txt", ".md", ".eml", ".log")


@dataclass(frozen=True)
class Text:
    source_location: str
    text: str

    @property
    def document(self) -> str:
        return self.text


@dataclass(frozen=True)
class AnnotatedText:
    """A text with the sorted, non-overlapping spans of its entities."""

    source_location: str
    text: str
    spans: tuple[Span, ...]

    @property
    def entities(self) -> list[str]:
        return [self.text[start:end] for start, end in self.spans]


def iterate_text_files(directory: Path) -> Iterator[Path]:
    """Yield the text files under `directory`. Skip hidden files, and raise InputError for any other."""
    try:
        paths = sorted(directory.iterdir(), key=lambda path: (path.is_dir(), path))
    except OSError as error:
        raise InputError(f"{directory} cannot be read: {error.strerror}") from None
    for path in paths:
        if path.name.startswith(".") or path.name in DESKTOP_METADATA_NAMES:
            continue
        if path.is_dir() and not path.is_symlink():
            yield from iterate_text_files(path)
        elif path.is_file() and path.suffix.lower() in (*TEXT_SUFFIXES, ""):
            yield path
        else:
            raise InputError(
                f"{directory} is a directory, and contains {path.name}: name a table, "
                f"or a directory that has only text files ({', '.join(TEXT_SUFFIXES)})"
            )


def read_texts(path: Path) -> list[Text]:
    files = list(iterate_text_files(path)) if path.is_dir() else [path]
    texts, problems = [], []
    for file in files:
        try:
            texts.append(
                Text(str(file), normalize_text(read_mail(file) if is_mail(file) else read_utf8(file)))
            )
        except InputError as error:
            problems.append(str(error))
    raise_input_errors(problems)
    return _drop_empty_texts(path, texts)


def parse_texts(source: TableSource, rows: Sequence[Row]) -> list[Text]:
    raise_input_errors(find_column_problems(rows, ("text",), {}))
    raise_input_errors(f"{row.location}: it has no 'text'" for row in rows if "text" not in row.cells)
    return _drop_empty_texts(source, parse_rows(rows, lambda row: Text(row.location, row.get_text("text"))))


def _drop_empty_texts(source: TableSource, texts: Sequence[Text]) -> list[Text]:
    if not (non_empty := [text for text in texts if text.text]):
        raise InputError(f"{source} contains no text")
    return non_empty


def annotate_text(text: Text, selector: Selector) -> AnnotatedText:
    spans: list[Span] = []
    with prefix_error_location(text.source_location):
        matches = sorted(selector.find_spans(text.text, []))
    for start, end in matches:
        if spans and start < spans[-1][1]:
            spans[-1] = spans[-1][0], max(end, spans[-1][1])
        else:
            spans.append((start, end))
    return AnnotatedText(text.source_location, text.text, tuple(spans))
