import math

import torch
from sklearn.gaussian_process.kernels import Matern
from torch.testing import assert_close

from botorch_metakel.features import SectionFeatures
from tests.families import MIXED


def test_sections_match_scikit_learn_on_log_scales_and_labels():
    anchors, X = MIXED.sample(7), MIXED.sample(9, seed=1)
    X[0, 0] = 3  # a label that no anchor has
    scales = torch.tensor([0.7, 0.3, 2.0, 0.5]).double()
    labels = [True, False, False, False]
    sections = SectionFeatures(MIXED.bounds, [p.log for p in MIXED], labels, scales, anchors)

    def stretched(points):
        corners = torch.eye(4).double()[points[:, 0].long()] / math.sqrt(2) / scales[0]
        return torch.cat([corners, (MIXED.to_unit(points) / scales)[:, 1:]], dim=-1).numpy()

    assert_close(sections(X), torch.tensor(Matern(nu=2.5)(stretched(X), stretched(anchors))))
