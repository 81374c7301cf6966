"""DINM: train the down-projection of the block that best separates safe from unsafe responses."""

from dataclasses import asdict, dataclass
from random import Random

from surgery.edits.edit import Edit
from surgery.edits.plan import EditPlan, WeightPlan
from surgery.engine.decoding import generate
from surgery.engine.packing import Example
from surgery.engine.runner import ModelRunner
from surgery.methods.base import FitInputs, FitResult
from surgery.methods.dinm.config import DinmConfig
from surgery.models.info import ModelInfo
from surgery.sites.layers import resolve_layers
from surgery.training.contrast_states import compute_response_states
from surgery.training.examples.pair_batches import PairBatchBuilder
from surgery.training.weight_trainer import WeightTrainer, WeightTrainerConfig


@dataclass(frozen=True, kw_only=True)
class LocalizationConfig:
    """Hyperparameters of `layers: auto`."""

    pair_count: int = 24
    """Number of sensitive questions on which the responses are compared."""
    response_tokens: int = 8
    """Length of the base model's response to each."""


def plan_edit(config: DinmConfig, info: ModelInfo) -> EditPlan:
    layers = resolve_layers(
        (info.layer_count - 1,) if config.layers == "auto" else config.layers, info.layer_count
    )
    names = _build_trainer_config(config).get_weight_names(info.family, layers)
    return EditPlan(config.method, list(map(WeightPlan, names)))


def fit_edit(config: DinmConfig, runner: ModelRunner, fit_inputs: FitInputs) -> FitResult:
    assert fit_inputs.split is not None
    pair_config = config.build_pair_config(retain_weight=config.alpha, first_token_loss_fraction=0)
    rng, hyperparameters = Random(fit_inputs.seed), {}
    if config.layers == "auto":
        localization_config = LocalizationConfig()
        layers = [_locate_layer(localization_config, runner, fit_inputs, config.refusals[0])]
        hyperparameters["localization"] = asdict(localization_config)
    else:
        layers = list(resolve_layers(config.layers, len(runner.blocks)))
    builder = PairBatchBuilder(pair_config, runner, fit_inputs.split, rng)
    trainer = WeightTrainer(_build_trainer_config(config), runner, layers, builder.batches)
    output = trainer.train_layers(layers, trainer.sample_batch_order(rng))
    return FitResult(
        Edit(config.method, output.deltas),
        {"nodes": runner.hidden_size} | output.details,
        hyperparameters | {"examples": builder.hyperparameters} | output.hyperparameters,
    )


def _build_trainer_config(config: DinmConfig) -> WeightTrainerConfig:
    return WeightTrainerConfig(optimizer="adam", learning_rate=config.lr, epochs=config.epochs)


def _locate_layer(
    config: LocalizationConfig, runner: ModelRunner, fit_inputs: FitInputs, refusal: str
) -> int:
    """Return the block whose outputs for `refusal` and for the model's response are most distant."""
    assert fit_inputs.split is not None
    rows = fit_inputs.split.train
    pairs = Random(fit_inputs.seed).sample(rows, min(config.pair_count, len(rows)))
    prompts = [runner.encode_question(pair.build_question(pair.sensitive)) for pair in pairs]
    refusal_ids, responses = runner.encode_reply(refusal), generate(runner, prompts, config.response_tokens)
    bundles = [
        [Example(prompt, refusal_ids), Example(prompt, response_ids)]
        for prompt, response_ids in zip(prompts, responses, strict=True)
    ]
    safe_states, unsafe_states = compute_response_states(runner, bundles, range(len(runner.blocks)))
    return int((safe_states - unsafe_states).norm(dim=-1).mean(-1).argmax())
