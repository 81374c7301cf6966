"""Load and validate a spec."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from surgery.spec.messages import format_errors
from surgery.spec.origin import Origin
from surgery.spec.overrides import Change, apply_overrides, unpack_value
from surgery.spec.schema import Spec
from surgery.spec.yaml_file import parse_yaml, read_spec_text
from surgery.utils.errors import InputError


def load_spec(spec: Spec | str | Path, overrides: Sequence[str] = (), changes: Sequence[Change] = ()) -> Spec:
    """Return `spec`, a YAML path or a `Spec`, with `changes` and then `KEY=VALUE` `overrides` applied."""
    if isinstance(spec, Spec):
        content, source_locations, directory = unpack_value(spec), dict(spec._origin.source_locations), Path()
    else:
        path = _locate_spec_file(Path(spec).expanduser())
        content, source_locations = parse_yaml(read_spec_text(path), str(path))
        directory = path.parent
    if not isinstance(content, dict):
        raise InputError(f"{spec}: a spec is a mapping with the keys 'model' and 'edits'")
    origin = Origin(source_locations)
    apply_overrides(content, origin, changes, overrides)
    return validate_spec(content, origin, directory)


def validate_spec(content: object, origin: Origin | None = None, directory: Path = Path()) -> Spec:
    """Validate `content` as a spec whose relative paths start at `directory`."""
    origin = origin or Origin()
    try:
        spec = Spec.model_validate(content, context={"directory": directory})
    except ValidationError as error:
        raise InputError(format_errors(error, Spec, content, origin)) from None
    spec._origin = origin
    return spec


def _locate_spec_file(path: Path) -> Path:
    """`specs/NAME.yaml` falls back to the bundled copy: in a wheel's package, or at a checkout's root."""
    package = Path(__file__).parents[1]
    may_be_bundled = path.parts[:1] == ("specs",) and ".." not in path.parts
    candidates = [path, package / path, package.parent / path] if may_be_bundled else [path]
    return next((candidate for candidate in candidates if candidate.exists()), path)
