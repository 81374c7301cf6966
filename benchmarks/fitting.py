"""Compare a spec's fit with a plain transformers loop that takes the same steps on the same examples.

    python -m benchmarks.fitting [SPEC] [--set KEY=VALUE]... [--edit N] [--rows N] [--samples N]
        [--micro-batch-size N]

The complete fit runs from an empty image cache, and the examples of each step are recorded. The baseline is
too slow to run completely, so a sample of the steps is timed and extrapolated by example count. A baseline
step is one padded batch through `model(**inputs)` with Adam, split into micro-batches if memory requires it.
The baseline's time excludes preprocessing, reply generation and weight selection, and includes the teacher's
logits once per example, as if all could be cached. On a GPU, the second run of each step is timed.
For a fit without images, a second ratio also excludes generation and selection from the fit's time.
"""

import os
import tempfile
from dataclasses import replace
from itertools import batched
from random import Random
from statistics import fmean
from typing import Annotated, NamedTuple
from unittest.mock import patch

import peft
import torch
import typer
from torch.nn.functional import cross_entropy, kl_div
from torch.nn.utils.rnn import pad_sequence
from torch.optim.optimizer import register_optimizer_step_post_hook
from transformers.modeling_outputs import BaseModelOutputWithPooling

from surgery.backends import create_backend
from surgery.data.images import read_image
from surgery.engine import decoding
from surgery.engine.cached_forward import CachedForward
from surgery.engine.loading import load_checkpoint_runner
from surgery.engine.runner import ModelRunner
from surgery.methods.base import FitInputs, FitResult
from surgery.methods.registry import fit_edit
from surgery.methods.selective import selection
from surgery.models.checkpoint import Checkpoint
from surgery.pipeline.preflight import build_plan
from surgery.pipeline.teach import resolve_taught_model
from surgery.sites.site import Site
from surgery.spec.loading import load_spec
from surgery.training.loss_terms import TrainingExample
from surgery.utils.timing import measure_seconds


class FitProfile(NamedTuple):
    result: FitResult
    total_seconds: float
    excluded_seconds: float
    """The time spent on generation and weight selection, which the baseline omits."""
    steps: list[list[TrainingExample]]


def profile_fit(config, runner: ModelRunner, fit_inputs: FitInputs) -> FitProfile:
    steps, results, excluded_durations = [[]], [], []
    original_forward = CachedForward.compute_outputs

    def record_examples(cached_forward: CachedForward, *args, **kwargs):
        if torch.is_grad_enabled():
            steps[-1].extend(cached_forward.pack.examples)
        return original_forward(cached_forward, *args, **kwargs)

    def patch_with_timer(module, function):
        def call_timed(*args, **kwargs):
            outputs = []
            excluded_durations.append(measure_seconds(lambda: outputs.append(function(*args, **kwargs))))
            return outputs[0]

        return patch.object(module, function.__name__, call_timed)

    with (
        patch.object(CachedForward, original_forward.__name__, record_examples),
        patch_with_timer(decoding, decoding._decode_pack),
        patch_with_timer(selection, selection.select_top_k),
        register_optimizer_step_post_hook(lambda *_: steps.append([])),
    ):
        total_seconds = measure_seconds(lambda: results.append(fit_edit(config, runner, fit_inputs)))
    return FitProfile(results[0], total_seconds, sum(excluded_durations), list(filter(None, steps[:-1])))


def create_baseline_parameters(runner: ModelRunner, result: FitResult):
    """Return the edit's weights, or else a new scalar that a hook adds at each of its sites."""
    model, sites = runner.model, [intervention.site for intervention in result.edit.interventions]
    if result.edit.method in ("memit", "alphaedit"):  # Their steps optimize target states, not weights.
        sites = [Site(result.details["layers"][-1], "block")]
    if not sites:
        return [model.get_parameter(delta.weight).requires_grad_() for delta in result.edit.deltas]
    offsets = [torch.zeros((), device=model.device, requires_grad=True) for _ in sites]
    for site, offset in zip(sites, offsets, strict=True):
        model.get_submodule(runner.family.get_site_path(site)).register_forward_hook(
            lambda _, __, output, offset=offset: output + offset.to(output)
        )
    return offsets


def collate_examples(runner: ModelRunner, examples: tuple[TrainingExample, ...], cache_features):
    device = runner.model.device
    rows = [torch.tensor(example.prompt.ids + example.answer[:-1], device=device) for example in examples]
    inputs = {
        "input_ids": pad_sequence(rows, batch_first=True),
        "attention_mask": pad_sequence(list(map(torch.ones_like, rows)), batch_first=True),
    }
    image_files = [image_file for example in examples for image_file in example.prompt.image_files]
    if not image_files:
        return inputs
    if cache_features:
        features = [runner.vision.get_features(image_file).to(device) for image_file in image_files]
        return inputs | {"mm_encoder_outputs": {"image": BaseModelOutputWithPooling(pooler_output=features)}}
    images = [[read_image(image_file.path)] for image_file in image_files]
    pixels = runner.chat.processor.image_processor(images, return_tensors="pt").to(device, runner.model.dtype)
    return inputs | {name: tensor for name, tensor in pixels.items() if name.startswith("pixel")}


def time_baseline_step(
    runner: ModelRunner, model, parameters, cache_features, examples: list[TrainingExample], micro_batch_size
):
    """Return the seconds of the teacher's forward passes, and those of the training step."""
    teacher_log_probs = {}
    optimizer = torch.optim.Adam(parameters, lr=0, fused=model.device.type == "cuda")

    def build_batches(examples):
        batches = batched(examples, micro_batch_size, strict=False)
        return [(batch, collate_examples(runner, batch, cache_features)) for batch in batches]

    def compute_log_probs(batch, inputs):
        all_logits = model(**inputs, use_cache=False).logits.unbind()
        return [
            logits[len(example.prompt.ids) - 1 :][: len(example.answer) or 1].float().log_softmax(-1)
            for example, logits in zip(batch, all_logits, strict=True)
        ]

    def compute_loss(example, log_probs):
        if example in teacher_log_probs:
            return kl_div(log_probs, teacher_log_probs[example], log_target=True, reduction="batchmean")
        # An example without a response has a first-token loss, whose cost does not depend on the target.
        return cross_entropy(log_probs, torch.tensor(example.answer or (0,), device=log_probs.device))

    @torch.no_grad()
    def run_teacher(batches):
        for batch, inputs in batches:
            teacher_log_probs.update(zip(batch, compute_log_probs(batch, inputs), strict=True))

    def run_step(batches):
        for batch, inputs in batches:
            sum(map(compute_loss, batch, compute_log_probs(batch, inputs), strict=True)).backward()
        optimizer.step()
        optimizer.zero_grad()

    teacher_batches = build_batches([example for example in examples if example.needs_teacher])
    training_batches = build_batches(examples)
    if model.device.type != "cpu":
        run_teacher(teacher_batches)
        run_step(training_batches)
    return measure_seconds(run_teacher, teacher_batches), measure_seconds(run_step, training_batches)


def build_baselines(base: Checkpoint, runner: ModelRunner, result: FitResult):
    """Map each baseline's name to (model, trainable parameters, whether vision features are cached)."""
    parameters = create_baseline_parameters(runner, result)
    baselines = {"plain loop": (runner.model, parameters, False)}
    cached_suffix = ", vision features cached beforehand" if runner.vision.images_encoded else ""
    if cached_suffix:
        baselines[f"plain loop{cached_suffix}"] = runner.model, parameters, True
    if parameters[0].ndim:
        config = peft.LoraConfig(r=16, target_modules=[delta.module for delta in result.edit.deltas])
        lora_model = peft.get_peft_model(base.load_model(), config)
        lora_parameters = [parameter for parameter in lora_model.parameters() if parameter.requires_grad]
        baselines[f"peft LoRA loop{cached_suffix}"] = lora_model, lora_parameters, True
    return baselines


def main(
    spec_path: Annotated[str, typer.Argument(metavar="SPEC")] = "specs/prn_smolvlm.yaml",
    overrides: Annotated[list[str] | None, typer.Option("--set")] = None,
    edit_index: Annotated[int, typer.Option("--edit")] = -1,
    row_count: Annotated[int | None, typer.Option("--rows")] = None,
    sample_count: Annotated[int, typer.Option("--samples")] = 3,
    micro_batch_size: int = 1000,
):
    # cuDNN builds an execution plan for each new shape, which would penalize every sampled step.
    torch.backends.cuda.enable_cudnn_sdp(False)
    spec = load_spec(spec_path, overrides or ())
    plan = build_plan(spec).replace_base(Checkpoint(resolve_taught_model(spec.model)))
    split = plan.splits[edit_index]
    fit_inputs = FitInputs(replace(split, train=split.train[:row_count]), plan.probes.calibration, spec.seed)
    with tempfile.TemporaryDirectory() as os.environ["SURGERY_CACHE"]:
        runner = load_checkpoint_runner(plan.base, create_backend("torch"))
        result, fit_seconds, excluded_seconds, steps = profile_fit(spec.edits[edit_index], runner, fit_inputs)
        print(f"{plan.base.device}, {plan.base.dtype}, {len(steps)} steps, {fit_seconds:.1f} s", flush=True)
        example_count, distinct_example_count = sum(map(len, steps)), sum(map(len, set(map(tuple, steps))))
        baselines = build_baselines(plan.base, runner, result)
        sampled_steps = Random(0).sample(steps, min(sample_count, len(steps)))
        ratios_by_baseline = {name: [] for name in baselines}
        for examples in sampled_steps:
            for name, (model, parameters, cache_features) in baselines.items():
                teacher_seconds, step_seconds = time_baseline_step(
                    runner, model, parameters, cache_features, examples, micro_batch_size
                )
                seconds = (teacher_seconds * distinct_example_count + step_seconds * example_count) / len(
                    examples
                )
                ratios_by_baseline[name].append(seconds / fit_seconds)
    for name, ratios in ratios_by_baseline.items():
        ratio = fmean(ratios, weights=list(map(len, sampled_steps)))
        print(f"{name}: {ratio:.1f}x as long (samples give {min(ratios):.1f} to {max(ratios):.1f})")
        if not runner.vision.images_encoded:
            training_ratio = ratio * fit_seconds / (fit_seconds - excluded_seconds)
            print(f"  {training_ratio:.1f}x without generation and selection")


if __name__ == "__main__":
    typer.run(main)
