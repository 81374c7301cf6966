"""The `export` command: write a patch in another runtime's format."""

import gc
from dataclasses import replace
from functools import partial
from pathlib import Path

from surgery.datasets.probes import Triggers, build_probes
from surgery.evaluation.evaluators import COMPARED_TOKENS, EffectEvaluator
from surgery.export.checkpoint_writer import write_checkpoint
from surgery.export.gguf_files import write_gguf
from surgery.export.peft_adapter import write_adapter
from surgery.pipeline.loading import load_base_runner, load_patch, reload_checkpoint, resolve_base_checkpoint
from surgery.pipeline.verdict_builder import find_verdict
from surgery.reporting.card import write_card
from surgery.spec.schema import MIN_EFFECT_KEPT
from surgery.utils.errors import InputError, SurgeryError
from surgery.utils.storage import write_atomically


def export_patch(
    target: Path, file_format: str, output_path: Path, model: str | None = None, allow_rejected: bool = False
) -> str:
    """Write the patch of `target` to `output_path`, and return the kind of artifact that was written."""
    target, output_path = target.expanduser(), output_path.expanduser()
    if output_path.exists():
        raise InputError(f"{output_path} already exists: choose a new name")
    patch = load_patch(target, model)
    patch = replace(patch, verdict=find_verdict(patch, target))
    if patch.verdict and not allow_rejected:
        patch.verdict.raise_if_rejected("To export it regardless, pass --allow-rejected")
    base = resolve_base_checkpoint(patch, model)
    runner = load_base_runner(patch, base)
    with write_atomically(output_path) as temporary_path:
        if file_format == "gguf":
            return f"GGUF {write_gguf(patch, runner.model, temporary_path)}"
        if file_format == "peft":
            write_adapter(patch, runner.model, temporary_path)
            write_card(temporary_path, patch)
            return "LoRA adapter"
        write_checkpoint(base, patch.get_folded_deltas(runner.model), temporary_path, patch.instruction)
        write_card(temporary_path, patch)
        probes = (
            build_probes(Triggers(), 0)
            .filter_prompts(partial(runner.chat.fits_context, reply_tokens=COMPARED_TOKENS))
            .held_out
        )
        # An approximate fold is stored only after it has passed this check, on better prompts than these.
        effect = None if patch.approximate_deltas else EffectEvaluator(runner, patch.edits, probes)
        del runner
        gc.collect()
        folded_runner = reload_checkpoint(temporary_path, base.source)
        if effect and not (fraction := effect.measure_fold(folded_runner)[0]["value"]) >= MIN_EFFECT_KEPT:
            raise SurgeryError(
                f"the checkpoint keeps {fraction:.3f} of the effect, below {MIN_EFFECT_KEPT}: "
                "the change is too small for the weights' stored dtype"
            )
    return "checkpoint"
