"""A fixed, model-written corpus of general English text."""

from surgery.datasets.templates import load_templates


def load_paragraphs(split: str) -> list[str]:
    """Return the paragraphs of `split`: "fitting", or "measuring", which is used only for evaluation."""
    return list(load_templates("prose", split))
