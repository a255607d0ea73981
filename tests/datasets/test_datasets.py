import pytest

from botorch_metakel.datasets import load_table, load_tasks


@pytest.mark.parametrize("family", ["glmnet", "tree"])
def test_a_shipped_family_loads_whole(family):
    tasks = load_tasks(family)
    assert len(tasks) >= 30 and min(len(Y) for _, Y in tasks) >= 200
    assert load_table(family)["auc"].between(0, 1).all()
