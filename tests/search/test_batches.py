import numpy as np
import pandas as pd
import pytest

from botorch_metakel import meta_learn, read_tasks, suggest
from tests.families import score
from tests.search.samples import CANDIDATES, gaps


@pytest.mark.parametrize("explore", [0, 1])
@pytest.mark.parametrize("listed", [False, True])
def test_a_plate_holds_no_near_copies(mixed, explore, listed):
    twins = pd.concat([CANDIDATES, CANDIDATES.assign(C=CANDIDATES["C"] ** 0.99)], ignore_index=True)
    assert gaps(suggest(mixed, None, 6, twins if listed else None, explore=explore)).min() >= 0.05


def test_repeats_are_suggested_only_when_allowed(mixed):
    done = CANDIDATES.assign(y=score(CANDIDATES)).nlargest(60, "y").iloc[::4]
    assert suggest(mixed, done, 1, CANDIDATES, explore=0).index[0] not in done.index
    assert suggest(mixed, done, 1, CANDIDATES, explore=0, repeats=True).index[0] in done.index


def test_no_two_rows_of_a_plate_differ_only_in_a_parameter_that_does_not_matter():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"ligand": rng.integers(6, size=120), "stirring": rng.random(120)})
    table = table.assign(task=np.arange(120) % 4, y=rng.normal(10 * table.ligand, 2))
    prior = meta_learn(read_tasks(table.assign(ligand="L" + table.ligand.astype(str))))
    assert suggest(prior, q=4).ligand.is_unique
