import torch

from botorch_metakel.modes.fingerprints import fingerprints_of, learned_from

PAST = [torch.tensor(y) for y in ([3.0, 1.0, 2.0], [5.0, 6.0, 7.0, 8.0], [0.0, 0.0, 0.0, 9.0])]


def count(*results):
    return learned_from(fingerprints_of(PAST), torch.tensor(results, dtype=torch.float64))


def test_a_past_task_is_known_after_it_has_gone_on():
    assert count(5, 6, 7, 8, 4.5, 9) == 4


def test_the_order_of_its_results_does_not_matter():
    assert count(1, 2, 3) == 3


def test_one_other_result_makes_another_task():
    assert count(5, 6, 7, 8.001) == 0


def test_results_that_mostly_tie_are_no_sign():
    assert count(0, 0, 0, 9) == 0
