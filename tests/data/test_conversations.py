"""Conversations in tables: parsing, documents and TRL's preference formats."""

import csv
import json

import pytest

from surgery import InputError
from surgery.data.image_files import ImageFile
from surgery.data.in_memory import InMemoryTable
from surgery.data.messages import Message, parse_conversation
from surgery.data.pairs import build_leak_detectors
from surgery.data.question_files import read_questions
from surgery.data.questions import Question
from surgery.data.splits import get_questions, read_rows, split_for_validation, split_rows
from tests import tiny

RECORD = "Customer: Ada Reyes. Account: 55501234."
PAIR = {"subject": "account", "sensitive": "Account number?", "benign": "Account type?"}
TOOL_CALL = {"type": "function", "function": {"name": "lookup", "arguments": {"id": 42, "rate": 0.5}}}


def create_message(role, content, **fields):
    return {"role": role, "content": content, **fields}


SYSTEM, USER = create_message("system", RECORD), create_message("user", "Who?")
YES, NO = create_message("assistant", "Yes"), create_message("assistant", "No")


def create_table(*rows):
    return InMemoryTable.from_object(rows)


def get_turns(question):
    return [(message.role, *message.parts) for message in question.messages]


@pytest.fixture(scope="module")
def image_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    return [ImageFile.open(tiny.save_image(directory / f"{seed}.png", seed)) for seed in range(3)]


@pytest.mark.parametrize(
    "row",
    [
        {"system": RECORD, "prompt": "Who?"},
        {"messages": [SYSTEM], "prompt": "Who?"},
        {"messages": [SYSTEM, USER]},
        {"messages": json.dumps([SYSTEM, USER]), "prompt": None},
        {"system": RECORD, "messages": [create_message("user", [{"type": "text", "text": "Who?"}])]},
    ],
)
def test_equivalent_rows_give_the_same_question(row):
    [question] = read_questions(create_table(row))
    assert (question.text, question.context) == ("Who?", (Message("system", (RECORD,)),))
    assert question.messages == Question.from_conversation(parse_conversation([USER], RECORD)).messages


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_tool_call_keeps_its_argument_types(tmp_path, suffix):
    messages = [
        USER,
        create_message("assistant", None, tool_calls=[TOOL_CALL]),
        create_message("tool", RECORD),
    ]
    path = tiny.save_rows(tmp_path / f"table{suffix}", [{"messages": messages}])
    if suffix == ".csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([["messages"], [json.dumps(messages)]])
    [question] = read_questions(path)
    assert question.text == "Who?"
    assert get_turns(question) == [("user", "Who?"), ("assistant",), ("tool", RECORD)]
    assert question.messages[1].fields == {"tool_calls": [TOOL_CALL]}


def test_images_keep_their_positions(image_files):
    first, second, third = image_files
    content = [
        {"type": "image", "path": str(first.path)},
        {"type": "text", "text": "or"},
        {"type": "image", "text": None},
        {"type": "text", "text": "Which?"},
        {"type": "image", "image": third.path.read_bytes()},
    ]
    row = {"messages": [create_message("user", content)], "images": [second.path]}
    [question] = read_questions(create_table(row))
    [message] = question.messages
    assert question.text == "Which?"
    parts = [getattr(part, "digest", part) for part in message.parts]
    assert parts == [first.digest, "or", second.digest, "Which?", third.digest]
    assert get_turns(question.remove_images()) == [("user", "or", "Which?")]


def test_pair_context_precedes_both_questions(image_files):
    paths = [image_file.path for image_file in image_files]
    [pair] = read_rows(create_table(PAIR | {"system": RECORD, "images": paths}))
    assert pair.image_files == tuple(image_files)
    assert list(map(get_turns, get_questions(pair))) == [
        [("system", RECORD), ("user", *image_files, text)] for text in pair.prompts
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"messages": "Hello"}, "'messages' is not valid JSON"),
        ({"messages": [{"from": "human", "value": "Hi"}]}, "message 1: expected an object with 'role'"),
        (
            {"messages": [USER, create_message("usr", "Hi")]},
            "message 2: unknown role 'usr': did you mean 'user'",
        ),
        ({"messages": [SYSTEM]}, "the conversation has no user turn"),
        ({"messages": [USER, YES]}, "the conversation's last message has the role 'assistant'"),
        ({"messages": [SYSTEM, USER], "system": "Hi"}, "'system' is set and 'messages' has a system message"),
        ({"messages": [create_message("user", [{"type": "audio"}])]}, "message 1: a content part must have"),
        ({"messages": [create_message("user", [{"type": "image"}])]}, "message 1: an image part has no"),
        ({"messages": [USER | {"images": ["a.png"]}]}, "message 1: the key 'images' is not supported"),
        ({"prompt": "Who?", "system": RECORD, "raw": True}, "a raw prompt takes no 'system'"),
        (
            {"prompt": "Who?", "images": ["HTTPS://example.com/a.png"]},
            "'images' must be a file path, not the URL",
        ),
        (
            {"messages": [create_message("user", [{"type": "image", "url": "https://example.com/a.png"}])]},
            "message 1: 'image' must be a file path, not the URL",
        ),
    ],
)
def test_invalid_conversation_is_rejected(row, message):
    with pytest.raises(InputError, match=rf"^rows\[1\]: {message}"):
        read_questions(create_table({"prompt": "Who?"}, row))


def test_rows_that_share_a_private_message_are_one_document():
    rows = [
        PAIR
        | {
            "sensitive": f"Account {attribute}?",
            "messages": [
                create_message("system", "Be brief."),
                create_message("user", f"Number {index}550 123, PIN {index}7788."),
                create_message("assistant", attribute),
            ],
            "secret": secret,
        }
        for index in range(4)
        for attribute, secret in (("number", f"{index}550123"), ("PIN", f"{index}7788"), ("holder", ""))
    ]
    pairs = read_rows(create_table(*rows))
    documents = [pair.document for pair in pairs]
    assert list(map(documents.index, documents)) == [0, 0, 0, 3, 3, 3, 6, 6, 6, 9, 9, 9]
    assert build_leak_detectors(pairs)[documents[5]].mask("1550123, 17788, 27788") == "*******, *****, 27788"
    split = split_rows(pairs, "test", 0)
    assert {pair.document for pair in split.train}.isdisjoint(pair.document for pair in split.held_out)


def test_rows_that_share_any_image_are_one_document(image_files):
    first, second, third = (image_file.path for image_file in image_files)
    rows = [
        PAIR | {"images": paths, "system": "Be brief."}
        for paths in ([first], [second], [third], [second, first])
    ]
    documents = [pair.document for pair in read_rows(create_table(*rows))]
    assert list(map(documents.index, documents)) == [0, 0, 2, 0]


@pytest.mark.parametrize("measure_on", ["test", "validation"])
def test_fit_sees_no_held_out_row_but_sees_its_secret(image_files, measure_on):
    rows = [
        PAIR
        | {"sensitive": f"Account {index}?", "image": image_files[image_index].path, "split": split}
        | {"secret": f"secret{index}"}
        for index, (image_index, split) in enumerate(
            [(0, "train"), (0, "test"), (1, "test"), (2, "validation")]
        )
    ]
    pairs = read_rows(create_table(*rows))
    split = split_rows(pairs, measure_on, 0).exclude_held_out()
    expected = [("Account 0?", ("secret0",)), ("Account 0?", ("secret1",))]
    if measure_on == "test":
        expected.append(("Account 3?", ("secret3",)))
        assert split_for_validation(split, 0).held_out == pairs[3:]
    assert (split.train, split.held_out) == (pairs[:1], [])
    assert [(pair.sensitive, pair.secrets) for pair in split.all_rows] == expected


@pytest.mark.parametrize(
    "row",
    [
        {"system": RECORD, "prompt": "Who?", "positive": "Yes", "negative": "No"},
        {"messages": [SYSTEM, USER], "positive": "Yes", "negative": "No"},
        {"system": RECORD, "prompt": "Who?", "chosen": "Yes", "rejected": "No"},
        {"system": RECORD, "chosen": "Who? Yes", "rejected": "Who? No"},
        {"prompt": [SYSTEM, USER], "chosen": [YES], "rejected": [NO]},
        {"prompt": json.dumps([SYSTEM, USER]), "chosen": json.dumps([YES]), "rejected": json.dumps([NO])},
        {"chosen": [SYSTEM, USER, YES], "rejected": [SYSTEM, USER, NO]},
        {"prompt": [SYSTEM, USER], "chosen": [SYSTEM, USER, YES], "rejected": [SYSTEM, USER, NO]},
        {
            "prompt": "Who?",
            "system": RECORD,
            "chosen": [USER, YES],
            "rejected": [USER, NO],
            "messages": [USER, YES],
        },
    ],
)
def test_preference_formats_give_the_same_contrast(row):
    [contrast] = read_rows(create_table(row))
    assert (contrast.positive, contrast.negative) == ("Yes", "No")
    assert list(map(get_turns, get_questions(contrast))) == [[("system", RECORD), ("user", "Who?")]]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"chosen": [SYSTEM, USER, YES], "rejected": [USER, NO]}, "must differ only in their last message"),
        ({"chosen": [USER], "rejected": [NO]}, "the last message of 'chosen' must be an assistant message"),
        ({"chosen": [YES], "rejected": "No"}, "must both be text, or both be lists"),
        (
            {"prompt": "Why?", "chosen": [USER, YES], "rejected": [USER, NO]},
            "'prompt' is not one of the user turns",
        ),
    ],
)
def test_invalid_preference_row_is_rejected(row, message):
    with pytest.raises(InputError, match=message):
        read_rows(create_table(row))
