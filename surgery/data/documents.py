"""Grouping rows into documents: rows that share an image, or a message that contains a secret."""

import hashlib
from collections.abc import Sequence
from functools import cache

from surgery.data.messages import Conversation
from surgery.data.secrets import contains_answer


def compute_document_ids(
    conversations: Sequence[Conversation], secrets: Sequence[Sequence[str]]
) -> list[str]:
    """Return each row's document id, or "" for a row with no image and no message that contains a secret.

    A message that contains none of its rows' `secrets`, such as a common system prompt, links no rows.
    """
    row_texts = [["\n".join(message.texts) for message in messages] for messages in conversations]
    contains_secret = cache(_contains_secret)
    private_digests = {
        text: hashlib.sha256(text.encode()).hexdigest()
        for texts, row_secrets in zip(row_texts, secrets, strict=True)
        for text in texts
        if any(contains_secret(text, secret) for secret in row_secrets)
    }
    row_keys = [
        [
            *(image_file.digest for message in messages for image_file in message.image_files),
            *(private_digests[text] for text in texts if text in private_digests),
        ]
        for messages, texts in zip(conversations, row_texts, strict=True)
    ]
    return _label_components(row_keys)


def _contains_secret(text: str, secret: str) -> bool:
    # Some scripts write no spaces, so a non-ASCII secret need not be at word boundaries.
    return contains_answer(text, secret) or (not secret.isascii() and secret in text)


def _label_components(row_keys: Sequence[Sequence[str]]) -> list[str]:
    """Label each row with the smallest key of its connected component, by union-find."""
    parents = {key: key for keys in row_keys for key in keys}

    def find_root(key: str) -> str:
        while parents[key] != key:
            parents[key] = parents[parents[key]]
            key = parents[key]
        return key

    for keys in row_keys:
        roots = set(map(find_root, keys))
        parents.update(dict.fromkeys(roots, min(roots, default="")))
    return [find_root(keys[0]) if keys else "" for keys in row_keys]
