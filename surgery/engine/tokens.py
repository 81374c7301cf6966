"""Finding a selector's tokens from a prompt's ids alone."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import regex

from surgery.models.chat import Chat
from surgery.sites.normalization import mask_spans
from surgery.sites.selector import Selector
from surgery.sites.subjects import Span, get_common_prefix_length
from surgery.utils.errors import InputError

_FIRST, _REPLY, _SECOND, _SYSTEM = "FIRST7f3a", "REPLY7f3a", "SECOND7f3a", "SYSTEM7f3a"


class _TurnMarkers(NamedTuple):
    """Patterns for the text that a chat template writes between turns."""

    before_first_question: regex.Pattern
    before_system: regex.Pattern | None
    after_system: regex.Pattern | None
    before_reply: regex.Pattern
    after_reply: regex.Pattern


class TokenFinder:
    def __init__(self, chat: Chat | None, image_token: int | None) -> None:
        self._chat, self._image_token = chat, image_token

    def find_tokens(self, selector: Selector, prompt: Sequence[int]) -> list[bool]:
        """Return whether `selector` selects each token of `prompt`, which has no padding."""
        if selector.at == "image":
            return [token == self._image_token for token in prompt]
        if selector.at == "last":
            return [index == len(prompt) - 1 for index in range(len(prompt))]
        if not selector.reads_text:
            return [selector.at != "generated"] * len(prompt)
        text, spans = self.chat.decode_with_spans(prompt)
        starts, ends = [start for start, _ in spans], [end for _, end in spans]
        control_spans = {
            span for span, token in zip(spans, prompt, strict=True) if token in self.chat.control_ids
        }
        # A pattern must not match within a control token, such as the 1 in <row_1_col_1>.
        search_text = mask_spans(text, control_spans) if selector.at == "entities" else text
        selected = [False] * len(prompt)
        for start, end in selector.find_spans(search_text, self._find_user_turns(text)):
            tokens = range(bisect_right(ends, start), bisect_left(starts, end))
            for index in tokens[-1:] if selector.at == "subject_last" else tokens:
                selected[index] = (starts[index], ends[index]) not in control_spans
        return selected

    @property
    def chat(self) -> Chat:
        assert self._chat is not None
        return self._chat

    def _find_user_turns(self, text: str) -> list[Span]:
        """Return the spans of `text` outside system turns, replies and the template's markers."""
        if not (markers := self._markers):
            return [(0, len(text))]
        first_reply = markers.before_reply.search(text)
        limit = first_reply.start() if first_reply else len(text)
        start = markers.after_system and markers.after_system.search(text, 0, limit)
        start = start or markers.before_first_question.search(text, 0, limit)
        if (
            not start
            and first_reply
            and markers.before_system
            and markers.before_system.search(text, 0, limit)
        ):
            # The assistant speaks first, after a system turn.
            start = markers.after_reply.search(text, first_reply.end())
        return list(
            _iterate_spans(text, start.end() if start else 0, markers.before_reply, markers.after_reply)
        )

    @cached_property
    def _markers(self) -> _TurnMarkers | None:
        if not self.chat.has_template:
            return None
        text = self.chat.render_turns([("user", _FIRST), ("assistant", _REPLY), ("user", _SECOND)])
        if len(parts := regex.split(f"{_FIRST}|{_REPLY}|{_SECOND}", text)) != 4:
            return None
        before_first_question, before_reply, after_reply, generation_prompt = parts
        # A previous reply and the generation prompt can have different headers.
        prefix_length = get_common_prefix_length(before_reply, generation_prompt)
        before_reply = generation_prompt[:prefix_length].strip() or before_reply
        if not before_reply.strip() or not after_reply.strip():
            return None
        try:
            text = self.chat.render_turns([("system", _SYSTEM), ("user", _FIRST)])
        except InputError:  # The template rejects a system turn.
            text = ""
        before_system, _, remainder = text.partition(_SYSTEM)
        after_system = remainder.partition(_FIRST)[0].strip()
        return _TurnMarkers(
            _compile_marker(before_first_question),
            _compile_marker(before_system) if after_system else None,
            _compile_marker(after_system) if after_system else None,
            _compile_marker(before_reply),
            _compile_marker(after_reply),
        )


def _compile_marker(marker: str) -> regex.Pattern:
    """Match `marker` with any whitespace, since decoding can add or drop spaces beside control tokens."""
    return regex.compile(
        r"\s*".join(regex.escape(character) for character in marker if not character.isspace())
    )


def _iterate_spans(
    text: str, start: int, turn_end: regex.Pattern, turn_start: regex.Pattern
) -> Iterator[Span]:
    while end_match := turn_end.search(text, start):
        yield start, end_match.start()
        if not (start_match := turn_start.search(text, end_match.end())):
            return
        start = start_match.end()
    yield start, len(text)
