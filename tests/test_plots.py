import pandas as pd
import pytest
from matplotlib.figure import Figure

from botorch_metakel import LegendreFeatures, MetaPrior, plots, predict
from botorch_metakel.plots import plot_path
from tests.families import BOX


def axes():
    return Figure().subplots()


def test_a_band_shows_the_predictions(mixed):

    at = {"kernel": "rbf", "depth": 7}
    x, y = plots.plot_band(mixed, "C", at=at, ax=axes()).lines[0].get_data()
    assert y == pytest.approx(predict(mixed, None, pd.DataFrame({"C": x, **at}))["prediction"])


def test_a_band_has_a_value_for_each_level(mixed):

    assert len(set(plots.plot_band(mixed, "degree", ax=axes()).lines[0].get_ydata())) == 5


def test_the_mean_has_a_cell_for_each_pair_of_levels(mixed):

    assert plots.plot_mean(mixed, "kernel", "depth", ax=axes()).collections[
        0
    ].get_array().shape == (9, 3)


def test_the_weights_add_up_to_one(certified):

    assert sum(
        bar.get_width() for bar in plots.plot_weights(certified, axes()).patches
    ) == pytest.approx(1)


def test_the_path_shows_the_priors_penalties(certified):

    assert (
        plots.plot_path(certified, axes()).lines[0].get_xdata().tolist()
        == certified.path["penalties"]
    )


def test_a_prior_from_weights_has_no_path():
    prior = MetaPrior.from_weights(LegendreFeatures(BOX, 2), [1, 1], noise_std=0.1, norm_bound=1)
    with pytest.raises(ValueError, match="has no path"):
        plot_path(prior)
