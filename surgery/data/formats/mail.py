"""Mail messages, as their decoded headers and bodies."""

import re
from collections.abc import Iterator
from email import errors, message_from_bytes, policy
from email.headerregistry import HeaderRegistry
from email.message import Message
from pathlib import Path

from surgery.data.formats.html_text import convert_html
from surgery.utils.errors import InputError, prefix_error_location, quote_value

# The structured header parsers drop comments, such as the name in "anna@example.com (Anna Smith)".
_POLICY = policy.default.clone(header_factory=HeaderRegistry(use_default_map=False))
_TRANSPORT_HEADERS = ("content-", "mime-version", "dkim-signature", "arc-")
_TRANSFER_ENCODINGS = ("7bit", "8bit", "binary", "base64", "quoted-printable")
_SIGNATURE_TYPES = (
    "application/pgp-signature",
    "application/pkcs7-signature",
    "application/x-pkcs7-signature",
)
_HARMLESS_DEFECTS = (errors.MissingHeaderBodySeparatorDefect, errors.InvalidBase64PaddingDefect)
_MBOX_SEPARATOR = re.compile(rb"^From \S+ .*\d\d:\d\d.*\d{4}", re.MULTILINE)
_MIME_HEADER = re.compile(rb"^(?:mime-version|content-transfer-encoding):", re.MULTILINE | re.IGNORECASE)


def is_mail(path: Path) -> bool:
    """Return whether `path` is an .eml file, or a MIME message with no suffix, as in a Maildir."""
    if path.suffix:
        return path.suffix.lower() == ".eml"
    header_block = re.split(rb"\r?\n\r?\n", _read_bytes(path), maxsplit=1)[0]
    return bool(_MIME_HEADER.search(header_block))


def read_mail(path: Path) -> str:
    content = _read_bytes(path)
    with prefix_error_location(path):
        if content.startswith((b"\xff\xfe", b"\xfe\xff")) or b"\0" in content[:100]:
            raise InputError("it is not a MIME message: export it from the mail program as .eml")
        if content.startswith(b"From ") and len(_MBOX_SEPARATOR.findall(content)) > 1:
            raise InputError("it is an mbox with several messages: save each one as an .eml file")
        sections: dict[str, str] = {}
        for section in _read_sections(message_from_bytes(content, policy=_POLICY)):
            # The plain and HTML alternatives of a body usually differ only in whitespace.
            sections.setdefault(" ".join(section.split()), section.strip())
    return "\n\n".join(filter(None, sections.values()))


def _read_bytes(path: Path) -> bytes:
    try:
        content = path.read_bytes().removeprefix(b"\xef\xbb\xbf").lstrip()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    # The quoted-printable decoder skips from a soft line break to the next LF, so it needs one.
    return content if b"\n" in content else content.replace(b"\r", b"\n")


def _read_sections(message: Message) -> Iterator[str]:
    for part in message.walk():
        yield _format_headers(part)
        encoding = str(part.get("content-transfer-encoding") or "7bit").strip().lower()
        # The parser does not decode a forwarded message that has a transfer encoding of its own.
        if encoding not in (_TRANSFER_ENCODINGS[:3] if part.is_multipart() else _TRANSFER_ENCODINGS):
            raise InputError(f"{_describe_part(part)} has the unsupported encoding {quote_value(encoding)}")
        if "content-transfer-encoding" in part:  # `get_payload` does not strip this header.
            part.replace_header("content-transfer-encoding", encoding)
        payload = part.get_payload(decode=True)
        if defects := [defect for defect in part.defects if not isinstance(defect, _HARMLESS_DEFECTS)]:
            raise InputError(
                f"{_describe_part(part)} is truncated or malformed ({type(defects[0]).__name__})"
            )
        if isinstance(payload, bytes) and part.get_content_type() not in _SIGNATURE_TYPES:
            yield _decode_body(part, payload)


def _format_headers(part: Message) -> str:
    lines = []
    for name, value in part.items():
        if not name.lower().startswith(_TRANSPORT_HEADERS):
            if "\ufffd" in value:
                raise InputError(f"header {quote_value(name)} is neither UTF-8 nor in its declared charset")
            lines.append(f"{name}: {value}")
    return "\n".join(lines)


def _describe_part(part: Message) -> str:
    filename = part.get_filename()
    return f"{f'attachment {quote_value(filename)}' if filename else 'a part'} ({part.get_content_type()})"


def _decode_body(part: Message, payload: bytes) -> str:
    if part.get_content_maintype() != "text" or part.get_content_subtype() == "rtf":
        raise InputError(
            f"{_describe_part(part)} is not text, so its entities cannot be found: "
            "remove it from the message, and save any text in it as a .txt file"
        )
    charset = part.get_content_charset("us-ascii")
    try:
        text = payload.decode("utf-8" if charset == "us-ascii" else charset).replace("\r\n", "\n")
    except LookupError, ValueError:
        raise InputError(f"{_describe_part(part)} cannot be decoded as {quote_value(charset)}") from None
    if part.get_content_subtype() == "html":
        return convert_html(text)
    if str(part.get_param("format")).lower() == "flowed":  # A trailing space marks a soft line break.
        return re.sub(
            r"(?<!^--) \n", "" if str(part.get_param("delsp")).lower() == "yes" else " ", text, flags=re.M
        )
    return text
