"""Fine-tuning a model to memorize texts, so that there is a leak to remove."""

import gc
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from pydantic import ValidationError

from surgery.backends import create_backend
from surgery.data.splits import read_rows
from surgery.data.texts import Text
from surgery.datasets.builtin import locate_table
from surgery.edits.deltas import Delta
from surgery.engine.loading import load_checkpoint_runner
from surgery.export.checkpoint_writer import write_checkpoint
from surgery.models.checkpoint import Checkpoint
from surgery.models.source import ModelSource
from surgery.training.finetuning import finetune_model
from surgery.utils import distributed
from surgery.utils.errors import InputError
from surgery.utils.storage import compute_digest, compute_file_digest, get_cached_directory, write_atomically

EPOCHS, LEARNING_RATE = 7, 3e-4


def write_finetuned_model(
    source: ModelSource,
    data: Path,
    output_directory: Path,
    epochs: int = EPOCHS,
    learning_rate: float = LEARNING_RATE,
    seed: int = 0,
) -> None:
    if output_directory.exists():
        raise InputError(f"{output_directory} already exists: choose a new directory")
    _write_checkpoint(*_train_model(source, data, epochs, learning_rate, seed), output_directory)


def _train_model(
    source: ModelSource, data: Path, epochs: int, learning_rate: float, seed: int
) -> tuple[Checkpoint, Sequence[Delta]]:
    if not isinstance((texts := read_rows(data))[0], Text):
        raise InputError(f"{data} is neither a directory of text files nor a table with a 'text' column")
    base = Checkpoint(source.model_copy(update={"dtype": "float32"}))
    deltas = finetune_model(
        load_checkpoint_runner(base, create_backend("torch")), texts, epochs, learning_rate, seed
    )
    gc.collect()
    return base, deltas


def _write_checkpoint(base: Checkpoint, deltas: Sequence[Delta], output_directory: Path) -> None:
    with write_atomically(output_directory) as temporary_path:
        write_checkpoint(base, deltas, temporary_path)


def run_teach_command(
    model: str, data: str, output_directory: Path, epochs: int | None, learning_rate: float | None, seed: int
) -> None:
    table = locate_memorized_table(data) if data == "leaky-records" else Path(data).expanduser()
    try:
        source = ModelSource(id=model)
    except ValidationError as error:
        raise InputError(f"{model}: {error.errors()[0]['msg']}") from None
    write_finetuned_model(
        source,
        table,
        output_directory,
        epochs or EPOCHS,
        LEARNING_RATE if learning_rate is None else learning_rate,
        seed,
    )


def locate_memorized_table(name: str) -> Path:
    return locate_table(name).with_name("taught.jsonl")


def resolve_taught_model(source: ModelSource) -> ModelSource:
    """Return the source of the model that `source.taught` requests. It is fine-tuned once and cached."""
    if not source.taught:
        return source
    table, base = locate_memorized_table(source.taught), Checkpoint(source)
    base.source.fetch_weights(base.directory)
    key = compute_digest(base.identity, compute_file_digest(table), EPOCHS, LEARNING_RATE)[:16]
    # If the cache is full, `get_cached_directory` writes again elsewhere, which must not repeat the training.
    train_once = cache(lambda: _train_model(source, table, EPOCHS, LEARNING_RATE, seed=0))
    with distributed.disable_distribution():
        return source.with_location(
            str(
                get_cached_directory(
                    "models", key, lambda output_directory: _write_checkpoint(*train_once(), output_directory)
                )
            )
        )
