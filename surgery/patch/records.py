"""Local records: the private values that a saved patch omits, kept on the machine that saved it."""

import logging
import os
from pathlib import Path
from typing import Any

from platformdirs import user_state_path
from pydantic import Field, ValidationError

from surgery.models.source import ModelSource, read_json_object
from surgery.sites.selector import Selector
from surgery.utils.errors import SurgeryError
from surgery.utils.fields import StoredSection
from surgery.utils.storage import compute_digest, write_atomically, write_json


class Record(StoredSection):
    source: ModelSource = Field(alias="model")
    selectors: list[list[Selector]] = Field(alias="selectors")
    """Each edit's unredacted selectors, in the order of `patch.json`."""
    spec: dict[str, Any] | None = Field(alias="spec")

    def compute_id(self) -> str:
        return compute_digest(self.model_dump(mode="json"))


def get_record_directory() -> Path:
    return Path(os.environ.get("SURGERY_STATE") or user_state_path("surgery")).expanduser() / "records"


def write_record(record: Record) -> None:
    """Store `record`. A failure only logs a warning, because the patch is usable without its record."""
    directory = get_record_directory()
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with write_atomically(directory / f"{record.compute_id()}.json", private=True) as staging_path:
            write_json(staging_path, record.model_dump(mode="json"))
    except (OSError, SurgeryError) as error:
        logging.getLogger(__name__).warning(
            "warning: the patch's local record cannot be written to %s (%s). Commands on this patch will "
            "need --model or --spec. Set SURGERY_STATE to a writable directory.",
            directory,
            getattr(error, "strerror", None) or error,
        )


def read_record(record_id: str) -> Record | None:
    """Return None if the record is absent or damaged."""
    try:
        content = read_json_object(get_record_directory() / f"{record_id}.json")
        return Record.model_validate(content) if compute_digest(content) == record_id else None
    except SurgeryError, ValidationError:
        return None
