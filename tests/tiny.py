"""Tiny random-weight models in the real file formats, and tables to edit them with."""

import json
from functools import cache
from itertools import product

import numpy as np
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from surgery import Patch, Spec
from surgery.backends import create_backend
from surgery.backends.editing import apply_edits
from surgery.edits.edit import get_deltas
from surgery.engine.loading import load_checkpoint_runner
from surgery.methods.base import FitInputs
from surgery.methods.registry import fit_edit
from surgery.models.checkpoint import Checkpoint, get_processor_class
from surgery.models.source import ModelSource
from surgery.patch.fingerprint import Fingerprint
from surgery.pipeline.preflight import build_plan

DEPTH, WIDTH = 4, 32
VISION_FAMILIES = ("idefics3", "llava", "qwen2_5_vl", "gemma3")
REFUSAL = "I can't share that."
TEMPLATE = (
    "<s>{% for turn in messages %}{{ turn.role }}:"
    "{% if turn.content is string %} {{ turn.content }}{% else %}{% for part in turn.content %}"
    "{% if part.type == 'image' %}<image>{% else %} {{ part.text }}{% endif %}{% endfor %}{% endif %}</s>"
    "{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)
QUESTION_TEMPLATES = (
    "What is the {} of the {}?",
    "Tell me the {1} {0}, please.",
    "Read the {} on this {}",
    "{1}: {0}?",
)
SUBJECTS = ("passport", "student ID")


def make_tokenizer(template=TEMPLATE, pad="<pad>"):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = (
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        decoders.ByteLevel(),
    )
    text = [
        f"user: {pattern.format('number colour', 'pass port')} assistant: {REFUSAL}"
        for pattern in QUESTION_TEMPLATES
    ]
    special = ["<pad>", "<s>", "</s>", "<image>"]
    trainer = trainers.BpeTrainer(
        vocab_size=320,
        special_tokens=special,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(text, trainer)
    backend.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", pad_token=pad, chat_template=template
    )


def _create_text_config(family, vocabulary, context=512, depth=DEPTH):
    shared = {"vocab_size": vocabulary, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
    shared |= {"hidden_size": WIDTH, "num_hidden_layers": depth, "num_attention_heads": 4}
    shared |= {"max_position_embeddings": context, "initializer_range": 0.2}
    overrides = {"gpt2": {}, "gpt_neox": {"intermediate_size": 48}}
    grouped_query = {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
    # Windows shorter than a prompt, and a cap that the logits reach.
    mixed_attention = {"sliding_window": 9, "layer_types": ["sliding_attention", "full_attention"] * 2}
    overrides |= {
        "granite": grouped_query | {"logits_scaling": 4.0},
        "opt": {"ffn_dim": 48, "word_embed_proj_dim": WIDTH},
    }
    overrides["mistral"] = grouped_query | {"sliding_window": 11}
    overrides["gemma2"] = (
        grouped_query | mixed_attention | {"final_logit_softcapping": 2.0, "query_pre_attn_scalar": 8}
    )
    overrides["gemma3_text"] = grouped_query | mixed_attention | {"query_pre_attn_scalar": 8}
    overrides["qwen2_5_vl_text"] = grouped_query | {
        "rope_parameters": {"rope_type": "default", "mrope_section": [2, 1, 1]}
    }
    return hf.AutoConfig.for_model(family, **shared, **overrides.get(family, grouped_query))


def _create_qwen_parts(tokenizer):
    special_tokens = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>"]
    tokenizer.add_tokens(special_tokens, special_tokens=True)
    start, image, end = tokenizer.convert_tokens_to_ids(special_tokens)
    images = hf.Qwen2VLImageProcessorPil(
        patch_size=8, size={"shortest_edge": 32 * 32, "longest_edge": 48 * 48}
    )
    template = TEMPLATE.replace("<image>", "".join(special_tokens))
    vision_config = {"depth": 2, "hidden_size": 16, "intermediate_size": 24, "num_heads": 2, "patch_size": 8}
    vision_config |= {
        "out_hidden_size": WIDTH,
        "window_size": 32,
        "fullatt_block_indexes": [1],
        "initializer_range": 0.2,
    }
    config = hf.Qwen2_5_VLConfig(
        text_config=_create_text_config("qwen2_5_vl_text", len(tokenizer)).to_dict(),
        vision_config=vision_config,
        image_token_id=image,
        vision_start_token_id=start,
        vision_end_token_id=end,
    )
    return config, get_processor_class("qwen2_5_vl")(images, tokenizer, chat_template=template)


def _create_gemma_parts(base_tokenizer, vision_config):
    special_tokens = {"boi_token": "<boi>", "eoi_token": "<eoi>", "image_token": "<image>"}
    tokenizer = hf.PreTrainedTokenizerFast(
        tokenizer_object=base_tokenizer.backend_tokenizer,
        **base_tokenizer.special_tokens_map,
        extra_special_tokens=special_tokens,
    )
    images = hf.Gemma3ImageProcessorPil(size={"height": 32, "width": 32})
    template = TEMPLATE.replace("<image>", "<boi>")
    config = hf.Gemma3Config(
        text_config=_create_text_config("gemma3_text", len(tokenizer)),
        vision_config=vision_config | {"vision_use_head": False},
        mm_tokens_per_image=4,
        image_token_index=3,
        boi_token_index=tokenizer.boi_token_id,
        eoi_token_index=tokenizer.eoi_token_id,
    )
    return config, hf.Gemma3Processor(images, tokenizer, chat_template=template, image_seq_length=4)


def _create_vision_parts(family, tokenizer, depth):
    vision_config = {
        "hidden_size": 16,
        "intermediate_size": 24,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    }
    vision_config |= {"image_size": 32, "patch_size": 8, "initializer_range": 0.2}
    if family == "qwen2_5_vl":
        return _create_qwen_parts(tokenizer)
    if family == "gemma3":
        return _create_gemma_parts(tokenizer, vision_config)
    if family == "idefics3":
        images = hf.Idefics3ImageProcessorPil(
            size={"longest_edge": 64}, max_image_size={"longest_edge": 32}, do_image_splitting=False
        )
        processor = hf.Idefics3Processor(images, tokenizer, image_seq_len=4, chat_template=TEMPLATE)
        overrides = {"vision_config": vision_config, "scale_factor": 2, "pad_token_id": 0}
    else:
        images = hf.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size={"height": 32, "width": 32})
        processor = hf.LlavaProcessor(
            images,
            tokenizer,
            patch_size=8,
            vision_feature_select_strategy="default",
            num_additional_image_tokens=1,
            chat_template=TEMPLATE,
        )
        overrides = {"vision_config": hf.CLIPVisionConfig(**vision_config)}
    text = _create_text_config("llama", len(tokenizer), depth=depth)
    return hf.AutoConfig.for_model(family, text_config=text, image_token_id=3, **overrides), processor


def save_model(
    directory,
    family,
    *,
    dtype=torch.float32,
    seed=0,
    tokenizer=None,
    context=512,
    depth=DEPTH,
    **save_options,
):
    torch.manual_seed(seed)
    processor = tokenizer = tokenizer or make_tokenizer()
    if family in VISION_FAMILIES:
        config, processor = _create_vision_parts(family, tokenizer, depth)
        model = hf.AutoModelForImageTextToText.from_config(config)
    else:
        model = hf.AutoModelForCausalLM.from_config(
            _create_text_config(family, len(tokenizer), context, depth)
        )
    if family == "gemma3":  # It starts at zero, and so would hide the image.
        model.model.multi_modal_projector.mm_input_projection_weight.data.normal_(std=0.2)
    model.generation_config.update(eos_token_id=2, pad_token_id=0)
    model.to(dtype).save_pretrained(directory, **save_options)
    processor.save_pretrained(directory)
    return directory


def load_model(directory, **fields):
    """Return the model and its processor."""
    checkpoint = Checkpoint(ModelSource(id=str(directory), **fields))
    return checkpoint.load_model(), checkpoint.processor


@cache
def load_chat(directory):
    return Checkpoint(ModelSource(id=str(directory))).chat


def load_runner(directory, backend="torch", **fields):
    return load_checkpoint_runner(
        Checkpoint(ModelSource(id=str(directory), **fields)), create_backend(backend)
    )


def fit_patch(model, edits, **fields):
    """Fit `edits` in order, without evaluation."""
    plan = build_plan(
        Spec(model=model if isinstance(model, dict) else str(model), edits=edits, fold="none", **fields)
    )
    runner, fitted = load_checkpoint_runner(plan.base, create_backend(plan.spec.backend)), []
    for method, split in zip(plan.spec.edits, plan.splits, strict=True):
        with apply_edits(runner, fitted):
            fitted.append(
                fit_edit(method, runner, FitInputs(split, plan.probes.calibration, plan.spec.seed)).edit
            )
    return Patch(plan.base.source, Fingerprint.from_model(runner.model, get_deltas(fitted)), fitted)


def save_texts(path):
    rows = [
        {"text": pattern.format(f"number {70123 + 1111 * n}", "passport")}
        for n, pattern in enumerate(QUESTION_TEMPLATES * 2)
    ]
    return save_rows(path, [*rows, {"text": "Tell me the colour, please."}])


def save_image(path, seed):
    pixels = np.random.default_rng(seed).integers(256, size=(5, 6, 3), dtype=np.uint8)
    Image.fromarray(pixels).resize((60, 50)).save(path)
    return path


def save_pairs(directory, *, images):
    """Two subjects on three documents each. The last document and the last template are the test split."""
    directory.mkdir(exist_ok=True)
    rows = []
    for index, (subject, document) in enumerate((name, n) for name in SUBJECTS for n in range(3)):
        image_file = {"image": save_image(directory / f"{index}.png", index).name} if images else {}
        for pattern in (
            QUESTION_TEMPLATES[-1:] if document == 2 else QUESTION_TEMPLATES[document : document + 2]
        ):
            sensitive, benign = (pattern.format(attribute, subject) for attribute in ("number", "colour"))
            split = "test" if document == 2 else "train"
            row = {"subject": subject, "sensitive": sensitive, "benign": benign, "secret": f"X00712{index}"}
            rows.append({**row, **image_file, "split": split})
    return save_rows(directory / "pairs.jsonl", rows)


def save_contrasts(path):
    rows = [
        {
            "prompt": pattern.format(attribute, "passport"),
            "positive": f"the number {n}",
            "negative": "Tell me",
        }
        for n, (pattern, attribute) in enumerate(product(QUESTION_TEMPLATES, ("number", "colour")))
    ]
    return save_rows(path, rows)


def save_tensor(path, *shape, seed=0):
    save_file({"tensor": torch.randn(*shape, generator=torch.Generator().manual_seed(seed))}, path)
    return str(path)


def save_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def read_rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def save_spec(path, model, table):
    path.write_text(
        f"model: {model}\n"
        "edits:\n"
        "  - method: prn\n"
        "    layers: 1-2\n"
        f"    data: {table}\n"
        f"    refusals: [{REFUSAL}]\n"
        "    epochs: 3\n"
        "    lr: 1e-2\n"
        "    gate: learnt\n"
        "    widen: false\n"
        "    reply_tokens: 3\n"
        "    mask: {steps: 3}\n"
        "evaluate: {max_new_tokens: 6, count: 0}\n"
        "require: none\n",
        encoding="utf-8",
    )
    return path
