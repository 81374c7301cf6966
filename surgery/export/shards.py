"""Editing a safetensors file without loading it. The library exposes no offsets and cannot append."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

_LENGTH_BYTES = 8
_DTYPES = {torch.float64: "F64", torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16"}


def read_header(shard: Path) -> tuple[int, dict[str, Any]]:
    """Return the byte offset of the data section, and the header's entries by tensor key."""
    with shard.open("rb") as file:
        length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
        return _LENGTH_BYTES + length, json.loads(file.read(length))


def copy_shard(source: Path, destination: Path, new_tensors: dict[str, Tensor]) -> None:
    """Copy `source` to `destination` and append `new_tensors`."""
    if not new_tensors:
        shutil.copyfile(source, destination)
        return
    data_offset, entries = read_header(source)
    end = source.stat().st_size - data_offset
    for key, tensor in new_tensors.items():
        offsets = [end, end := end + tensor.nbytes]
        entries[key] = {"dtype": _DTYPES[tensor.dtype], "shape": list(tensor.shape), "data_offsets": offsets}
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % _LENGTH_BYTES)
    with source.open("rb") as source_file, destination.open("wb") as destination_file:
        destination_file.write(len(header).to_bytes(_LENGTH_BYTES, "little") + header)
        source_file.seek(data_offset)
        shutil.copyfileobj(source_file, destination_file, 2**22)
        destination_file.writelines(map(_get_bytes, new_tensors.values()))


def overwrite_tensor(shard: Path, key: str, tensor: Tensor) -> None:
    data_offset, entries = read_header(shard)
    with shard.open("r+b") as file:
        file.seek(data_offset + entries[key]["data_offsets"][0])
        file.write(_get_bytes(tensor))


def _get_bytes(tensor: Tensor) -> memoryview:
    return tensor.contiguous().view(torch.uint8).numpy().data
