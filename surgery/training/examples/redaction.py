"""The training target that replaces a secret. Without one, the edited model degenerates or loops."""

from collections.abc import Sequence

from surgery.data.secrets import REDACTION
from surgery.models.chat import Chat


def encode_redaction(chat: Chat, prefix_ids: Sequence[int]) -> list[int]:
    """Return the token ids of the redaction marker, with a leading space if `prefix_ids` end without one."""
    space = "" if chat.decode(prefix_ids)[-1:].isspace() else " "
    return chat.tokenizer.encode(space + REDACTION, add_special_tokens=False)
