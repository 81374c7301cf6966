"""The prompts that calibrate fits and approximate folds, and the held-out prompts that verify folds."""

from collections.abc import Sequence
from functools import partial
from random import Random

from surgery.data.image_files import ImageFile
from surgery.data.questions import Question
from surgery.data.splits import Rows, get_questions
from surgery.datasets.builtin import locate_questions, locate_table
from surgery.datasets.probes import Probes, Triggers, build_probes, read_probes
from surgery.models.chat import Chat
from surgery.pipeline.planned_edit import PlannedEdit, fits_context
from surgery.pipeline.table_names import name_rows
from surgery.spec.schema import Spec

PROBE_ROWS = 24
PROBE_IMAGES = 6


def build_calibration_set(spec: Spec, chat: Chat, edits: Sequence[PlannedEdit]) -> Probes:
    """Combine a sample of the edits' prompts, `spec.calibration` and built-in prompts."""
    probes, rng = Probes([], []), Random(spec.seed)
    for split in dict.fromkeys(edit.split for edit in edits if edit.split):
        if not split.texts:
            probes += Probes(
                _sample_questions(split.train, 4 * PROBE_ROWS, rng),
                _sample_questions(split.held_out, PROBE_ROWS, rng),
            )
    if prefixes := [question for edit in edits for question in edit.build_prefix_questions(spec, chat)]:
        prefixes = rng.sample(prefixes, min(len(prefixes), 3 * PROBE_ROWS))
        probes += Probes([question for index, question in enumerate(prefixes) if index % 3], prefixes[::3])
    if spec.calibration:
        probes += read_probes(locate_questions(name_rows(spec.calibration, "calibration")))
    selectors = [selector for edit in edits for selector in edit.plan.selectors]
    if selectors or not probes.held_out:
        triggers = Triggers(
            subjects=list(dict.fromkeys(subject for selector in selectors for subject in selector.subjects)),
            entities=list(dict.fromkeys(entry for edit in edits for entry in edit.entity_selectors)),
            image_files=_select_built_in_images(probes) if chat.reads_images else [],
        )
        built_in = build_probes(triggers, spec.seed, spec.evaluate.split)
        probes += built_in.filter_prompts(partial(fits_context, spec, chat))
    return probes


def _select_built_in_images(probes: Probes) -> list[ImageFile]:
    """Return none if both parts of `probes` already have an image."""
    parts = probes.calibration, probes.held_out
    if all(any(question.image_files for question in part) for part in parts):
        return []
    paths = sorted((locate_table("privacy-pairs").parent / "images").glob("train-*"))
    return list(map(ImageFile.open, paths[:: len(paths) // PROBE_IMAGES]))


def _sample_questions(rows: Rows, row_count: int, rng: Random) -> list[Question]:
    sample = sorted(rng.sample(rows, min(row_count, len(rows))), key=lambda row: row.document)
    return [question for row in sample for question in get_questions(row)]
