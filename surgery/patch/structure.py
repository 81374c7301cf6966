"""Changes to a model's structure that a fold requires, in memory or in checkpoint files."""

from collections.abc import Iterable

from surgery.models.families import Family


def changes_vocabulary_weights(family: Family, weight_names: Iterable[str]) -> bool:
    """Whether `weight_names` includes the input embeddings or the head, which must be untied to be edited."""
    return not all(map(family.is_in_block, weight_names))


def map_ffn_biases(family: Family, layer_count: int) -> dict[str, str]:
    """Return the name of each bias that `mlp_bias` adds, with the name of its weight.

    Llama's single flag gives a bias to every projection of every FFN.
    """
    return {
        get_bias_name(weight_name): weight_name
        for layer in range(layer_count)
        for weight_name in family.get_ffn_weight_names(layer, down_only=False)
    }


def get_bias_name(weight_name: str) -> str:
    return weight_name.removesuffix("weight") + "bias"
