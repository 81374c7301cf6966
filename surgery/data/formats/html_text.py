"""HTML as plain text. Unlike a renderer, this keeps hidden elements and text outside `<html>`."""

import re
from html.parser import HTMLParser

_CODE_TAGS = ("script", "style")
_INLINE_TAGS = frozenset(
    {"a", "abbr", "b", "bdi", "bdo", "big", "cite", "code", "del", "em", "font", "i", "ins", "kbd", "mark"}
    | {"nobr", "q", "s", "samp", "small", "span", "strike", "strong", "sub", "sup", "time", "tt", "u", "wbr"}
)


class _TextExtractor(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.fragments: list[str] = []
        self._in_code = False
        self._link_target = ""
        self._link_start = 0

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._handle_boundary(tag)
        self._in_code = tag in _CODE_TAGS
        if tag == "a":
            self._link_target, self._link_start = dict(attrs).get("href") or "", len(self.fragments)
        elif tag == "img":
            self.handle_data(dict(attrs).get("alt") or "")

    def handle_endtag(self, tag: str) -> None:
        self._handle_boundary(tag)
        self._in_code = False

    def handle_data(self, data: str) -> None:
        if not self._in_code:
            self.fragments.append(re.sub(r"\s+", " ", data))

    def close(self) -> None:
        super().close()
        self._handle_boundary("a")

    def _handle_boundary(self, tag: str) -> None:
        if tag == "a":
            # A link's target can be an address or a number that its text does not show.
            target = self._link_target.removeprefix("mailto:").removeprefix("tel:")
            if target and target not in "".join(self.fragments[self._link_start :]):
                self.fragments.append(f" ({target})")
            self._link_target = ""
        elif tag not in _INLINE_TAGS:
            self.fragments.append(" " if tag in ("td", "th") else "\n")


def convert_html(html: str) -> str:
    """Return the text of `html`, with one line for each block element."""
    extractor = _TextExtractor()
    extractor.feed(html)
    extractor.close()
    lines = (" ".join(line.split()) for line in "".join(extractor.fragments).split("\n"))
    return "\n".join(filter(None, lines))
