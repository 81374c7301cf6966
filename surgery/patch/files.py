"""Reading and writing a patch directory: the manifest `patch.json` and the tensors `patch.safetensors`."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from surgery.models.source import read_json_object
from surgery.patch.contents import PatchContents
from surgery.patch.manifest import (
    FORMAT_VERSION,
    FingerprintEntry,
    Manifest,
    build_delta_entries,
    build_edit_entry,
)
from surgery.patch.records import Record, read_record, write_record
from surgery.patch.redaction import redact_source
from surgery.patch.tensor_keys import collect_tensors
from surgery.patch.tensor_reader import TensorReader
from surgery.utils.errors import InputError, prefix_error_location
from surgery.utils.storage import compute_file_digest, write_atomically, write_json

MANIFEST_FILE = "patch.json"
TENSORS_FILE = "patch.safetensors"


def write_patch(directory: Path, patch: PatchContents) -> None:
    """Write the redacted `patch` to `directory`, and its private values to a local record."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(f"{directory} already exists: choose a new directory")
    # The device, dtype and memory budget are specific to the machine that fitted the patch.
    source = patch.source.model_copy(update={"device": "auto", "dtype": "auto", "activation_memory": None})
    record = Record(
        source=source, selectors=[edit.selectors for edit in patch.edits], spec=patch.recorded_spec
    )
    entries = []
    for index, edit in enumerate(patch.edits):
        with prefix_error_location(f"edits.{index}"):
            entries.append(build_edit_entry(edit))
    redacted_record = Record(
        source=redact_source(source), selectors=[entry.selectors for entry in entries], spec=None
    )
    # Copies, because layers can share one vector and safetensors rejects shared storage.
    tensors = {key: tensor.detach().contiguous().clone() for key, tensor in collect_tensors(patch).items()}
    with write_atomically(directory) as staging_path:
        staging_path.mkdir()
        save_file(tensors, staging_path / TENSORS_FILE)
        manifest = Manifest(
            format_version=FORMAT_VERSION,
            verdict=patch.verdict,
            record_id=record.compute_id() if record != redacted_record else None,
            source=redacted_record.source,
            backend=patch.backend,
            edits=entries,
            approximate_deltas=build_delta_entries(patch.approximate_deltas),
            tensors_sha256=compute_file_digest(staging_path / TENSORS_FILE),
            fingerprint=FingerprintEntry(
                model_type=patch.fingerprint.model_type, shapes=list(patch.fingerprint.shapes.items())
            ),
        )
        write_json(staging_path / MANIFEST_FILE, manifest.model_dump(mode="json"))
    if manifest.record_id:
        write_record(record)


def read_patch(directory: Path) -> PatchContents:
    if not (directory / MANIFEST_FILE).is_file():
        raise InputError(f"{directory} is neither a patch nor an output directory: it has no {MANIFEST_FILE}")
    manifest, recorded_spec = _restore_private_values(_read_manifest(directory / MANIFEST_FILE))
    with prefix_error_location(directory / TENSORS_FILE):
        try:
            if compute_file_digest(directory / TENSORS_FILE) != manifest.tensors_sha256:
                raise InputError(f"damaged or replaced: its SHA-256 differs from the one in {MANIFEST_FILE}")
            tensors = load_file(directory / TENSORS_FILE)
        except (OSError, SafetensorError) as error:
            raise InputError(f"cannot be read: {error}") from None
        return TensorReader(manifest, tensors).read_contents(recorded_spec)


def _restore_private_values(manifest: Manifest) -> tuple[Manifest, dict[str, Any] | None]:
    """Return the unredacted manifest and the spec, if this machine has a record that matches `manifest`."""
    record = read_record(manifest.record_id) if manifest.record_id else None
    if record is None or not _matches_manifest(record, manifest):
        return manifest, None
    edits = [
        entry.model_copy(update={"selectors": selectors})
        for entry, selectors in zip(manifest.edits, record.selectors, strict=True)
    ]
    return manifest.model_copy(update={"source": record.source, "edits": edits}), record.spec


def _matches_manifest(record: Record, manifest: Manifest) -> bool:
    try:
        redacted_selectors = [[selector.redact() for selector in group] for group in record.selectors]
    except InputError:  # The installed `regex` cannot hash patterns. The stored hashes still match text.
        return False
    stored_selectors = [entry.selectors for entry in manifest.edits]
    return redact_source(record.source) == manifest.source and redacted_selectors == stored_selectors


def _read_manifest(path: Path) -> Manifest:
    content = read_json_object(path)
    if (version := content.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"{path} has format version {version}, and this release reads 1 to {FORMAT_VERSION}")
    try:
        return Manifest.model_validate(content, by_name=False)
    except ValidationError as error:
        detail = error.errors()[0]
        raise InputError(f"{path}: {'.'.join(map(str, detail['loc']))}: {detail['msg']}") from None
