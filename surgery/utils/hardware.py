"""Selecting the compute device, dtype and memory budgets."""

import torch

from surgery.utils.errors import InputError

FITTING_ROOM = 1.25
MIN_OFFLOAD_BUDGET_BYTES = 2**30
# Attention is dense within a pack, so a large pack costs more per token. A small pack underutilises a GPU.
PACK_TOKENS, CUDA_PACK_TOKENS = 512, 2048


def select_device(name: str) -> torch.device:
    device_counts = {
        "cuda": torch.cuda.device_count(),
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }
    name = "cuda" if name == "spread" else name
    device = torch.device(
        next(kind for kind, count in device_counts.items() if count) if name == "auto" else name
    )
    if (device.index or 0) >= device_counts[device.type]:
        raise InputError(f"device '{name}' is not available on this machine")
    return device


def select_dtype(name: str, stored_dtype: torch.dtype | None, device: torch.device) -> torch.dtype:
    """Resolve `name`. "auto" is `stored_dtype` if `device` is fast in it, and otherwise float32.

    Neither choice rounds a weight on loading.
    """
    if name != "auto":
        return getattr(torch, name)
    if stored_dtype == torch.bfloat16 and _supports_bfloat16(device):
        return torch.bfloat16
    if stored_dtype == torch.float16 and device.type != "cpu":
        return torch.float16
    return torch.float32


def _supports_bfloat16(device: torch.device) -> bool:
    if device.type == "cpu":
        capabilities = torch.cpu.get_capabilities()
        return any(capabilities.get(feature) for feature in ("avx512_bf16", "amx_bf16"))
    return device.type == "mps" or torch.cuda.is_bf16_supported(including_emulation=False)


def needs_multiple_devices(device: torch.device, weight_bytes: int) -> bool:
    """Whether `weight_bytes` plus the memory for fitting exceeds one GPU, and several are available."""
    if device.type != "cuda" or torch.cuda.device_count() < 2:
        return False
    return weight_bytes * FITTING_ROOM > torch.cuda.get_device_properties(device).total_memory


def compute_pack_token_budget(
    budget_gib: float | None, weight_bytes: int, token_bytes: int, device: torch.device
) -> int:
    """Return the maximum token count of one backward pass. A larger step accumulates gradients.

    `token_bytes` is the activation memory per token, and `budget_gib` overrides the total.
    """
    available_bytes, max_tokens = max(2**30, weight_bytes / 16), PACK_TOKENS
    if device.type == "cuda":
        free_bytes = torch.cuda.get_device_properties(device).total_memory - weight_bytes
        available_bytes, max_tokens = max(available_bytes, free_bytes / 6), CUDA_PACK_TOKENS
    return max(
        1, min(max_tokens, int((available_bytes if budget_gib is None else budget_gib * 2**30) / token_bytes))
    )


def compute_offload_budget(device: torch.device) -> int:
    """Return how many bytes of recorded activations stay on `device`. The rest is reloaded at every step."""
    if device.type != "cuda":
        return MIN_OFFLOAD_BUDGET_BYTES
    free_bytes = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    return max(MIN_OFFLOAD_BUDGET_BYTES, (free_bytes - torch.cuda.memory_allocated(device)) // 8)


def autocast_if_supported(device: torch.device) -> torch.autocast:
    """Return a bfloat16 autocast context, for full fine-tuning of float32 weights."""
    return torch.autocast(device.type, torch.bfloat16, enabled=_supports_bfloat16(device))
