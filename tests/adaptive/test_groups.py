import numpy as np
import torch
from sklearn.gaussian_process.kernels import Matern
from torch.testing import assert_close

from botorch_metakel import Tasks
from botorch_metakel.adaptive.dictionary import default_dictionary
from botorch_metakel.adaptive.groups import Parts, arrange_groups
from botorch_metakel.adaptive.mean import fit_mean, nystrom_features
from botorch_metakel.space import Geometry
from tests.adaptive.test_mean import LENGTHSCALES, PILOT, SPACE


def arranged(*lengths):
    tasks = Tasks([(X, X[:, 0]) for X in (torch.rand(n, 2).double() for n in lengths)])
    geometry, rng = Geometry(SPACE), np.random.default_rng(0)
    features = nystrom_features(tasks, geometry, LENGTHSCALES, rng)
    mean = fit_mean(tasks, SPACE, features, PILOT, print)
    dictionary = default_dictionary(SPACE, LENGTHSCALES)
    return tasks, mean, arrange_groups(tasks, dictionary, None, mean, PILOT, geometry, rng)


def test_one_task_meets_the_whole_prior_of_the_mean_as_its_error():
    tasks, mean, groups = arranged(9)
    (block,) = groups.design.blocks
    order = block.targets[0, :, 0].argsort()
    parts = block.features[0, order].split(groups.sizes.tolist(), dim=-1)
    kernels = Parts(*(part @ part.T for part in parts[-len(Parts._fields) :]))

    X = tasks[0][0][tasks[0][1][:, 0].argsort()]
    centring = torch.eye(9).double() - 1 / 9
    matern = centring @ torch.tensor(Matern(LENGTHSCALES.numpy(), nu=2.5)(X)) @ centring
    expected = Parts(0 * matern, mean.unseen * matern, matern, centring)
    assert_close(kernels, expected, atol=1e-6, rtol=0)


def test_a_long_task_is_cut_into_pieces_and_crowds_out_no_other():
    *_, groups = arranged(5000, 7, 8)
    lengths = [length for block in groups.design.blocks for length in block.lengths]
    assert sorted(set(lengths)) == [7, 8, 63, 64]
    assert sum(lengths) <= 2400
