"""Optuna's own suites for samplers. `SingleOnlySamplerTestCase` is for those without fronts."""

import pytest
from optuna.testing import pytest_samplers as suites

from botorch_metakel import Space, meta_learn, read_tasks
from botorch_metakel.optuna import MetaSampler

pytestmark = pytest.mark.filterwarnings("ignore::botorch_metakel.errors.MetaKeLWarning")


@pytest.fixture(scope="module")
def overlapping():
    """A prior that knows y, on a range that fits few of the suites' own."""
    space = Space.from_dicts([{"name": "y", "type": "float", "bounds": [-2, 3]}])
    rows = space.decode(space.sample(12))
    return meta_learn(read_tasks(rows.assign(loss=rows.y**2), objective="loss", space=space))


@pytest.mark.usefixtures("rough_search")
class TestMetaSampler(
    suites.BasicSamplerTestCase,
    suites.RelativeSamplerTestCase,
    suites.MultiObjectiveSamplerTestCase,
):
    @pytest.fixture
    def sampler(self, overlapping):
        return lambda: MetaSampler(overlapping, seed=0)
