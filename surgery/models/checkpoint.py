"""A model's files: their metadata, read without the weights, and loading with transformers."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoProcessor,
    AutoTokenizer,
)

from surgery.models import minigpt4
from surgery.models.chat import Chat
from surgery.models.info import ModelInfo
from surgery.models.model_files import list_required_files
from surgery.models.source import ModelSource, list_shard_names, read_json_object
from surgery.models.validation import validate_family_paths
from surgery.utils import distributed
from surgery.utils.errors import InputError
from surgery.utils.hardware import (
    needs_multiple_devices,
    select_device,
    select_dtype,
)
from surgery.utils.progress import suppress_transformers_logging
from surgery.utils.storage import compute_digest, compute_file_digest


class Checkpoint:
    def __init__(self, source: ModelSource) -> None:
        self.directory = source.fetch()
        self.source = source.pin_revision(self.directory)
        if (self.directory / "adapter_config.json").exists():
            raise InputError(f"{source.id} is an adapter: merge it into its base model first")
        settings = read_json_object(self.directory / "config.json")
        if settings.get("quantization_config"):
            raise InputError(
                f"{source.id} is quantised: edit its full-precision source, then quantise the result"
            )
        self.family = source.get_family(settings.get("model_type"))
        self.device = distributed.init_process_group(select_device(source.device))
        with self._convert_load_errors():
            self.config = AutoConfig.from_pretrained(self.directory, trust_remote_code=False)
            self.processor = self._load_processor()
            self.required_files = list_required_files(self.directory, self.processor)
        self.dtype = select_dtype(source.dtype, self.config.dtype, self.device)
        if source.family:
            validate_family_paths(self.meta_model, self.family)
        if source.parts:
            minigpt4.check_parts(source.parts, self.config)

    @cached_property
    def chat(self) -> Chat:
        return minigpt4.create_chat(self.processor, self.config, self.source)

    @cached_property
    def info(self) -> ModelInfo:
        return ModelInfo(self.meta_model, self.family, self.chat, self.source)

    @property
    def identity(self) -> str:
        """A digest of `required_files`, and of the size and modification time of the weights."""
        parts = (
            [Path(self.source.parts.vision), Path(self.source.parts.projection)] if self.source.parts else []
        )
        weights = [
            (str(path), (status := path.stat()).st_size, status.st_mtime_ns)
            for path in (*parts, *(self.directory / name for name in list_shard_names(self.directory)))
        ]
        return compute_digest(
            weights, [compute_file_digest(self.directory / name) for name in self.required_files]
        )

    @property
    def weight_bytes(self) -> int:
        return sum(parameter.nbytes for parameter in self.meta_model.parameters())

    @property
    def layer_count(self) -> int:
        return self.config.get_text_config().num_hidden_layers

    @cached_property
    def meta_model(self) -> Any:
        """The model on the meta device: its modules and shapes, without weights."""
        with self._convert_load_errors(), torch.device("meta"):
            return self._model_class.from_config(
                deepcopy(self.config), dtype=self.dtype, trust_remote_code=False
            )

    @property
    def _model_class(self) -> Any:
        return AutoModelForImageTextToText if self.family.vision else AutoModelForCausalLM

    def load_model(self) -> Any:
        self.source.fetch_weights(self.directory)
        with self._convert_load_errors():
            model, loading_info = self._model_class.from_pretrained(
                self.directory,
                dtype=self.dtype,
                device_map=self._get_device_map(),
                trust_remote_code=False,
                use_kernels=False,  # On a GPU, transformers would fetch code from the Hub and run it.
                use_safetensors=True,
                output_loading_info=True,
            )
        if any(parameter.is_meta for parameter in model.parameters()):
            raise InputError(
                f"insufficient GPU memory for '{self.source.id}' ({self.weight_bytes / 2**30:.1f} GiB, "
                f"model.device={self.source.device})"
            )
        for kind in ("missing", "unexpected"):
            if keys := sorted(loading_info[f"{kind}_keys"]):
                raise InputError(f"{self.source.id} has {len(keys)} {kind} tensors, such as {keys[0]}")
        return model.eval().requires_grad_(False)

    def _get_device_map(self) -> Any:
        requested = self.source.device
        if requested != "spread" and not (
            requested == "auto" and needs_multiple_devices(self.device, self.weight_bytes)
        ):
            return self.device
        if distributed.get_world_size() > 1:
            raise InputError("under torchrun every process has one GPU, which must fit the whole model")
        return "balanced"

    def _load_processor(self) -> Any:
        if not self.family.vision:
            if self.source.image_processor:
                raise InputError(f"{self.source.id} reads no images, so it has no image_processor to set")
            return AutoTokenizer.from_pretrained(self.directory, trust_remote_code=False)
        processor_class = get_processor_class(self.config.model_type)
        processor = processor_class.from_pretrained(self.directory, trust_remote_code=False)
        processor.image_processor = self.source.configure_image_processor(processor.image_processor)
        return processor

    @contextmanager
    def _convert_load_errors(self) -> Iterator[None]:
        try:
            with suppress_transformers_logging():
                yield
        except torch.OutOfMemoryError:
            raise
        except (OSError, ValueError, TypeError, RuntimeError, ImportError, SafetensorError) as error:
            raise InputError(f"{self.source.id} cannot be loaded: {error}") from error


def get_processor_class(model_type: str) -> Any:
    if model_type != "qwen2_5_vl":
        return AutoProcessor
    from transformers import Qwen2_5_VLProcessor as BaseProcessor

    class Qwen2_5_VLProcessor(BaseProcessor):
        """The processor without its video processor, which needs torchvision and is not used."""

        @classmethod
        def get_attributes(cls) -> list[str]:
            return ["image_processor", "tokenizer"]

    return Qwen2_5_VLProcessor
