"""Collective operations for processes started by `torchrun`. They are no-ops in a single process."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta

import torch
from torch import Tensor

_is_disabled = ContextVar("is_distribution_disabled", default=False)
# Long, because the other ranks wait while rank 0 writes a checkpoint.
PROCESS_GROUP_TIMEOUT = timedelta(hours=2)


def init_process_group(device: torch.device) -> torch.device:
    """Initialize the process group if `WORLD_SIZE > 1`. Return this rank's device."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return device
    from accelerate import PartialState

    state = PartialState(
        cpu=device.type == "cpu",
        backend="gloo" if device.type == "cpu" else None,
        timeout=PROCESS_GROUP_TIMEOUT,
    )
    return device if device.type == "cpu" else state.device


def get_world_size() -> int:
    return (
        torch.distributed.get_world_size()
        if torch.distributed.is_initialized() and not _is_disabled.get()
        else 1
    )


def get_rank() -> int:
    return torch.distributed.get_rank() if get_world_size() > 1 else 0


def shard_by_rank[Item](items: Sequence[Item]) -> Sequence[Item]:
    """Return this rank's strided slice of `items`."""
    return items[get_rank() :: get_world_size()]


def all_gather[Item](local_items: Sequence[Item]) -> list[Item]:
    """Return the items of all ranks, interleaved, which inverts `shard_by_rank`."""
    if get_world_size() == 1:
        return list(local_items)
    from accelerate.utils import gather_object

    shards = gather_object([list(local_items)])
    return [shard[index] for index in range(max(map(len, shards))) for shard in shards if index < len(shard)]


def all_reduce_sum(tensors: Iterable[Tensor]) -> None:
    """Replace each tensor in place with its sum over all ranks."""
    for tensor in tensors if get_world_size() > 1 else ():
        torch.distributed.all_reduce(tensor)


def barrier() -> None:
    if get_world_size() > 1:
        torch.distributed.barrier()


def broadcast[Item](value: Item) -> Item:
    """Return rank 0's `value` on every rank."""
    return all_gather([value if get_rank() == 0 else None])[0]  # type: ignore[return-value]


def run_on_main_process[Item](function: Callable[[], Item]) -> Item:
    """Wait for all ranks, call `function` on rank 0, and return its result on every rank."""
    barrier()
    return broadcast(function() if get_rank() == 0 else None)  # type: ignore[return-value]


@contextmanager
def disable_distribution() -> Iterator[None]:
    """Behave as a single process inside the block."""
    token = _is_disabled.set(True)
    try:
        yield
    finally:
        _is_disabled.reset(token)
