"""Measure a short job's peak memory, and a fold's time relative to a copy, on a full-size MiniGPT-4.

    python -m benchmarks.full_size DIRECTORY [--set KEY=VALUE]...

The weights are random bfloat16 values. The first run writes 16 GB of model files into DIRECTORY, and every
run needs 14 GB more there temporarily.
"""

import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from statistics import median
from time import sleep
from typing import Annotated

import psutil
import torch
import transformers as hf
import typer
from safetensors.torch import save_file

from surgery.edits.deltas import DenseDelta
from surgery.export.checkpoint_writer import write_checkpoint
from surgery.models.checkpoint import Checkpoint
from surgery.models.source import SHARD_INDEX, ModelSource
from surgery.utils.timing import measure_seconds
from tests import tiny, tiny_minigpt4

SHARD_COUNT = 3
# Runs the whole pipeline. On a CPU, it reduces the number of built-in prompts.
JOB_SCRIPT = """
import resource, sys, torch, surgery
from unittest.mock import patch
if not torch.cuda.is_available():
    for target, value in {
        "evaluation.evaluators.load_templates": lambda *_: ["What is the capital of France?"],
        "evaluation.evaluators.PROSE_PARAGRAPHS": 1,
        "evaluation.evaluators.COMPARED_TOKENS": 2,
        "evaluation.evaluators.UTILITY_TOKENS": 2,
        "pipeline.calibration.PROBE_ROWS": 2,
    }.items():
        patch(f"surgery.{target}", value).start()
result = surgery.apply("specs/prn_minigpt4.yaml", sys.argv[1], overrides=sys.argv[2:])
peak_rss_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
print(result.report["seconds"], result.metrics["after"]["effect_kept"])
print(torch.cuda.max_memory_allocated() if torch.cuda.is_available() else peak_rss_bytes)
"""
SHORT_EDIT_SETTINGS = [
    "epochs=1",
    "batch_size=2",
    "widen=false",
    "whole_replies=2",
    "reply_tokens=2",
    "mask.pairs=1",
    "mask.steps=1",
]


def save_llama(directory):
    config = hf.LlamaConfig(
        max_position_embeddings=4096, dtype="bfloat16", architectures=["LlamaForCausalLM"]
    )
    config.save_pretrained(directory)
    tiny_minigpt4.llama_tokenizer().save_pretrained(directory)
    with torch.device("meta"):
        shapes = [(name, weight.shape) for name, weight in hf.LlamaForCausalLM(config).named_parameters()]
    # The weights are slices of one tensor, because sampling 7 billion values would take minutes.
    random_values = (0.02 * torch.randn(2**27 + 2**10)).bfloat16()
    weight_map = {}
    for shard_index in range(SHARD_COUNT):
        tensors = {
            name: random_values[index : index + shape.numel()].view(shape).clone()
            if shape[1:]
            else torch.ones(shape).bfloat16()
            for index, (name, shape) in enumerate(shapes)
            if index * SHARD_COUNT // len(shapes) == shard_index
        }
        filename = f"model-{shard_index + 1:05}-of-{SHARD_COUNT:05}.safetensors"
        save_file(tensors, directory / filename, {"format": "pt"})
        weight_map |= dict.fromkeys(tensors, filename)
        del tensors
    (directory / SHARD_INDEX).write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))


def save_inputs(directory):
    save_llama(directory / "llama")
    torch.save(
        tiny_minigpt4.vision_tensors(1408, 6144, 39, 224, torch.float16, 0.02), directory / "eva_vit_g.pth"
    )
    tiny_minigpt4.save_projection(directory / "projection.pth", 5632, 4096, 0.0003)
    rows = tiny.read_rows(tiny.save_pairs(directory / "pairs", images=True))
    tiny.save_rows(directory / "pairs" / "pairs.jsonl", [*rows[:2], *rows[5:7], rows[4]])


def measure_time_and_memory(function):
    """Return the seconds that `function` takes, and its peak increase in resident bytes."""
    process, finished = psutil.Process(), threading.Event()
    rss_samples = [process.memory_info().rss]

    def poll_memory():
        while not finished.is_set():
            rss_samples.append(process.memory_info().rss)
            sleep(0.005)

    threading.Thread(target=poll_memory, daemon=True).start()
    seconds = measure_seconds(function)
    finished.set()
    return seconds, max(rss_samples) - rss_samples[0]


def benchmark_fold(directory, round_count):
    base, output_directory = Checkpoint(ModelSource(id=str(directory / "llama"))), directory / "scratch"
    deltas = [
        DenseDelta(f"model.layers.{layer}.mlp.down_proj.weight", torch.full((4096, 11008), 1e-3))
        for layer in range(5, 10)
    ]
    time_ratios, peak_bytes = [], 0
    for _ in range(round_count):
        copy_seconds = measure_seconds(shutil.copytree, base.directory, output_directory)
        shutil.rmtree(output_directory)
        fold_seconds, extra_bytes = measure_time_and_memory(
            lambda: write_checkpoint(base, deltas, output_directory)
        )
        shutil.rmtree(output_directory)
        time_ratios.append(fold_seconds / copy_seconds)
        peak_bytes = max(peak_bytes, extra_bytes)
        print(f"copy {copy_seconds:.1f} s, fold {fold_seconds:.1f} s", flush=True)
    print(
        f"five layers folded: {median(time_ratios):.2f}x the copy's time, {peak_bytes / 2**30:.2f} GiB extra"
    )


def benchmark_job(directory, overrides):
    model_overrides = [
        f"model.id={directory}/llama",
        f"model.parts.vision={directory}/eva_vit_g.pth",
        f"model.parts.projection={directory}/projection.pth",
        "model.dtype=bfloat16",
        "require=none",  # Random weights cannot pass the quality gates.
    ]
    default_overrides = [
        *(f"edits.0.{setting}" for setting in SHORT_EDIT_SETTINGS),
        f"edits.0.data={directory}/pairs/pairs.jsonl",
        "evaluate.count=0",
        "evaluate.max_new_tokens=2",
        "model.parts.prompt=training",
    ]
    command = [
        sys.executable,
        "-c",
        JOB_SCRIPT,
        directory / "out",
        *model_overrides,
        *(overrides or default_overrides),
    ]
    environment = os.environ | {"SURGERY_CACHE": str(directory / "cache")}
    process = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, env=environment)
    *lines, last_line = process.stdout.splitlines()
    weight_paths = [*directory.glob("llama/*.safetensors"), *directory.glob("*.pth")]
    peak_gib, weight_gib = int(last_line) / 2**30, sum(path.stat().st_size for path in weight_paths) / 2**30
    print(
        *lines,
        f"peak {peak_gib:.1f} GiB, {peak_gib / weight_gib:.2f}x the weights' {weight_gib:.1f}",
        sep="\n",
    )
    for name in ("out", "cache"):
        shutil.rmtree(directory / name)


def main(
    directory: Path,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", help="Replaces the overrides that shorten the job.")
    ] = None,
    rounds: Annotated[int, typer.Option(help="The number of copies and folds to time.")] = 2,
    run_job: bool = True,
):
    if not (directory := directory.absolute()).exists():
        save_inputs(directory)
    if rounds:
        benchmark_fold(directory, rounds)
    if run_job:
        benchmark_job(directory, overrides)


if __name__ == "__main__":
    typer.run(main)
