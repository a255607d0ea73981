"""What a history teaches, frozen."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from botorch_metakel import storage
from botorch_metakel.adaptation import Adaptation
from botorch_metakel.calibration import Calibration
from botorch_metakel.certificate import Certificate
from botorch_metakel.confidence import (
    CalibratedConfidence,
    CertifiedConfidence,
    Confidence,
    DualMixtureConfidence,
    SearchConfidence,
)
from botorch_metakel.errors import check_positive
from botorch_metakel.features import Features
from botorch_metakel.files import write_atomically
from botorch_metakel.kernel import MetaLearnedAdditiveKernel
from botorch_metakel.mean import MetaLearnedMean
from botorch_metakel.space import Space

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
        certificate: A certified prior's evidence.
        adaptation: An adaptive prior's model of new tasks.
        calibration: An adaptive prior's measured widths.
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
    certificate: Certificate | None = None
    adaptation: Adaptation | None = None
    calibration: Calibration | None = None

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
            certificate=Certificate([], [], 0.0, 0, None),
        )

    @property
    def mode(self) -> str:
        """`"certified"` or `"adaptive"`."""
        return "adaptive" if self.certificate is None else "certified"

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
        order = (-table[["kernel", "mean"]].sum(axis=1)).to_numpy().argsort(kind="stable")
        return table.iloc[order][((table["eta"] > 0) | (table["mean"] > 0)).to_numpy()[order]]

    def kernel(self, normalized: bool = False, **options: Any) -> MetaLearnedAdditiveKernel:
        """A fresh kernel, for the `covar_module` of any model.

        Args:
            normalized: Whether it takes points that are normalised to `bounds`.
            options: `batch_shape`, `active_dims` or `ard_num_dims`.
        """
        box = self.space.bounds if normalized else None
        kernel = MetaLearnedAdditiveKernel(self.features, self.eta, normalized_to=box, **options)
        kernel.default_confidence, kernel.maximize = self.search_confidence, self.maximize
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
        if self.certificate is None:
            assert self.calibration is not None
            if norm_bound is not None or bound is not DualMixtureConfidence:
                raise ValueError("norm_bound and bound need a prior learned with mode='certified'.")
            return CalibratedConfidence(self.calibration, delta, warped, self.maximize)
        given = self.settings.get("norm_bound") if norm_bound is None else norm_bound
        B, sigma, left, account = self.certificate.constants(delta, self.noise_std, given)
        dim = int(self.features.spread(self.eta).count_nonzero())
        confidence = bound(B, sigma, left, ridge=sigma**2 * dim / B**2)
        confidence.origin, confidence.learned_for = account, (self.eta, self.mean_weights)
        confidence.misfit, confidence.total_delta = self.certificate.misfit, delta
        return confidence

    def search_confidence(self, outcomes: int = 1) -> Confidence:
        """The band that `MetaUCB` uses by default, in a model with this many outcomes."""
        if self.calibration is None:
            return self.confidence(0.1 / outcomes)
        # With the noise included, a search explores less where there is less to learn.
        return SearchConfidence(
            self.calibration.search_multipliers(), True, "It is meant for searching."
        )

    @property
    def guarantee(self) -> str:
        """What `confidence()` promises, or why it cannot be had."""
        try:
            return self.confidence().guarantee
        except ValueError as error:
            return f"No guarantee yet. {error}"

    def summary(self) -> str:
        """Which base kernels survived, with their weights, and what the prior promises."""
        groups, known = self.groups, self.settings.get("noise_std") is not None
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
        return storage.dumps({f.name: getattr(self, f.name) for f in fields(self)})

    @classmethod
    def from_json(
        cls,
        text: str | bytes,
        functions: Mapping[str, Callable[[Tensor], Tensor]] | None = None,
        where: str = "The text",
    ) -> MetaPrior:
        """The inverse of `to_json`; errors call the text `where`."""

        def build(values: dict[str, Any]) -> MetaPrior:
            prior = cls(**values)
            check_positive("amplitude", prior.amplitude)
            check_positive("noise_std", prior.noise_std)
            prior.summary()
            centre = prior.space.snap(prior.space.bounds.mean(0, keepdim=True))
            prior.kernel().root(centre), prior.mean()(centre)  # the parts must fit together
            return prior

        return storage.loads(text, functions or {}, where, build)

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
