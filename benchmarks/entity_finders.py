"""Recall and false positives of the built-in entity finders, by kind.

    python -m benchmarks.entity_finders PATH [--rows all|even|odd] [--show-errors]

PATH is a JSON Lines file in presidio-research's format: `full_text`, and `spans` with `entity_type`,
`start_position` and `end_position`. Rows are numbered from 0. A labelled span counts as recalled if one found
span covers all of it. A found span is a false positive if it overlaps no labelled span of its kind.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal

import typer

from surgery.sites.kinds import EntityKind, find_kind
from surgery.sites.subjects import Span

ENTITY_TYPES: dict[EntityKind, tuple[str, ...]] = {
    "email": ("EMAIL_ADDRESS",),
    "phone": ("PHONE_NUMBER",),
    "card": ("CREDIT_CARD",),
    "iban": ("IBAN_CODE",),
    "ssn": ("US_SSN",),
    "ip": ("IP_ADDRESS",),
    "url": ("DOMAIN_NAME", "URL"),
}
ROW_SLICES = {"all": slice(None), "even": slice(0, None, 2), "odd": slice(1, None, 2)}


def score_kind(
    kind: EntityKind,
    records: list[dict[str, Any]],
    finder: Callable[[EntityKind, str], Iterable[Span]] = find_kind,
    show_errors: bool = False,
) -> Counter[str]:
    """Count the `labelled`, `recalled`, `exact` and `false_positive` spans of `kind` in `records`."""
    counts: Counter[str] = Counter()
    for record in records:
        text = record["full_text"]
        found = set(finder(kind, text))
        labelled = {
            (span["start_position"], span["end_position"])
            for span in record["spans"]
            if span["entity_type"] in ENTITY_TYPES[kind]
        }
        missed = [
            span for span in labelled if not any(start <= span[0] and span[1] <= end for start, end in found)
        ]
        spurious = [
            span for span in found if not any(start < span[1] and span[0] < end for start, end in labelled)
        ]
        counts.update(
            labelled=len(labelled),
            recalled=len(labelled) - len(missed),
            exact=len(labelled & found),
            false_positive=len(spurious),
        )
        if show_errors:
            for error, spans in (("missed", missed), ("false positive", spurious)):
                for start, end in spans:
                    context = text[max(0, start - 30) : end + 30]
                    typer.echo(f"{kind}: {error} {text[start:end]!r} in {context!r}", err=True)
    return counts


def print_scores(path: Path, rows: Literal["all", "even", "odd"] = "all", show_errors: bool = False) -> None:
    with path.open(encoding="utf-8") as lines:
        records = [json.loads(line) for line in lines][ROW_SLICES[rows]]
    print("| Kind | Labelled | Recalled | Recall | Exact span | False positives |\n|---|---|---|---|---|---|")
    for kind in ENTITY_TYPES:
        counts = score_kind(kind, records, show_errors=show_errors)
        recall = f"{counts['recalled'] / counts['labelled']:.1%}" if counts["labelled"] else "n/a"
        cells = counts["labelled"], counts["recalled"], recall, counts["exact"], counts["false_positive"]
        print(f"| `{kind}` | {' | '.join(map(str, cells))} |")


if __name__ == "__main__":
    typer.run(print_scores)
