import pytest
from torch.testing import assert_close

from botorch_metakel import MetaGP, MetaUCB, meta_learn
from botorch_metakel.search.directions import directed
from botorch_metakel.tasks import Tasks
from tests.families import BOWL, bowl_tasks, sample


@pytest.fixture(scope="module")
def losses():
    return meta_learn(Tasks([(X, 9 - Y) for X, Y in bowl_tasks(4)], objective="loss"), bounds=BOWL)


def test_a_score_is_sought_where_the_loss_was_low(losses):
    X, Y = sample(losses, 3)
    points = losses.space.sample(20)[:, None]
    same = losses.with_learned(losses.learned._replace(mode=losses.inference.for_search()))
    turned = directed(losses, True, "accuracy")
    assert_close(MetaUCB(MetaGP(X, Y, turned))(points), MetaUCB(MetaGP(X, -Y, same))(points))


def test_the_same_metric_in_the_other_direction_is_asked_about(losses):
    with pytest.raises(ValueError, match="maximizes 'Loss', which the history minimizes"):
        directed(losses, True, "Loss")


def test_a_history_whose_direction_nobody_gave_is_asked_about(adaptive):
    with pytest.raises(ValueError, match="without a direction"):
        directed(adaptive, False, None)
    stated = meta_learn(bowl_tasks(2), maximize=True)
    assert not directed(stated, False, None).maximize
