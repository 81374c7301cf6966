"""Detect whether the Triton kernels in `fused` can run."""

import os
import shutil
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor


@cache
def _has_triton() -> bool:
    """Triton compiles its launchers with the system C compiler, which many containers lack."""
    return bool(find_spec("triton") and any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang"))))


def can_fuse(tensor: Tensor) -> bool:
    return (
        tensor.is_cuda
        and tensor.dtype != torch.float64
        and not torch.compiler.is_compiling()
        and _has_triton()
    )
