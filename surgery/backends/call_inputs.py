"""The arguments and results of a transformers `forward` or `generate` call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from inspect import signature
from typing import Any

import torch
from torch import Tensor
from transformers import Cache

from surgery.utils.errors import InputError

UNKNOWN_ID = -1


@dataclass(frozen=True)
class CallInputs:
    input_ids: Tensor | None
    inputs_embeds: Tensor | None
    attention_mask: Tensor | None
    """[row, token]. None also where the caller gave a mask for each query or each layer type."""
    position_ids: Tensor | None
    cache: Any

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> CallInputs:
        mask = arguments.get("attention_mask")
        return cls(
            arguments.get("input_ids"),
            arguments.get("inputs_embeds"),
            mask if isinstance(mask, Tensor) and mask.ndim == 2 else None,
            arguments.get("position_ids"),
            arguments.get("cache", arguments.get("past_key_values")),
        )

    @classmethod
    def from_forward(cls, module: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> CallInputs:
        names = _get_parameter_names(type(module).forward)
        return cls.from_arguments({**dict(zip(names, args, strict=False)), **kwargs})

    @classmethod
    def from_generate(cls, model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> CallInputs:
        """Parse the arguments of `generate`, inferring a missing `attention_mask` as it does."""
        arguments = {**dict(zip(("inputs", "generation_config"), args, strict=False)), **kwargs}
        if arguments.get("inputs_embeds") is not None:
            return cls.from_arguments(arguments | {"input_ids": None})
        ids = arguments.get("inputs") if arguments.get("input_ids") is None else arguments["input_ids"]
        configs = arguments.get("generation_config"), model.generation_config
        pad_id, eos_ids = (
            arguments.get(name, _find_setting(configs, name)) for name in ("pad_token_id", "eos_token_id")
        )
        can_infer_mask = pad_id is not None and (eos_ids is None or pad_id not in torch.as_tensor(eos_ids))
        if ids is not None and arguments.get("attention_mask") is None and can_infer_mask:
            arguments["attention_mask"] = ids != pad_id
        return cls.from_arguments(arguments | {"input_ids": ids})

    @property
    def has_tokens(self) -> bool:
        return self.input_ids is not None or self.inputs_embeds is not None

    def get_ids(self) -> Tensor:
        """Return the ids [row, token], filled with `UNKNOWN_ID` if the call has only `inputs_embeds`."""
        if self.input_ids is not None:
            return self.input_ids
        if self.inputs_embeds is None:
            raise InputError("the patch selects tokens from input_ids, and was given none")
        return torch.full(self.inputs_embeds.shape[:2], UNKNOWN_ID, device=self.inputs_embeds.device)


def find_cache(output: Any) -> Cache | None:
    values = output.values() if isinstance(output, dict) else output if isinstance(output, tuple) else ()
    return next((value for value in values if isinstance(value, Cache)), None)


def _find_setting(configs: Sequence[Any], name: str) -> Any:
    values = (getattr(config, name, None) for config in configs)
    return next((value for value in values if value is not None), None)


@cache
def _get_parameter_names(method: Any) -> list[str]:
    return list(signature(method).parameters)[1:]
