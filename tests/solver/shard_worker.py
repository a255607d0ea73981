"""One of two workers for test_distributed.py: python -m tests.solver.shard_worker RANK PORT"""

import json
import os
import sys
from datetime import timedelta

import numpy as np
import torch
import torch.distributed as dist

from botorch_metakel.solver import group_lasso
from botorch_metakel.solver.distributed import all_reduce

SIZES, PENALTY, SPLITS = [1, 2] * 15, 0.02, [3, 1, 0]


def tasks():
    rng = np.random.default_rng(0)
    Phi = [torch.tensor(rng.normal(size=(n, 45))) for n in (10, 80, 30, 31, 12, 60)]
    return Phi, [P[:, :3].sum(1) + 0.1 * torch.tensor(rng.normal(size=len(P))) for P in Phi]


def main(rank, port):
    address, timeout = f"tcp://127.0.0.1:{port}", timedelta(seconds=90)
    dist.init_process_group("gloo", address, timeout, world_size=2, rank=rank)
    Phi, y = tasks()
    for split in SPLITS:
        own = slice(split, None) if rank else slice(split)
        fit = group_lasso(Phi[own], y[own], SIZES, PENALTY, 1e-12, reduce=all_reduce)
        print(json.dumps(fit.eta.tolist()), flush=True)
    calls = []

    def dying(sums):
        calls.append(1)
        return os._exit(3) if rank and len(calls) == 3 else all_reduce(sums)

    group_lasso(Phi[rank::2], y[rank::2], SIZES, PENALTY, reduce=dying)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
