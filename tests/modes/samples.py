"""Certified priors of the Legendre family."""

from botorch_metakel import LegendreFeatures, meta_learn
from tests.families import BOX


def certify(tasks, features=None, **options):
    return meta_learn(
        tasks, features=features or LegendreFeatures(BOX, 8), mode="certified", **options
    )
