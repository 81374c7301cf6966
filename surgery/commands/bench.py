"""The `bench` command: time inference on the unedited, hooked and folded models in one interleaved run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from surgery.datasets.general_text import load_paragraphs
from surgery.datasets.probes import Triggers, build_probes
from surgery.export.checkpoint_writer import write_checkpoint
from surgery.folding.exact import FoldPlanner
from surgery.models.checkpoint import Checkpoint
from surgery.patch.patch import Patch
from surgery.pipeline.loading import reload_checkpoint, resolve_base_checkpoint
from surgery.utils.errors import InputError
from surgery.utils.progress import track_progress
from surgery.utils.storage import get_cache_directory
from surgery.utils.timing import compare_paired_timings, measure_peak_bytes, measure_seconds

UNEDITED, UNEDITED_REPEAT = "unedited", "unedited again"
TORCH_HOOKS, NNSIGHT, FOLDED = "torch hooks", "nnsight", "folded"
Forward = Callable[..., Tensor]


@dataclass(frozen=True)
class _Variant:
    model: Any
    activate: Callable[[], AbstractContextManager[Forward]]
    """Returns a context that yields the forward function. Entering it is not timed."""


def benchmark_patch(
    target: str | Path,
    batch_sizes: Sequence[int] = (1, 8),
    prompt_lengths: Sequence[int] = (32, 256),
    token_count: int = 12,
    round_count: int = 6,
    model: str | None = None,
) -> dict[str, Any]:
    """Return the result of `bench --json`: one row per variant, batch size and prompt length."""
    target = Path(target).expanduser()
    patch = Patch.load(target)
    base = resolve_base_checkpoint(patch, model)
    if min(*batch_sizes, *prompt_lengths, token_count) < 1 or round_count < 2:
        raise InputError("batch sizes, lengths and tokens must be at least 1, and rounds at least 2")
    base.chat.check_length(max(prompt_lengths) + token_count)
    rows: list[dict[str, Any]] = []
    with ExitStack() as stack:
        variants = _load_variants(patch, base, target, stack)
        for batch_size, prompt_length in track_progress(list(product(batch_sizes, prompt_lengths)), "Timing"):
            input_ids = _build_input_ids(patch, base, batch_size, prompt_length)
            rows += _measure_variants(variants, input_ids, token_count, round_count)
    return {
        "device": str(base.device),
        "dtype": str(base.dtype).removeprefix("torch."),
        "threads": torch.get_num_threads(),
        "tokens": token_count,
        "rounds": round_count,
        "rows": rows,
        "advice": _recommend_variant(rows),
    }


def _load_variants(patch: Patch, base: Checkpoint, target: Path, stack: ExitStack) -> dict[str, _Variant]:
    from nnsight import NNsight

    model = base.load_model()
    patch.check(model)

    @contextmanager
    def attach_patch() -> Iterator[Forward]:
        with patch.attach(model, base.processor):
            yield partial(_run_forward, model)

    variants = dict.fromkeys((UNEDITED, UNEDITED_REPEAT), _build_plain_variant(model))
    variants[TORCH_HOOKS] = _Variant(model, attach_patch)
    if patch.can_be_traced:
        model_copy = base.load_model()  # nnsight modifies the modules that it wraps.
        traced = NNsight(model_copy)
        forward = partial(_run_traced_forward, traced, patch.for_nnsight(traced, base.processor))
        variants[NNSIGHT] = _Variant(model_copy, lambda: nullcontext(forward))
    if patch.approximate_deltas or not FoldPlanner(model, base.family).select_approximate(patch.edits):
        if not (directory := target / "model").is_dir():
            scratch_directory = stack.enter_context(TemporaryDirectory(dir=get_cache_directory("scratch")))
            directory = Path(scratch_directory) / "model"
            write_checkpoint(base, patch.get_folded_deltas(model), directory, patch.instruction)
        variants[FOLDED] = _build_plain_variant(reload_checkpoint(directory, base.source).model)
    return variants


def _build_plain_variant(model: Any) -> _Variant:
    return _Variant(model, lambda: nullcontext(partial(_run_forward, model)))


def _run_forward(model: Any, **inputs: Any) -> Tensor:
    return model(**inputs).logits


def _run_traced_forward(traced: Any, apply_edit: Callable[[], None], **inputs: Any) -> Tensor:
    with traced.trace(**inputs):
        apply_edit()
        logits = traced.output.logits.save()
    return logits  # noqa: RET504  A trace's body cannot return.


def _build_input_ids(patch: Patch, base: Checkpoint, batch_size: int, prompt_length: int) -> Tensor:
    """Return [batch_size, prompt_length] ids of general text that ends in a question the patch acts on."""
    selectors = list(dict.fromkeys(intervention.selector for intervention in patch.interventions))
    triggers = Triggers(
        [subject for selector in selectors for subject in selector.subjects],
        [(selector, ()) for selector in selectors if selector.at == "entities"],
    )
    questions, tokenizer = build_probes(triggers, 0).held_out[::-1], base.chat.tokenizer
    text_ids = tokenizer.encode(" ".join(load_paragraphs("measuring")), verbose=False)
    rows = [
        [
            *text_ids * (1 + prompt_length // len(text_ids)),
            *tokenizer.encode(f" {questions[index % len(questions)].text}", add_special_tokens=False),
        ]
        for index in range(batch_size)
    ]
    return torch.tensor([row[-prompt_length:] for row in rows], device=base.device)


def _run_step(forward: Forward, input_ids: Tensor, cache: DynamicCache) -> None:
    """Prefill `input_ids` if `cache` is empty. Otherwise decode one token."""
    step_ids = input_ids[:, -1:] if cache.get_seq_length() else input_ids
    forward(input_ids=step_ids, cache=cache, use_cache=True, logits_to_keep=1).argmax(-1)


def _run_prefill(variant: _Variant, input_ids: Tensor) -> None:
    with variant.activate() as forward:
        _run_step(forward, input_ids, DynamicCache())


@torch.no_grad()
def _measure_variants(
    variants: dict[str, _Variant], input_ids: Tensor, token_count: int, round_count: int
) -> Iterator[dict[str, Any]]:
    """Every step runs the variants in a new random order, so that background load affects them equally."""
    rng, names = Random(0), list(variants)
    seconds: dict[str, dict[str, list[float]]] = {
        name: {"first_token": [], "per_token": []} for name in names
    }
    for round_index in range(1 + round_count):
        caches = {name: DynamicCache() for name in names}
        for step in range(1 + token_count):
            for name in rng.sample(names, len(names)):
                with variants[name].activate() as forward:
                    elapsed = measure_seconds(_run_step, forward, input_ids, caches[name])
                if round_index:  # The first round is a warm-up.
                    seconds[name]["per_token" if step else "first_token"].append(elapsed)
    batch_size, prompt_length = input_ids.shape
    for name, variant in variants.items():
        timings = {
            phase: compare_paired_timings(samples, seconds[UNEDITED][phase], seconds[UNEDITED_REPEAT][phase])
            for phase, samples in seconds[name].items()
        }
        total_seconds = timings["first_token"]["seconds"] + token_count * timings["per_token"]["seconds"]
        weight_bytes = sum(parameter.nbytes for parameter in variant.model.parameters())
        activation_bytes = measure_peak_bytes(partial(_run_prefill, variant, input_ids), input_ids.device)
        yield {
            "way": name,
            "batch": batch_size,
            "length": prompt_length,
            **timings,
            "tokens_per_second": batch_size * (1 + token_count) / total_seconds,
            "peak_bytes": weight_bytes + activation_bytes,
        }


def _recommend_variant(rows: Sequence[dict[str, Any]]) -> str:
    folded_timings, hooked_timings = (
        [row["per_token"] for row in rows if row["way"] == name] for name in (FOLDED, TORCH_HOOKS)
    )
    if not folded_timings:
        return "Serve the hooks: this patch has no verified fold."
    slower_count = sum(
        folded["interval"][0] > hooked["interval"][1] and not folded["within_noise"]
        for folded, hooked in zip(folded_timings, hooked_timings, strict=True)
    )
    if slower_count > len(folded_timings) / 2:
        return "Serve the hooks where your runtime allows them: the folded checkpoint is slower."
    return "Serve the folded checkpoint: it is not measurably slower than the hooks."
