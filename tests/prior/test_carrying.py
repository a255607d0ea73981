import numpy as np
import pandas as pd
import pytest
import torch
from botorch.models import SingleTaskGP
from torch.testing import assert_close

from botorch_metakel import (
    AssumptionWarning,
    MetaGP,
    MetaPrior,
    Space,
    certify_stopping,
    meta_learn,
    predict,
    suggest,
)
from tests.families import MIXED, bowl, mixed_rows, mixed_table, read, sample
from tests.ridges import changed

X0 = {"name": "x0", "type": "float", "bounds": [0, 2]}


X1 = {"name": "x1", "type": "float", "bounds": [10, 30]}


def run(prior, function, trials):
    results = pd.DataFrame()
    for _ in range(trials):
        row = suggest(prior, results)
        results = pd.concat([results, row.assign(y=function(row))], ignore_index=True)
    return results


@pytest.mark.filterwarnings("ignore:The new results do not follow")
@pytest.mark.filterwarnings("ignore:The y of .* is far from")
def test_a_reordered_space_predicts_the_same(mixed):
    entries = changed(MIXED, "kernel", choices=["rbf", "linear", "poly"]).to_dicts()
    carried = MetaPrior.from_json(mixed.over(Space.from_dicts(entries[::-1])).to_json())
    results = mixed_rows(7).assign(y=np.arange(7.0))
    rows = mixed_rows(20, seed=3)
    assert np.allclose(predict(carried, results, rows), predict(mixed, results, rows))


def test_a_narrowed_or_fixed_parameter_keeps_the_mean(adaptive):
    space = Space.from_dicts([X0 | {"bounds": [1, 1.8]}, {**X1, "values": [20]}])
    carried = adaptive.over(space)
    X = space.sample(9)
    original = torch.stack([X[:, 0], torch.full_like(X[:, 0], 20)], dim=-1)
    assert_close(carried.mean()(X), adaptive.mean()(original))
    assert "x1 is fixed at 20" in carried.summary() and "narrower" in carried.summary()
    best = suggest(carried, explore=0).iloc[0]
    assert best.x1 == 20 and best.x0 == pytest.approx(1.4, abs=0.2)


def test_carrying_a_prior_back_loses_nothing(adaptive):
    space = Space.from_dicts([X0 | {"bounds": [1, 1.8]}, {**X1, "values": [20]}])
    carried = adaptive.over(space)
    X = space.sample(9)
    original = torch.stack([X[:, 0], torch.full_like(X[:, 0], 20)], dim=-1)
    assert_close(carried.over(adaptive.space).mean()(original), adaptive.mean()(original))


def test_a_dropped_parameter_is_averaged_over(adaptive):
    x0 = torch.linspace(0, 2, 5, dtype=torch.float64)
    grid = torch.cartesian_prod(x0, torch.linspace(10, 30, 201, dtype=torch.float64))
    average = adaptive.mean()(grid).reshape(5, -1).mean(-1)
    assert_close(
        adaptive.over(Space.from_dicts([X0])).mean()(x0[:, None]), average, atol=0.03, rtol=0
    )


def test_a_dropped_parameter_has_its_default():
    prior = meta_learn(read(mixed_table(4), space=changed(MIXED, "depth", default=2)))
    carried = prior.over(Space.from_dicts(MIXED.to_dicts()[:3]))
    X = MIXED.encode(mixed_rows(6).assign(depth=2))
    assert_close(carried.mean()(X[:, :3]), prior.mean()(X))
    assert "depth is dropped, and taken to be 2" in carried.summary()


@pytest.mark.filterwarnings("ignore:The y of .* is far from")
def test_an_added_parameter_is_searched_while_the_history_guides_the_others(adaptive):
    carried = adaptive.over(Space.from_dicts([{**X0, "name": "z"}, X0, X1]))
    assert "z is new" in carried.summary()

    def function(row):
        return bowl(torch.tensor(row[["x0", "x1"]].to_numpy()))[:, 0].numpy() - (row.z - 0.5) ** 2

    results = run(carried, function, 10)
    assert results.x0[0] == pytest.approx(1.4, abs=0.35) and results.y.max() > -0.03


@pytest.mark.filterwarnings("ignore:The new results do not follow")
def test_a_widened_range_is_unexplored_and_not_bad(adaptive):
    carried = adaptive.over(changed(adaptive.space, "x0", bounds=[-3, 2]))
    band = predict(carried, None, pd.DataFrame({"x0": [-2.0, 0.0, 1.0], "x1": 16}))
    # The history's worst edge is at x0 = 0.
    assert band.prediction[0] > band.prediction[1]
    assert (band.upper - band.lower).idxmax() == 0


@pytest.mark.filterwarnings("ignore:The new results do not follow")
def test_a_search_finds_an_optimum_in_a_widened_range(adaptive):
    carried = adaptive.over(changed(adaptive.space, "x0", bounds=[-3, 2]))
    results = run(
        carried, lambda row: np.maximum(-((row.x0 - 1.4) ** 2), 1 - (row.x0 + 2) ** 2), 10
    )
    assert results.y.max() > 0.5


def test_a_new_label_is_average_and_keeps_what_is_known_of_the_other_parameters(mixed):
    carried = mixed.over(changed(MIXED, "kernel", choices=["linear", "poly", "rbf", "new"]))
    assert "new labels new" in carried.summary()
    rows = pd.DataFrame(
        {"kernel": ["linear", "new", "rbf", "new"], "C": [3, 3, 3, 0.01], "depth": 7}
    )
    band = predict(carried, None, rows)
    assert band.prediction[3] < band.prediction[1] < band.prediction[2]
    assert band.prediction[0] < band.prediction[1] and (band.upper - band.lower).idxmax() in (1, 3)
    assert "new" in set(suggest(carried, q=4).kernel)


def test_a_carried_prior_works_in_a_stock_model(adaptive):
    carried = adaptive.over(Space.from_dicts([X1 | {"bounds": [0, 50]}]))
    X = carried.space.sample(6)
    model = SingleTaskGP(
        X, X.sin(), covar_module=carried.covar_module(), mean_module=carried.mean()
    )
    points = carried.space.sample(8, seed=1).reshape(4, 2, 1).requires_grad_()
    model.posterior(points).mean.sum().backward()
    assert points.grad.isfinite().all() and points.grad.any()


def test_a_certificate_holds_on_a_part_of_its_space(certified):
    X, Y = sample(certified, 6)
    part = certified.over(changed(certified.space, "x0", bounds=[3, 5]))
    points = part.space.sample(5)
    bands = [
        p.confidence().interval(MetaGP(X[X[:, 0] > 9], Y[:0], p), points) for p in (part, certified)
    ]
    assert_close(*bands)
    assert part.mode == "certified" and "certificate still holds" in part.summary()


def test_a_certificate_is_lost_on_any_other_space(certified):
    for space in [
        changed(certified.space, "x0", bounds=[2, 6.1]),
        Space.from_bounds([[2, 0], [6, 1]]),
    ]:
        with pytest.warns(AssumptionWarning, match="certificate does not carry over"):
            carried = certified.over(space)
        assert carried.mode == "adaptive" and carried.certificate is None
        assert len(suggest(MetaPrior.from_json(carried.to_json()))) == 1


def test_a_certified_band_on_a_part_of_its_space_uses_results_from_the_rest(certified):
    X, Y = sample(certified, 12)
    part = certified.over(changed(certified.space, "x0", bounds=[3, 5]))
    points = part.space.sample(5)
    assert_close(MetaGP(X, Y, part).marginals(points), MetaGP(X, Y, certified).marginals(points))


def test_a_stopping_rule_does_not_carry_over():
    X = torch.linspace(0, 1, 20).double()[:, None]
    rule = certify_stopping([(X, -((X - 0.3 - s / 100) ** 2)) for s in range(10)], tolerance=0.01)
    with pytest.warns(AssumptionWarning, match="stopping rule"):
        assert rule.prior.over(Space.from_bounds([[0], [0.5]])).stopping is None


def test_a_space_with_other_names_is_refused(mixed):
    with pytest.raises(ValueError, match="none of the prior's parameters"):
        mixed.over(Space.from_dicts([X0]))
