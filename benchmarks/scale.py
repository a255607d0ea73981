"""Time and peak memory as histories grow: python -m benchmarks.scale

Each case runs in its own process, and its memory includes Python, torch and the data.
"""

import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import torch

from benchmarks.common import show
from botorch_metakel import meta_learn
from botorch_metakel.features import CosineFeatures


def peak_gigabytes():
    units_in_a_gigabyte = 2**30 if sys.platform == "darwin" else 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / units_in_a_gigabyte


def measure(work):
    start = time.perf_counter()
    work()
    return f"{time.perf_counter() - start:.3g} s, {peak_gigabytes():.2f} GB"


def learning(mode, m, n):
    warnings.filterwarnings("ignore", ".*neither noise_std nor replicates")
    torch.manual_seed(0)
    features, X = CosineFeatures([[0.0], [1.0]], 200), torch.rand(m, n, 1, dtype=torch.float64)
    waves = torch.cos(torch.pi * X * torch.arange(1, 20, 2))
    Y = waves @ torch.randn(m, 10, 1).double() + 0.1 * torch.randn(m, n, 1)
    return measure(
        lambda: meta_learn(
            list(zip(X, Y, strict=True)), features=features, mode=mode, progress=False
        )
    )


if __name__ == "__main__":
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        sizes = [(100, 100), (1000, 100), (10000, 100), (100, 1000), (100, 10000)]
        modes = ("certified", "adaptive")
        show(
            "meta_learn with 200 features and unknown noise",
            {
                f"{m:,} tasks of {n:,}": {
                    mode: pool.submit(learning, mode, m, n).result() for mode in modes
                }
                for m, n in sizes
            },
        )
