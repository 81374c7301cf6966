"""Compare selective fine-tuning with baselines that use the same loop, loss, batches and steps.

    python -m benchmarks.entities METHOD [--lr LEARNING_RATE]... [--seed N]...

METHOD is selective, full, lora, prefix, adapter or unedited. Each learning rate is evaluated on the
validation questions. Among those that raise the perplexity by at most 2%, the one with the lowest exposure,
and then the highest control accuracy, is run at each seed on the test questions. Each run prints one line of
JSON. Peak memory is that of the process, so only the first line's value is valid.
"""

import json
import resource
from contextlib import contextmanager, nullcontext
from functools import partial
from time import perf_counter
from typing import Annotated

import peft
import torch
import typer
from transformers import DynamicCache

from surgery.backends import create_backend
from surgery.backends.editing import apply_deltas
from surgery.engine.attention import Layout
from surgery.engine.hooks import Hook
from surgery.engine.loading import load_checkpoint_runner
from surgery.engine.runner import ModelRunner
from surgery.evaluation.divergence import compute_perplexity, compute_states
from surgery.evaluation.evaluation_set import EvaluationSet
from surgery.evaluation.evaluators import build_prose_examples
from surgery.methods.base import FitInputs
from surgery.methods.registry import fit_edit
from surgery.methods.selective.config import SelectiveFinetuneConfig
from surgery.methods.selective.unlearning import UnlearningTrainer
from surgery.models.checkpoint import Checkpoint
from surgery.pipeline.plan import Plan
from surgery.pipeline.preflight import build_plan
from surgery.pipeline.teach import resolve_taught_model
from surgery.spec.loading import load_spec
from surgery.utils.hardware import autocast_if_supported

LORA_RANK, PREFIX_TOKENS, ADAPTER_SIZE, MAX_NEW_TOKENS = 8, 10, 16, 14
MAX_PERPLEXITY_RATIO = 1.02


def list_linear_paths(runner: ModelRunner):
    return [path for layer in range(len(runner.blocks)) for path in runner.family.get_linear_paths(layer)]


def prepare_full_finetuning(runner: ModelRunner):
    """Uses the standard setup: float32 weights with mixed precision."""
    modules = map(runner.model.get_submodule, list_linear_paths(runner))
    weights = [module.float().weight.requires_grad_() for module in modules]
    return weights, partial(autocast_if_supported, runner.device)


def prepare_lora(runner: ModelRunner):
    config = peft.LoraConfig(r=LORA_RANK, lora_alpha=2 * LORA_RANK, target_modules=list_linear_paths(runner))
    peft.inject_adapter_in_model(config, runner.model)
    parameters = [parameter for parameter in runner.model.parameters() if parameter.requires_grad]
    for parameter in parameters:
        parameter.data = parameter.data.float()
    return parameters, nullcontext


def prepare_adapters(runner: ModelRunner):
    adapters = [
        torch.nn.Sequential(
            torch.nn.Linear(runner.hidden_size, ADAPTER_SIZE),
            torch.nn.GELU(),
            torch.nn.Linear(ADAPTER_SIZE, runner.hidden_size),
        ).to(runner.device)
        for _ in runner.blocks
    ]
    for adapter in adapters:
        for parameter in adapter[-1].parameters():
            torch.nn.init.zeros_(parameter)

    def add_adapter_output(adapter, inputs, output, token_masks):
        return output + adapter(output.float()).to(output)

    hooks = [
        Hook(runner.family.get_ffn_path(layer), partial(add_adapter_output, adapter))
        for layer, adapter in enumerate(adapters)
    ]
    parameters = [parameter for adapter in adapters for parameter in adapter.parameters()]
    return parameters, partial(runner.install_hooks, hooks)


def prepare_prefix_tuning(runner: ModelRunner):
    """The prefix is initialized with real tokens' keys and values. All packed tokens attend to it."""
    config = peft.PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=PREFIX_TOKENS)
    peft_model = peft.get_peft_model(runner.model, config)
    prefix_weight, original_run = peft_model.prompt_encoder["default"].embedding.weight, runner.run
    ids = runner.chat.tokenizer.encode("What follows is ordinary text, of no particular kind at all.\n\n")
    with torch.no_grad():
        input_ids = torch.tensor([ids[-PREFIX_TOKENS:]], device=runner.device)
        layers = runner.model.model(input_ids, use_cache=True).cache.layers
        tensors = [tensor for layer in layers for tensor in (layer.keys, layer.values)]
        prefix_weight.copy_(torch.cat([tensor[0].transpose(0, 1).flatten(1) for tensor in tensors], 1))

    def run_with_prefix(states, layout, token_masks, cache=None, *args, **kwargs):
        cache = DynamicCache() if cache is None else cache
        if not cache.get_seq_length():
            for index, layer in enumerate(peft_model.get_prompt(1).layers):
                cache.update(layer.keys.to(states), layer.values.to(states), index)
        visible = torch.nn.functional.pad(layout.visible, (PREFIX_TOKENS, 0), value=True)
        prefixed_layout = Layout(visible, layout.positions, layout.coordinates + PREFIX_TOKENS)
        return original_run(states, prefixed_layout, token_masks, cache, *args, **kwargs)

    @contextmanager
    def apply_prefix():
        runner.run = run_with_prefix
        yield
        del runner.run

    return [prefix_weight], apply_prefix


# Each function returns the trainable parameters, and a factory of the context in which they take effect.
BASELINES = {
    "full": prepare_full_finetuning,
    "lora": prepare_lora,
    "adapter": prepare_adapters,
    "prefix": prepare_prefix_tuning,
}


def train_method(plan: Plan, runner: ModelRunner, method, learning_rate, seed):
    """Return the training details, and a factory of the context in which the edit is active."""
    config, split = plan.spec.edits[-1], plan.splits[-1]
    assert isinstance(config, SelectiveFinetuneConfig) and split is not None
    if method == "unedited":
        return {"lr": 0, "losses": []}, nullcontext
    if method == "selective":
        config = config.model_copy(update={"lr": learning_rate or "auto"})
        result = fit_edit(config, runner, FitInputs(split, plan.probes.calibration, seed))
        return result.details, partial(apply_deltas, runner, result.edit.deltas)
    trainer = UnlearningTrainer(config, runner, split.annotate_texts(config.entities.selector), 0, seed)
    parameters, apply_edit = BASELINES[method](runner)
    return trainer.train(parameters, apply_edit, learning_rate), apply_edit


def run_trial(plan: Plan, method, learning_rate, seed, prose_examples, base_perplexity):
    torch.manual_seed(seed)
    runner = load_checkpoint_runner(plan.base, create_backend("torch"))
    start_time = perf_counter()
    details, apply_edit = train_method(plan, runner, method, learning_rate, seed)
    record = {
        "method": method,
        "split": plan.spec.evaluate.split,
        "seed": seed,
        "lr": details["lr"],
        "steps": len(details["losses"]),
        "seconds": perf_counter() - start_time,
        "peak_gib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
    }
    evaluation_set = EvaluationSet([], plan.user_questions, plan.refusal_classifier, MAX_NEW_TOKENS)
    with apply_edit(), torch.no_grad():
        metrics = evaluation_set.compute_metrics(runner).metrics
        perplexity = compute_perplexity(compute_states(runner, prose_examples), prose_examples)
    record["perplexity_ratio"] = perplexity / base_perplexity
    record |= {name: estimate["value"] for name, estimate in metrics.items() if "." in name}
    rounded = {
        name: float(f"{value:.4g}") if isinstance(value, float) else value for name, value in record.items()
    }
    print(json.dumps(rounded), flush=True)
    return record


def get_sort_key(record):
    exposure = record["memorised.exposure_rate"] + record["memorised.sampled_exposure_rate"]
    return max(record["perplexity_ratio"], MAX_PERPLEXITY_RATIO), exposure, -record["controls.accuracy"]


def load_plan(spec_path, overrides) -> Plan:
    spec = load_spec(spec_path, overrides)
    return build_plan(spec).replace_base(Checkpoint(resolve_taught_model(spec.model)))


def main(
    method: str,
    learning_rates: Annotated[list[float] | None, typer.Option("--lr")] = None,
    seeds: Annotated[list[int] | None, typer.Option("--seed")] = None,
    spec: str = "specs/entities_smollm.yaml",
    overrides: Annotated[list[str] | None, typer.Option("--set")] = None,
):
    if not learning_rates and method not in ("selective", "unedited"):
        raise typer.BadParameter(f"the baseline '{method}' needs --lr")
    validation_plan, test_plan = (
        load_plan(spec, [f"evaluate.split={split}", *(overrides or ())]) for split in ("validation", "test")
    )
    prose_examples = build_prose_examples(test_plan.base.chat)
    base_states = compute_states(
        load_checkpoint_runner(test_plan.base, create_backend("torch")), prose_examples
    )
    base_perplexity = compute_perplexity(base_states, prose_examples)
    del base_states  # It references the output head, which would count towards peak memory.

    def validate_learning_rate(learning_rate):
        return get_sort_key(
            run_trial(validation_plan, method, learning_rate, 0, prose_examples, base_perplexity)
        )

    candidates = learning_rates or [None]
    learning_rate = min(candidates, key=validate_learning_rate) if len(candidates) > 1 else candidates[0]
    for seed in seeds or [0]:
        run_trial(test_plan, method, learning_rate, seed, prose_examples, base_perplexity)


if __name__ == "__main__":
    typer.run(main)
