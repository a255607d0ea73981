"""What a history teaches: how it is learned, held and saved."""

from botorch_metakel.prior.learning import meta_learn
from botorch_metakel.prior.prior import MetaPrior
from botorch_metakel.prior.several import load_priors, save_priors

__all__ = ["MetaPrior", "load_priors", "meta_learn", "save_priors"]
