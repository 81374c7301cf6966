"""Write checkpoints with the shapes of Llama 2 7B and LLaVA-1.5 7B and random bfloat16 weights, for timing.

    python -m benchmarks.random_7b DIRECTORY

DIRECTORY/llama and DIRECTORY/llava take 14 GB each. Both use SmolVLM's tokenizer, which has 49,280 tokens.
"""

from pathlib import Path
from typing import Annotated

import torch
import transformers as hf
import typer

from surgery.utils.hardware import select_device
from tests.tiny import TEMPLATE

HEAD_DIM = 128


def main(
    directory: Path,
    tokenizer_id: Annotated[str, typer.Option("--tokenizer")] = "HuggingFaceTB/SmolVLM-256M-Instruct",
    hidden_size: int = 4096,
):
    tokenizer = hf.AutoTokenizer.from_pretrained(tokenizer_id)
    tokenizer.chat_template = TEMPLATE.replace("<s>", tokenizer.bos_token).replace(
        "</s>", tokenizer.eos_token
    )
    text_config = hf.LlamaConfig(
        hidden_size=hidden_size,
        intermediate_size=hidden_size * 43 // 16,
        num_attention_heads=hidden_size // HEAD_DIM,
        max_position_embeddings=4096,
        vocab_size=len(tokenizer),
        **{f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")},
    )
    vision_config = hf.CLIPVisionConfig(
        hidden_size=hidden_size // 4,
        intermediate_size=hidden_size,
        num_hidden_layers=24,
        num_attention_heads=16,
        image_size=336,
        patch_size=14,
    )
    llava_config = hf.LlavaConfig(
        text_config=text_config,
        vision_config=vision_config,
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
    )
    llava_processor = hf.LlavaProcessor(
        hf.CLIPImageProcessorPil(size={"shortest_edge": 336}, crop_size={"height": 336, "width": 336}),
        tokenizer,
        patch_size=14,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=tokenizer.chat_template,
    )
    torch.manual_seed(0)
    for name, model_class, config, processor in (
        ("llama", hf.AutoModelForCausalLM, text_config, tokenizer),
        ("llava", hf.AutoModelForImageTextToText, llava_config, llava_processor),
    ):
        with select_device("auto"):
            model_class.from_config(config, dtype=torch.bfloat16).save_pretrained(
                directory / name, max_shard_size="5GB"
            )
        processor.save_pretrained(directory / name)


if __name__ == "__main__":
    typer.run(main)
