"""MiniGPT-4's three parts with random weights, at any size, under their released names."""

import json

import torch
import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from surgery.datasets.general_text import load_paragraphs
from tests import tiny

TINY = {"width": 16, "mlp": 24, "blocks": 3, "side": 56}
HEADS = 2


def llama_tokenizer():
    """Like Llama-2's: a text gains a leading "▁", and unknown characters become bytes."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    text = [*load_paragraphs("fitting")[:40], *["[INST] <Img> </Img> [/INST] I can't share that."] * 20]
    backend.train_from_iterator(text, trainers.BpeTrainer(vocab_size=400, show_progress=False))
    trained = json.loads(backend.to_str())["model"]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *trained["vocab"]]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    return hf.LlamaTokenizer(vocab=vocabulary, merges=list(map(tuple, trained["merges"])), add_bos_token=True)


def vision_tensors(width, mlp, blocks, side, dtype=torch.float32, size=0.2):
    """With one block more than is used and a final norm, as the released file has."""
    shapes = {
        "cls_token": (1, 1, width),
        "pos_embed": (1, 1 + (side // 14) ** 2, width),
        "norm.weight": (width,),
    }
    linears = {"patch_embed.proj": (width, 3, 14, 14)}
    for block in (f"blocks.{index}" for index in range(blocks + 1)):
        shapes |= {f"{block}.attn.qkv.weight": (3 * width, width)}
        shapes |= {f"{block}.attn.{name}": (width,) for name in ("q_bias", "v_bias")}
        linears |= {
            f"{block}.norm1": (width,),
            f"{block}.norm2": (width,),
            f"{block}.attn.proj": (width, width),
        }
        linears |= {f"{block}.mlp.fc1": (mlp, width), f"{block}.mlp.fc2": (width, mlp)}
    for name, shape in linears.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return {name: torch.randn(shape, dtype=dtype).mul_(size) for name, shape in shapes.items()}


def save_projection(path, inputs, outputs, size=0.2):
    tensors = {
        "llama_proj.weight": size * torch.randn(outputs, inputs),
        "llama_proj.bias": size * torch.randn(outputs),
    }
    torch.save({"model": tensors, "config": {"run": {"task": "image_text_pretrain"}}, "epoch": 4}, path)


def save_parts(directory):
    """Save the three parts, and return the `model` field of a spec."""
    llama = tiny.save_model(directory / "llama", "llama", tokenizer=llama_tokenizer(), context=1024)
    torch.save(vision_tensors(**TINY), directory / "eva_vit_g.pth")
    save_projection(directory / "projection.pth", 4 * TINY["width"], tiny.WIDTH)
    parts = {"vision": str(directory / "eva_vit_g.pth"), "projection": str(directory / "projection.pth")}
    return {"id": str(llama), "parts": parts | {"blocks": TINY["blocks"], "heads": HEADS}}
