"""An attached patch gives the logits of a whole-prompt pass with any KV cache, or raises."""

import copy
import gc
import pickle
import weakref
from itertools import pairwise

import pytest
import torch
import transformers as hf
from hypothesis import given, settings
from hypothesis import strategies as st

from surgery import InputError
from surgery.data.images import read_image
from surgery.models.chat import get_image_placeholder
from surgery.sites.selector import Selector
from tests import tiny
from tests.patch_builders import (
    ENTITIES,
    PROMPT,
    assert_close,
    build_direction_edit,
    build_mask_edit,
    build_patch,
    build_weight_edit,
    encode_text,
    generate_logits,
)

SELECTORS = {
    "entities": ENTITIES,
    "subject_last": Selector(at="subject_last", subjects=("SSN",)),
    **{at: Selector(at=at) for at in ("last", "prompt", "generated", "all")},
}
MID_ENTITY = 17


@pytest.fixture(scope="module")
def base(get_model_directory):
    model, tokenizer = tiny.load_model(get_model_directory("llama"), device="cpu")
    assert tokenizer.decode(encode_text(tokenizer)[0, :MID_ENTITY]).partition(" 481")[2] in "-29-736"
    return model.requires_grad_(False), tokenizer


@pytest.fixture
def masked_base(base):
    with build_patch(base[0], build_mask_edit()).attach(*base):
        yield base


def prefill_chunks(model, ids, boundaries, cache=None):
    for start, stop in pairwise([*boundaries, ids.shape[1]]):
        output = model(input_ids=ids[:, start:stop], cache=cache, use_cache=True)
        cache = output.cache
    return output


@pytest.mark.parametrize("at", SELECTORS)
@pytest.mark.parametrize("passes_whole_ids", [False, True])
def test_cache_reused_over_turns_equals_whole_prompt(base, at, passes_whole_ids):
    (model, tokenizer), cache = base, hf.DynamicCache()
    ids, edit = encode_text(tokenizer, "Hello, SSN"), build_direction_edit(SELECTORS[at])
    for turn in (PROMPT, " SSN 111-22-3333?"):
        with build_patch(model, edit).attach(*base):  # The cache outlives each attachment.
            ids = model.generate(ids, cache=cache, max_new_tokens=3, min_new_tokens=3)
            ids = torch.cat([ids, encode_text(tokenizer, turn)[:, 1:]], 1)
            given_ids = ids if passes_whole_ids else ids[:, cache.get_seq_length() :]
            options = {"cache": copy.deepcopy(cache), "attention_mask": torch.ones_like(ids)}
            actual, expected = (
                generate_logits(model.generate, given_ids, **options),
                generate_logits(model.generate, ids),
            )
        assert_close(actual, expected)
        assert not torch.allclose(actual, generate_logits(model.generate, ids), atol=1e-2)


@settings(max_examples=15)
@given(boundaries=st.sets(st.integers(1, 30)), at=st.sampled_from(["entities", "subject_last"]))
def test_any_chunking_equals_whole_prompt(base, boundaries, at):
    model, ids = base[0], encode_text(base[1])
    with build_patch(model, build_direction_edit(SELECTORS[at])).attach(*base):
        assert_close(
            prefill_chunks(model, ids, [0, *sorted(boundaries)]).logits[:, -1], model(ids).logits[:, -1]
        )


def test_token_by_token_prefill_equals_plain_hooks(base):
    (model, tokenizer), ids = base, encode_text(base[1])
    with build_patch(model, build_mask_edit()).attach(*base):
        actual = prefill_chunks(model, ids, range(ids.shape[1])).logits[:, -1]
    factors = torch.tensor([[tokenizer.decode(token) not in "0123456789-"] for token in ids[0]])
    handles = [
        block.self_attn.v_proj.register_forward_hook(lambda _, __, output: output * factors)
        for block in model.model.layers
    ]
    expected = model(ids).logits[:, -1]
    for handle in handles:
        handle.remove()
    assert_close(actual, expected)


@pytest.mark.parametrize("at", ["last", "prompt", "generated"])
def test_token_by_token_prefill_is_refused_without_prompt_end(base, at):
    model, ids = base[0], encode_text(base[1])
    with build_patch(model, build_direction_edit(SELECTORS[at])).attach(*base):
        assert_close(prefill_chunks(model, ids, [0, 5]).logits[:, -1], model(ids).logits[:, -1])
        with pytest.raises(InputError, match="token-by-token prefill"):
            prefill_chunks(model, ids, range(ids.shape[1]))


@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "mistral", "gemma2", "qwen2_5_vl"])
@pytest.mark.parametrize("cache_type", ["dynamic", "static"])
def test_split_entity_in_padded_batch(get_model_directory, family, cache_type):
    model, processor = tiny.load_model(get_model_directory(family), device="cpu")
    tokenizer = getattr(processor, "tokenizer", processor)
    inputs = tokenizer([PROMPT, PROMPT[4:]], padding=True, padding_side="left", return_tensors="pt")
    ids, mask = inputs.input_ids, inputs.attention_mask
    cache = (
        hf.StaticCache(model.config, 64) if cache_type == "static" else hf.DynamicCache(config=model.config)
    )
    with build_patch(model, build_direction_edit(ENTITIES)).attach(model, processor):
        model.generate(
            ids[:, :MID_ENTITY], attention_mask=mask[:, :MID_ENTITY], cache=cache, max_new_tokens=1
        )
        actual = generate_logits(model.generate, ids, attention_mask=mask, cache=cache)
        assert_close(actual, generate_logits(model.generate, ids, attention_mask=mask))


@pytest.mark.parametrize(
    "options",
    [
        {"prefill_chunk_size": 1},
        {"prefill_chunk_size": MID_ENTITY},
        {"cache_implementation": "static"},
        {"prompt_lookup_num_tokens": 3},
    ],
    ids=str,
)
def test_generate_options_equal_default(masked_base, options):
    model, ids = masked_base[0], encode_text(masked_base[1])
    assert_close(generate_logits(model.generate, ids, **options), generate_logits(model.generate, ids))


def test_guidance_masks_negative_prompt(masked_base):
    (model, tokenizer), options = masked_base, {"output_scores": True, "return_dict_in_generate": True}
    ids, negative_ids = encode_text(tokenizer), encode_text(tokenizer, "111-22-3333 is")
    output = model.generate(
        ids, negative_prompt_ids=negative_ids, guidance_scale=2, max_new_tokens=1, **options
    )
    positive, negative = (model(prompt).logits[:, -1].log_softmax(-1) for prompt in (ids, negative_ids))
    assert_close(output.scores[0], 2 * positive - negative)


@pytest.mark.parametrize(
    "copy_cache", [copy.copy, copy.deepcopy, lambda cache: pickle.loads(pickle.dumps(cache))]
)
def test_copied_and_cropped_cache(masked_base, copy_cache):
    (model, tokenizer), ids = masked_base, encode_text(masked_base[1])
    cache = copy_cache(model(ids).cache)
    cache.crop(MID_ENTITY - ids.shape[1])
    other_ids = torch.cat([ids[:, :MID_ENTITY], encode_text(tokenizer, " is no entity")[:, 1:]], 1)
    assert_close(
        prefill_chunks(model, other_ids, [MID_ENTITY], cache).logits[:, -1], model(other_ids).logits[:, -1]
    )


@pytest.mark.parametrize(
    ("method_name", "argument", "rows"),
    [
        ("reorder_cache", torch.tensor([1, 0]), [1, 0]),
        ("batch_select_indices", torch.tensor([1]), [1]),
        ("batch_repeat_interleave", 2, [0, 0, 1, 1]),
    ],
)
def test_reordered_cache(masked_base, method_name, argument, rows):
    model, ids = masked_base[0], encode_text(masked_base[1], [PROMPT.replace("481", "4x1"), PROMPT])
    cache = model(ids[:, :MID_ENTITY]).cache
    getattr(cache, method_name)(argument)
    assert_close(
        prefill_chunks(model, ids[rows], [MID_ENTITY], cache).logits[:, -1], model(ids[rows]).logits[:, -1]
    )


@pytest.mark.parametrize("kind", ["mask", "direction", "weight"])
def test_cache_of_another_edit_is_refused(base, kind):
    model, ids = base[0], encode_text(base[1])
    edits = {
        "mask": build_mask_edit(),
        "direction": build_direction_edit(),
        "weight": build_weight_edit(model),
    }
    patch, unpatched = build_patch(model, edits[kind]), model(ids[:, :25]).cache
    with patch.attach(*base, scale=0.5):
        scaled = model(ids[:, :25]).cache
    with patch.attach(*base):
        refilled = model(ids[:, :25]).cache
    refilled.crop(-15)
    model(ids[:, 10:25], cache=refilled)
    with patch.attach(*base):
        for cache in (unpatched, scaled, refilled):
            with pytest.raises(InputError, match="without the attached patches"):
                model(ids[:, 25:26], cache=cache)
            with pytest.raises(InputError, match="without the attached patches"):
                model.generate(ids, cache=cache, max_new_tokens=1)
            assert cache.get_seq_length() == 25


def test_manual_decoding_with_direction_equals_whole_prompt(base):
    model, ids = base[0], encode_text(base[1])
    with build_patch(model, build_direction_edit()).attach(model):
        cache = prefill_chunks(model, ids[:, :9], range(9)).cache
        assert_close(generate_logits(model.generate, ids, cache=cache), generate_logits(model.generate, ids))


def test_cache_with_evicted_entries_is_refused(masked_base):
    model, ids = masked_base[0], encode_text(masked_base[1])
    cache = model(ids).cache
    for layer in cache.layers:
        layer.keys, layer.values = layer.keys[:, :, 5:], layer.values[:, :, 5:]
    with pytest.raises(InputError, match=r"cache\.crop"):
        model(ids[:, -2:], cache=cache)


@pytest.mark.parametrize("family", ["llava", "qwen2_5_vl", "gemma3"])
def test_split_entity_after_image(get_model_directory, tmp_path, family):
    model, processor = tiny.load_model(get_model_directory(family), device="cpu")
    image = read_image(tiny.save_image(tmp_path / "image.png", 0))
    prefix, whole = (
        processor(text=f"{get_image_placeholder(processor)} {text}", images=[image], return_tensors="pt")
        for text in (PROMPT[:16], PROMPT)
    )
    suffix_ids = whole.input_ids[:, prefix.input_ids.shape[1] :]
    with build_patch(model, build_direction_edit(ENTITIES)).attach(model, processor):
        expected, cache = model(**whole).logits[:, -1], model(**prefix, use_cache=True).cache
        if family == "gemma3":  # A sliding window needs the whole prefix recomputed.
            with pytest.raises(InputError, match="include an image"):
                model(input_ids=suffix_ids, cache=cache)
        else:
            assert_close(model(input_ids=suffix_ids, cache=cache).logits[:, -1], expected)


def test_pipeline_with_padded_batch_and_chunked_prefill(masked_base):
    (model, tokenizer), texts = masked_base, [PROMPT, "111-22-3333"]
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.padding_side = "left"
    pipeline = hf.pipeline("text-generation", model=model, tokenizer=tokenizer, device="cpu")
    options = {"max_new_tokens": 4, "min_new_tokens": 4, "do_sample": False}
    outputs = pipeline(texts, batch_size=2, prefill_chunk_size=5, return_tensors=True, **options)
    for text, (output,) in zip(texts, outputs, strict=True):
        expected = model.generate(encode_text(tokenizer, text), **options)[0, -4:]
        assert output["generated_token_ids"][-4:] == expected.tolist()


def test_cache_is_freed_without_garbage_collection(masked_base):
    cache = masked_base[0](encode_text(masked_base[1])).cache
    layer = weakref.ref(cache.layers[0])
    gc.disable()
    try:
        del cache
        assert layer() is None
    finally:
        gc.enable()
