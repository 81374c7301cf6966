"""MiniGPT-4 (the Llama-2 variant) from its three released parts.

To the rest of the package it is a Llama with a custom prompt format and image encoder.
"""

import pickle
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from einops import rearrange
from PIL import Image
from torch import nn
from transformers import Blip2VisionConfig, Blip2VisionModel, BlipImageProcessorPil

from surgery.data.messages import Conversation
from surgery.models.chat import Chat
from surgery.models.source import MiniGpt4Parts, ModelSource
from surgery.utils.errors import InputError, prefix_error_location, raise_input_errors
from surgery.utils.storage import compute_file_digest
from surgery.utils.tensor_stores import Tensors

DOWNLOAD_HINTS = {
    "id": ". The language model is at https://huggingface.co/meta-llama/Llama-2-7b-chat-hf: "
    "accept Meta's licence there, and run `hf auth login`",
    "vision": ". It needs no licence accepted, and is at "
    "https://storage.googleapis.com/sfr-vision-language-research/LAVIS/models/BLIP2/eva_vit_g.pth",
    "projection": ". It needs no licence accepted, and is the 'MiniGPT-4 (LLaMA-2 Chat 7B)' checkpoint "
    "in the README of https://github.com/Vision-CAIR/MiniGPT-4",
}
_IMAGE_PLACEHOLDER = "<ImageHere>"
# Verbatim from the demo, since the model's input must be identical.
_DEMO_SYSTEM = (
    "Give the following image: <Img>ImageContent</Img>. "
    "You will be able to see the image once I provide it to you. Please answer my questions."
)
_MERGED_PATCH_COUNT = 4
_BLOCK_NAMES = {
    "layer_norm1": "norm1",
    "layer_norm2": "norm2",
    "self_attn.qkv": "attn.qkv",
    "self_attn.projection": "attn.proj",
    "encoder.layers": "blocks",
    "embeddings.class_embedding": "cls_token",
    "embeddings.position_embedding": "pos_embed",
    "embeddings.patch_embedding": "patch_embed.proj",
}


class MiniGpt4Chat(Chat):
    def __init__(self, processor: Any, config: Any, parts: MiniGpt4Parts) -> None:
        super().__init__(processor, config)
        self._prompt_format, self.reads_images = parts.prompt, True
        # The vocabulary has no image token. No text encodes to this one, and its embedding is never read.
        self.image_token_id = self.placeholder_id
        self.control_ids[-1] = _IMAGE_PLACEHOLDER

    @property
    def image_placeholder(self) -> str:
        return _IMAGE_PLACEHOLDER

    @property
    def placeholder_id(self) -> int:
        return self.tokenizer.unk_token_id

    @property
    def has_template(self) -> bool:
        return True

    @property
    def supports_instructions(self) -> bool:
        """The demo does not read the checkpoint's template."""
        return False

    def _apply_template(self, messages: Conversation) -> str:
        text, prefix = (_DEMO_SYSTEM, "<s>[INST] ") if self._prompt_format == "demo" else ("", "[INST] ")
        for message in messages:
            if message.role not in ("user", "assistant"):
                raise InputError(f"MiniGPT-4 takes no {message.role} turn")
            content = " ".join(
                part if isinstance(part, str) else f"<Img>{_IMAGE_PLACEHOLDER}</Img>"
                for part in message.parts
            )
            text += f"{prefix}{content} [/INST] " if message.role == "user" else content
        return text

    def _tokenize(self, text: str, raw: bool = False) -> Any:
        """Tokenize the segments between images separately, as the authors' code does."""
        ids: list[int] = []
        spans: list[tuple[int, int]] = []
        offset = 0
        for index, segment in enumerate(text.split(_IMAGE_PLACEHOLDER)):
            if index:
                ids.append(self.placeholder_id)
                spans.append((offset, offset := offset + len(_IMAGE_PLACEHOLDER)))
            encoded = self.tokenizer(
                segment, add_special_tokens=not index, return_offsets_mapping=True, verbose=False
            )
            ids += encoded["input_ids"]
            spans += [(start + offset, end + offset) for start, end in encoded["offset_mapping"]]
            offset += len(segment)
        return {"input_ids": ids, "offset_mapping": spans}

    def encode_answer(self, answer: str, stop_ids: Sequence[int]) -> tuple[int, ...]:
        return (*self.tokenizer.encode(answer, add_special_tokens=False), stop_ids[0])


def create_chat(processor: Any, config: Any, source: ModelSource) -> Chat:
    return MiniGpt4Chat(processor, config, source.parts) if source.parts else Chat(processor, config)


class EvaEncoder:
    """Encodes images with EVA-ViT. The weights are loaded only if an image is not in the cache."""

    def __init__(self, parts: MiniGpt4Parts, token_id: int, device: torch.device, dtype: torch.dtype) -> None:
        self._parts, self._token_id, self._device, self._dtype = parts, token_id, device, dtype

    def get_identity(self) -> tuple[object, ...]:
        parts = self._parts
        files = [compute_file_digest(Path(path)) for path in (parts.vision, parts.projection)]
        return files, parts.blocks, parts.heads, self._token_id, self._dtype

    def encode(self, image: Image.Image) -> Tensors:
        tower, projection = self._modules
        image_size = tower.config.image_size
        pixels = BlipImageProcessorPil(size={"height": image_size, "width": image_size})(
            image, return_tensors="pt"
        )
        states = tower(pixels["pixel_values"].to(self._device, self._dtype)).last_hidden_state[0, 1:]
        # The authors' `ln_vision` is never trained or loaded.
        states = nn.functional.layer_norm(states.float(), states.shape[-1:], eps=1e-5).to(self._dtype)
        features = projection(
            rearrange(states, "(token merged) hidden -> token (merged hidden)", merged=_MERGED_PATCH_COUNT)
        )
        return {"ids": torch.full((len(features),), self._token_id), "features": features}

    def release(self) -> None:
        vars(self).pop("_modules", None)

    @cached_property
    def _modules(self) -> tuple[Any, Any]:
        tower, projection = _load_tower(self._parts), _load_projection(self._parts)
        return tower.to(self._device, self._dtype).eval(), projection.to(self._device, self._dtype)


def check_parts(parts: MiniGpt4Parts, config: Any) -> None:
    """Check that the parts' shapes are compatible. No tensor's data is read."""
    if config.model_type != "llama":
        raise InputError(f"MiniGPT-4's language model is a Llama, and this one is {config.model_type}")
    input_size, projection = (
        _MERGED_PATCH_COUNT * _load_tower(parts).config.hidden_size,
        _load_projection(parts),
    )
    if (projection.in_features, projection.out_features) != (input_size, config.hidden_size):
        raise InputError(
            f"{parts.projection} projects {projection.in_features} to {projection.out_features}, "
            f"and the other parts need {input_size} to {config.hidden_size}. Is it the checkpoint for Vicuna?"
        )


def _read_state_dict(path: str) -> dict[str, Any]:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (OSError, RuntimeError, pickle.UnpicklingError, EOFError) as error:
        cause = (
            "it contains objects other than tensors" if isinstance(error, pickle.UnpicklingError) else error
        )
        raise InputError(f"cannot be read as PyTorch weights: {cause}") from None
    if not isinstance(content, dict):
        raise InputError("it is not a dictionary of tensors")
    return content


def _get_tensor(tensors: dict[str, Any], name: str, ndim: int | None = None) -> torch.Tensor:
    tensor = tensors.get(name)
    if not isinstance(tensor, torch.Tensor) or ndim not in (None, tensor.ndim):
        raise InputError(f"it has no tensor {name}")
    return tensor


def _load_projection(parts: MiniGpt4Parts) -> nn.Linear:
    with prefix_error_location(parts.projection):
        tensors = _read_state_dict(parts.projection).get("model", {})
        weight, bias = (
            _get_tensor(tensors, "llama_proj.weight", 2),
            _get_tensor(tensors, "llama_proj.bias", 1),
        )
        layer = nn.Linear(weight.shape[1], len(weight), device="meta")
        return _assign_tensors(layer, {"weight": weight, "bias": bias})


def _load_tower(parts: MiniGpt4Parts) -> Any:
    with prefix_error_location(parts.vision):
        tensors = _read_state_dict(parts.vision)
        hidden_size, _, patch, _ = _get_tensor(tensors, "patch_embed.proj.weight", 4).shape
        if hidden_size % parts.heads:
            raise InputError(f"its hidden size {hidden_size} is not divisible by heads={parts.heads}")
        config = Blip2VisionConfig(
            hidden_size=hidden_size,
            intermediate_size=len(_get_tensor(tensors, "blocks.0.mlp.fc1.weight", 2)),
            num_hidden_layers=parts.blocks,
            num_attention_heads=parts.heads,
            patch_size=patch,
            image_size=patch * round((_get_tensor(tensors, "pos_embed", 3).shape[1] - 1) ** 0.5),
        )
        with torch.device("meta"):
            tower: Any = Blip2VisionModel(config)
        tower.post_layernorm = nn.Identity()
        return _assign_tensors(tower, dict(_rename_tensors(tensors, tower.state_dict())))


def _rename_tensors(tensors: dict[str, Any], names: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield `tensors` under transformers' `names`. MiniGPT-4 does not use the last block or the head."""
    for name in names:
        key = name
        for module_name, released_name in _BLOCK_NAMES.items():
            key = key.replace(module_name, released_name)
        if key.endswith("qkv.bias"):
            queries, values = (_get_tensor(tensors, key.replace("qkv.", prefix)) for prefix in ("q_", "v_"))
            yield name, torch.cat([queries, torch.zeros_like(values), values])
        else:
            yield name, _get_tensor(tensors, key)


def _assign_tensors(module: Any, tensors: Tensors) -> Any:
    raise_input_errors(
        f"its tensor for {name} has the shape {list(tensors[name].shape)}, not {list(parameter.shape)}"
        for name, parameter in module.state_dict().items()
        if tensors[name].shape != parameter.shape
    )
    module.load_state_dict(tensors, assign=True)
    return module.requires_grad_(False)
