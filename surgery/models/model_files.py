"""The allow-list of the files, other than weights, that are copied from a model's directory."""

import re
from pathlib import Path
from typing import Any

from transformers import tokenization_utils_base, tokenization_utils_tokenizers, utils
from transformers.integrations.mistral.constants import TEKKEN_VOCAB_FILE
from transformers.models.auto.tokenization_auto import tokenizer_class_from_name

from surgery.models.source import LICENCE_FILES, SHARD_INDEX, SINGLE_SHARD, list_shard_names, read_json_object

_SETTINGS_FILES = {
    utils.CONFIG_NAME,
    utils.GENERATION_CONFIG_NAME,
    utils.IMAGE_PROCESSOR_NAME,
    utils.VIDEO_PROCESSOR_NAME,
    utils.PROCESSOR_NAME,
    tokenization_utils_base.TOKENIZER_CONFIG_FILE,
}
# Every tokenizer or processor looks for these, whatever its `vocab_files_names`.
_COMMON_FILES = {
    utils.CHAT_TEMPLATE_FILE,
    utils.LEGACY_PROCESSOR_CHAT_TEMPLATE_FILE,
    tokenization_utils_base.ADDED_TOKENS_FILE,
    tokenization_utils_base.FULL_TOKENIZER_FILE,
    tokenization_utils_base.SPECIAL_TOKENS_MAP_FILE,
    tokenization_utils_tokenizers.TIKTOKEN_LEGACY_NAME,
    tokenization_utils_tokenizers.TIKTOKEN_VOCAB_FILE,
    TEKKEN_VOCAB_FILE,
}
_VERSIONED_FILE = re.compile(r"(config|tokenizer)\.[\d.]+\.json")
_CONVENTIONAL_FILE = re.compile(
    rf"model(-\d+-of-\d+)?\.safetensors|{utils.CHAT_TEMPLATE_DIR}/[^/]+\.jinja|vocab\.json|merges\.txt"
)


def list_required_files(directory: Path, processor: Any) -> list[str]:
    """Return the relative paths of the files that the model and `processor` load, except the shards."""
    # Parsed here so that a malformed file is reported before the fit, and not when it is copied.
    settings = {
        name: read_json_object(directory / name) for name in _SETTINGS_FILES if (directory / name).is_file()
    }
    tokenizer_config = settings.get(tokenization_utils_base.TOKENIZER_CONFIG_FILE, {})
    names = {*settings, *_COMMON_FILES}
    # AutoTokenizer may substitute a generic class, while other runtimes load the declared one.
    declared_class = tokenizer_class_from_name(tokenizer_config.get("tokenizer_class") or "TokenizersBackend")
    for tokenizer in (getattr(processor, "tokenizer", processor), declared_class):
        names.update(getattr(tokenizer, "vocab_files_names", {}).values())
    versioned_names = [
        *tokenizer_config.get("fast_tokenizer_files", ()),
        *settings[utils.CONFIG_NAME].get("configuration_files", ()),
    ]
    names.update(filter(_VERSIONED_FILE.fullmatch, versioned_names))
    templates = (directory / utils.CHAT_TEMPLATE_DIR).glob("*.jinja")
    names.update(path.relative_to(directory).as_posix() for path in templates)
    if list_shard_names(directory) != [SINGLE_SHARD]:
        names.add(SHARD_INDEX)
    return sorted(name for name in names if (directory / name).is_file())


def list_licence_files(directory: Path) -> list[str]:
    return sorted(path.name for path in directory.iterdir() if path.name in LICENCE_FILES and path.is_file())


def is_settings_file(name: str) -> bool:
    """Return whether the required file `name` contains JSON settings, and not a vocabulary or a template."""
    return name in {*_SETTINGS_FILES, SHARD_INDEX} or name.startswith("config.")


def is_standard_model_file(name: str) -> bool:
    """Return whether the relative path `name` is a conventional name of a checkpoint's file."""
    fixed_names = {*_SETTINGS_FILES, *_COMMON_FILES, *LICENCE_FILES, SHARD_INDEX}
    return name in fixed_names or bool(_CONVENTIONAL_FILE.fullmatch(name))
