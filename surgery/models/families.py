"""The module paths of each architecture. A new family is one entry in `FAMILIES`."""

from typing import Any, Literal, Self

from pydantic import model_validator

from surgery.sites.site import Site
from surgery.utils.errors import InputError
from surgery.utils.fields import Section


class Family(Section):
    """Module paths. The defaults are Llama's."""

    decoder: str = "model"
    """The text stack, which takes embeddings and returns normed hidden states."""
    blocks: str = "layers"
    """Within the decoder."""
    attention: tuple[str, ...] = (
        "self_attn.q_proj",
        "self_attn.k_proj",
        "self_attn.v_proj",
        "self_attn.o_proj",
    )
    """Within a block: the projections in execution order. The second to last outputs the values."""
    fused_values: Literal["no", "last", "last of each head"] = "no"
    """The position of the values, if that projection also outputs the queries and keys."""
    ffn: str = "mlp"
    """Within a block. Empty, if the projections are children of the block."""
    up: tuple[str, ...] = ("gate_proj", "up_proj")
    """Within the FFN, as is `down`."""
    down: str = "down_proj"
    """The projection that writes the FFN's output."""
    ffn_norm: str | None = None
    """Within a block: a norm between the FFN and the residual stream."""
    inputs_first: bool = False
    """Whether weights are stored as [input, output]."""
    vision: tuple[str, ...] = ()
    """Every module between pixels and image tokens."""
    image_sees_itself: bool = False
    """Whether an image's tokens attend to its later tokens too."""
    may_gain_biases: bool = True
    """Whether a fold may set Llama's `mlp_bias`."""

    @model_validator(mode="after")
    def _check_attention(self) -> Self:
        if len(self.attention) < 2:
            raise ValueError("'attention' lists at least the projection of the values and that of the output")
        return self

    def get_block_path(self, layer: int) -> str:
        return f"{self.decoder}.{self.blocks}.{layer}"

    def get_ffn_path(self, layer: int) -> str:
        return f"{self.get_block_path(layer)}.{self.ffn or self.down}"

    def get_site_path(self, site: Site) -> str:
        """Return the module whose output is `site`."""
        if site.point == "values":
            return f"{self.get_block_path(site.layer)}.{self.attention[-2]}"
        return self.get_ffn_path(site.layer) if site.point == "ffn" else self.get_block_path(site.layer)

    def get_projection_path(self, site: Site) -> str:
        """Return the linear module that writes to `site`, into which an edit there is folded."""
        return self.get_site_path(site) if site.point == "values" else self.get_linear_paths(site.layer)[-1]

    def get_kv_projection_paths(self, layer: int) -> list[str]:
        """Return the key and value projections, or the fused projection that outputs both."""
        return self.get_linear_paths(layer)[: len(self.attention) - 1][-2:]

    def get_linear_paths(self, layer: int) -> list[str]:
        """Return the layer's linear modules in execution order."""
        return [f"{self.get_block_path(layer)}.{name}" for name in self._linear_names]

    def get_ffn_weight_names(self, layer: int, *, down_only: bool) -> list[str]:
        return [
            f"{path}.weight"
            for path in self.get_linear_paths(layer)[-1 if down_only else len(self.attention) :]
        ]

    def is_in_block(self, path: str) -> bool:
        return path.startswith(f"{self.decoder}.{self.blocks}.")

    def get_execution_index(self, path: str) -> tuple[int, int]:
        """Return the layer of the module at `path`, and its index in that layer's execution order."""
        layer, _, relative_path = path.removeprefix(f"{self.decoder}.{self.blocks}.").partition(".")
        return int(layer), [*self._linear_names, *filter(None, [self.ffn]), ""].index(relative_path)

    def get_feature_counts(self, weight: Any) -> tuple[int, int]:
        """Return the input and output feature counts of a block's `weight`."""
        row_count, column_count = weight.shape
        return (row_count, column_count) if self.inputs_first else (column_count, row_count)

    @property
    def _linear_names(self) -> list[str]:
        return [*self.attention, *(f"{self.ffn}.{name}".lstrip(".") for name in (*self.up, self.down))]


_LANGUAGE_MODEL = "model.language_model"
_TOWER = ("model.vision_tower", "model.multi_modal_projector")
_GEMMA_NORM = "post_feedforward_layernorm"
FAMILIES = {
    "llama": Family(),
    "mistral": Family(),
    "qwen2": Family(),
    "qwen3": Family(),
    "gemma2": Family(ffn_norm=_GEMMA_NORM),
    "gemma3_text": Family(ffn_norm=_GEMMA_NORM),
    "phi3": Family(
        attention=("self_attn.qkv_proj", "self_attn.o_proj"), fused_values="last", up=("gate_up_proj",)
    ),
    "glm": Family(up=("gate_up_proj",)),
    "glm4": Family(up=("gate_up_proj",), ffn_norm="post_mlp_layernorm"),
    "gpt2": Family(
        decoder="transformer",
        blocks="h",
        attention=("attn.c_attn", "attn.c_proj"),
        fused_values="last",
        up=("c_fc",),
        down="c_proj",
        inputs_first=True,
    ),
    "gpt_neox": Family(
        decoder="gpt_neox",
        attention=("attention.query_key_value", "attention.dense"),
        fused_values="last of each head",
        up=("dense_h_to_4h",),
        down="dense_4h_to_h",
    ),
    "idefics3": Family(decoder="model.text_model", vision=("model.vision_model", "model.connector")),
    "llava": Family(decoder=_LANGUAGE_MODEL, vision=_TOWER),
    "qwen2_5_vl": Family(decoder=_LANGUAGE_MODEL, vision=("model.visual",)),
    "gemma3": Family(decoder=_LANGUAGE_MODEL, vision=_TOWER, ffn_norm=_GEMMA_NORM, image_sees_itself=True),
}
CHATGLM_ERROR = (
    "ChatGLM-6B runs only with its own remote code, which current transformers cannot load: "
    "use its successor, zai-org/glm-4-9b-chat-hf"
)


def get_family(model_type: object) -> Family:
    if model_type == "chatglm":
        raise InputError(CHATGLM_ERROR)
    if not isinstance(model_type, str) or model_type not in FAMILIES:
        raise InputError(
            f"model type '{model_type}' is not built in: give its module paths in 'model.family', "
            f"or use one of {', '.join(FAMILIES)}"
        )
    return FAMILIES[model_type]
