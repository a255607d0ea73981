"""Confidence bands: the interface, those that are proved, and those that are measured."""

from botorch_metakel.confidence.base import Bands, Confidence
from botorch_metakel.confidence.certified import (
    AnalyticMixtureConfidence,
    CertifiedConfidence,
    DualMixtureConfidence,
    MetaKeLConfidence,
)
from botorch_metakel.confidence.scaled import (
    ScaledConfidence,
)

__all__ = [
    "AnalyticMixtureConfidence",
    "Bands",
    "CertifiedConfidence",
    "Confidence",
    "DualMixtureConfidence",
    "MetaKeLConfidence",
    "ScaledConfidence",
]
