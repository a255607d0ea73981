"""Dictionaries of base kernels, as torch modules with declared groups."""

from botorch_metakel.features.anova import AnovaFeatures
from botorch_metakel.features.base import Features
from botorch_metakel.features.compose import AugmentedFeatures, ColumnFeatures, JoinedFeatures
from botorch_metakel.features.fourier import RandomFourierFeatures
from botorch_metakel.features.products import CosineFeatures, LegendreFeatures
from botorch_metakel.features.sections import SectionFeatures
from botorch_metakel.features.simple import CallableFeatures, ConstantFeatures, IndicatorFeatures

__all__ = [
    "AnovaFeatures",
    "AugmentedFeatures",
    "CallableFeatures",
    "ColumnFeatures",
    "ConstantFeatures",
    "CosineFeatures",
    "Features",
    "IndicatorFeatures",
    "JoinedFeatures",
    "LegendreFeatures",
    "RandomFourierFeatures",
    "SectionFeatures",
]
