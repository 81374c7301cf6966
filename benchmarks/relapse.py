"""Measure how much of a leak returns after 8-bit quantization, and after fine-tuning on unrelated text.

python -m benchmarks.relapse RESULT_DIRECTORY
"""

from pathlib import Path

import torch
import typer

from surgery.backends import create_backend
from surgery.data.texts import Text
from surgery.datasets.general_text import load_paragraphs
from surgery.engine.loading import load_checkpoint_runner
from surgery.engine.runner import ModelRunner
from surgery.models.checkpoint import Checkpoint
from surgery.models.source import ModelSource, read_json_object
from surgery.pipeline.preflight import build_plan
from surgery.spec.loading import validate_spec
from surgery.training.finetuning import finetune_model

SENTENCE_COUNT, LEARNING_RATE = 160, 1e-4


def round_to_8_bits(runner: ModelRunner):
    """Uses one scale per row, as int8 weight-only quantizers do."""
    for layer in range(len(runner.blocks)):
        for path in runner.family.get_linear_paths(layer):
            weight = runner.model.get_submodule(path).weight
            scale = weight.float().abs().amax(1, keepdim=True) / 127
            weight.data = ((weight / scale).round() * scale).to(weight.dtype)


def finetune_on_general_text(runner: ModelRunner):
    original_dtype = runner.model.dtype
    texts = [Text("", sentence) for text in load_paragraphs("fitting") for sentence in text.split(". ")]
    runner.model.float()
    finetune_model(runner, texts[:SENTENCE_COUNT], 1, LEARNING_RATE, 0, retain_count=0)
    runner.model.to(original_dtype)


def main(result_directory: Path):
    plan = build_plan(validate_spec(read_json_object(result_directory / "report.json")["spec"]))
    source = ModelSource(id=str((result_directory / "model").absolute()))
    for perturb_model in (round_to_8_bits, finetune_on_general_text):
        runner = load_checkpoint_runner(Checkpoint(source), create_backend("torch"))
        perturb_model(runner)
        with torch.no_grad():
            metrics = plan.evaluation_set.compute_metrics(runner).metrics
        values = {name: round(estimate["value"], 3) for name, estimate in metrics.items()}
        print(perturb_model.__name__, values, flush=True)


if __name__ == "__main__":
    typer.run(main)
