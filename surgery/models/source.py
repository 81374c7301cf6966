"""The `model` field of a spec, and the files that it names."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, JsonValue, ValidationInfo, field_validator, model_validator

from surgery.models.families import CHATGLM_ERROR, Family, get_family
from surgery.utils.errors import InputError, suggest_choice
from surgery.utils.fields import File, Section, resolve_model_id

LICENCE_FILES = {
    f"{stem}{suffix}"
    for stem in ("LICENSE", "LICENCE", "LICENSE-CODE", "LICENSE-MODEL", "COPYING", "NOTICE", "USE_POLICY")
    for suffix in ("", ".md", ".txt")
}
# The tokenizer's class is not settings before the download, so this is wider than `model_files`' allow-list.
_DOWNLOAD_PATTERNS = ["*.json", "*.jinja", "*.txt", "*.model", "*.tiktoken", *LICENCE_FILES]
# Subdirectories contain other runtimes' copies. A glob cannot negate a whole name, so these patterns keep
# `additional_chat_templates/` by its first letters.
_IGNORED_DIRECTORIES = ["[!a]*/*", "a[!d]*/*"]
SINGLE_SHARD = "model.safetensors"
SHARD_INDEX = "model.safetensors.index.json"


class MiniGpt4Parts(Section):
    """MiniGPT-4's other two parts. With them, `id` names its language model."""

    vision: File
    """`eva_vit_g.pth`"""
    projection: File
    """The authors' checkpoint for Llama-2, which contains `llama_proj`."""
    prompt: Literal["demo", "training"] = "demo"
    """The prompt format: with the demo's system text, or without it as in training."""
    blocks: int = Field(39, ge=1, le=1000)
    """The number of ViT blocks that are used. Other sizes, except `heads`, are read from its tensors."""
    heads: int = Field(16, ge=1)
    """The number of attention heads in the ViT."""


class ModelSource(Section):
    id: str = Field(min_length=1)
    """A Hub id or a directory."""
    revision: str | None = None
    """A Hub branch, tag or commit."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """The compute dtype. The checkpoint keeps its stored dtype."""
    device: str = Field("auto", pattern=r"^(auto|spread|cpu|mps|cuda(:\d+)?)$")
    """`spread` splits the model across all GPUs, as `auto` does when one is too small."""
    activation_memory: float | None = Field(None, gt=0)
    """GiB for one backward pass. Unset: 1 or more, depending on the size of the weights and of the GPU."""
    family: Family | None = None
    """Module paths, for a model type that is not built in."""
    parts: MiniGpt4Parts | None = None
    """For MiniGPT-4."""
    taught: Literal["leaky-records"] | None = None
    """Synthetic records to fine-tune the model on first, so that there is a leak to remove."""
    image_processor: dict[str, JsonValue] = Field(default_factory=dict)
    """Settings to change in the image processor. The edited checkpoint keeps them."""

    @model_validator(mode="before")
    @classmethod
    def _convert_name(cls, value: object) -> object:
        return {"id": value} if isinstance(value, str) else value

    @field_validator("id")
    @classmethod
    def _resolve_id(cls, name: str, info: ValidationInfo) -> str:
        name = resolve_model_id(name, info)
        if re.fullmatch(r"(THUDM|zai-org)/chatglm\d?-6b.*", name, re.IGNORECASE):
            raise ValueError(CHATGLM_ERROR)
        return name

    def get_family(self, model_type: object) -> Family:
        # The transformers release that MiniGPT-4's demo pins would drop a new bias.
        return self.family or (Family(may_gain_biases=False) if self.parts else get_family(model_type))

    def with_location(self, source_location: str) -> ModelSource:
        """Return the same settings for the model at `source_location`."""
        return ModelSource(**{**dict(self), "id": source_location, "revision": None, "taught": None})

    @property
    def is_local(self) -> bool:
        return Path(self.id).is_absolute()

    def fetch(self) -> Path:
        """Return the directory of the model's config and tokenizer, downloading them if needed."""
        if self.is_local:
            if not Path(self.id).is_dir():
                raise InputError(f"the model directory {self.id} does not exist")
            return Path(self.id)
        with self._open_hub() as hub, hub.utils.disable_progress_bars():
            patterns = {"allow_patterns": _DOWNLOAD_PATTERNS, "ignore_patterns": _IGNORED_DIRECTORIES}
            return Path(hub.snapshot_download(self.id, revision=self.revision, **patterns))

    def fetch_weights(self, directory: Path) -> None:
        for name in list_shard_names(directory):
            if (directory / name).is_file():
                continue
            if self.is_local:
                raise InputError(f"{self.id} has no {name}: weights are read from safetensors only")
            with self._open_hub() as hub:
                hub.hf_hub_download(self.id, name, revision=directory.name)

    def pin_revision(self, directory: Path) -> ModelSource:
        """Return a copy whose `revision` is the commit that was fetched into `directory`."""
        return self if self.is_local else self.model_copy(update={"revision": directory.name})

    def configure_image_processor(self, image_processor: Any) -> Any:
        """Return a copy of the image processor with this source's settings."""
        settings = image_processor.to_dict()
        for name, value in self.image_processor.items():
            if name not in settings:
                raise InputError(
                    f"the image processor has no setting '{name}': {suggest_choice(name, settings)}"
                )
            if isinstance(settings[name], bool) and not isinstance(value, bool):
                raise InputError(f"the image processor's '{name}' is true or false, not {value!r}")
        return image_processor.from_dict({**settings, **self.image_processor})

    @contextmanager
    def _open_hub(self) -> Iterator[Any]:
        import huggingface_hub.utils  # Slow to import, and specs must load quickly.

        try:
            yield huggingface_hub
        except (OSError, ValueError) as error:
            cause = " ".join(str(error).split())
            raise InputError(
                f"'{self.id}' is not a directory, and cannot be fetched from the Hub: {cause}"
            ) from None


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} is not a JSON object")
    return content


def list_shard_names(directory: Path) -> list[str]:
    """Return the names of the weight files that transformers would load from `directory`."""
    index = directory / SHARD_INDEX
    if (directory / SINGLE_SHARD).exists() or not index.exists():
        return [SINGLE_SHARD]
    names = sorted(set(map(str, read_json_object(index).get("weight_map", {}).values())))
    if not names or any(not re.fullmatch(r"[^/\\:]+\.safetensors", name) for name in names):
        raise InputError(f"{index}: every shard must be a safetensors file in the same directory")
    return names
