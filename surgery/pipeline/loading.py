"""Loading runners for a patch's base model and for a folded checkpoint."""

from collections.abc import Sequence
from pathlib import Path

from surgery.backends import create_backend
from surgery.data.image_files import ImageFile
from surgery.engine.loading import load_checkpoint_runner
from surgery.engine.runner import ModelRunner
from surgery.models.checkpoint import Checkpoint
from surgery.models.source import ModelSource
from surgery.patch.patch import Patch
from surgery.pipeline.teach import resolve_taught_model
from surgery.spec.loading import load_spec
from surgery.spec.schema import Spec
from surgery.utils import distributed
from surgery.utils.errors import InputError, SurgeryError, prefix_error_location
from surgery.utils.fields import REDACTED, is_local_path
from surgery.utils.progress import track_progress


def load_patch(target: Path, model: str | None, spec: Spec | None = None) -> Patch:
    """Load a patch. Its local taggers come from `spec`, or from `model` if that is a spec file."""
    patch, spec = Patch.load(target), _load_model_spec(model) or spec
    for index, (edit, config) in enumerate(zip(patch.edits, spec.edits if spec else (), strict=False)):
        old_taggers = [selector.tagger for selector in edit.selectors if selector.tagger]
        new_tagger = config.target_entities.tagger if config.target_entities else None
        if new_tagger and is_local_path(new_tagger) and any(map(_is_missing, old_taggers)):
            patch = patch.with_tagger(index, new_tagger)
    return patch


def resolve_base_checkpoint(patch: Patch, model: str | None, spec: Spec | None = None) -> Checkpoint:
    """Return the patch's base model.

    `model` overrides its location with a Hub id, a directory or a spec file. If the patch's own location is
    redacted or no longer exists, that in `spec` is used.
    """
    source = patch.source
    if model_spec := _load_model_spec(model):
        source = _relocate_source(source, model_spec.model)
    elif model:
        source = source.with_location(model)
    elif spec and any(map(_is_missing, _list_locations(source))):
        source = _relocate_source(source, spec.model)
    elif patch.recorded_spec and _is_missing(source.id):  # `cache --clear` deletes the model of `taught`.
        source = _relocate_source(source, ModelSource.model_validate(patch.recorded_spec["model"]))
    if REDACTED in _list_locations(source):
        expected = "a spec file that names it and its parts" if source.parts else "its directory"
        raise InputError(
            "the patch was fitted on local model files, and this machine has no record of their paths: "
            f"pass --model with {expected}"
        )
    return Checkpoint(source)


def _load_model_spec(model: str | None) -> Spec | None:
    is_spec = model and Path(model).suffix.lower() in (".yaml", ".yml", ".json")
    return load_spec(model) if model and is_spec and not Path(model).expanduser().is_dir() else None


def _list_locations(source: ModelSource) -> list[str]:
    return [source.id, *([source.parts.vision, source.parts.projection] if source.parts else [])]


def _is_missing(location: str) -> bool:
    return location == REDACTED or (is_local_path(location) and not Path(location).exists())


def _relocate_source(source: ModelSource, other: ModelSource) -> ModelSource:
    """Return the settings of `source` with the locations of `other`."""
    other, parts = resolve_taught_model(other), source.parts
    if parts and other.parts:
        parts = parts.model_copy(update=other.parts.model_dump(include={"vision", "projection"}))
    return source.model_copy(update={"id": other.id, "revision": other.revision, "parts": parts})


def load_base_runner(patch: Patch, base: Checkpoint) -> ModelRunner:
    runner = load_checkpoint_runner(base, create_backend(patch.backend))
    with prefix_error_location(f"{base.source.id} is not the patch's base"):
        patch.check(runner.model)
    return runner


def reload_checkpoint(directory: Path, base_source: ModelSource) -> ModelRunner:
    """Load `directory` with stock transformers. The spec's processor settings must be in its files."""
    try:
        source = base_source.with_location(str(directory.absolute())).model_copy(
            update={"image_processor": {}}
        )
        return load_checkpoint_runner(Checkpoint(source), create_backend("torch"))
    except InputError as error:
        raise SurgeryError(f"the edited checkpoint does not load: {error}") from error


def encode_images(runner: ModelRunner, image_files: Sequence[ImageFile]) -> None:
    """Encode `image_files` into the cache, then release the encoder's memory."""
    for image_file in track_progress(
        distributed.shard_by_rank(image_files), "Reading images" if image_files else None
    ):
        runner.vision.get_tokens(image_file)
    distributed.barrier()
    for image_file in image_files:  # Ranks on other machines may not share the cache.
        runner.vision.get_tokens(image_file)
    runner.vision.encoder.release()
