from botorch_metakel.optuna.spaces import space_with
from botorch_metakel.space.parameter import Parameter


def test_only_the_condition_that_does_not_fit_is_dropped():
    parent = Parameter("kernel", "categorical", choices=("rbf", "poly"))
    child = Parameter("degree", "int", (2, 5), active_when={"kernel": ["poly"]})
    orphan = Parameter("gamma", "float", (0, 1), active_when={"solver": ["sgd"]})
    space = space_with([parent, child, orphan])
    assert [list(parameter.active_when) for parameter in space] == [[], ["kernel"], []]
