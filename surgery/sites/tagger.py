"""Finding entities with a token-classification model."""

from functools import cache
from pathlib import Path
from typing import Any

from surgery.sites.subjects import Span
from surgery.utils.errors import InputError
from surgery.utils.fields import REDACTED
from surgery.utils.progress import suppress_transformers_logging

PERSON_LABELS = ("PER", "PERSON")
_OVERLAP_TOKENS = 32


def find_tagged(name: str, labels: tuple[str, ...], text: str) -> list[Span]:
    """Return the spans that the tagger `name` gives one of `labels`, or any label if `labels` is empty.

    A long `text` is processed in overlapping windows.
    """
    tagger = _load_tagger(name)
    known_labels = {
        label.removeprefix("B-").removeprefix("I-") for label in tagger.model.config.id2label.values()
    } - {"O"}
    if labels and known_labels.isdisjoint(labels):
        raise InputError(
            f"{name} has no label {labels[0]}: set 'labels' to some of {', '.join(sorted(known_labels))}"
        )
    entities = tagger(text) if text.strip() else []
    return [
        (entity["start"], entity["end"])
        for entity in entities
        if not labels or entity["entity_group"] in labels
    ]


@cache
def _load_tagger(name: str) -> Any:
    if name == REDACTED:
        raise InputError(
            "the patch uses a local tagger, and this machine has no record of its directory. Pass a spec "
            "that names it as --model, or call patch.with_tagger(edit_index, directory)"
        )
    if Path(name).is_absolute() and not Path(name).is_dir():
        raise InputError(f"the tagger directory {name} does not exist")
    import transformers

    try:
        with suppress_transformers_logging():
            model = transformers.AutoModelForTokenClassification.from_pretrained(
                name, use_safetensors=True, use_kernels=False, trust_remote_code=False
            )
            max_length = model.config.max_position_embeddings - 2
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                name, model_max_length=max_length, trust_remote_code=False
            )
            return transformers.pipeline(
                "token-classification",
                model=model,
                tokenizer=tokenizer,
                aggregation_strategy="first",
                stride=min(_OVERLAP_TOKENS, max_length // 4),
            )
    except (OSError, ValueError) as error:
        raise InputError(f"the tagger {name} cannot be loaded: {' '.join(str(error).split())}") from None
