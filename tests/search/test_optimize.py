from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from botorch_metakel import meta_learn, read_tasks, suggest
from botorch_metakel.search.optimize import evaluate, search
from tests.space.rules.samples import A, B, C, T
from tests.space.samples import STATED, floats, region_of

INGREDIENTS = "abcdefghijkl"


MIXTURE = f"{' + '.join(INGREDIENTS)} == 100 and count({', '.join(INGREDIENTS)}) <= 3"


def best_found(acquisition, region):
    points = search(acquisition, region, 0, torch.zeros(0, dtype=torch.float64)).points
    assert region.holds(points).all()
    return points[evaluate(acquisition, points).argmax()]


def plates():
    """The best single well is at 40 degrees, but only at 80 are all ligands good."""
    rows = pd.MultiIndex.from_product([[40, 60, 80], list("ABCDEF")], names=["Temp", "Ligand"])
    rows = rows.to_frame(index=False)
    y = np.where(rows.Temp == 80, 80, 10) + 85 * ((rows.Temp == 40) & (rows.Ligand == "A"))
    noise = np.random.default_rng(0).normal(size=(8, len(rows)))
    tables = [rows.assign(y=y + own, task=s) for s, own in enumerate(noise)]
    return rows, meta_learn(read_tasks(pd.concat(tables, ignore_index=True)))


@pytest.mark.parametrize("seed", range(5))
def test_a_search_among_subsets_does_as_well_as_trying_each(seed):
    generator = torch.Generator().manual_seed(seed)
    alone, together = (
        torch.randn(*shape, 12, generator=generator).double() for shape in ((), (12,))
    )

    def blend(X):
        x = X[:, 0] / 100
        return x @ alone + 3 * ((x @ together.triu(1)) * x).sum(-1) - x.square().sum(-1)

    shares = torch.tensor([(i, j, 50 - i - j) for i in range(51) for j in range(51 - i)]).double()
    best = -np.inf
    for subset in combinations(range(12), 3):
        X = torch.zeros(len(shares), 12).double()
        X[:, subset] = 2 * shares
        best = max(best, float(blend(X[:, None]).max()))
    found = best_found(blend, region_of(floats(INGREDIENTS, 100), MIXTURE))
    assert blend(found[None, None]) >= best - 1e-3


def test_a_search_follows_a_curved_edge():
    region = region_of(floats("ab", 100), "a * b <= 900")
    found = best_found(lambda X: -(X[:, 0] - 50).square().sum(-1) + 0 * X[:, 0, 0], region)
    a = torch.linspace(9, 100, 100_000).double()
    least = ((a - 50) ** 2 + (900 / a - 50) ** 2).min()
    assert (found - 50).square().sum() == pytest.approx(float(least), rel=1e-3)


def test_absent_ingredients_are_exactly_zero():
    space = floats(INGREDIENTS, 100)
    rows = space.decode(region_of(space, MIXTURE).sample(90))
    table = rows.assign(y=rows.a * rows.b / 100 + rows.c / 9, task=np.arange(90) % 3)
    batch = suggest(meta_learn(read_tasks(table, space=space), notice=False), q=4, where=MIXTURE)
    assert (batch != 0).sum(axis=1).max() <= 3
    assert batch.sum(axis=1).tolist() == pytest.approx([100] * 4)


@pytest.mark.parametrize("listed", [False, True])
def test_a_shared_value_is_the_best_for_the_batch(listed):
    rows, prior = plates()
    options = {"candidates": rows if listed else None, "same": "temp", "explore": 0}
    assert suggest(prior, q=1, **options).Temp.item() < 50
    temperatures = suggest(prior, q=4, **options).Temp
    assert temperatures.nunique() == 1
    assert temperatures.iloc[0] > 70


def test_a_shared_float_obeys_the_rules(adaptive):
    batch = suggest(adaptive, q=5, same=["x1"], where="x0 * x1 <= 20")
    assert batch.x1.nunique() == 1
    assert batch.x0.nunique() == 5
    assert (batch.x0 * batch.x1).max() <= 20 * (1 + 1e-6)


def test_a_shared_value_must_fill_the_batch():
    rows, prior = plates()
    with pytest.raises(ValueError, match="at most 6 new rows have the same Temp"):
        suggest(prior, q=7, candidates=rows, same=["Temp"])


def test_a_search_may_reach_a_ratios_denominator_of_zero():
    found = best_found(lambda X: X[:, 0, 0] - X[:, 0, 1], region_of(floats("ab", 10), "a / b >= 2"))
    assert found.tolist() == pytest.approx([10, 0], abs=0.01)


def test_a_batch_obeys_its_rules_on_its_steps(lab):
    where = ["resin + filler + oil == 100", "resin <= 42", "solvent != 'THF' or temp <= 66"]
    rows = suggest(lab, q=6, where=where)
    assert rows[[A, B, C]].sum(axis=1).tolist() == pytest.approx([100] * 6, abs=1e-9)
    assert (rows[A] <= 42).all() and (rows[A] % 5 == 0).all() and (rows[T] % 5 == 0).all()
    assert ((rows.solvent != "THF") | (rows[T] <= 66)).all() and not rows.duplicated().any()


def test_the_best_that_the_rules_allow_is_found(lab):
    where = ["resin + filler + oil == 100", "resin <= 42", "solvent != 'THF' or temp <= 66"]
    # Without rules the best is 60% of resin, in THF at 80 degrees.
    best = suggest(lab, where=where, explore=0).iloc[0]
    assert (best[A], best.solvent, best[T]) == (40, "THF", 65)


def test_the_search_reaches_the_constrained_optimum_of_the_mean(adaptive):
    (found,) = adaptive.space.encode(suggest(adaptive, where="10 * x0 + x1 <= 22", explore=0))
    x0 = torch.linspace(0, 1.2, 2001, dtype=torch.float64)
    edge = torch.stack([x0, 22 - 10 * x0], dim=-1)
    assert 10 * found[0] + found[1] <= 22 + 1e-9
    assert adaptive.mean()(found[None]) >= adaptive.mean()(edge).max() - 1e-4


def test_a_value_on_a_log_scale_can_be_fixed_for_today(mixed):
    rows = suggest(mixed, q=3, where="C == 0.37 and kernel == poly and degree + depth <= 7")
    assert (rows.C == 0.37).all() and (rows.kernel == "poly").all()
    assert (rows.degree + rows.depth <= 7).all()


def test_a_search_keeps_to_steps_and_values():
    def truth(rows):
        units = rows.units.astype(float).fillna(0)
        return units / 99 + rows.norm.isna() - 9 * (rows.dose - 0.3) ** 2 - (rows.batch != 64)

    rows = STATED.decode(STATED.sample(120))
    prior = meta_learn(read_tasks(rows.assign(y=truth(rows), task=rows.index % 3), space=STATED))
    found = suggest(prior, q=4, explore=0)
    assert_close(STATED.snap(STATED.encode(found)), STATED.encode(found), rtol=0, atol=0)
    assert found.loc[0, ["dose", "batch", "norm"]].tolist() == [0.3, 64, None]
