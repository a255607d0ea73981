"""What a history teaches, frozen."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from botorch_metakel.confidence import CertifiedConfidence, Confidence, DualMixtureConfidence
from botorch_metakel.errors import check_positive
from botorch_metakel.features import Features
from botorch_metakel.files import write_atomically
from botorch_metakel.kernel import MetaLearnedAdditiveKernel
from botorch_metakel.mean import MetaLearnedMean
from botorch_metakel.modes.adaptive.adaptation import Adaptation
from botorch_metakel.modes.adaptive.calibration import Calibration
from botorch_metakel.modes.adaptive.mode import Adaptive
from botorch_metakel.modes.base import Mode
from botorch_metakel.modes.basis import Basis
from botorch_metakel.modes.certified.certificate import Certificate
from botorch_metakel.modes.certified.mode import Certified
from botorch_metakel.prior import storage
from botorch_metakel.space import Space

# The summary lists this many groups, which fills about half a screen.
_SHOWN_GROUPS = 12


@dataclass(frozen=True, eq=False, repr=False)
class MetaPrior:
    """The result of `meta_learn`: a kernel, a mean, and how far they can be trusted.

    Attributes:
        features: The dictionary of p base kernels.
        eta: `p` weights, exactly zero where dropped. They are scaled so that the largest
            k(x, x) over the fitting points and the box's two extreme corners is 1.
        mean_weights: `d` weights of the shared mean.
        amplitude: The variance by which `MetaGP` multiplies the kernel. It and the mean are in
            the units of Y if certified, and in standardised units if adaptive.
        noise_std: The noise's standard deviation in the units of Y, given or estimated.
        space: The parameters.
        objective: The outcome's name.
        maximize: Whether `suggest` seeks large outcomes. Models are always of Y itself.
        settings: `meta_learn`'s options, the penalty that it chose, and the history's size.
        shares: For each group, its share of the variance in which tasks differ (`"kernel"`), and
            of that of the shared mean (`"mean"`), over the history's points.
        path: The penalties tried, the groups that ever entered, and their raw weights at each.
        inference: The mode, as an object: how the prior models a new task and bounds it.
    """

    features: Features
    eta: Tensor
    mean_weights: Tensor
    amplitude: float
    noise_std: float
    space: Space
    objective: str = "y"
    maximize: bool = True
    settings: dict[str, Any] = field(default_factory=dict)
    shares: dict[str, list[float]] = field(default_factory=dict)
    path: dict[str, list[Any]] = field(default_factory=dict)
    inference: Mode = field(kw_only=True)

    def __deepcopy__(self, memo: dict[int, Any]) -> MetaPrior:
        return self  # it is frozen, and GPyTorch copies the models that refer to it all the time

    @classmethod
    def from_weights(
        cls, features: Features, eta: Tensor | Sequence[float], noise_std: float, norm_bound: float
    ) -> MetaPrior:
        """A certified prior with a zero mean and a kernel that is known, not learned.

        Args:
            features: A dictionary with bounds.
            eta: Its `p` weights, used as they are.
            noise_std: sigma.
            norm_bound: B under that kernel.

        Example:
            >>> from botorch_metakel import LegendreFeatures
            >>> prior = MetaPrior.from_weights(LegendreFeatures([[0], [1]], 2), [1, 0], 0.1, 2)
            >>> prior.groups.index.tolist()
            ['P1(x0)']
        """
        if features.bounds is None:
            raise ValueError("The dictionary has no bounds, and a prior needs a box. Give it some.")
        weights = MetaLearnedAdditiveKernel(features, eta).eta.data
        spread = features.spread(weights)
        return cls(
            features,
            weights,
            torch.zeros_like(spread),
            check_positive("norm_bound", norm_bound) ** 2 / int(spread.count_nonzero()),
            check_positive("noise_std", noise_std),
            Space.from_bounds(features.bounds),
            settings={"noise_std": noise_std, "norm_bound": norm_bound, "tasks": 0, "points": 0},
            shares={"kernel": (weights / weights.sum()).tolist(), "mean": [0.0] * len(weights)},
            inference=Certified(Certificate([], [], 0.0, 0, None), norm_bound),
        )

    @property
    def mode(self) -> str:
        """`"certified"` or `"adaptive"`."""
        return self.inference.name

    @property
    def basis(self) -> Basis:
        """The fields that the mode works on."""
        return Basis(
            space=self.space,
            features=self.features,
            eta=self.eta,
            mean_weights=self.mean_weights,
            amplitude=self.amplitude,
            noise_std=self.noise_std,
            maximize=self.maximize,
        )

    @property
    def certificate(self) -> Certificate | None:
        """A certified prior's evidence."""
        return self.inference.certificate if isinstance(self.inference, Certified) else None

    @property
    def adaptation(self) -> Adaptation | None:
        """An adaptive prior's model of new tasks."""
        return self.inference.adaptation if isinstance(self.inference, Adaptive) else None

    @property
    def calibration(self) -> Calibration | None:
        """An adaptive prior's measured widths."""
        return self.inference.calibration if isinstance(self.inference, Adaptive) else None

    @property
    def bounds(self) -> Tensor:
        """`2 x d`, in natural units."""
        return self.space.bounds.to(self.eta)

    @property
    def groups(self) -> pd.DataFrame:
        """The groups in use by name, the most important first, with their `eta` and `shares`."""
        table = pd.DataFrame(
            {"eta": self.eta.tolist(), **self.shares}, index=self.features.group_names
        )
        used = table[((table["eta"] > 0) | (table["mean"] > 0)).to_numpy()]
        importance = (used["kernel"] + used["mean"]).to_numpy()
        return used.iloc[(-importance).argsort(kind="stable")]

    def kernel(self, normalized: bool = False, **options: Any) -> MetaLearnedAdditiveKernel:
        """A fresh kernel, for the `covar_module` of any model.

        Args:
            normalized: Whether it takes points that are normalised to `bounds`.
            options: `batch_shape`, `active_dims` or `ard_num_dims`.
        """
        box = self.space.bounds if normalized else None
        kernel = MetaLearnedAdditiveKernel(self.features, self.eta, normalized_to=box, **options)
        kernel.bands = self.inference.bands(self.basis)
        return kernel

    def mean(self, normalized: bool = False, **options: Any) -> MetaLearnedMean:
        """A fresh shared mean, for the `mean_module` of any model. See `kernel` for the options.

        An adaptive prior's is in standardised units, which suits BoTorch's default outcome
        transform. A certified prior's is in the units of Y.
        """
        box = self.space.bounds if normalized else None
        return MetaLearnedMean(self.features, self.mean_weights, normalized_to=box, **options)

    def confidence(
        self,
        delta: float = 0.1,
        *,
        norm_bound: float | None = None,
        bound: type[CertifiedConfidence] = DualMixtureConfidence,
        warped: bool = False,
    ) -> Confidence:
        """The tightest band that the prior supports. Its `guarantee` says what it promises.

        Args:
            delta: If certified, the total probability of ever missing f, anywhere. If adaptive,
                the share of new results that should fall outside their intervals.
            norm_bound: Certified only: B under `kernel()`, in place of the learned one.
            bound: Certified only: the class of the band.
            warped: Adaptive only: whether the model's outcomes went through a `Warp`.
        """
        return self.inference.bands(self.basis).for_intervals(delta, norm_bound, bound, warped)

    def search_confidence(self, outcomes: int = 1) -> Confidence:
        """The band that `MetaUCB` uses by default, in a model with this many outcomes."""
        return self.inference.bands(self.basis).for_search(outcomes)

    @property
    def guarantee(self) -> str:
        """What `confidence()` promises, or why it cannot be had."""
        try:
            return self.confidence().guarantee
        except ValueError as error:
            return f"No guarantee yet. {error}"

    def summary(self) -> str:
        """Which base kernels survived, with their weights, and what the prior promises."""
        groups = self.groups
        known = self.settings.get("noise_std") is not None
        shown = groups.head(_SHOWN_GROUPS)
        width = max(len(name) for name in [*shown.index, "group"])
        lines = [
            f"{self.mode.capitalize()} prior for {self.objective}, from "
            f"{self.settings.get('tasks')} tasks and {self.settings.get('points')} points",
            f"Noise {self.noise_std:.3g} ({'given' if known else 'estimated'}), "
            f"penalty {self.settings.get('penalty', 0):.3g}",
            f"{int(self.eta.count_nonzero())} of {len(self.eta)} base kernels survive",
            f"  {'group':<{width}}     weight  share of kernel  share of mean",
            *(
                f"  {name:<{width}}  {eta:9.3g}  {kernel:15.0%}  {mean:13.0%}"
                for name, eta, kernel, mean in shown[["eta", "kernel", "mean"]].itertuples()
            ),
        ]
        if len(groups) > len(shown):
            lines.append(f"  and {len(groups) - len(shown)} lesser groups; see prior.groups")
        return "\n".join([*lines, textwrap.fill(self.guarantee, 88)])

    __repr__ = summary

    def to_json(self) -> str:
        """The text that `save` writes."""
        return storage.dumps(self)

    @classmethod
    def from_json(
        cls,
        text: str | bytes,
        functions: Mapping[str, Callable[[Tensor], Tensor]] | None = None,
        where: str = "The text",
    ) -> MetaPrior:
        """The inverse of `to_json`; errors call the text `where`."""
        return storage.loads(text, functions or {}, where, cls)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one JSON file, atomically. It holds numbers and names, and no code."""
        write_atomically(path, self.to_json())

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        functions: Mapping[str, Callable[[Tensor], Tensor]] | None = None,
    ) -> MetaPrior:
        """Read a saved prior, onto the CPU. Nothing that the file names is imported or run.

        Args:
            path: The file.
            functions: The functions of any `CallableFeatures`, by their names.
        """
        return cls.from_json(storage.read(path), functions, str(path))
