"""Compare each kernel with its reference implementation, and the low-rank fold with peft's merge.

    python -m benchmarks.tuned_kernels

Folds write bfloat16 weights. The other kernels use the dtype that a job would compute in.
On CUDA the shapes are those of a 7B model, and each reference is also timed under `torch.compile`.
"""

from functools import partial
from statistics import median

import peft
import torch
import typer

from surgery.utils.hardware import select_device, select_dtype
from surgery.utils.timing import measure_peak_bytes, measure_seconds
from surgery_kernels import attention, folds, losses, solves, sparse_products, steering

DEVICE = select_device("auto")
ON_GPU = DEVICE.type == "cuda"
DTYPE = select_dtype("auto", torch.bfloat16, DEVICE)
OUT_FEATURES, IN_FEATURES, RANK, VOCAB_SIZE = 4096, 11008, 16, 49_280
HIDDEN_SIZE, INTERMEDIATE_SIZE, KEY_SIZE = (4096, 11008, 11008) if ON_GPU else (576, 1536, 3072)
# Consecutive calls amortize the GPU synchronization.
ROUND_COUNT, CALLS_PER_ROUND = (9, 5) if ON_GPU else (5, 1)


def sample_normal(*shape, dtype=DTYPE, std=1.0):
    return (std * torch.randn(shape, device=DEVICE)).to(dtype)


def call_repeatedly(function):
    for _ in range(CALLS_PER_ROUND):
        function()


def compare_functions(name, kernel, baseline, baseline_name="reference"):
    functions = kernel, baseline
    first_call_seconds = list(map(measure_seconds, functions))
    rounds = [
        [measure_seconds(call_repeatedly, function) for function in functions] for _ in range(ROUND_COUNT)
    ]
    speedup = median(baseline_seconds / kernel_seconds for kernel_seconds, baseline_seconds in rounds)
    milliseconds = 1e3 * median(kernel_seconds for kernel_seconds, _ in rounds) / CALLS_PER_ROUND
    memory = " and ".join(f"{measure_peak_bytes(function, DEVICE) / 2**20:.0f}" for function in functions)
    print(
        f"{name:<28}{milliseconds:8.3f} ms {speedup:6.1f}x the {baseline_name}'s speed; {memory} MiB extra; "
        f"first calls {first_call_seconds[0]:.1f} and {first_call_seconds[1]:.1f} s",
        flush=True,
    )


def compare_with_reference(name, kernel, reference, *arguments, bind=partial):
    compare_functions(name, kernel, bind(reference, *arguments))
    if ON_GPU:
        compiled_reference = torch.compile(reference, dynamic=False)
        compare_functions(name, kernel, bind(compiled_reference, *arguments), "compiled reference")


def bind_backward(function, *arguments):
    """Return a callable that runs the forward and the backward pass of `function`."""
    inputs = [argument for argument in arguments if getattr(argument, "requires_grad", False)]
    return lambda: torch.autograd.grad(function(*arguments).sum(), inputs)


def benchmark_folds():
    weight = sample_normal(OUT_FEATURES, IN_FEATURES, dtype=torch.bfloat16, std=0.02)
    left = sample_normal(OUT_FEATURES, RANK, dtype=torch.float32, std=0.01)
    right = sample_normal(RANK, IN_FEATURES, dtype=torch.float32, std=0.01)
    factors = sample_normal(OUT_FEATURES, dtype=torch.float32).sign()
    indices = torch.randint(weight.numel(), (weight.numel() // 1000,), device=DEVICE).unique()
    values = sample_normal(len(indices), dtype=torch.float32, std=0.01)
    fold_low_rank = partial(folds.fold_, weight, [folds.create_low_rank_update(left, right)])
    expected = folds.low_rank_reference(weight, left, right)
    print(f"rank {RANK}: {(fold_low_rank() != expected).sum()} of {weight.numel():,} entries differ")
    compare_with_reference("fold, low rank", fold_low_rank, folds.low_rank_reference, weight, left, right)
    linear = torch.nn.Linear(IN_FEATURES, OUT_FEATURES, bias=False, dtype=weight.dtype, device=DEVICE)
    lora_config = peft.LoraConfig(r=RANK, target_modules=["0"], init_lora_weights=False)
    lora_layer = peft.get_peft_model(torch.nn.Sequential(linear), lora_config).base_model.model[0]

    def merge_lora():
        lora_layer.merge()
        lora_layer.merged_adapters.clear()

    compare_functions("fold, low rank", fold_low_rank, merge_lora, "peft merge")
    fold_scale = partial(folds.fold_, weight, [folds.create_scale_update(factors[:, None], weight.shape)])
    compare_with_reference("fold, row scale", fold_scale, folds.row_scale_reference, weight, factors)
    fold_sparse = partial(folds.fold_, weight, [folds.create_sparse_update(indices, values)])
    compare_with_reference("fold, sparse", fold_sparse, folds.sparse_reference, weight, indices, values)


def benchmark_solves():
    keys = sample_normal(512, KEY_SIZE)
    gram, right_hand_side = (
        solves.gram_reference(keys),
        sample_normal(KEY_SIZE, HIDDEN_SIZE, dtype=torch.float32),
    )
    total = torch.zeros_like(gram)
    compare_with_reference(
        "key statistics",
        partial(solves.add_gram_, total, keys),
        lambda: total.add_(solves.gram_reference(keys)),
    )
    compare_functions(
        "least squares",
        partial(solves.ridge_solve, gram, right_hand_side, 0.1),
        partial(solves.ridge_solve_reference, gram, right_hand_side, 0.1),
    )


@torch.no_grad()
def benchmark_steering():
    for operation, token_count, factors in (
        ("add", 1, None),
        ("add", 256, None),
        ("scale", 256, sample_normal(4096)),
    ):
        shift = sample_normal(4096) if factors is None else None
        token_mask = torch.rand(8, token_count, 1, device=DEVICE) < 0.1
        arguments = sample_normal(8, token_count, 4096), factors, shift, token_mask
        name, kernel = f"{operation}, 8 × {token_count} tokens", partial(steering.scale_add, *arguments)
        compare_with_reference(name, kernel, steering.scale_add_reference, *arguments)


def benchmark_losses():
    head = losses.Head(sample_normal(VOCAB_SIZE, HIDDEN_SIZE, std=HIDDEN_SIZE**-0.5))
    hidden_states = sample_normal(512, HIDDEN_SIZE).requires_grad_()
    for target_type, targets in (
        ("ids", torch.randint(VOCAB_SIZE, (512,), device=DEVICE)),
        ("teacher", sample_normal(512, HIDDEN_SIZE)),
    ):
        arguments = hidden_states, head, targets, torch.ones(512, device=DEVICE)
        name, kernel = f"target loss, {target_type}", bind_backward(losses.target_loss, *arguments)
        compare_with_reference(name, kernel, losses.target_loss_reference, *arguments, bind=bind_backward)


def benchmark_sparse_product():
    entry_count = INTERMEDIATE_SIZE * HIDDEN_SIZE // 1000
    rows, columns = (
        torch.randint(size, (entry_count,), device=DEVICE) for size in (INTERMEDIATE_SIZE, HIDDEN_SIZE)
    )
    output, inputs = sample_normal(400, INTERMEDIATE_SIZE), sample_normal(400, HIDDEN_SIZE).requires_grad_()
    arguments = inputs, rows, columns, sample_normal(entry_count).float().requires_grad_()

    def add_reference_product(*arguments):
        return output + sparse_products.sparse_linear_reference(*arguments, INTERMEDIATE_SIZE)

    kernel = bind_backward(partial(sparse_products.add_sparse_linear, output), *arguments)
    compare_functions("sparse product", kernel, bind_backward(add_reference_product, *arguments))


def benchmark_cpu_attention():
    positions = torch.arange(600, device=DEVICE)  # An image of 70 tokens, followed by questions of 15.
    is_same_question = positions // 15 == positions[:, None] // 15
    visible = (positions <= positions[:, None]) & ((positions < 70) | is_same_question)
    mask = torch.where(visible, 0, -1e30).to(DTYPE)
    qkv = [sample_normal(head_count, 600, 64).requires_grad_() for head_count in (9, 3, 3)]
    compare_functions(
        "attention in a pack",
        bind_backward(attention.masked_attention, *qkv, attention.find_attention_blocks(mask), 0.125),
        bind_backward(attention.masked_attention_reference, *qkv, mask, 0.125),
    )
    if torch.bfloat16 != DTYPE:
        return
    vision_qkv = sample_normal(3, 12, 1024, 64)
    compare_functions(
        "attention in a vision tower",
        partial(attention.full_attention, *vision_qkv, 0.125),
        partial(torch.nn.functional.scaled_dot_product_attention, *vision_qkv[:, None]),
        "SDPA",
    )


def main():
    benchmark_folds()
    benchmark_solves()
    benchmark_steering()
    benchmark_losses()
    benchmark_sparse_product()
    if not ON_GPU:
        benchmark_cpu_attention()


if __name__ == "__main__":
    typer.run(main)
