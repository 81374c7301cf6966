"""Converting a tiny Llama to GGUF, and computing its logits with llama.cpp."""

import subprocess

import gguf
import numpy as np
import torch
from einops import rearrange

NAMES = {"input_layernorm": "attn_norm", "post_attention_layernorm": "ffn_norm", "o_proj": "attn_output"}
NAMES |= {f"{part}_proj": f"attn_{part}" for part in "qkv"}
NAMES |= {f"{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")}
TOP_LEVEL_NAMES = {"embed_tokens": "token_embd", "norm": "output_norm", "lm_head": "output"}
TEXT = "hello there"
FIRST_BYTE = 3
# llama.cpp writes BOS, and then each byte with spaces as U+2581.
IDS = torch.tensor([[1, *(FIRST_BYTE + byte for byte in f" {TEXT}".replace(" ", "▁").encode())]])


def save_gguf(model, path):
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    token_types = [2, 3, 3] + [6] * 256
    unused_ids = range(config.vocab_size - len(tokens))
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens + [f"<unused{n}>" for n in unused_ids])
    writer.add_token_types(token_types + [5] * len(unused_ids))
    for key, weight in model.state_dict().items():
        parts = key.split(".")
        if parts[-2] in ("q_proj", "k_proj"):  # llama.cpp applies RoPE to adjacent features.
            weight = rearrange(
                weight, "(head half pair) d -> (head pair half) d", half=2, pair=config.head_dim // 2
            )
        name = TOP_LEVEL_NAMES.get(parts[-2]) or f"blk.{parts[2]}.{NAMES[parts[-2]]}"
        writer.add_tensor(f"{name}.weight", weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def compute_last_logits(model_file, *options):
    directory = model_file.parent / "logits"
    command = ["llama-debug", "-m", model_file, "-p", TEXT, "--save-logits", "--logits-output-dir", directory]
    subprocess.run(
        [*command, "-fa", "off", "-ctk", "f32", "-ctv", "f32", *options], check=True, capture_output=True
    )
    return torch.from_numpy(np.fromfile(directory / f"llamacpp-{model_file.stem}.bin", dtype=np.float32))
