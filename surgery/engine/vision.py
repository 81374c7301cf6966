"""Images as token ids and embeddings. A disk cache lets the vision tower run once for each image."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import torch
import transformers
from PIL import Image
from torch import Tensor

from surgery.data.image_files import ImageFile
from surgery.data.images import read_image
from surgery.engine.attention import use_vision_attention
from surgery.engine.packing import Grid
from surgery.models.chat import get_image_placeholder
from surgery.models.families import Family
from surgery.utils.errors import InputError
from surgery.utils.storage import compute_digest
from surgery.utils.tensor_stores import DiskCache, Tensors

_ENCODING_VERSION = 2


class ImageEncoder(Protocol):
    def get_identity(self) -> tuple[object, ...]:
        """Return the cache key's inputs. They are contents, so an edited checkpoint shares its base's."""

    def encode(self, image: Image.Image) -> Tensors:
        """Return `ids`, `features` [token, hidden], and `grid` [token, axis] if tokens have coordinates."""

    def release(self) -> None:
        """Free the memory that only `encode` uses."""


@dataclass(frozen=True)
class ImageTokens:
    ids: tuple[int, ...]
    """The processor's expansion of the image's placeholder."""
    grid: Grid


class ImageFeatureCache:
    def __init__(self, encoder: ImageEncoder) -> None:
        self.encoder, self._cache = encoder, DiskCache("images")
        self._tokens: dict[str, ImageTokens] = {}
        self.images_encoded = 0

    def get_tokens(self, image_file: ImageFile) -> ImageTokens:
        if image_file.digest not in self._tokens:
            entry = self._get_entry(image_file)
            grid = tuple(map(tuple, entry["grid"].tolist())) if "grid" in entry else ()
            self._tokens[image_file.digest] = ImageTokens(tuple(entry["ids"].tolist()), grid)
        return self._tokens[image_file.digest]

    def get_features(self, image_file: ImageFile) -> Tensor:
        """Return the embeddings [token, hidden] of the image tokens."""
        return self._get_entry(image_file)["features"]

    def _get_entry(self, image_file: ImageFile) -> Tensors:
        return self._cache.get(
            compute_digest(self._identity, image_file.digest), lambda: self._encode(image_file)
        )

    @cached_property
    def _identity(self) -> str:
        return compute_digest(_ENCODING_VERSION, transformers.__version__, *self.encoder.get_identity())

    @torch.no_grad()
    def _encode(self, image_file: ImageFile) -> Tensors:
        self.images_encoded += 1
        try:
            return self.encoder.encode(read_image(image_file.path))
        except (ValueError, TypeError) as error:
            raise InputError(f"the model's processor rejects image {image_file.path}: {error}") from error


class StockEncoder:
    """Encodes images with a transformers model's vision tower."""

    def __init__(self, model: Any, processor: Any, family: Family) -> None:
        self._model, self._processor, self._family = model, processor, family

    def get_identity(self) -> tuple[object, ...]:
        weights = hashlib.sha256()
        for path in self._family.vision:
            for tensor in self._model.get_submodule(path).state_dict().values():
                weights.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
        config = self._model.config.to_dict()
        del config["text_config"], config["_name_or_path"]
        config["vision_config"].pop("_name_or_path", None)
        settings = self._processor.to_dict(), self._processor.image_processor.to_dict()
        return weights.hexdigest(), config, settings, self._processor.tokenizer.get_added_vocab()

    def encode(self, image: Image.Image) -> Tensors:
        model, text = self._model, get_image_placeholder(self._processor)
        inputs = self._processor(text=text, images=[image], add_special_tokens=False, return_tensors="pt")
        inputs = inputs.to(model.device, model.dtype)
        pixels = {name: tensor for name, tensor in inputs.items() if name.startswith(("pixel", "image"))}
        with use_vision_attention(model.config.vision_config, model.device, model.dtype):
            features = model.model.get_image_features(**pixels).pooler_output
        entry = {"ids": inputs["input_ids"][0], "features": torch.cat(list(features))}
        if "image_grid_thw" in inputs:
            is_image = inputs["input_ids"] == model.config.image_token_id
            coordinates = model.model.get_rope_index(
                inputs["input_ids"], is_image.int(), pixels["image_grid_thw"]
            )[0]
            entry["grid"] = (coordinates[:, is_image] - coordinates[:, is_image].min()).T
        return entry

    def release(self) -> None:
        """The tower is part of the model."""
