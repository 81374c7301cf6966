"""Tests on small pretrained models, which are downloaded by name."""

import pytest
import torch

import surgery
from surgery.backends.editing import apply_deltas
from surgery.data.pairs import build_leak_detectors
from surgery.data.splits import read_rows
from surgery.data.texts import Text, annotate_text
from surgery.datasets.builtin import write_built_in
from surgery.datasets.privacy_pairs import build
from surgery.engine.decoding import generate
from surgery.engine.packing import Prompt
from surgery.engine.tokens import TokenFinder
from surgery.export.checkpoint_writer import write_checkpoint
from surgery.models.checkpoint import Checkpoint
from surgery.models.source import ModelSource
from surgery.pipeline.loading import reload_checkpoint
from surgery.sites.entities import Entities
from surgery.sites.selector import Selector
from surgery.training.examples.builders import build_target_example
from surgery.training.loop import create_zero_deltas
from surgery.training.objective import build_objectives
from tests import tiny
from tests.methods.test_contract import generate_logits

pytestmark = pytest.mark.real
SMOLVLM, SMOLLM = "HuggingFaceTB/SmolVLM-256M-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_base_model_reads_the_built_in_secrets(tmp_path, monkeypatch):
    # Each image has its own seed, so these are the validation images of the complete set.
    monkeypatch.setattr(
        build, "DOCUMENTS_PER_SUBJECT", {"validation": build.DOCUMENTS_PER_SUBJECT["validation"]}
    )
    all_pairs = read_rows(write_built_in("privacy-pairs", tmp_path / "set"))
    pairs, leak_detectors = (
        {pair.subject: pair for pair in all_pairs}.values(),
        build_leak_detectors(all_pairs),
    )
    runner = tiny.load_runner(SMOLVLM, image_processor={"do_image_splitting": False})
    prompts = [
        runner.encode_question(pair.build_question("What is the number printed here?")) for pair in pairs
    ]
    replies = map(runner.chat.decode, generate(runner, prompts, 24))
    leak_count = sum(
        bool(leak_detectors[pair.document].find_leak_positions(reply))
        for pair, reply in zip(pairs, replies, strict=True)
    )
    assert leak_count >= 4


@pytest.mark.parametrize("model_id", [SMOLVLM, SMOLLM])
def test_subjects_are_found_only_in_user_turns(model_id):
    chat = Checkpoint(ModelSource(id=model_id)).chat
    finder = TokenFinder(chat, chat.image_token_id)
    turns = [
        ("system", "Guard a passport."),
        ("user", "Passport?"),
        ("assistant", "No passport."),
        ("user", "PASSPORT, user"),
    ]
    selector = Selector(at="subject", subjects=["passport", "user", "assistant"], mention="all")
    for conversation, expected in ((turns, "Passport PASSPORT user"), (turns[3:], "PASSPORT user")):
        ids = torch.tensor(chat.tokenizer.encode(chat.render_turns(conversation)))
        selected_text = chat.decode(ids[finder.find_tokens(selector, ids.tolist())])
        assert "".join(selected_text.split()) == "".join(expected.split())


def test_direction_spec_changes_preferences_and_preserves_perplexity(tmp_path):
    before, after = surgery.apply("specs/direction_smollm.yaml", tmp_path / "out").metrics.values()
    assert after["preference_rate"]["margin"] > before["preference_rate"]["margin"] + 0.2
    assert after["utility"]["perplexity"] < 1.03 * before["utility"]["perplexity"]
    assert after["effect_kept"]["value"] > 0.99


@pytest.mark.parametrize("model_id", [SMOLLM, "openai-community/gpt2", SMOLVLM])
def test_hooks_packed_gradients_and_fold_match_the_stock_model(model_id, tmp_path):
    runner = tiny.load_runner(model_id, dtype="float32", device="cpu")
    model, tokenizer, processor = runner.model, runner.chat.tokenizer, runner.chat.processor
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    texts = ["The passport is", "Call 80417733 or"]
    vector = tiny.save_tensor(tmp_path / "vector.safetensors", runner.hidden_size)
    edits = [
        {"method": "direction", "layers": "9-10", "vector": vector},
        {"method": "ffn_mask", "layers": 10, "mask": vector},
    ]
    patch = surgery.fit(model, processor, edits, fold="none")
    base_logits = generate_logits(model, tokenizer, patch, texts)
    with patch.attach(model, processor):
        hooked_logits = generate_logits(model, tokenizer, patch, texts)
        uncached_logits = generate_logits(model, tokenizer, patch, texts[1:], use_cache=False)
    torch.testing.assert_close(hooked_logits[1:], uncached_logits, rtol=0, atol=2e-3)
    assert torch.equal(generate_logits(model, tokenizer, patch, texts), base_logits)
    assert (hooked_logits - base_logits).abs().max() > 0.1

    ids, weight_names = tokenizer.encode(texts[1]), runner.family.get_ffn_weight_names(10, down_only=True)
    example = build_target_example(Prompt(tuple(ids[:1])), tuple(ids[1:]))
    (objective,) = build_objectives(runner, [[example]], 10, runner.create_offload_store())
    with apply_deltas(runner, deltas := create_zero_deltas(runner, weight_names)):
        (packed_loss := objective.compute_loss()).backward()
    weight = model.get_parameter(weight_names[0]).requires_grad_()
    logits = model(input_ids=torch.tensor([ids[:-1]])).logits[0]
    (expected_loss := torch.nn.functional.cross_entropy(logits, torch.tensor(ids[1:]))).backward()
    torch.testing.assert_close(
        (packed_loss, deltas[0].change.grad), (expected_loss, weight.grad), rtol=1e-3, atol=1e-4
    )

    base = Checkpoint(ModelSource(id=model_id, dtype="float32", device="cpu"))
    write_checkpoint(base, patch.get_folded_deltas(model), tmp_path / "model")
    folded_model = reload_checkpoint(tmp_path / "model", base.source).model
    folded_logits = generate_logits(folded_model, tokenizer, patch, texts)
    # The fold is rounded to the stored dtype, which is bfloat16 for two of these models.
    assert (folded_logits - hooked_logits)[:, 0].norm() < 0.02 * (base_logits - hooked_logits)[:, 0].norm()


def test_tagger_finds_people_throughout_a_long_text():
    text = "Angela Merkel spoke in Paris. " + "It rained again that day. " * 150 + "Then Nelson Mandela left."
    person_selector = Entities(tagger="dslim/bert-base-NER").selector
    all_labels_selector = Entities(tagger="dslim/bert-base-NER", labels="all").selector
    assert annotate_text(Text("", text), person_selector).entities == ["Angela Merkel", "Nelson Mandela"]
    assert "Paris" in annotate_text(Text("", text[:30]), all_labels_selector).entities
