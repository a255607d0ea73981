"""Shard the tasks of `group_lasso` over `torch.distributed`."""

from __future__ import annotations

import torch
import torch.distributed as dist
from torch import Tensor


def all_reduce(sums: Tensor, group: dist.ProcessGroup | None = None) -> Tensor:
    """Sum a tensor over the workers: pass it as `group_lasso(..., reduce=all_reduce)`.

    Workers exchange only sums over their tasks, never rows or coefficients. A worker with no
    tasks passes empty lists. One that exits makes the others raise at once; one that stalls
    does so after the `timeout` of `init_process_group`.
    """
    if not dist.is_initialized():
        raise RuntimeError(
            "torch.distributed is not initialised. Start the script with torchrun and call "
            "torch.distributed.init_process_group first."
        )
    device = torch.device("cuda") if dist.get_backend(group) == "nccl" else sums.device
    total = sums.to(device, copy=True)
    try:
        dist.all_reduce(total, group=group)
    except RuntimeError as error:
        raise RuntimeError(
            f"Worker {dist.get_rank(group)} lost contact with another worker of the group lasso, "
            "which died or timed out. Read that worker's log, then start all of them again."
        ) from error
    return total
