"""Regular expressions that match as written, but whose literal text cannot be read."""

import hashlib
from itertools import count
from typing import Self

import regex
from pydantic import Field, model_validator

from surgery.sites.literal_runs import LiteralRun, fold_case
from surgery.sites.pattern_syntax import split_literals
from surgery.utils.errors import InputError
from surgery.utils.fields import StoredSection

_DIGEST_SIZE = 16
_FIRST_PRIVATE_USE_CODE_POINT = 0xE000


class HashedLiteral(StoredSection):
    length: int = Field(alias="length", ge=1)
    """The number of characters."""
    digest: str = Field(alias="digest")
    """The salted hash of the case-folded text."""
    masked_source: str = Field(alias="masked_source", pattern=r"^([0-9a-f]{2})+$")
    """The run's pattern syntax, which holds its case, XORed with further bytes of the same hash."""


class HashedPattern(StoredSection):
    """A pattern whose literal runs are recovered from the text that is searched.

    A run that is absent from that text can match nowhere in it, so omitting it changes no match.
    """

    salt: str = Field(alias="salt")
    parts: tuple[str | HashedLiteral, ...] = Field(alias="parts")

    @model_validator(mode="after")
    def _check_syntax(self) -> Self:
        try:
            self.compile_for("")
        except InputError as error:
            raise ValueError(str(error)) from None
        return self

    def compile_for(self, text: str) -> regex.Pattern:
        """Return a pattern that has the original's matches in `text`."""
        folded_text = fold_case(text)
        lengths = {part.length for part in self.parts if isinstance(part, HashedLiteral)}
        digests = {part.digest for part in self.parts if isinstance(part, HashedLiteral)}
        texts_by_digest = {
            digest: window
            for length in lengths
            for window in {folded_text[start : start + length] for start in range(len(text) - length + 1)}
            if (digest := _hash_text(self.salt, window).hex()) in digests
        }
        absent_character = next(
            chr(code) for code in count(_FIRST_PRIVATE_USE_CODE_POINT) if chr(code) not in text
        )

        def restore_source(literal: HashedLiteral) -> str:
            if literal.digest not in texts_by_digest:
                return absent_character
            source = _apply_mask(
                self.salt, texts_by_digest[literal.digest], bytes.fromhex(literal.masked_source)
            )
            return source.decode(errors="surrogatepass")

        try:
            sources = (part if isinstance(part, str) else restore_source(part) for part in self.parts)
            return regex.compile("".join(sources))
        except regex.error, UnicodeDecodeError:
            raise InputError("the hashed pattern is damaged") from None


def hash_pattern(pattern: str) -> str | HashedPattern:
    """Return an equivalent of `pattern` without readable literal text. Raises `InputError` if none exists."""
    parts = split_literals(pattern)
    if len(parts) == 1 and isinstance(parts[0], str):
        return parts[0]
    salt = _hash_text("", pattern, 8).hex()
    return HashedPattern(
        salt=salt, parts=tuple(part if isinstance(part, str) else _hash_literal(salt, part) for part in parts)
    )


def _hash_literal(salt: str, run: LiteralRun) -> HashedLiteral:
    return HashedLiteral(
        length=len(run.folded_text),
        digest=_hash_text(salt, run.folded_text).hex(),
        masked_source=_apply_mask(salt, run.folded_text, run.source.encode(errors="surrogatepass")).hex(),
    )


def _hash_text(salt: str, text: str, size: int = _DIGEST_SIZE) -> bytes:
    return hashlib.shake_256(f"{salt} {text}".encode(errors="surrogatepass")).digest(size)


def _apply_mask(salt: str, folded_text: str, data: bytes) -> bytes:
    mask = _hash_text(salt, folded_text, _DIGEST_SIZE + len(data))[_DIGEST_SIZE:]
    return bytes(byte ^ mask_byte for byte, mask_byte in zip(data, mask, strict=True))
