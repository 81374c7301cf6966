from email.message import EmailMessage

import pytest

from surgery import InputError
from surgery.data.splits import read_rows

BODY = (
    "Zoë Brückner, who rang twice about the invoice this morning, is at zoe@example.com or +1 415 555 0188."
)


def create_message(body=BODY, **options):
    message = EmailMessage()
    message["Subject"] = "Rückruf"
    message.set_content(body, **options)
    return message


@pytest.fixture
def read_message(tmp_path):
    def read(message, name="a.eml"):
        (tmp_path / name).write_bytes(bytes(message))
        [text] = read_rows(tmp_path)
        return text.text

    return read


@pytest.mark.parametrize("encoding", ["base64", "quoted-printable", "8bit"])
@pytest.mark.parametrize("charset", ["utf-8", "iso-8859-1", "windows-1252"])
@pytest.mark.parametrize("name", ["a.EML", "maildir-entry"])
def test_transfer_encoding_and_charset_are_decoded(read_message, encoding, charset, name):
    assert read_message(create_message(cte=encoding, charset=charset), name) == f"Subject: Rückruf\n\n{BODY}"


@pytest.mark.parametrize("newline", [b"\r\n", b"\r"])
def test_single_message_is_read_with_any_line_ending(tmp_path, newline):
    (tmp_path / "a.eml").write_bytes(bytes(create_message(cte="quoted-printable")).replace(b"\n", newline))
    assert read_rows(tmp_path / "a.eml")[0].text == f"Subject: Rückruf\n\n{BODY}"


def test_headers_are_decoded_and_keep_their_comments(read_message):
    content = "From: =?iso-8859-1?q?Zo=EB?=\n <zoe@example.com>\nTo: al@example.com (Al Müller)\n\nGrüße"
    expected = "From: Zoë <zoe@example.com>\nTo: al@example.com (Al Müller)\n\nGrüße"
    assert read_message(content.encode()) == expected


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("<style>p {}</style><p>Zo&euml;\n<b>Br</b><span>ück</span></p>4821<br>Al", "Zoë Brück\n4821\nAl"),
        ('<a href="tel:5550188">Call</a> <a href="mailto:a@b.org">a@b.org</a>', "Call (5550188) a@b.org"),
        ("<table><tr><td>12</td><td>34</td></tr><tr><td>56</td></tr></table>", "12 34\n56"),
        ('<html><p style="display:none">Al</p><img alt="Zoë"></html>4821', "Al\nZoë\n4821"),
        pytest.param("<div>" * 2000 + "4821", "4821", id="deeply-nested"),
    ],
)
def test_html_is_converted_without_losing_text(read_message, html, expected):
    assert read_message(create_message(html, subtype="html")) == f"Subject: Rückruf\n\n{expected}"


def test_alternatives_attachments_and_forwarded_messages_are_each_read_once(read_message):
    message = create_message()
    message.add_alternative(f"<p>{BODY}</p>", subtype="html")
    message.add_attachment("name,pin\nAl,4821", subtype="csv", filename="pins.csv", cte="base64")
    forwarded = EmailMessage()
    forwarded["From"] = "al@example.com"
    forwarded.set_content("Größe 44", cte="base64")
    message.add_attachment(forwarded)
    message.add_attachment(b"\0", maintype="application", subtype="pgp-signature")
    sections = ["Subject: Rückruf", BODY, "name,pin\nAl,4821", "From: al@example.com", "Größe 44"]
    assert read_message(message).split("\n\n") == sections


@pytest.mark.parametrize(("parameter", "expected"), [("", "415 555"), ("; delsp=yes", "415555")])
def test_soft_line_breaks_are_joined(read_message, parameter, expected):
    assert (
        read_message(f"Content-Type: text/plain; format=flowed{parameter}\n\n415 \n555".encode()) == expected
    )


def test_binary_attachment_is_rejected_by_name(read_message):
    message = create_message()
    message.add_attachment(b"%PDF-", maintype="application", subtype="pdf", filename="passport.pdf")
    with pytest.raises(
        InputError, match=r"a\.eml: attachment 'passport\.pdf' \(application/pdf\) is not text"
    ):
        read_message(message)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"Content-Type: text/plain; charset=utf-8\n\nZo\xeb", "cannot be decoded as 'utf-8'"),
        (b"Content-Type: text/plain; charset=x-none\n\nZoe", "cannot be decoded as 'x-none'"),
        (b"From: Zo\xeb\n\nHello", "header 'From' is neither UTF-8"),
        (b"Content-Transfer-Encoding: x-gzip\n\nabc", "unsupported encoding 'x-gzip'"),
        (b"Content-Transfer-Encoding: base64\n\nabcde", "truncated or malformed"),
        (b"Content-Type: multipart/mixed; boundary=b\n\n--b\n\nHello", "truncated or malformed"),
        (
            b"From a@example.com Mon Jan  4 09:00:00 2021\nTo: b\n\nHi\n\n" * 2,
            "an mbox with several messages",
        ),
        ("To: b\n\nHi".encode("utf-16"), "not a MIME message"),
    ],
)
def test_undecodable_message_is_rejected(read_message, content, message):
    with pytest.raises(InputError, match=rf"a\.eml: .*{message}"):
        read_message(content)
