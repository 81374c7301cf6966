"""The `compare` command: run several specs, seeds or values of a field."""

from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from surgery.commands.compare_summary import RunGroup, plot_comparison, write_comparison_csv
from surgery.models.source import read_json_object
from surgery.patch.redaction import redact_section
from surgery.pipeline.apply import apply
from surgery.pipeline.preflight import build_plan
from surgery.pipeline.result_files import remove_checkpoint
from surgery.spec.loading import load_spec
from surgery.spec.overrides import Change, parse_vary_option
from surgery.spec.schema import Spec
from surgery.utils.errors import CheckFailed, InputError, prefix_error_location
from surgery.utils.fields import REDACTED
from surgery.utils.progress import console
from surgery.utils.storage import compute_digest

_MARKER_FILE = ".surgery-compare"


def compare_specs(
    sources: Sequence[str | Path],
    output_directory: str | Path = "comparison",
    *,
    vary: Sequence[str] = (),
    seeds: Sequence[int] = (),
    overrides: Sequence[str] = (),
) -> list[RunGroup]:
    """Each source is a spec or a finished result. Runs already in `output_directory` are not repeated."""
    directory = Path(output_directory).expanduser()
    is_unused = not directory.exists() or (directory.is_dir() and not any(directory.iterdir()))
    if not is_unused and not (directory / _MARKER_FILE).exists():
        raise InputError(
            f"{directory} already exists, and is not an earlier comparison: choose a new directory"
        )
    groups: list[RunGroup] = []
    spec_groups: list[tuple[str, list[Spec]]] = []
    # Sources are named by position, because a file name can be private.
    for number, source in enumerate(sources, 1):
        if (path := Path(source).expanduser()).is_dir():
            groups.append(RunGroup(f"result {number}", [_read_report(path)]))
        else:
            spec_groups += _expand_spec(path, vary, seeds, overrides, f"spec {number}", len(sources) > 1)
    # Computing a key validates its spec, so bad input fails before the first run.
    pending = [(name, [(spec, _compute_run_key(spec)) for spec in specs]) for name, specs in spec_groups]
    directory.mkdir(parents=True, exist_ok=True)
    (directory / _MARKER_FILE).touch()
    for name, runs in pending:
        groups.append(RunGroup(name, [_run_spec(name, spec, directory / key) for spec, key in runs]))
    groups = _select_baselines(groups) + groups
    write_comparison_csv(groups, directory / "comparison.csv")
    plot_comparison(groups, directory / "comparison.png")
    return groups


def _select_baselines(groups: Sequence[RunGroup]) -> list[RunGroup]:
    """Return one group for each distinct set of unedited metrics."""
    baselines: dict[str, RunGroup] = {}
    for group in groups:
        key = compute_digest(group.reports[0]["metrics"]["before"])
        baselines.setdefault(key, RunGroup(f"unedited, for {group.name}", group.reports, "before"))
    return (
        [*baselines.values()] if len(baselines) > 1 else [RunGroup("unedited", groups[0].reports, "before")]
    )


def _expand_spec(
    path: Path,
    vary: Sequence[str],
    seeds: Sequence[int],
    overrides: Sequence[str],
    label: str,
    show_label: bool,
) -> Iterator[tuple[str, list[Spec]]]:
    """Yield a name and one spec per seed, for each combination of a variant and `vary` values."""
    variants = load_spec(path, overrides).variants or {"": {}}
    options = [list(enumerate(parse_vary_option(option), 1)) for option in vary]
    seed_changes: list[list[Change]] = [[("seed", seed)] for seed in seeds] if seeds else [[]]
    for (variant_name, variant), choices in product(variants.items(), product(*options)):
        changes = [*variant.items(), *(change for _, (_, change) in choices)]
        specs = [load_spec(path, overrides, [*changes, *seed_change]) for seed_change in seed_changes]
        values = [_label_value(specs[0], name, change[0], number) for number, (name, change) in choices]
        yield ", ".join(filter(None, [label if show_label else "", variant_name, *values])) or label, specs


def _label_value(spec: Spec, name: str, key: str, number: int) -> str:
    """Return `name`, or the value's `number` in its `--vary` list if the field `key` has a private value."""
    content: Any = redact_section(spec)
    for part in key.split("."):
        if isinstance(content, list):
            content = content[int(part)] if part.isdecimal() and int(part) < len(content) else content
        elif isinstance(content, dict):
            content = content.get(part, content)
    return f"{name.partition('=')[0]} #{number}" if REDACTED in str(content) else name


def _compute_run_key(spec: Spec) -> str:
    plan = build_plan(spec)
    with prefix_error_location(spec.locate_field("model")):
        plan.base.source.fetch_weights(plan.base.directory)
    return compute_digest(spec.model_dump(exclude={"variants"}), plan.base.identity, plan.content_digest)[:12]


def _run_spec(name: str, spec: Spec, directory: Path) -> dict[str, Any]:
    if not directory.exists():
        console.print(f"{name}, seed {spec.seed}")
        try:
            apply(spec, directory)
        except CheckFailed as failure:
            console.print(*failure.result.report["failed_checks"], sep="\n")
    # `surgery export` can write it again, and a study's checkpoints would fill a disk.
    remove_checkpoint(directory)
    return _read_report(directory) | {"directory": str(directory)}


def _read_report(directory: Path) -> dict[str, Any]:
    report = read_json_object(directory / "report.json")
    if not {"metrics", "spec", "seconds", "passed"} <= report.keys():
        raise InputError(f"{directory} is not an output directory")
    return report
