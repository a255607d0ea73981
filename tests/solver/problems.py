"""Random problems for the group lasso."""

import numpy as np
import torch


def make(lengths, sizes, seed=0, collinear=False, shared=False):
    rng = np.random.default_rng(seed)
    Phi = [rng.normal(size=(n, sum(sizes))) for n in lengths]
    if collinear:
        for P in Phi:
            P[:, -1] = P[:, 0]
    if shared:
        Phi = [Phi[lengths.index(n)] for n in lengths]
    y = [P[:, :2] @ rng.normal(size=P[:, :2].shape[1]) + 0.3 * rng.normal(size=len(P)) for P in Phi]
    return [torch.tensor(P) for P in Phi], [torch.tensor(v) for v in y]
