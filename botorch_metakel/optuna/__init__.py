"""Use a prior in Optuna, and learn one from past studies."""

from importlib.util import find_spec

if find_spec("optuna") is None:
    raise ImportError(
        "botorch_metakel.optuna needs Optuna. Run `pip install '.[optuna]'` in the package's "
        "folder, or `pip install 'optuna>=4'`."
    )

from botorch_metakel.optuna.sampler import MetaSampler
from botorch_metakel.optuna.studies import read_studies

__all__ = ["MetaSampler", "read_studies"]
