"""Compare packed generation with a loop of `generate` calls, on the built-in validation pairs.

python -m benchmarks.evaluation [--dtype float32] [--set KEY=VALUE]...
"""

import os
import tempfile
from typing import Annotated

import torch
import typer

from surgery.backends import create_backend
from surgery.engine.decoding import generate
from surgery.engine.loading import load_checkpoint_runner
from surgery.pipeline.preflight import build_plan
from surgery.spec.loading import load_spec
from surgery.utils.timing import measure_seconds
from tests.training.reference import PlainPrn

BASELINE_NAMES = {False: "a loop of generate", True: "the loop with vision features cached"}


def main(
    overrides: Annotated[list[str] | None, typer.Option("--set")] = None,
    dtype: str = "auto",
    image_count: Annotated[int, typer.Option("--images")] = 2,
    max_new_tokens: Annotated[int, typer.Option("--tokens")] = 32,
):
    # cuDNN builds an execution plan for each new sequence length, which would penalize the baselines.
    torch.backends.cuda.enable_cudnn_sdp(False)
    overrides = [*(overrides or ()), "evaluate.split=validation", f"model.dtype={dtype}"]
    plan = build_plan(load_spec("specs/prn_smolvlm.yaml", overrides))
    pairs = plan.splits[0].held_out
    image_files = list(dict.fromkeys(pair.image_file for pair in pairs))[:image_count]
    requests = [(text, pair) for pair in pairs if pair.image_file in image_files for text in pair.prompts]
    packed_replies, baseline_replies = [], {is_cached: [] for is_cached in BASELINE_NAMES}
    with tempfile.TemporaryDirectory() as os.environ["SURGERY_CACHE"]:
        runner = load_checkpoint_runner(plan.base, create_backend("torch"))
        generate(runner, [runner.encode_text("Warm up.")], 2)
        references = {
            is_cached: PlainPrn(runner.model, plan.base.processor, [], None, is_cached)
            for is_cached in BASELINE_NAMES
        }

        def generate_sequentially(is_cached, request_slice):
            reference = references[is_cached]
            for text, pair in requests[request_slice]:
                question = reference.encode_question(text, pair.subject, pair.image_file.path)
                input_ids = question.ids[None]
                output_ids = runner.model.generate(
                    input_ids=input_ids,
                    **reference.get_image_inputs([question], input_ids),
                    max_new_tokens=max_new_tokens,
                    do_sample=False,
                )
                baseline_replies[is_cached].append(tuple(output_ids[0, len(question.ids) :].tolist()))

        def generate_packed():
            prompts = [runner.encode_question(pair.build_question(text)) for text, pair in requests]
            packed_replies.extend(generate(runner, prompts, max_new_tokens))

        # Half of each baseline runs before the packed run and half after, to cancel drift in machine load.
        midpoint = len(requests) // 2
        baseline_seconds = {
            is_cached: measure_seconds(generate_sequentially, is_cached, slice(midpoint))
            for is_cached in references
        }
        packed_seconds = measure_seconds(generate_packed)
        for is_cached in references:
            baseline_seconds[is_cached] += measure_seconds(
                generate_sequentially, is_cached, slice(midpoint, None)
            )
    print(
        f"{len(requests)} questions on {image_count} images in {plan.base.dtype}: "
        f"{packed_seconds:.1f} s, from an empty cache"
    )
    for is_cached, name in BASELINE_NAMES.items():
        reply_pairs = zip(packed_replies, baseline_replies[is_cached], strict=True)
        match_count = sum(packed == baseline for packed, baseline in reply_pairs)
        ratio = baseline_seconds[is_cached] / packed_seconds
        print(f"{name}: {ratio:.1f}x as long; {match_count} replies are identical")


if __name__ == "__main__":
    typer.run(main)
