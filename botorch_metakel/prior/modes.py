"""The ways of learning from a history and of meeting a new task. Each mode has one folder."""

from typing import NamedTuple

from botorch_metakel.adaptive.learner import learn_adaptive
from botorch_metakel.adaptive.mode import Adaptive
from botorch_metakel.certified.learner import learn_certified
from botorch_metakel.certified.mode import Certified
from botorch_metakel.modes.base import Mode
from botorch_metakel.modes.learning import Learner


class Registration(NamedTuple):
    kind: type[Mode]
    learn: Learner


# Keyed by the name that `meta_learn` takes and that a saved prior holds.
MODES = {
    Adaptive.name: Registration(Adaptive, learn_adaptive),
    Certified.name: Registration(Certified, learn_certified),
}
