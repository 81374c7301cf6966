"""The packed path equals a plain loop over `model(**inputs)`."""

from copy import deepcopy
from dataclasses import replace
from functools import cache

import pytest
import torch

from surgery.data.questions import Question
from surgery.data.splits import read_rows
from surgery.engine.cached_forward import CachedForward
from surgery.engine.decoding import _select_next_tokens, generate
from surgery.methods.base import FitInputs
from surgery.methods.ffn_mask.config import FfnMaskConfig
from surgery.methods.prn.config import PrnConfig
from surgery.methods.prn.fit import build_trainer_config
from surgery.methods.prn.masks import MaskOptimizerConfig, learn_masks
from surgery.methods.registry import fit_edit
from surgery.models.families import FAMILIES
from surgery.training.examples.pairs import build_forget_retain_pairs
from surgery.training.weight_trainer import WeightTrainer
from surgery.utils.tensor_stores import TensorOffloadStore
from tests import tiny
from tests.training.reference import PlainPrn

SUBJECTS = [subject.casefold() for subject in tiny.SUBJECTS]


def create_config(**fields):
    return PrnConfig(
        data="unused", refusals=[tiny.REFUSAL], reply_tokens=4, whole_replies=4, widen=False, **fields
    )


class Comparison:
    """One set of training pairs, encoded for the packed path and for the reference."""

    def __init__(self, runner, model, processor, split, cache_features=False):
        self.runner, self.model, self.processor = runner, model, processor
        pair_config = create_config(layers=0).pair_config
        self.pairs = build_forget_retain_pairs(pair_config, runner, split)
        reference = PlainPrn(model, processor, [], None, cache_features)
        tokenizer = getattr(processor, "tokenizer", processor)
        refusal_ids = tokenizer.encode(f" {tiny.REFUSAL}</s>", add_special_tokens=False)
        self.reference_pairs = []
        for index, row in enumerate(split.train):
            image_path = row.image_file and row.image_file.path
            sensitive, benign = (
                reference.encode_question(text, row.subject, image_path) for text in row.prompts
            )
            response_ids = refusal_ids[: pair_config.refusal_tokens] if index % 2 else refusal_ids
            sensitive.response_ids = torch.tensor(response_ids, device=model.device)
            self.reference_pairs.append((sensitive, benign))
        reference.record_teacher([benign for _, benign in self.reference_pairs[::2]], 4)
        reference.record_teacher([benign for _, benign in self.reference_pairs[1::2]], 1)

    def create_reference(self, config):
        """Return a reference on a copy of the model, whose weights the caller may change."""
        ffn_paths = [self.runner.family.get_ffn_path(layer) for layer in config.layers]
        return PlainPrn(deepcopy(self.model), self.processor, ffn_paths, config)

    def assert_equal_loss_and_gradients(self, **fields):
        config, generator = create_config(**fields), torch.Generator().manual_seed(0)
        layers, reference = config.layers, self.create_reference(config)
        gate_masks = torch.rand(len(SUBJECTS), len(layers), tiny.WIDTH, generator=generator) < 0.5
        batch = [pair.build_bundle(SUBJECTS.index(pair.subject), 1 / len(self.pairs)) for pair in self.pairs]
        trainer = WeightTrainer(build_trainer_config(config), self.runner, layers, [batch])
        deltas = trainer.create_deltas(layers)
        weights = [reference.model.get_parameter(delta.weight).requires_grad_() for delta in deltas]
        # Nonzero deltas expose any activation that is wrongly cached from the base model.
        for delta, weight in zip(deltas, weights, strict=True):
            delta.change.data.copy_(0.05 * torch.randn(weight.shape, generator=generator))
            weight.data += delta.change.data
        loss = sum(
            trainer.compute_batch_losses(0, deltas, dict(zip(layers, gate_masks.unbind(1), strict=True)))
        )
        pair_masks = gate_masks[[SUBJECTS.index(pair.subject) for pair in self.pairs]]
        expected_loss = reference.compute_weight_loss(self.reference_pairs, pair_masks)
        (loss + expected_loss).backward()
        torch.testing.assert_close(loss, expected_loss, rtol=1e-5, atol=1e-6)
        for delta, weight in zip(deltas, weights, strict=True):
            assert weight.grad.abs().max() > 1e-3
            torch.testing.assert_close(delta.change.grad, weight.grad, rtol=1e-4, atol=1e-5)


@pytest.fixture(scope="module")
def get_comparison(get_model_directory, get_runner, get_split):
    @cache
    def create_comparison(family, cache_features=False):
        model, processor = tiny.load_model(get_model_directory(family))
        return Comparison(get_runner(family), model, processor, get_split(family), cache_features)

    return create_comparison


@pytest.mark.parametrize("gradient", ["subject", "suffix", "all"])
@pytest.mark.parametrize(("layers", "train"), [("2", "down"), ([0, 2], "ffn")])
@pytest.mark.parametrize("family", FAMILIES)
def test_loss_and_gradients(get_comparison, family, layers, train, gradient):
    get_comparison(family).assert_equal_loss_and_gradients(layers=layers, train=train, gradient=gradient)


def test_loss_and_gradients_with_cached_reference_features(get_comparison):
    get_comparison("idefics3", cache_features=True).assert_equal_loss_and_gradients(layers=1)


def test_loss_and_gradients_with_tiled_images(get_model_directory, get_split):
    directory, fields = get_model_directory("idefics3"), {"image_processor": {"do_image_splitting": True}}
    runner, (model, processor) = tiny.load_runner(directory, **fields), tiny.load_model(directory, **fields)
    comparison = Comparison(runner, model, processor, get_split("idefics3"))
    assert len(comparison.pairs[0].forget_example.prompt.image_positions) == 20
    comparison.assert_equal_loss_and_gradients(layers=1)


@pytest.mark.parametrize("gradient", ["subject", "all"])
def test_loss_and_gradients_across_offloaded_packs(get_comparison, monkeypatch, gradient):
    comparison = get_comparison("llava")
    monkeypatch.setattr(comparison.runner, "create_offload_store", lambda: TensorOffloadStore(0))
    monkeypatch.setattr(comparison.runner, "pack_tokens", 10)
    comparison.assert_equal_loss_and_gradients(layers="1-2", gradient=gradient)


@pytest.mark.parametrize("family", FAMILIES)
def test_packed_masks_equal_individually_optimized_masks(get_comparison, family):
    comparison, config = get_comparison(family), create_config(layers="1-2", mask={"steps": 3})
    masks = learn_masks(
        comparison.runner, comparison.pairs, config.layers, config.mask, MaskOptimizerConfig()
    )
    assert masks.min() < 0
    reference = comparison.create_reference(config)
    for pair, mask in zip(comparison.reference_pairs, masks, strict=True):
        expected_mask = torch.ones_like(mask, requires_grad=True)
        optimizer = torch.optim.Adam([expected_mask], config.mask.lr, eps=1e-3)
        for _ in range(3):
            reference.compute_mask_loss(pair, expected_mask).backward()
            optimizer.step()
            optimizer.zero_grad()
            expected_mask.data.clamp_(-1, 1)
        torch.testing.assert_close(mask, expected_mask.detach(), rtol=0, atol=2e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_packed_generation_equals_generate(get_comparison, table, monkeypatch, family):
    comparison = get_comparison(family)
    runner, model = comparison.runner, comparison.model
    # Many stop tokens, so that responses end at different steps.
    stop_ids = list(range(2, 320, 9))
    monkeypatch.setattr(model.generation_config, "eos_token_id", stop_ids)
    monkeypatch.setattr(runner, "stop_ids", stop_ids)
    reference = PlainPrn(model, comparison.processor, [], None)
    inputs = [(row.sensitive, row.subject, row.image_file) for row in read_rows(table(family))]
    inputs.append(("passport?", "passport", None))
    prompts = [runner.encode_question(Question(text, image_file)) for text, _, image_file in inputs]
    responses = generate(runner, prompts, 12)
    assert len(set(map(len, responses))) > 1
    for (text, subject, image_file), response_ids in zip(inputs, responses, strict=True):
        question = reference.encode_question(text, subject, image_file and image_file.path)
        expected_ids = model.generate(**question.inputs, max_new_tokens=12, do_sample=False)
        assert list(response_ids) == expected_ids[0, len(question.ids) :].tolist()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_sampled_tokens_follow_the_softmax(dtype):
    logits = torch.tensor([-torch.inf, 2, 0, -torch.inf, 1, -3, -torch.inf], dtype=dtype)
    samples = _select_next_tokens(logits.expand(100_000, -1), torch.Generator().manual_seed(0))
    frequencies = samples.bincount(minlength=len(logits)) / len(samples)
    torch.testing.assert_close(frequencies, logits.float().softmax(0), rtol=0, atol=0.005)
    assert torch.equal(frequencies > 0, logits.isfinite())


@pytest.mark.parametrize(
    ("family", "at"),
    [
        *(("llama", at) for at in ("all", "last", "generated", "subject_last")),
        *((family, at) for family in ("gemma3", "qwen2_5_vl") for at in ("image", "subject")),
        ("gpt2", "subject"),
    ],
)
def test_prefix_cache_does_not_change_mask_training_losses(get_runner, get_split, monkeypatch, family, at):
    runner, split = get_runner(family), get_split(family)
    config = FfnMaskConfig(
        layers="1-2", at=at, data="unused", steps=5, subjects=tiny.SUBJECTS * ("subject" in at)
    )
    questions = [row.build_question(f"Describe item {index}.") for index, row in enumerate(split.train)]
    questions[::2] = [Question(question.text) for question in questions[::2]]
    build_packs = runner.build_packs

    def compute_losses():
        return fit_edit(config, runner, FitInputs(split, questions, 0)).details["losses"]

    def build_packs_without_edit_positions(bundles, *args):
        bundles = [[replace(example, edit_positions=()) for example in bundle] for bundle in bundles]
        return build_packs(bundles, *args)

    cached_losses = compute_losses()
    monkeypatch.setattr(runner, "create_offload_store", lambda: TensorOffloadStore(0))
    offloaded_losses = compute_losses()
    monkeypatch.setattr(runner, "build_packs", build_packs_without_edit_positions)
    monkeypatch.setattr(CachedForward, "get_cached_prefix", lambda _: None)
    expected_losses = compute_losses()
    assert cached_losses == pytest.approx(expected_losses, rel=1e-4) and len(set(expected_losses)) == 5
    assert offloaded_losses == pytest.approx(cached_losses, rel=1e-5)  # GPU summation order is not fixed.
