"""Locate the values in the output of an attention projection, which may be fused with queries and keys."""

import torch
from einops import repeat
from torch import Tensor

from surgery.models.info import ModelInfo
from surgery.models.validation import get_value_size
from surgery.sites.site import Site


def build_value_output_mask(info: ModelInfo) -> Tensor:
    """Return an [output] tensor with 1 at each value feature and 0 at each query or key feature."""
    family, config = info.family, info.text_config
    projection = info.model.get_submodule(family.get_site_path(Site(0, "values")))
    _, output_size = family.get_feature_counts(projection.weight)
    group_count = config.num_attention_heads if family.fused_values == "last of each head" else 1
    first_value_index = (output_size - get_value_size(config)) // group_count
    is_value = torch.arange(output_size // group_count) >= first_value_index
    return repeat(is_value.float(), "feature -> (group feature)", group=group_count)
