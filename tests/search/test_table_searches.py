import itertools

import numpy as np
import torch

from botorch_metakel.search.table_searches import random_search, regrets


def test_random_search_equals_the_mean_over_all_orders():
    values = np.array([0.0, 3.0, 3.0, 4.0, 9.0, 7.0])
    curves = [np.minimum.accumulate(order) for order in itertools.permutations(regrets(values))]
    np.testing.assert_allclose(
        random_search(torch.tensor(values), 6), np.mean(curves, 0), atol=1e-12
    )
