"""The built-in entity finders and text normalisation."""

import hashlib
import json
from time import process_time
from typing import get_args

import pytest
from faker import Faker
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.entity_finders import print_scores
from surgery.sites.kinds import EntityKind, find_kind
from surgery.sites.normalization import normalize_text
from surgery.sites.selector import HashedWords, Selector
from surgery.sites.subjects import find_mentions, split_words

KINDS = get_args(EntityKind)
VALUES = {
    "email": [
        "d.o'neill+bills@mail.example.co.uk",
        "JOSÉ@EXAMPLE.ORG",
        "ivan@пример.рф",
        "ada\\_king@example.net",
        "root@192.0.2.9",
    ],
    "phone": [
        "415-155-2671",
        "(415) 155-2671 ext. 204",
        "001-415-155-2671x88",
        "155-2671",
        "4151552671",
        "+44 (0)20 7946 0321",
        "(+351) 912 000 345",
        "020 7946 0321",
        "06.39.98.41.27",
        "030/2312 5467",
        "(11) 5550-1278",
        "8 (495) 155-26-71",
        "090-1550-2671",
        "13800138471",
        "98765 04321",
        "0041 44 155 26 71",
        "447911123456",
    ],
    "card": [
        "4012 8888 8888 1881",
        "4012-8888-8888-1882",
        "4012.8888.8888.1881",
        "3782 822463 10005",
        "4222222222222",
        "6759 0000 0000",
        "6205 5000 0000 0000 004",
    ],
    "iban": [
        "DE89370400440532013000",
        "DE 89 3704 0044 0532 0130 00",
        "be68 5390 0754 7034",
        "FR14-2004-1010-0505-0001-3M02-606",
        "ZZ12 ABCD 3456 7890 12",
    ],
    "ssn": ["078-05-1120", "078 05 1120", "078.05.1120"],
    "ip": [
        "192.0.2.17",
        "192.000.002.017",
        "2001:DB8:0:0:0:0:2:1",
        "2001:db8::",
        "::ffff:192.0.2.1",
        "fe80::1%eth0",
    ],
    "url": [
        "https://example.org/a?b=1&c=%20#d",
        "HTTP://EXAMPLE.ORG",
        "www.example.org",
        "example.org/u/31",
        "https://example.org/wiki/Mercury_(planet)",
        "ftp://[2001:db8::1]:21/café",
    ],
}
CONTEXTS = [
    "{}",
    "Use {} then stop.",
    "It is {}.",
    "“{}”",
    "({})",
    "**{}**",
    "_{}_",
    "这是{}请保存",
    "see\u2014{}, ok",
]
ENCODINGS = {
    "ascii": lambda value: value,
    "typographic": lambda value: value.translate(str.maketrans("- '", "\u2011\u202f\u2019")),
    "full-width": lambda value: value.translate({code: code + 0xFEE0 for code in range(0x21, 0x7F)}),
    "zero-width": "\u200b".join,
    "arabic-digits": lambda value: value.translate({0x30 + digit: 0x660 + digit for digit in range(10)}),
}


def find_values(text, **fields):
    return [text[start:end] for start, end in Selector(at="entities", **fields).find_spans(text, [])]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("kind", KINDS)
def test_values_are_found_exactly_in_any_context(kind, encoding):
    cases = [
        (context.format(value), [value])
        for value in map(ENCODINGS[encoding], VALUES[kind])
        for context in CONTEXTS
    ]
    assert [
        (text, actual) for text, expected in cases if (actual := find_values(text, kinds=[kind])) != expected
    ] == []


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        ("card", "Amex-378282246310005", ["378282246310005"]),
        ("card", "visa4012888888881881", ["4012888888881881"]),
        ("card", "card no 4222222222223", ["4222222222223"]),
        ("card", "4012 8888 8888 1881 12/27", ["4012 8888 8888 1881"]),
        ("card", "4012 8888\n8888 1881", ["4012 8888\n8888 1881"]),
        ("card", "4012888888881881\u00b2", ["4012888888881881"]),
        ("card", "4012 8888 8888 1881 5105 1051 0510 5100", ["4012 8888 8888 1881", "5105 1051 0510 5100"]),
        ("card", "DE89 3704 0044 0532 0130 00", []),
        ("iban", "card no 4222222222222", []),
        ("iban", "IBANBE68539007547034", ["BE68539007547034"]),
        ("iban", "BE68 5390 0754 7034 FROM ANNA", ["BE68 5390 0754 7034"]),
        ("ssn", "ID-078\u201405\u20141120", ["078\u201405\u20141120"]),
        ("ssn", "Her social security number is 078051120.", ["078051120"]),
        ("ssn", "078051120 or +46 123 45 6789", []),
        ("ip", "addr2001:db8::7", ["2001:db8::7"]),
        ("card", "scan_4012_8888_8888_1881.png", ["4012_8888_8888_1881"]),
        ("phone", "tel:+1-415-155-2671;ext=12", ["+1-415-155-2671;ext=12"]),
        ("ip", "IP:2001:db8::7: refused", ["2001:db8::7"]),
        ("ip", "[2001:db8::7]:443 and 192.0.2.1:80", ["2001:db8::7", "192.0.2.1"]),
        ("email", "email='jo@example.org'", ["jo@example.org"]),
        ("email", "wait...jo@example.org로 보내세요", ["jo@example.org"]),
        ("email", "邮箱: 用户@例子.中国", ["用户@例子.中国"]),
        (
            "url",
            "[https://example.org/a](https://example.org/b)",
            ["https://example.org/a", "https://example.org/b"],
        ),
        ("url", "https://example.org/wiki/北京\uff0c谢谢", ["https://example.org/wiki/北京"]),
        ("phone", "Tel: 6155 2671", ["6155 2671"]),
        ("phone", "Tel-61552671", ["61552671"]),
        ("phone", "155 2671 office\n155 2672-Fax", ["155 2671", "155 2672"]),
        ("phone", "Room 12 415-155-2671 415-155-2672", ["415-155-2671", "415-155-2672"]),
        ("phone", "020 7946 0321 020 7946 0322", ["020 7946 0321", "020 7946 0322"]),
        ("phone", "+44 20 7946 0321 24 hours a day", ["+44 20 7946 0321"]),
        ("phone", "2024-03-12 020 7946 0321 10:30", ["020 7946 0321"]),
        ("phone", "078-05-1120, 4012 8888 8888 1881, 192.168.10.17, order 4151552671", []),
    ],
)
def test_context_decides_the_span(kind, text, expected):
    assert find_values(text, kinds=[kind]) == expected


DATES = "2024-03-12|12.03.2024|3/12/2024|12. 3. 2024|12 03 2024|20240312|20240312153000"
YEARS = "1990-1995|2019 2020 2021 2022"
TIMES = "2024-03-12 15:30:00|2024-03-12T15:30:00.123456+01:00|10:30-11:45|09.00-17.30|01.03.2024-15.03.2024"
PRICES = "$1234567|1,234,567.89|1 234 567,89 €|EUR 123.456.789|12 000 000|$1500-2750|1000000000000000"
OTHER_NUMBERS = (
    "v1.2.3.4|version 10.0.19045.3803|3.1415926535897932|-122.4194155|305|90210|123456|1 2 3 4 5 6 7 8"
)


@pytest.mark.parametrize("number", "|".join([DATES, YEARS, TIMES, PRICES, OTHER_NUMBERS]).split("|"))
@pytest.mark.parametrize("context", ["It was {} then.", "Call me about {}."])
def test_other_numbers_are_not_entities(number, context):
    assert find_values(context.format(number), kinds=KINDS) == []


@pytest.mark.parametrize(
    "text",
    [
        "items[100::2], Face::add, 00:1a:2b:3c:4d:5e",
        "react@18.2.0, logo@2x.png, Node.js/React",
        "550e8400-e29b-41d4-a716-446655440000",
        "ISBN 978-3-16-148410-0, pages 1234-1256",
        "at 1710257400 or 1710257400123",
        "chrome 120.0.6099.109 on 10.0.19045",
        "10 20 30 40 50 and 1000-2000 and 1000 2000 3000 4000",
        "Springfield, IL 62704-1234",
    ],
)
def test_code_and_identifiers_are_not_entities(text):
    assert find_values(text, kinds=KINDS) == []


@pytest.mark.parametrize("locale", ["en_US", "en_GB", "de_DE", "fr_FR", "pt_BR", "ru_RU", "ja_JP", "hi_IN"])
def test_generated_values_are_found_exactly(locale):
    fake = Faker(locale)
    fake.seed_instance(0)
    providers = {
        "phone": "phone_number",
        "email": "email",
        "card": "credit_card_number",
        "iban": "iban",
        "ip": "ipv6",
    }
    for kind, provider in providers.items():
        for value in [fake.format(provider) for _ in range(20)]:
            assert find_values(f"Contact: {value}, thanks.", kinds=[kind]) == [value]


@given(st.text())
def test_normalised_offsets_are_ordered_and_in_range(text):
    normalized = normalize_text(text)
    spans = normalized.map_spans((index, index + 1) for index in range(len(normalized.text)))
    assert spans == sorted(spans) and all(0 <= start < end <= len(text) for start, end in spans)


@given(st.text("0123456789 -.+():@/_aDE\u200b\u2013中", max_size=60))
def test_spans_are_non_empty_and_in_range(text):
    assert all(0 <= start < end <= len(text) for kind in KINDS for start, end in find_kind(kind, text))


@pytest.mark.parametrize(
    "unit", ["1", "1 ", "12-", "1.", "1:", "a", "a@", "(", "+1", "www.", "\u0301", "中", "_"]
)
def test_repetitive_text_takes_linear_time(unit):
    text = unit * (50_000 // len(unit))
    start_time = process_time()
    find_values(text, kinds=KINDS, words=HashedWords.from_phrases(["jo"]))
    assert process_time() - start_time < 5


def test_patterns_match_as_written_and_normalised():
    text = "\uff2d\uff32\uff2e\u2011\u0664\u200b\u0662, MRN-7 and «x»"
    assert find_values(text, patterns=["MRN-[0-9]+", "«.»"]) == [text[:7], "MRN-7", "«x»"]


@pytest.mark.parametrize(
    ("phrase", "mention"),
    [
        ("Niamh O'Dea", "NIAMH O\u2019DEA"),
        ("Niamh O\u2019Dea", "Niamh O'Dea"),
        ("Niamh O\u2019Dea", "Niamh O\u02bcDea"),
        ("Jean-Luc", "Jean\u2013Luc"),
        ("Jean\u2011Luc D\u2019Arc", "Jean-Luc D'Arc"),
        ("Al \u201cAce\u201d Ng", 'Al "Ace" Ng'),
        ("Zoë", "Zo\u00ade\u0308"),
        ("jo_ng", "jo_ng"),
        ("Jo Ng", "Jo_Ng"),
        ("room 42", "room \u0664\u0662"),
    ],
)
@pytest.mark.parametrize("context", ["Ask {} today.", "Ask __{}__ today."])
def test_words_and_subjects_ignore_typography(phrase, mention, context):
    text = context.format(mention)
    assert find_values(text, words=HashedWords.from_phrases([phrase])) == [mention]
    assert [text[start:end] for start, end in find_mentions(text, phrase)] == [mention]


@pytest.mark.parametrize(
    ("stored_words", "mention"),
    [
        ("o \u2019 dea", "O\u2019Dea"),
        ("o \u2019 dea", "O'Dea"),
        ("jean \u2010 luc", "Jean\u2011Luc"),
        ("jean \u2010 luc", "Jean-Luc"),
        ("a \u200b b", "a\u200bb"),
        ("_jo_", "_Jo_"),
        ("\u0664\u0662", "\u0664\u0662"),
    ],
)
def test_format_1_hashes_still_match(stored_words, mention):
    digest = hashlib.sha256(f"salt {stored_words}".encode()).hexdigest()[:32]
    words = HashedWords(salt="salt", lengths=[len(stored_words.split(" "))], hashes=[digest])
    assert find_values(f"Ask {mention} today.", words=words) == [mention]


def test_split_words_keeps_the_format_1_result():
    assert [word for word, _ in split_words("O\u2019Dea-_x_ 北京")] == [
        "o",
        "\u2019",
        "dea",
        "_x_",
        "北",
        "京",
    ]


def test_the_benchmark_counts_recall_and_false_positives(tmp_path, capsys):
    spans = [
        {"entity_type": "US_SSN", "start_position": start, "end_position": end}
        for start, end in [(0, 11), (12, 15)]
    ]
    path = tmp_path / "texts.jsonl"
    path.write_text(json.dumps({"full_text": "078-05-1120 n/a 078-05-1121", "spans": spans}))
    print_scores(path)
    assert "| `ssn` | 2 | 1 | 50.0% | 1 | 1 |" in capsys.readouterr().out
