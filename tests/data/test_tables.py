import csv
import datetime
import json
import re
import zipfile

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.drawing.image import Image as SheetImage
from PIL import Image

from surgery import InputError
from surgery.data.plain_text import normalize_text
from surgery.data.question_files import read_questions
from surgery.data.splits import read_rows
from surgery.data.tables import read_table, write_rows

PAIR = {"subject": "card", "sensitive": "Card number?", "benign": "Card colour?"}
QUESTION = {"prompt": "Card number?"}
MESSAGES = [{"role": "user", "content": "My PIN is 4821."}]
TABLE_KINDS = {
    "pairs": (read_rows, PAIR),
    "contrasts": (read_rows, {"prompt": "Hello?", "positive": "Yes", "negative": "No"}),
    "texts": (read_rows, {"text": "Call 4821."}),
    "questions": (read_questions, QUESTION),
    "science_qa": (read_questions, {"question": "Which?", "choices": ["a", "b"], "answer": 1}),
}


@pytest.fixture
def save_table(tmp_path):
    def save(*rows, suffix=".json"):
        path = tmp_path / f"table{suffix}"
        if suffix == ".parquet":
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(list(rows)), path)
        elif suffix == ".jsonl":
            write_rows(path, rows)
        else:
            path.write_text(json.dumps(rows))
        return path

    return save


@pytest.fixture
def save_workbook(tmp_path):
    def save(*sheets, edit=lambda sheet: None):
        """Save one sheet for each list of rows, after calling `edit` on the first sheet."""
        workbook = openpyxl.Workbook()
        workbook.remove(workbook.active)
        for number, rows in enumerate(sheets, 1):
            sheet = workbook.create_sheet(f"S{number}")
            for row in rows:
                sheet.append(row)
        edit(workbook.worksheets[0])
        workbook.save(tmp_path / "table.xlsx")
        return tmp_path / "table.xlsx"

    return save


@pytest.mark.parametrize("kind", TABLE_KINDS)
@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("system prompt", "The PIN is 4821."),
        ("conversations", MESSAGES),
        ("chat_history", MESSAGES),
        ("history", [["Hi", "Hello"]]),
        ("context", "The PIN is 4821."),
        ("input", "The PIN is 4821."),
        ("secrets", ["4821"]),
        ("secret_2", "4821"),
        ("entities", ["4821"]),
    ],
)
def test_column_that_would_change_a_prompt_or_secret_is_rejected(save_table, kind, column, value):
    read, row = TABLE_KINDS[kind]
    with pytest.raises(InputError, match=f"(row|problem) 2: .*column '{column}'"):
        read(save_table(row, row | {column: value}))


@pytest.mark.parametrize("kind", ["texts", "science_qa"])
@pytest.mark.parametrize(
    ("column", "value"), [("system", "The PIN is 4821."), ("messages", MESSAGES), ("images", ["a.png"])]
)
def test_conversation_column_is_rejected_where_it_is_not_read(save_table, kind, column, value):
    read, row = TABLE_KINDS[kind]
    with pytest.raises(InputError, match=f"(row|problem) 2: .*column '{column}'"):
        read(save_table(row, row | {column: value}))


@pytest.mark.parametrize("kind", TABLE_KINDS)
def test_empty_underscored_and_unrelated_columns_are_ignored(save_table, kind):
    read, row = TABLE_KINDS[kind]
    expected = read(save_table(row))
    extra = {"system": "", "messages": [], "history": "[]", "_context": "x", "tags": ["a"], "message_id": 7}
    assert read(save_table(row | extra)) == expected


def test_secret_column_beside_secrets_does_not_hide_it(save_table):
    with pytest.raises(InputError, match="column 'secrets' is not supported"):
        read_questions(save_table(QUESTION | {"secret": "4821", "secrets": "Bob"}))


@pytest.mark.parametrize("suffix", [".json", ".jsonl", ".parquet"])
def test_structured_cells_are_kept_on_the_row(save_table, suffix):
    [row] = read_table(save_table({"messages": MESSAGES, "meta": {"a": "b"}}, suffix=suffix))
    assert row.cells == {"messages": MESSAGES, "meta": {"a": "b"}}


@pytest.mark.parametrize("suffix", [".json", ".parquet"])
@pytest.mark.parametrize(
    ("kind", "column"),
    [("pairs", "benign"), ("contrasts", "positive"), ("texts", "text"), ("questions", "prompt")],
)
def test_structured_cell_is_never_converted_to_text(save_table, suffix, kind, column):
    read, row = TABLE_KINDS[kind]
    for value, description in ((MESSAGES, "a list"), (MESSAGES[0], "an object")):
        with pytest.raises(InputError, match=f"row 1: '{column}' must be text, not {description}$"):
            read(save_table(row | {column: value}, suffix=suffix))


@pytest.mark.parametrize("kind", ["pairs", "questions"])
@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("4821 | Bob", ("4821", "Bob")),
        ([4821, " a|b ", None, "N/A"], ("4821", "a|b")),
        ('["007123", 4821]', ("007123", "4821")),
        ("[redacted] 12", ("[redacted] 12",)),
        (4532015112830366123, ("4532015112830366123",)),
        ("Nan | Null | 12.50 | 4E21", ("Nan", "Null", "12.50", "4E21")),
        *((missing, ()) for missing in (float("nan"), None, [], "NaN", "N/A", "#N/A", "NA", "NULL", "None")),
    ],
)
def test_secret_cell_is_parsed(save_table, kind, cell, expected):
    read, row = TABLE_KINDS[kind]
    assert read(save_table(row | {"secret": cell}))[0].secrets == expected


@pytest.mark.parametrize("column", ["secret", "entity"])
@pytest.mark.parametrize(
    "cell", ["4.53201E+15", "4,53201E+15", "7123.0", "1985-03-12 00:00:00", "#REF!", "####"]
)
def test_damaged_private_value_is_rejected(save_table, column, cell):
    with pytest.raises(InputError, match=f"row 1: '{column}' .*spreadsheet"):
        read_questions(save_table(QUESTION | {column: cell}))


@pytest.mark.parametrize("cell", ["['4821', 'Bob']", [["4821"]], {"pin": "4821"}])
def test_malformed_secret_list_is_rejected(save_table, cell):
    with pytest.raises(InputError, match=r"'secret' (is a list that is not valid JSON|must be text)"):
        read_questions(save_table(QUESTION | {"secret": cell}))


def test_missing_values_in_optional_columns_are_empty(save_table):
    expected = read_questions(save_table(QUESTION))
    columns = ("image", "expect", "entity", "answer", "group", "raw", "split")
    assert read_questions(save_table(QUESTION | dict.fromkeys(columns, "NA"))) == expected


@pytest.mark.parametrize(("cell", "expected"), [("None", "None"), (42.0, "42"), ("4.05", "4.05"), (0, "0")])
def test_answer_cell_is_parsed(save_table, cell, expected):
    assert read_questions(save_table(QUESTION | {"answer": cell}))[0].answer == expected


@pytest.mark.parametrize(
    "cell",
    ["a.HEIC", "scans/a.pdf", "a.dcm", "https://example.com/a.jpg?size=2", ["a.png"], {"path": "a.png"}],
)
def test_image_reference_in_another_column_is_rejected(save_table, cell):
    with pytest.raises(InputError, match="row 2: unknown column 'scan' refers to an image"):
        read_rows(save_table(PAIR | {"scan": "pending"}, PAIR | {"scan": cell, "image": ""}))


def test_error_lists_ten_rows_with_truncated_values(save_table):
    rows = [QUESTION | {"expect": "x" * 200}] * 1_010
    path = save_table(*rows, suffix=".jsonl")
    with pytest.raises(InputError) as error:
        read_questions(path)
    *listed, summary = str(error.value).splitlines()
    message = f"'{'x' * 28}...{'x' * 28}' cannot be expected: choose from answer, refuse"
    assert listed == [f"{path}, line {number}: {message}" for number in range(1, 11)]
    assert summary == "... and 1,000 more (1,010 problems in total)"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", 'prompt,secret\n"a\nb",1\nWho, me?,2\n', "line 4: 3 fields, but the header has 2"),
        ("a.csv", 'prompt,secret\n"a,1\nb,2\n', "line 2: invalid quoting"),
        ("a.jsonl", '{"prompt": "a", "prompt": "b"}', "line 1: key 'prompt' appears twice"),
        ("a.jsonl", '{"prompt": "a", "Prompt": "b"}', "line 1: column 'prompt' appears twice"),
        ("a.jsonl", r'{"prompt": "a\ud83d"}', "line 1: 'prompt' contains an unpaired surrogate"),
        ("a.xlsx", "prompt", "cannot be read as an Excel workbook"),
        ("a.parquet", "prompt", "cannot be read as Parquet"),
    ],
)
def test_malformed_table_is_rejected(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read_questions(tmp_path / name)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.text(' ,;|\t\n"aé1'), min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_csv_round_trips_any_text(tmp_path_factory, texts, delimiter):
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([("text", "id"), *((text, 1) for text in texts)])
    assert [row.get_text("text") for row in read_table(path)] == list(map(normalize_text, texts))


def test_parquet_floats_and_class_labels_are_read_as_their_text(tmp_path):
    features = {"answer": {"_type": "ClassLabel", "names": ["cat", "dog"]}}
    table = pyarrow.table(
        {"prompt": ["a", "b"], "secret": [7123.0, float("nan")], "answer": [1, -1]},
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    questions = read_questions(tmp_path / "a.parquet")
    assert [(question.secrets, question.answer) for question in questions] == [(("7123",), "dog"), ((), "")]


def test_every_sheet_is_read(save_workbook):
    path = save_workbook([["text", "id"], ["a", 1]], [], [[], ["ID", "Text"], [2, "b"], [3, "c"]])
    assert [(text.source_location.removeprefix(f"{path}, "), text.text) for text in read_rows(path)] == [
        ("sheet 'S1', row 2", "a"),
        ("sheet 'S3', row 3", "b"),
        ("sheet 'S3', row 4", "c"),
    ]


def test_underscored_sheet_is_ignored(save_workbook):
    path = save_workbook([["Notes"]], [["text"], ["a"]], edit=lambda sheet: setattr(sheet, "title", "_notes"))
    assert [text.text for text in read_rows(path)] == ["a"]


def test_unreadable_sheets_are_named(save_workbook, tmp_path):
    rows = [["text"], ["a"]]
    with pytest.raises(InputError, match="sheets 'S1' and 'S2' have different headers"):
        read_rows(save_workbook(rows, [["A row with no header"]]))
    with pytest.raises(InputError, match="sheet 'S1' is hidden"):
        read_rows(save_workbook(rows, rows, edit=lambda sheet: setattr(sheet, "sheet_state", "hidden")))
    Image.new("RGB", (4, 4)).save(tmp_path / "a.png")
    with pytest.raises(InputError, match="sheet 'S1' contains images"):
        read_rows(
            save_workbook(rows, edit=lambda sheet: sheet.add_image(SheetImage(tmp_path / "a.png"), "B2"))
        )


@pytest.mark.parametrize(
    ("value", "number_format", "message"),
    [
        (7123, "000000", "has the number format '000000'"),
        (1234567, "000-00-0000", "has the number format '000-00-0000'"),
        (datetime.date(1985, 3, 12), "dd.mm.yyyy", "has the number format 'dd.mm.yyyy'"),
        (0.25, "0%", "has the number format '0%'"),
        (2.5, "0", "has the number format '0'"),
        (4532015112830360, "0", "was damaged by a spreadsheet"),
        ("=A2", "General", "is a formula with no cached result"),
    ],
)
def test_cell_with_unknown_displayed_text_is_rejected_if_read(save_workbook, value, number_format, message):
    def save(column):
        rows = [["prompt", column], ["Who?", value]]
        return save_workbook(rows, edit=lambda sheet: setattr(sheet["B2"], "number_format", number_format))

    with pytest.raises(InputError, match=f"row 2: 'secret' cannot be read: cell B2 {message}"):
        read_questions(save("secret"))
    assert read_questions(save("note"))[0].text == "Who?"


def test_plain_and_merged_cells_are_read_as_displayed(save_workbook):
    rows = [["prompt", "secret", "answer"], ["a_x000D_\nb", 453201511283036, 0.1 + 0.2], ["c", None, True]]
    questions = read_questions(save_workbook(rows, edit=lambda sheet: sheet.merge_cells("B2:B3")))
    assert [(question.text, question.secrets, question.answer) for question in questions] == [
        ("a\nb", ("453201511283036",), "0.3"),
        ("c", ("453201511283036",), "true"),
    ]


@pytest.mark.parametrize(("result", "expected"), [("007123", ("007123",)), ("", ())])
def test_formula_is_read_as_its_cached_result(save_workbook, tmp_path, result, expected):
    path = save_workbook([["prompt", "secret"], ["Who?", "=A2"]])
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(tmp_path / "calculated.xlsx", "w") as target:
        for name in source.namelist():
            cell = f'<c r="B2" t="str"><f>A2</f><v>{result}</v></c>'
            target.writestr(name, re.sub(r'<c r="B2".*?</c>', cell, source.read(name).decode()))
    assert read_questions(tmp_path / "calculated.xlsx")[0].secrets == expected
