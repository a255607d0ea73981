"""Measure the LightGBM history that ships in `botorch_metakel/datasets`. Needs the `bench` extra.

python -m benchmarks.make_lightgbm
"""

import pandas as pd
from tqdm import tqdm

from benchmarks.boosting import past_problems
from benchmarks.make_tables import FOLDER
from botorch_metakel.datasets import load_space

SETTINGS = 64


def rounded(value):
    return float(f"{value:.4g}") if isinstance(value, float) else value


def main():
    space = load_space("lightgbm")
    rows = []
    for seed, problem in enumerate(tqdm(list(past_problems()))):
        size = dict(zip(("rows", "columns"), problem.X.shape, strict=True))
        for point in space.sample(SETTINGS, seed):
            settings = {name: rounded(value) for name, value in space.settings_at(point).items()}
            loss, seconds = problem.run(settings)
            outcomes = {"loss": round(loss, 5), "seconds": rounded(seconds)}
            rows.append({"task": problem.name, **size, **settings, **outcomes})
    pd.DataFrame(rows).to_csv(FOLDER / "lightgbm.csv", index=False)


if __name__ == "__main__":
    main()
