import warnings

import pytest
import torch

from botorch_metakel import LegendreFeatures, meta_learn


@pytest.mark.parametrize(
    "design", ["one factor at a time", "under a constraint", "shared", "exact"]
)
def test_points_must_reach_the_corners_of_the_box_as_far_as_their_number_allows(design):
    features = LegendreFeatures([[-1, -1], [1, 1]], 1)
    X = 2 * torch.rand(40, 30, 2).double() - 1
    X = {
        "one factor at a time": X * torch.eye(2).repeat(15, 1),
        "under a constraint": X * -X.sum(-1, keepdim=True).sign(),
        "shared": X[:1, :12].expand(40, -1, -1),
        "exact": X.float(),
    }[design]
    Y = features(X) @ torch.randn(40, 2, 1).to(X)
    options = {"features": features, "mode": "certified"}
    if design != "exact":
        Y = Y + 0.05 * torch.randn_like(Y)
        options["noise_std"] = 0.05
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        guarantee = meta_learn(list(zip(X, Y, strict=True)), **options).guarantee
    if design in ("shared", "exact"):
        assert guarantee.startswith("With probability")
    else:
        assert "near some corners of x" in guarantee
