"""What a history teaches: how it is learned, held and saved."""

from botorch_metakel.prior.learning import meta_learn
from botorch_metakel.prior.prior import MetaPrior

__all__ = ["MetaPrior", "meta_learn"]
