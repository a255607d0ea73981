"""Labels that lie nearer to some labels than to others.

An *embedding* is an `L x (r + 1)` table for L labels. Its first r columns are coordinates c, and
its last is a label's square distance a from that subspace, in a direction of its own. Two different
labels are |c - c'|^2 + a + a' apart, squared. A plain label has c = 0 and a = 1 / 2.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import pad

PLAIN = 0.5


def with_unseen_label(embedding: Tensor) -> Tensor:
    """The embedding with one more, plain, label, which stands for every one that it lacks."""
    embedding = pad(embedding, (0, 0, 0, 1))
    embedding[-1, -1] = PLAIN
    return embedding


def distance_table(embedding: Tensor) -> Tensor:
    """`(L + 1) x (L + 1)` square distances between labels, were they all different."""
    embedding = with_unseen_label(embedding)
    coordinates = embedding[:, :-1]
    norms = coordinates.square().sum(-1) + embedding[:, -1]
    return (norms[:, None] + norms - 2 * coordinates @ coordinates.T).clamp_min(0)


def label_distances(table: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """The `batch x n x n'` squared distances between labels.

    Args:
        table: `(L + 1) x (L + 1)`, from `distance_table`.
        left: `batch x n` labels.
        right: `batch x n'` labels.
    """
    first = left.detach().round().long()[..., :, None]
    second = right.detach().round().long()[..., None, :]
    last = len(table) - 1
    gaps = table[first.clamp(0, last), second.clamp(0, last)]
    return gaps.masked_fill(torch.eq(first, second), 0.0)
