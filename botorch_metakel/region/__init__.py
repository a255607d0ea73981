"""The points of a space that obey some rules, stated or noticed."""

from botorch_metakel.region.region import Region

__all__ = ["Region"]
