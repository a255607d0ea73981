import numpy as np
import torch

from botorch_metakel import LegendreFeatures, MetaGP, meta_learn


def test_groups_that_each_tasks_points_cannot_refute_keep_a_small_weight():
    rng = np.random.default_rng(0)
    quartic = LegendreFeatures([[-1], [1]], 4)
    tasks = []
    for centre in rng.uniform(-0.95, 0.95, 40):
        X = torch.tensor(centre + rng.uniform(-0.05, 0.05, (30, 1)))
        f = quartic(X) @ torch.tensor(rng.normal(size=4))
        tasks.append((X, f + 0.01 * torch.tensor(rng.normal(size=30))))
    prior = meta_learn(tasks, features=quartic, mode="certified", noise_std=0.01)
    assert prior.eta.all() and prior.guarantee.startswith("With probability")
    grid = torch.linspace(-1, 1, 21).double()[:, None]
    f = quartic(grid).sum(-1)
    lower, upper = prior.confidence().interval(MetaGP(grid[9:12], f[9:12, None], prior), grid)
    assert ((lower <= f) & (f <= upper)).all()
