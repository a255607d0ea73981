import pytest
import torch

from botorch_metakel import MetaGP, meta_learn
from tests.families import unit_box


def wave(X):
    return (6 * X).sin()


@pytest.fixture(scope="module")
def exact():
    X = torch.rand(8, 30, 1, generator=torch.Generator().manual_seed(0)).double()
    return meta_learn(list(zip(X, wave(X), strict=True)), bounds=unit_box(1))


def test_the_scale_is_recovered(exact):
    X = torch.rand(12, 1).double()
    one, many = (float(MetaGP(X, 7 + s * wave(X), exact).task.outcome_std) for s in (1, 50))
    assert one == pytest.approx(0.5**0.5, rel=0.15)
    assert many == pytest.approx(50 * one, rel=0.01)


@pytest.mark.parametrize("noise", [0.05, 0.3])
def test_a_task_that_is_far_noisier_than_the_history_stays_warm(exact, noise):
    X = torch.rand(30, 1).double()
    found = MetaGP(X, wave(X) + noise * torch.randn_like(X), exact).task.hyperparameters
    assert found.warm_chance > 0.9
    assert found.scale * found.noise.sqrt() == pytest.approx(noise, rel=0.4)
