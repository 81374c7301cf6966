"""Measure the per-token overhead of a steering vector at layers 15-25 in several libraries.

    python benchmarks/peers.py IMPLEMENTATION...

IMPLEMENTATION is a key of `IMPLEMENTATIONS`. The script needs only torch, transformers and the selected
libraries, so it runs in another library's environment. On a CPU the model is a tiny 30-layer Llama, because
the timing noise of a real model exceeds the differences. On CUDA it has the shape of Llama 2 7B, in bfloat16.
The implementations decode in lockstep, each on a separate copy of the model, and their logits are compared
with those of plain forward hooks.
"""

import copy
import sys
from contextlib import ExitStack
from functools import partial
from random import Random
from statistics import median, quantiles
from time import perf_counter

import numpy
import torch
import transformers

LAYERS, DECODE_STEP_COUNT, ON_GPU = range(15, 26), 15, torch.cuda.is_available()
DEVICE, DTYPE, HIDDEN_SIZE, ROUND_COUNT = (
    ("cuda", torch.bfloat16, 4096, 12) if ON_GPU else ("cpu", torch.float32, 64, 60)
)
TINY_CONFIG = {"vocab_size": 512, "intermediate_size": 128, "num_hidden_layers": 30, "num_attention_heads": 4}
CACHE_KEYWORD = "cache" if int(transformers.__version__.split(".")[0]) >= 5 else "past_key_values"
VECTORS = {
    layer: (torch.randn(HIDDEN_SIZE, generator=torch.Generator().manual_seed(layer)) / 50).to(DEVICE, DTYPE)
    for layer in LAYERS
}
EXIT_STACK = ExitStack()


def create_forward(model):
    return lambda **inputs: model(**inputs).logits


def steer_with_hooks(model):
    for layer, vector in VECTORS.items():
        model.model.layers[layer].register_forward_hook(lambda _, __, output, vector=vector: output + vector)
    return create_forward(model)


def build_patch(model, edit_count=1, at="all"):
    from surgery import Patch
    from surgery.edits.edit import Edit
    from surgery.edits.interventions import Steer
    from surgery.models.source import ModelSource
    from surgery.patch.fingerprint import Fingerprint
    from surgery.sites.selector import Selector
    from surgery.sites.site import Site

    interventions = [
        Steer.from_vector(Site(layer, "block"), Selector(at=at), vector.float().cpu() / edit_count)
        for layer, vector in VECTORS.items()
    ]
    edits = [Edit("direction", (), interventions)] * edit_count
    return Patch(ModelSource(id="tiny"), Fingerprint.from_model(model, []), edits)


def steer_with_attached_patch(model, **options):
    EXIT_STACK.enter_context(build_patch(model, **options).attach(model))
    return create_forward(model)


def steer_with_folded_patch(model):
    model.config.mlp_bias = True
    for block in model.model.layers:
        for linear in (block.mlp.gate_proj, block.mlp.up_proj, block.mlp.down_proj):
            linear.bias = torch.nn.Parameter(linear.weight.new_zeros(linear.out_features))
    for delta in build_patch(model).get_folded_deltas(model):
        model.get_parameter(delta.weight).copy_(delta.change)
    return create_forward(model)


def steer_with_nnsight(model):
    from nnsight import NNsight

    traced_model = NNsight(model)

    def forward(**inputs):
        with traced_model.trace(**inputs):
            for layer, vector in VECTORS.items():
                block = traced_model.model.layers[layer]
                block.output = block.output + vector
            logits = traced_model.output.logits.save()
        return logits  # noqa: RET504

    return forward


def steer_with_nnsight_patch(model):
    from nnsight import NNsight

    traced_model = NNsight(model)
    apply_patch = build_patch(model).for_nnsight(traced_model)

    def forward(**inputs):
        with traced_model.trace(**inputs):
            apply_patch()
            logits = traced_model.output.logits.save()
        return logits  # noqa: RET504

    return forward


def steer_with_steering_vectors(model):
    from steering_vectors import SteeringVector

    SteeringVector(VECTORS).patch_activations(model)
    return create_forward(model)


def steer_with_repeng(model):
    numpy.float_ = numpy.float64  # repeng's annotations use this alias, which NumPy 2 removed.
    from repeng import ControlModel, ControlVector

    attention_types = [getattr(block, "attention_type", None) for block in model.model.layers]
    control_model = ControlModel(model, list(LAYERS))
    for block, attention_type in zip(model.model.layers, attention_types, strict=True):
        block.attention_type = attention_type
    directions = {layer: vector.float().cpu().numpy() for layer, vector in VECTORS.items()}
    control_model.set_control(ControlVector("llama", directions))
    return create_forward(control_model)


def steer_with_pyvene(model):
    import pyvene

    representations = [
        {
            "layer": layer,
            "component": "block_output",
            "intervention_type": pyvene.AdditionIntervention,
            "source_representation": vector,
        }
        for layer, vector in VECTORS.items()
    ]
    intervenable_model = pyvene.IntervenableModel(representations, model)

    def forward(use_cache, **inputs):
        return intervenable_model(inputs, use_cache=use_cache)[1].logits

    return forward


# Each function modifies a model, and returns a function from its inputs to its logits.
IMPLEMENTATIONS = {
    "unedited": create_forward,
    "hooks": steer_with_hooks,
    "surgery": steer_with_attached_patch,
    "surgery_eight_edits": partial(steer_with_attached_patch, edit_count=8),
    "surgery_prompt_only": partial(steer_with_attached_patch, at="prompt"),
    "surgery_folded": steer_with_folded_patch,
    "surgery_nnsight": steer_with_nnsight_patch,
    "nnsight": steer_with_nnsight,
    "steering_vectors": steer_with_steering_vectors,
    "repeng": steer_with_repeng,
    "pyvene": steer_with_pyvene,
}


def copy_model(model):
    """The copy shares the parameters, because their memory addresses affect speed more than hooks do."""
    return copy.deepcopy(model, {id(parameter): parameter for parameter in model.parameters()})


def compute_relative_error(logits, expected_logits, base_logits):
    """Relative to the hooks' effect. It is nonzero in bfloat16 if an implementation rounds elsewhere."""
    assert ON_GPU or (logits - expected_logits).abs().max() < 1e-4
    return ((logits - expected_logits).norm() / (expected_logits - base_logits).norm()).item()


@torch.no_grad()
def main(names):
    if unknown_names := set(names) - set(IMPLEMENTATIONS):
        sys.exit(
            f"{__doc__}\nUnknown: {', '.join(unknown_names)}. Choose from: {', '.join(IMPLEMENTATIONS)}."
        )
    torch.manual_seed(0)
    config = transformers.LlamaConfig(hidden_size=HIDDEN_SIZE, **({} if ON_GPU else TINY_CONFIG))
    with torch.device(DEVICE):
        model, ids = transformers.LlamaForCausalLM._from_config(config, dtype=DTYPE), torch.arange(16)[None]
    model, rng = model.eval().requires_grad_(False), Random(0)
    factories = {name: IMPLEMENTATIONS[name] for name in ("unedited", "hooks", *names)}
    factories["unedited again"] = create_forward
    overheads, errors = {name: [] for name in factories}, dict.fromkeys(factories, 0.0)
    for _ in range(ROUND_COUNT):
        # Each round creates new copies in a new order, because copies differ slightly in speed.
        forwards = {
            name: factories[name](copy_model(model)) for name in rng.sample(list(factories), len(factories))
        }
        caches = {name: transformers.DynamicCache() for name in forwards}
        for step in range(1 + DECODE_STEP_COUNT):
            seconds, logits = {}, {}
            for name in rng.sample(list(forwards), len(forwards)):
                inputs = {"input_ids": ids[:, :1] if step else ids, CACHE_KEYWORD: caches[name]}
                start_time = perf_counter()
                logits[name] = forwards[name](**inputs, use_cache=True)
                logits[name][0, -1, 0].item()  # Synchronizes with the GPU.
                seconds[name] = perf_counter() - start_time
            for name in forwards:
                if step:
                    overheads[name].append(1e6 * (seconds[name] - seconds["unedited"]))
                if name in names and not (step and name == "surgery_prompt_only"):
                    error = compute_relative_error(logits[name], logits["hooks"], logits["unedited"])
                    errors[name] = max(errors[name], error)
    print(f"transformers {transformers.__version__}; unedited: {1e6 * seconds['unedited']:.0f} µs per token")
    for name, values in list(overheads.items())[1:]:
        low, *_, high = quantiles([median(rng.choices(values, k=len(values))) for _ in range(200)], n=40)
        print(f"{name:<22}{median(values):7.0f} µs added ({low:.0f} to {high:.0f}); error {errors[name]:.3f}")


if __name__ == "__main__":
    main(sys.argv[1:])
