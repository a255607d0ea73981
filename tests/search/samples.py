"""Candidates, results and goals for the tests of searches."""

import numpy as np
import torch

from botorch_metakel.space import Geometry
from tests.families import MIXED, mixed_rows, score

CANDIDATES = mixed_rows(300, seed=4)


def gaps(rows):
    return torch.pdist(Geometry(MIXED).coordinates(MIXED.encode(rows)), p=np.inf)


GOALS = {"objective": ["gain", "cost"], "maximize": [True, False]}


def results(count, seed=1):
    rows = mixed_rows(count, seed)
    return rows.assign(y=50 + 10 * score(rows))
