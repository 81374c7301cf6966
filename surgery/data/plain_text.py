"""UTF-8 text files, and the normalisation that applies to all user text."""

from pathlib import Path
from unicodedata import normalize

from surgery.utils.errors import InputError


def read_utf8(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    if "\0" in text:  # UTF-16 without a byte-order mark decodes as UTF-8 with NUL characters.
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8 (in Excel, 'CSV UTF-8')")
    return text


def normalize_text(text: str) -> str:
    return normalize("NFC", text).replace("\xa0", " ").replace("\r\n", "\n").strip()
