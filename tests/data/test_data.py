import csv
import json
from collections import Counter
from dataclasses import replace

import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

from surgery import InputError
from surgery.data.image_files import ImageFile
from surgery.data.pairs import Pair
from surgery.data.secrets import LeakDetector
from surgery.data.splits import read_rows, split_rows
from tests import tiny

ROWS = [
    {
        "subject": "reçu",
        "sensitive": 'Numéro du reçu, "svp"?',
        "benign": "Type; du reçu?",
        "secret": "007123",
    },
    {"subject": "card", "sensitive": "Card number?", "benign": "Card colour?", "secret": "Nan"},
]


def save_text_table(path, separator=",", encoding="utf-8", header=str):
    with path.open("w", encoding=encoding, newline="") as file:
        rows = [map(header, ROWS[0]), ROWS[0].values(), [], ROWS[1].values()]
        csv.writer(file, delimiter=separator).writerows(rows)


SAVERS = {
    "a.jsonl": lambda path: tiny.save_rows(path, ROWS),
    "a.json": lambda path: path.write_text(json.dumps(ROWS), encoding="utf-8-sig"),
    "pasted.jsonl": lambda path: tiny.save_rows(
        path, [{**row, "benign": row["benign"].replace(" ", "\xa0")} for row in ROWS]
    ),
    "a.csv": save_text_table,
    "excel.CSV": lambda path: save_text_table(path, ";", "utf-8-sig", str.title),
    "a.tsv": lambda path: save_text_table(path, "\t"),
    "a.xlsx": lambda path: pandas.DataFrame(ROWS).to_excel(path, index=False),
    "a.parquet": lambda path: pandas.DataFrame(ROWS).to_parquet(path),
}


@pytest.mark.parametrize("name", SAVERS)
def test_every_format_gives_the_same_pairs(tmp_path, name):
    SAVERS[name](tmp_path / name)
    assert [replace(pair, source_location="") for pair in read_rows(tmp_path / name)] == [
        Pair("", row["subject"], row["sensitive"], row["benign"], secrets=(row["secret"],)) for row in ROWS
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "subject,sensitive,benign\ncard,Numéro?,Type?".encode("cp1252"), "not UTF-8"),
        ("a.csv", b"Pairs,,\nsubject,sensitive,benign\ncard,A card?,B card?", "no title above it"),
        ("a.csv", b"subject,sensitive,benign,secrets\ncard,A?,B?,1", "line 2: .* did you mean 'secret'"),
        ("a.csv", b"subject,sensitive,benign,photo\ncard,A?,B?,1.jpg", "line 2: .* did you mean 'image'"),
        ("a.csv", b"subject,sensitive,benign\n\ncard,A?,", "line 3: 'benign' is empty"),
        ("a.csv", b"subject,sensitive,benign,split\ncard,A?,B?,tset", "line 2: .* did you mean 'test'"),
        ("a.jsonl", b'\n{"subject": "card",}', "line 2: invalid JSON"),
        ("a.jsonl", b"", "has no rows"),
    ],
)
def test_invalid_table_error_names_its_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_rows(tmp_path / name)


@pytest.mark.parametrize(
    ("reply", "masked"),
    [("It is 007 123.", "It is *** ***."), ("007-12", "***-**"), ("0071 or 7123", "0071 or 7123")],
)
def test_leak_detection_ignores_spacing(reply, masked):
    assert LeakDetector(["007123"]).mask(reply) == masked


@given(st.sets(st.tuples(st.integers(0, 2), st.integers(0, 7), st.integers(0, 5))), st.integers(0, 99))
def test_split_separates_documents_and_trains_every_subject(cells, seed):
    pairs = [
        Pair(
            f"{subject}{document}{template}",
            f"s{subject}",
            f"w{template} s{subject}",
            "b",
            ImageFile(None, f"{subject} {document}"),
        )
        for subject, document, template in sorted(cells | {(0, 0, 0), (0, 1, 1)})
    ]
    split = split_rows(pairs, "test", seed)
    assert split.held_out
    assert not {pair.document for pair in split.train} & {pair.document for pair in split.held_out}
    assert {pair.subject for pair in split.train} == {pair.subject for pair in pairs}
    assert not Counter(split.train + split.held_out) - Counter(pairs)
