import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

from botorch_metakel import Space, meta_learn, predict, read_tasks, suggest
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.tables import read_rows
from tests import priced as priced_family
from tests.families import BOWL, MIXED, bowl, bowl_tasks, mixed_rows, mixed_table, read, score
from tests.search.samples import CANDIDATES, results


@pytest.fixture
def six_results():
    rows = mixed_rows(6)
    return rows.assign(y=score(rows))


# These tasks are in other units than their history, on purpose.
pytestmark = pytest.mark.filterwarnings("ignore:.*as if they were in other units")


@pytest.mark.parametrize("candidates", [None, CANDIDATES])
def test_replicates_list_each_experiment_again(mixed, candidates):
    once = suggest(mixed, None, 2, candidates)
    thrice = suggest(mixed, None, 2, candidates, replicates=3)
    assert_frame_equal(
        thrice.reset_index(drop=True), once.iloc[[0, 0, 0, 1, 1, 1]].reset_index(drop=True)
    )


def test_a_bad_request_is_named(mixed):
    for options, message in [
        ({"explore": -1}, "explore must be"),
        ({"replicates": 0}, "replicates must be"),
        ({"q": 400, "replicates": 3}, "1200 rows are above the limit"),
    ]:
        with pytest.raises(ValueError, match=message):
            suggest(mixed, **options)


def test_a_reversed_frame_is_read_like_any_other(mixed, six_results):
    backwards = six_results.iloc[::-1]
    assert np.allclose(
        predict(mixed, backwards, backwards)[::-1], predict(mixed, six_results, six_results)
    )
    assert len(suggest(mixed, backwards, candidates=mixed_rows(9, 1).iloc[::-1])) == 1
    assert len(read_tasks(mixed_table(2).iloc[::-1], space=MIXED)) == 2


@pytest.mark.parametrize("switch", [torch.no_grad, torch.inference_mode])
def test_suggesting_needs_no_gradients_from_the_caller(switch):
    expected = suggest(meta_learn(bowl_tasks(3), bounds=BOWL), q=2)
    with switch():
        found = suggest(meta_learn(bowl_tasks(3), bounds=BOWL), q=2)
        assert not torch.is_grad_enabled()
    pd.testing.assert_frame_equal(found, expected)


@pytest.mark.parametrize("diverged", [1, 4, 6])
@pytest.mark.filterwarnings("ignore:The y of .* is far from", "ignore:.*in other units")
def test_diverged_results_rank_last(mixed, six_results, diverged):
    six_results.loc[: diverged - 1, "y"] = -1.3712e200 * np.linspace(1, 1.00123, diverged)
    found = predict(mixed, six_results, six_results).prediction
    assert np.isfinite(found).all() and len(suggest(mixed, six_results)) == 1
    assert diverged == 6 or found[:diverged].mean() < found[diverged:].mean()


def test_the_first_suggestion_uses_the_history_and_a_few_more_find_the_top(mixed):
    state, done = torch.get_rng_state(), None
    for step in range(6):
        row = suggest(mixed, done)
        assert step or score(row) > -0.2
        done = pd.concat([done, row.assign(y=score(row, 0.5))], ignore_index=True)
    assert done["y"].max() > np.quantile(score(mixed_rows(2000), 0.5), 0.98)
    assert torch.equal(state, torch.get_rng_state())


def test_a_search_of_a_box_does_not_stall_on_the_historys_top(adaptive):
    done = None
    for _ in range(10):
        row = suggest(adaptive, done)
        done = pd.concat([done, row.assign(y=bowl(torch.tensor(row.to_numpy()), (0.9, 20)).item())])
    assert done["y"].iloc[0] < -0.05 and done["y"].max() > -0.01


def test_a_batch_is_valid(mixed):
    batch = suggest(mixed, results(4), q=4, seed=3)
    assert_frame_equal(batch, MIXED.decode(MIXED.encode(batch)))


@pytest.mark.usefixtures("rough_search")
def test_a_seed_repeats_a_batch(mixed):
    batch = suggest(mixed, results(4), q=4, seed=3)
    assert_frame_equal(batch, suggest(mixed, results(4), q=4, seed=3))


def test_a_batch_is_distinct(mixed):
    batch = suggest(mixed, results(4), q=4, seed=3)
    assert torch.pdist(MIXED.to_unit(MIXED.encode(batch))).min() > 0.01


@pytest.mark.parametrize(
    "mark", [{"y": np.nan}, {"y": "failed"}, {"y": -np.inf}, {"y": 1e9, "status": "FAILED"}]
)
def test_pending_and_failed_runs_are_avoided(mixed, mark):
    first = suggest(mixed, results(4))
    second = suggest(mixed, pd.concat([results(4), first.assign(**mark)]))
    assert torch.dist(*(MIXED.to_unit(MIXED.encode(row)) for row in (first, second))) > 0.01


@pytest.mark.parametrize("word", [None, "failed", "lost"])
def test_a_row_without_a_result_moves_no_prediction(mixed, word):
    row = suggest(mixed, results(4))
    more = pd.concat([results(4).astype(object), row.assign(y=word).astype(object)])
    assert_frame_equal(predict(mixed, more, row), predict(mixed, results(4), row))


def test_candidates_keep_their_index_and_columns(mixed):
    candidates = mixed_rows(60, 5).assign(note="mine").set_axis([f"row {i}" for i in range(60)])
    chosen = suggest(mixed, results(3), q=3, candidates=candidates)
    assert_frame_equal(chosen, candidates.loc[chosen.index])


def test_the_candidates_density_is_ignored(mixed):
    candidates = mixed_rows(60, 5).assign(note="mine").set_axis([f"row {i}" for i in range(60)])
    chosen = suggest(mixed, results(3), q=3, candidates=candidates)
    crowded = pd.concat([candidates, *[candidates.iloc[:5]] * 30])
    assert_frame_equal(chosen, suggest(mixed, results(3), q=3, candidates=crowded))


def test_minimising_equals_maximising_the_negative(mixed):
    table = mixed_table(8)
    lower = meta_learn(read(table.assign(y=-table["y"]), space=MIXED, maximize=False))
    done, rows = results(6), mixed_rows(200, 7)
    negated = done.assign(y=-done["y"])
    assert_frame_equal(suggest(lower, negated, 3, rows), suggest(mixed, done, 3, rows))
    np.testing.assert_allclose(
        -predict(lower, negated, rows)["lower"], predict(mixed, done, rows)["upper"], rtol=1e-4
    )


def test_a_candidate_outside_the_space_is_refused(mixed):
    with pytest.raises(ValueError, match="row 0 has 500, outside C"):
        suggest(mixed, candidates=mixed_rows(3).assign(C=500))


def test_a_result_outside_the_space_is_unexplored(mixed):
    with pytest.warns(MetaKeLWarning, match="unexplored"):
        suggest(mixed, results(1).assign(C=500), candidates=mixed_rows(3))


def test_results_need_the_outcomes_column(mixed):
    with pytest.warns(MetaKeLWarning, match="unexplored"):
        suggest(mixed, results(1).assign(C=500), candidates=mixed_rows(3))
    with pytest.raises(ValueError, match="no column 'y'"):
        suggest(mixed, mixed_rows(3))


@pytest.mark.filterwarnings("ignore:The prior was learned from this task")
def test_a_small_space_is_used_up_in_order():
    space = Space.from_dicts([{"name": "a", "type": "categorical", "choices": list("pqr")}])
    table = pd.DataFrame({"task": np.repeat(range(9), 3), "a": list("pqr") * 9, "y": [1, 3, 2] * 9})
    prior = meta_learn(read(table, space=space))
    assert suggest(prior, q=3)["a"].tolist() == ["q", "r", "p"]
    with pytest.raises(ValueError, match="only 0 points are left"):
        suggest(prior, table.head(3))
    assert suggest(prior, table.head(3), candidates=table.head(3))["a"].item() == "q"


def test_results_may_have_fractions(mixed):
    between = predict(mixed, results(4).assign(depth=2.5), mixed_rows(3))
    assert between.notna().all(axis=None)


def test_results_of_several_tasks_are_refused(mixed):
    with pytest.raises(ValueError, match="holds 2 tasks"):
        suggest(mixed, mixed_table(2))


def test_a_certified_prior_suggests_too(certified):
    done = pd.DataFrame({"x0": [2.5, 3.5, 4.5, 5.5], "y": [-0.75, -0.25, 0.25, 0.75]})
    assert suggest(certified, done)["x0"].item() > 5.8


def test_rows_that_were_read_for_one_objective_are_results(priced):
    results = priced_family.run(priced_family.rows_of(5)).drop(columns="seconds")
    rows = read_rows(results, priced.space, "y")
    pd.testing.assert_frame_equal(suggest(priced, rows), suggest(priced, results))


@pytest.mark.filterwarnings("ignore::botorch_metakel.errors.AssumptionWarning")
def test_a_certified_prior_that_the_results_contradict_predicts_nothing(certified):
    results = pd.DataFrame({"x0": [3.0, 4.0], "y": [-73.1, 73.1]})
    with pytest.raises(ValueError, match="contradict its certified prior"):
        predict(certified, results, results)
