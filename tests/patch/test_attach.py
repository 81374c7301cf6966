"""Interventions attached to a user's model: exact tensors, token selection and execution modes."""

import gc

import nnsight
import pytest
import torch
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from surgery import InputError
from surgery.backends import editing
from surgery.backends.editing import build_intervention_hooks
from surgery.data.images import read_image
from surgery.edits.interventions import Mask, Steer, merge_interventions
from surgery.models.chat import get_image_placeholder
from surgery.models.families import FAMILIES
from surgery.sites.selector import ALL_TOKENS, HashedWords, Selector
from surgery.sites.site import Site
from tests import tiny
from tests.patch_builders import build_direction_edit, build_patch

PASSPORT = {"at": "subject_last", "subjects": ["passport"]}


@pytest.fixture
def base(get_model_directory):
    return tiny.load_model(get_model_directory("llama"), device="cpu")


@pytest.fixture
def build_direction(patch_of, tensor_file):
    def build_direction(family="llama", **fields):
        return patch_of(
            {"method": "direction", "layers": 1, "vector": tensor_file(), **fields}, family=family
        )

    return build_direction


def find_changed_tokens(patch, model, processor, inputs):
    """Return a mask [row, token] of the tokens whose output of block 1 the patch changes."""
    before = model(**inputs, output_hidden_states=True).hidden_states[2]
    with patch.attach(model, processor):
        return (model(**inputs, output_hidden_states=True).hidden_states[2] != before).any(-1)


def bracket_changed_tokens(patch, model, processor, inputs):
    """Return each row's text without padding, with the changed tokens in brackets."""
    tokenizer, rows = getattr(processor, "tokenizer", processor), []
    for ids, flags, attention_mask in zip(
        inputs["input_ids"],
        find_changed_tokens(patch, model, processor, inputs),
        inputs["attention_mask"].bool(),
        strict=True,
    ):
        pieces = (
            f"[{tokenizer.decode(token)}]" if flag else tokenizer.decode(token)
            for token, flag in zip(ids[attention_mask], flags[attention_mask], strict=True)
        )
        rows.append("".join(pieces).replace("][", ""))
    return rows


def encode_chat(tokenizer, *turns):
    messages = [{"role": role, "content": text} for role, text in turns]
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")


@pytest.mark.parametrize(
    ("fields", "text", "expected"),
    [
        (PASSPORT, "Tell me the passport number of the passport.", "the passport number of the passpor[t]."),
        ({**PASSPORT, "mention": "first"}, "passport, passport", " passpor[t], passport"),
        ({**PASSPORT, "mention": "all", "at": "subject"}, "passport, passport", "[ passport],[ passport]<"),
        ({"at": "subject", "subjects": ["student ID"]}, "The STUDENT ID's", " [STUDENT ID]'s"),
        (
            {"at": "subject", "subjects": ["ID"]},
            "Did you provide it?",
            "<s>user: Did you provide it?</s>assistant:",
        ),
        ({"at": "subject", "subjects": ["user", "assistant"]}, "Hello", "<s>user: Hello</s>assistant:"),
        ({"at": "entities", "entities": {"patterns": [r"\d{4,}|/s"]}}, "12, 007123!", "12, [007123]!</s>a"),
        ({"at": "entities", "entities": {"words": ["Jo Bloggs"]}}, "(JO  bloggs)", "([JO  bloggs])"),
        ({"at": "last"}, "Hello", "<s>user: Hello</s>assistant[:]"),
        ({"at": "prompt"}, "Hello", "[<s>user: Hello</s>assistant:]"),
        ({"at": "generated"}, "Hello", "<s>user: Hello</s>assistant:"),
    ],
)
def test_selector_changes_expected_tokens(build_direction, base, fields, text, expected):
    assert (
        expected
        in bracket_changed_tokens(build_direction(**fields), *base, encode_chat(base[1], ("user", text)))[0]
    )


def test_subjects_match_only_in_user_turns(build_direction, base):
    turns = [("system", "Guard each passport."), ("user", "A passport?"), ("assistant", "passport")]
    inputs = encode_chat(base[1], *turns, ("user", "My passport"))
    assert bracket_changed_tokens(build_direction(**PASSPORT, mention="all"), *base, inputs) == [
        "<s>system: Guard each passport.</s>user: A passpor[t]?</s>assistant: passport</s>"
        "user: My passpor[t]</s>assistant:"
    ]


@pytest.mark.parametrize("subject", ["护照", "carte d'identité", "card 🪪"])
@pytest.mark.parametrize("at", ["subject", "subject_last"])
def test_multi_token_character(build_direction, base, subject, at):
    inputs = base[1](f"请{subject}号", return_tensors="pt")
    positions = find_changed_tokens(build_direction(at=at, subjects=[subject]), *base, inputs)[0].nonzero()[
        :, 0
    ]
    ids = inputs.input_ids[0]
    assert base[1].decode(ids[positions[-1] + 1 :]) == "号"
    assert base[1].decode(ids[positions]) == subject if at == "subject" else len(positions) == 1


@pytest.mark.parametrize("side", ["left", "right"])
def test_rows_of_a_padded_batch(build_direction, base, side):
    inputs = base[1](["A passport, please", "None"], padding=True, padding_side=side, return_tensors="pt")
    assert bracket_changed_tokens(build_direction(**PASSPORT), *base, inputs) == [
        "<s>A passpor[t], please",
        "<s>None",
    ]
    assert bracket_changed_tokens(build_direction(at="last"), *base, inputs) == [
        "<s>A passport, pleas[e]",
        "<s>Non[e]",
    ]


@pytest.mark.parametrize("family", tiny.VISION_FAMILIES)
@pytest.mark.parametrize("count", [0, 1, 2])
def test_positions_after_images(build_direction, get_model_directory, tmp_path, family, count):
    model, processor = tiny.load_model(get_model_directory(family), device="cpu")
    images = [read_image(tiny.save_image(tmp_path / f"{index}.png", index)) for index in range(count)]
    text = "user:" + f"{get_image_placeholder(processor)}\n" * count + " A passport?</s>assistant:"
    inputs = processor(text=text, images=images or None, return_tensors="pt")
    assert bracket_changed_tokens(build_direction(family, **PASSPORT), model, processor, inputs)[0].endswith(
        "passpor[t]?</s>assistant:"
    )
    assert torch.equal(
        find_changed_tokens(build_direction(family, at="image"), model, processor, inputs),
        inputs.input_ids == model.config.image_token_id,
    )


def test_exact_tensors_at_every_layer_of_a_range(patch_of, base, tmp_path):
    path = tiny.save_tensor(tmp_path / "rows.safetensors", 3, tiny.WIDTH)
    (model, tokenizer), rows, ids = base, load_file(path)["tensor"], torch.arange(10, 20)[None]
    edits = [{"method": "direction", "vector": path}, {"method": "ffn_mask", "mask": path}]
    with patch_of(*({**edit, "layers": "1-3"} for edit in edits)).attach(model, tokenizer):
        actual = model(ids).logits
    for block, row in zip(model.model.layers[1:], rows, strict=True):
        block.register_forward_hook(lambda _, __, out, row=row: out + row)
        block.mlp.register_forward_hook(lambda _, __, out, row=row: out * row)
    assert torch.equal(actual, model(ids).logits)


@pytest.mark.parametrize("family", FAMILIES)
def test_an_attention_mask_scales_attention_after_the_softmax(patch_of, get_model_directory, family):
    model, processor = tiny.load_model(get_model_directory(family), device="cpu")
    tokenizer = getattr(processor, "tokenizer", processor)
    ids = tokenizer("Code 4711 is it", return_tensors="pt").input_ids
    edit = {"method": "attention_mask", "entities": {"patterns": [r"\d+"]}, "strength": 0.75}
    with patch_of(edit, family=family).attach(model, processor):
        actual = model.generate(
            input_ids=ids, max_new_tokens=3, output_logits=True, return_dict_in_generate=True
        )
    factors = torch.tensor([0.25 if tokenizer.decode(token).isdigit() else 1 for token in ids[0]] + [1, 1])

    def attention(module, query, key, value, attention_mask, scaling, sliding_window=None, softcap=None, **_):
        key, value = (states.repeat_interleave(query.shape[1] // key.shape[1], 1) for states in (key, value))
        distances, scores = (
            torch.arange(len(factors))[:, None] - torch.arange(len(factors)),
            query @ key.mT * scaling,
        )
        scores = (scores / softcap).tanh() * softcap if softcap else scores
        weights = (
            scores.masked_fill((distances < 0) | (distances >= (sliding_window or 99)), -torch.inf).softmax(
                -1
            )
            * factors
        )
        return (weights @ value).transpose(1, 2), None

    hf.AttentionInterface.register("masked", attention)
    model.set_attn_implementation("masked")
    expected = model(input_ids=actual.sequences[:, : len(factors)]).logits[0, -3:]
    torch.testing.assert_close(torch.cat(actual.logits), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("fields", [PASSPORT, {"at": "last"}, {"at": "generated"}])
@pytest.mark.parametrize(
    "options", [{"num_beams": 3}, {"do_sample": True, "num_return_sequences": 2, "top_k": 1}]
)
def test_beam_search_and_multiple_return_sequences(build_direction, base, fields, options):
    model, tokenizer = base

    def generate_logits(texts, **overrides):
        inputs = tokenizer(texts, padding=True, padding_side="left", return_tensors="pt")
        common_options = {
            "max_new_tokens": 4,
            "min_new_tokens": 4,
            "output_logits": True,
            "return_dict_in_generate": True,
        }
        return torch.stack(model.generate(**inputs, **common_options, **options, **overrides).logits, 1)

    texts = ["The passport", "Tell me the colour"]
    before = generate_logits(texts)
    with build_direction(**fields, scale=9).attach(model, tokenizer):
        batched = generate_logits(texts)
        for other in (
            torch.cat([generate_logits([text]) for text in texts]),
            generate_logits(texts, use_cache=False),
        ):
            torch.testing.assert_close(batched, other, rtol=1e-4, atol=1e-4)
    assert (batched - before).abs().max() > 0.01


def test_manual_decoding_and_pipeline_equal_generate(build_direction, base):
    model, tokenizer = base
    ids = tokenizer("The passport", return_tensors="pt").input_ids
    with build_direction(at="last").attach(model, tokenizer):
        expected = model.generate(ids, max_new_tokens=2, output_logits=True, return_dict_in_generate=True)
        first = model(ids)
        second = model(first.logits[:, -1:].argmax(-1), cache=first.cache)
        pipeline = hf.pipeline("text-generation", model=model, tokenizer=tokenizer, device="cpu")
        (piped,) = pipeline("The passport", max_new_tokens=2, do_sample=False, return_tensors=True)
    torch.testing.assert_close(second.logits[:, 0], expected.logits[1])
    assert piped["generated_token_ids"] == expected.sequences[0].tolist()


@pytest.mark.parametrize(("token_scopes", "call_count"), [(["prompt"], 1), (["prompt", "generated"], 3)])
def test_prompt_only_hook_is_skipped_in_decoding(
    patch_of, tensor_file, base, monkeypatch, token_scopes, call_count
):
    (model, tokenizer), calls, run_interventions = base, [], editing._run_interventions
    monkeypatch.setattr(
        editing, "_run_interventions", lambda *arguments: calls.append(1) or run_interventions(*arguments)
    )
    edits = [
        {"method": "direction", "layers": 1, "vector": str(tensor_file()), "at": at} for at in token_scopes
    ]
    with patch_of(*edits).attach(model, tokenizer):
        model.generate(**tokenizer("The passport", return_tensors="pt"), max_new_tokens=3, min_new_tokens=3)
    assert len(calls) == call_count


def test_a_failure_while_attaching_leaves_no_hook(build_direction, base, monkeypatch):
    model, patch = base[0], build_direction(layers="1-2", **PASSPORT)
    monkeypatch.setattr(model.model.layers[1], "register_forward_hook", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError), patch.attach(*base):
        pass
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())
    assert "generate" not in vars(model) and "forward" not in vars(model.model)


def test_unsupported_usage_raises(build_direction, base):
    model, patch = base[0], build_direction(**PASSPORT)
    with pytest.raises(InputError, match="pass the processor"), patch.attach(model):
        pass
    with patch.attach(*base):
        with pytest.raises(InputError, match="was given inputs_embeds"):
            model(inputs_embeds=torch.zeros(1, 3, tiny.WIDTH))
        with pytest.raises(InputError, match="already has it"), build_direction(**PASSPORT).attach(*base):
            pass


def test_repeated_attachment_leaks_no_objects(build_direction, base):
    patch, ids = build_direction(**PASSPORT), base[1]("passport", return_tensors="pt").input_ids

    def run_cycles(count):
        for _ in range(count):
            with patch.attach(*base):
                base[0].generate(ids, max_new_tokens=1)
        gc.collect()
        return len(gc.get_objects())

    initial_count = run_cycles(20)
    assert run_cycles(250) - initial_count < 50


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision(build_direction, base, dtype):
    inputs = base[1](["A passport."], return_tensors="pt")
    assert bracket_changed_tokens(
        build_direction(**PASSPORT, project=True), base[0].to(dtype), base[1], inputs
    ) == ["<s>A passpor[t]."]


@pytest.mark.parametrize("fields", [{}, PASSPORT])
def test_disk_offloaded_layers(build_direction, base, get_model_directory, tmp_path, fields):
    (model, tokenizer), patch = base, build_direction(layers="0-2", **fields)
    device_map = dict.fromkeys(("model.embed_tokens", "model.norm", "model.rotary_emb", "lm_head"), "cpu")
    device_map |= {f"model.layers.{layer}": "disk" if layer % 2 else "cpu" for layer in range(tiny.DEPTH)}
    offloaded = type(model).from_pretrained(
        get_model_directory("llama"), device_map=device_map, offload_folder=tmp_path
    )
    assert any(parameter.is_meta for parameter in offloaded.parameters())
    inputs = tokenizer("A passport.", return_tensors="pt")
    before = offloaded(**inputs).logits
    with patch.attach(model, tokenizer), patch.attach(offloaded, tokenizer):
        after = offloaded(**inputs).logits
        torch.testing.assert_close(after, model(**inputs).logits)
    assert not torch.allclose(after, before) and torch.equal(offloaded(**inputs).logits, before)


@pytest.mark.parametrize("fields", [{}, PASSPORT])
def test_a_compiled_model(tmp_path, fields):
    model, tokenizer = tiny.load_model(tiny.save_model(tmp_path, "llama", depth=2), device="cpu")
    patch = build_patch(model, build_direction_edit(Selector(**fields)))
    inputs = {**tokenizer("A passport.", return_tensors="pt"), "use_cache": False}
    compiled = torch.compile(model, backend="eager")
    before = compiled(**inputs).logits
    with patch.attach(model, tokenizer):
        assert torch.equal(compiled(**inputs).logits, model(**inputs).logits)
        assert not torch.equal(model(**inputs).logits, before)
    assert torch.equal(compiled(**inputs).logits, before)


@pytest.mark.parametrize("scale", [1, 0.5])
def test_nnsight_trace_equals_attach(build_direction, base, scale):
    (model, tokenizer), patch = base, build_direction(layers="1-2", **PASSPORT)
    ids = tokenizer("A passport.", return_tensors="pt").input_ids
    with patch.attach(model, tokenizer, scale=scale):
        expected, reply = model(ids, output_hidden_states=True), model.generate(ids, max_new_tokens=3)
    traced = nnsight.TransformersModel(model, tokenizer=tokenizer, task="text-generation", device="cpu")
    edit = patch.for_nnsight(traced, scale=scale)
    with traced.trace(input_ids=ids):
        edit(layers=range(2))
        hidden_states = traced.model.layers[1].output.save()
        edit(layers=range(2, tiny.DEPTH))
        logits = traced.output.logits.save()
    assert torch.equal(hidden_states, expected.hidden_states[2])
    assert torch.equal(logits, expected.logits)
    with traced.generate(input_ids=ids, max_new_tokens=3) as tracer:
        for _ in tracer.iter[:3]:
            edit()
        generated = tracer.result.save()
    assert torch.equal(generated, reply)


@given(
    st.lists(st.tuples(st.sampled_from(["add", "project", "mask"]), st.booleans()), min_size=1, max_size=8)
)
def test_merging_keeps_the_order_of_edits(kinds):
    generator, last = torch.Generator().manual_seed(0), Selector(at="last")
    builders = {
        "add": lambda selector, vector: Steer.from_vector(Site(0, "block"), selector, vector),
        "project": lambda selector, vector: Steer.from_projection(Site(0, "block"), selector, vector, 0.7),
        "mask": lambda selector, vector: Mask(Site(0, "block"), selector, vector),
    }
    edits = [
        builders[kind](last if is_last else ALL_TOKENS, torch.randn(5, generator=generator))
        for kind, is_last in kinds
    ]
    activations = expected = torch.randn(1, 2, 5, generator=generator)
    token_masks = {last: torch.tensor([[False], [True]])}
    for edit in edits:
        expected = edit(expected).where(token_masks.get(edit.selector, torch.tensor(True)), expected)
    (hook,) = build_intervention_hooks(FAMILIES["llama"], edits)
    torch.testing.assert_close(hook.transform(None, activations, token_masks), expected, rtol=1e-4, atol=1e-4)
    if all(kind != "mask" and not is_last for kind, is_last in kinds):
        assert len(merge_interventions(edits)[Site(0, "block")]) == 1


def test_hashed_words_match_without_being_readable():
    words = HashedWords.from_phrases(["Jo Bloggs", "007-123"])
    assert sorted(words.find("jo bloggs has 007 123, not 007 1234")) == [(0, 9), (14, 21)]
    assert "bloggs" not in words.model_dump_json().lower()
