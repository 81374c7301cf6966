"""Writing the edited checkpoint: a copy of the source in which only the changed weights' bytes differ."""

import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from safetensors import safe_open
from torch import Tensor

from surgery.edits.deltas import Delta, apply_deltas_, group_by_weight
from surgery.engine.runner import get_weight_name
from surgery.export.local_paths import remove_local_paths
from surgery.export.shards import copy_shard, overwrite_tensor, read_header
from surgery.models.chat import add_instruction_to_template
from surgery.models.checkpoint import Checkpoint
from surgery.models.model_files import is_settings_file, list_licence_files
from surgery.models.source import SHARD_INDEX, list_shard_names, read_json_object
from surgery.patch.structure import changes_vocabulary_weights, get_bias_name, map_ffn_biases
from surgery.utils.errors import SurgeryError
from surgery.utils.storage import convert_write_errors, write_json


def write_checkpoint(
    base: Checkpoint, deltas: Sequence[Delta], output_directory: Path, instruction: str = ""
) -> None:
    """Write `base` with `deltas` applied to the new `output_directory`, loading one weight at a time."""
    with convert_write_errors(output_directory):
        _write_checkpoint(base, deltas, output_directory, instruction)


def _write_checkpoint(
    base: Checkpoint, deltas: Sequence[Delta], output_directory: Path, instruction: str
) -> None:
    shards, deltas_by_weight = list_shard_names(base.directory), group_by_weight(deltas)
    weight_map = {key: name for name in shards for key in read_header(base.directory / name)[1]}
    new_tensors: dict[str, dict[str, Tensor]] = defaultdict(dict)
    settings = {}
    if any(
        name.endswith(".bias") and _find_stored_key(base, name, weight_map) is None
        for name in deltas_by_weight
    ):
        _add_ffn_biases(base, weight_map, new_tensors)
        settings["mlp_bias"] = True
    if changes_vocabulary_weights(base.family, deltas_by_weight) and _untie_embeddings(
        base, weight_map, new_tensors
    ):
        settings["tie_word_embeddings"] = False
    output_directory.mkdir()
    for name in shards:
        copy_shard(base.directory / name, output_directory / name, new_tensors[name])
    for name in (*base.required_files, *list_licence_files(base.directory)):
        _copy_model_file(base.directory / name, output_directory / name)
    _set_image_processor(output_directory, base.source.image_processor)
    if instruction:
        _set_chat_template(
            output_directory, add_instruction_to_template(base.processor.chat_template, instruction)
        )
    if settings:
        weight_map |= _update_config_and_index(output_directory, settings, new_tensors)
    for name, weight_deltas in deltas_by_weight.items():
        if (key := _find_stored_key(base, name, weight_map)) is None:
            raise SurgeryError(f"{base.source.id} has no stored tensor for {name}")
        overwrite_tensor(
            output_directory / weight_map[key],
            key,
            apply_deltas_(_read_tensor(output_directory / weight_map[key], key), weight_deltas),
        )


def _read_tensor(shard: Path, key: str) -> Tensor:
    with safe_open(shard, "pt") as file:
        return file.get_tensor(key).clone()


def _untie_embeddings(
    base: Checkpoint, weight_map: dict[str, str], new_tensors: dict[str, dict[str, Tensor]]
) -> bool:
    """Add to `new_tensors` the copy that tied embeddings and head need. Return whether they were tied."""
    model = base.meta_model
    modules = model.get_input_embeddings(), model.get_output_embeddings()
    if modules[0].weight is not modules[1].weight:
        return False
    keys = {
        name: _find_stored_key(base, name, weight_map)
        for name in (get_weight_name(model, module) for module in modules)
    }
    stored_key = next(filter(None, keys.values()))
    for name, key in keys.items():
        if key is None:
            new_tensors[weight_map[stored_key]][name] = _read_tensor(
                base.directory / weight_map[stored_key], stored_key
            )
    return True


def _add_ffn_biases(
    base: Checkpoint, weight_map: dict[str, str], new_tensors: dict[str, dict[str, Tensor]]
) -> None:
    """Add to `new_tensors` a zero tensor for each bias that `mlp_bias` adds."""
    for weight_name in map_ffn_biases(base.family, base.layer_count).values():
        key = str(_find_stored_key(base, weight_name, weight_map))
        with safe_open(base.directory / weight_map[key], "pt") as file:
            weight = file.get_slice(key)
            zeros = weight[:1, :1].new_zeros(weight.get_shape()[0])
        new_tensors[weight_map[key]][get_bias_name(key)] = zeros


def _update_config_and_index(
    directory: Path, settings: dict[str, bool], new_tensors: dict[str, dict[str, Tensor]]
) -> dict[str, str]:
    """Record `settings` and `new_tensors` in `directory`. Return the shard name of each new tensor."""
    config = read_json_object(directory / "config.json")
    config.get("text_config", config).update(settings)
    config |= {name: value for name, value in settings.items() if name == "tie_word_embeddings"}
    write_json(directory / "config.json", config)
    weight_map = {key: name for name, tensors in new_tensors.items() for key in tensors}
    if (directory / SHARD_INDEX).exists():
        index = read_json_object(directory / SHARD_INDEX)
        index["weight_map"] |= weight_map
        write_json(directory / SHARD_INDEX, index)
    return weight_map


def _set_chat_template(directory: Path, template: str) -> None:
    """Write `template`, also to the JSON files of older checkpoints, which other runtimes still read."""
    (directory / "chat_template.jinja").write_text(template, encoding="utf-8")
    for name in ("chat_template.json", "tokenizer_config.json", "processor_config.json"):
        if (directory / name).exists() and "chat_template" in (content := read_json_object(directory / name)):
            write_json(directory / name, content | {"chat_template": template})


def _copy_model_file(source: Path, destination: Path) -> None:
    destination.parent.mkdir(exist_ok=True)
    settings = read_json_object(source) if is_settings_file(source.name) else {}
    if (public_settings := remove_local_paths(settings)) != settings:
        write_json(destination, public_settings)
    else:
        shutil.copyfile(source, destination)


def _set_image_processor(directory: Path, settings: dict[str, Any]) -> None:
    """Write `settings` to the separate file of older checkpoints and to the section of newer ones."""
    for name, section in (("preprocessor_config.json", None), ("processor_config.json", "image_processor")):
        if settings and (directory / name).exists():
            content = read_json_object(directory / name)
            (content.get(section, {}) if section else content).update(settings)
            write_json(directory / name, content)


def _find_stored_key(base: Checkpoint, weight_name: str, keys: Iterable[str]) -> str | None:
    """Match `weight_name` to one of `keys` by suffix, because files can use older module prefixes."""
    suffix = f".{weight_name.removeprefix(f'{base.family.decoder}.')}"
    suffixes = (
        (suffix, ".embed_out.weight") if weight_name == "lm_head.weight" else (suffix,)
    )  # As GPT-NeoX saves it.
    matches = [key for key in keys if f".{key}".endswith(suffixes)]
    # A vision tower can have blocks of the same names.
    matches = [key for key in matches if not re.search(r"\b(visual|vision_\w+)\.", key)]
    if len(matches) > 1:
        raise SurgeryError(f"{base.source.id} has {len(matches)} stored tensors that match {weight_name}")
    return next(iter(matches), None)
