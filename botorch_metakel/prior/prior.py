"""What a history teaches, frozen."""

from __future__ import annotations

import hashlib
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pandas as pd
import torch
from gpytorch.kernels import AdditiveKernel
from torch import Tensor

from botorch_metakel.confidence import CertifiedConfidence, Confidence, DualMixtureConfidence
from botorch_metakel.errors import AssumptionWarning, check_positive
from botorch_metakel.features import Features
from botorch_metakel.files import write_atomically
from botorch_metakel.kernel import MetaLearnedAdditiveKernel
from botorch_metakel.mean import MetaLearnedMean
from botorch_metakel.modes.adaptive.adaptation import Adaptation
from botorch_metakel.modes.adaptive.assembly import with_departure
from botorch_metakel.modes.adaptive.calibration import Calibration
from botorch_metakel.modes.adaptive.cold import start_cold
from botorch_metakel.modes.adaptive.mode import Adaptive
from botorch_metakel.modes.base import Mode
from botorch_metakel.modes.basis import Basis
from botorch_metakel.modes.certified.certificate import Certificate
from botorch_metakel.modes.certified.mode import Certified
from botorch_metakel.notes import Note, about, replaced
from botorch_metakel.prior import storage
from botorch_metakel.prior.carrying import carry
from botorch_metakel.prior.costs import PastCosts
from botorch_metakel.prior.failures import PastFailures, SuccessModel
from botorch_metakel.prior.limits import UNLIMITED, Limits
from botorch_metakel.prior.migrations import upgrade_dictionary
from botorch_metakel.prior.summary import summarize_all
from botorch_metakel.prior.threshold import StoppingThreshold
from botorch_metakel.residual import with_residual
from botorch_metakel.space import Geometry, Space
from botorch_metakel.space.noticing import Noticed
from botorch_metakel.warp import Warp

_GIVEN = Note("The mean is that of one task with given descriptors", "given")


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
        limits: The least and the greatest value that the outcome can take, or None for either.
        stopping: When a search under this prior may stop, if `certify_stopping` made it.
        noticed: The rules that every past row obeys, and that suggestions keep to.
        notes: What else the summary says, such as which descriptors count.
        failures: Where past trials failed or broke a constraint, if that was no chance.
        costs: What trials cost, if the history said so.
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
    limits: Limits = field(default=UNLIMITED, kw_only=True)
    stopping: StoppingThreshold | None = field(default=None, kw_only=True)
    noticed: Sequence[Noticed] = field(default=(), kw_only=True)
    notes: Sequence[str] = field(default=(), kw_only=True)
    failures: PastFailures | None = field(default=None, kw_only=True)
    costs: PastCosts | None = field(default=None, kw_only=True)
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

    @classmethod
    def from_space(
        cls,
        space: Space,
        objective: str = "y",
        maximize: bool = True,
        limits: Sequence[float | None] | None = None,
    ) -> MetaPrior:
        """An adaptive prior without a history, for a first campaign. It searches like a cold GP.

        Args:
            space: The parameters.
            objective: The outcome's name.
            maximize: Whether larger outcomes are better.
            limits: As for `meta_learn`.

        Example:
            >>> MetaPrior.from_space(Space.from_bounds([[0], [1]])).settings["tasks"]
            0
        """
        if not isinstance(space, Space):
            raise TypeError(f"space is a {type(space).__name__}. Make one with Space.from_dicts.")
        if objective in space.names:
            raise ValueError(f"{objective!r} is the objective, so it cannot be a parameter.")
        cold = start_cold(space, bool(maximize))
        return cls(
            **vars(cold.basis),
            objective=objective,
            settings=cold.settings,
            shares=cold.shares,
            limits=Limits.parse(limits),
            inference=cold.mode,
        )

    def over(self, space: Space) -> MetaPrior:
        """An ordinary prior on another space. Its summary says what carried over.

        Parameters and labels match by name. What is new counts as unexplored. A dropped parameter
        is taken to have its default, or else is averaged over. A certificate holds on a part of
        its space; anywhere else the prior becomes adaptive, with a warning. Stated rules are kept,
        unless the new space restates them, or lacks what they name, which gets a warning.

        Example:
            >>> from botorch_metakel import meta_learn
            >>> X = torch.linspace(0, 1, 20).double()[:, None]
            >>> prior = meta_learn([(X, s * torch.sin(6 * X)) for s in (1, 2, 3)])
            >>> prior.over(Space.from_bounds([[0, 0], [2, 1]])).space.names
            ['x0', 'x1']
        """
        return carry(self, space)

    def given(self, values: Mapping[str, Any] | pd.Series) -> MetaPrior:
        """An ordinary prior for a task with these descriptors, by name. Others are ignored.

        The past tasks must have had descriptors. If those did not predict held-out tasks, the
        prior is unchanged, and its summary says so.
        """
        regression = self.inference.regression if isinstance(self.inference, Adaptive) else None
        if regression is None:
            raise ValueError(
                "This prior's past tasks had no descriptors. Read them with "
                'read_tasks(..., descriptors={"task": table}), and learn again.'
            )
        if isinstance(values, pd.DataFrame) and len(values) == 1:
            values = values.iloc[0]
        if not isinstance(values, Mapping | pd.Series):
            raise TypeError("values must be a dict or a Series, by the descriptors' names.")
        costs = self.costs and self.costs.changed(lambda prior: prior.given(values))
        if not regression.names:
            return self if costs is None else replace(self, costs=costs)
        explained = 0.0 if about(self.notes, "given") else regression.explained
        basis = with_departure(self.basis, regression.loadings(dict(values)), explained)
        if self.stopping is not None:
            message = "The stopping rule was certified without descriptors, so this prior has none."
            warnings.warn(message, AssumptionWarning, stacklevel=2)
        return replace(
            self,
            eta=basis.eta,
            mean_weights=basis.mean_weights,
            settings={**self.settings, "best": None},
            notes=replaced(self.notes, _GIVEN),
            stopping=None,
            costs=costs,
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
    def is_cold(self) -> bool:
        """Whether a search starts cold: there is no history, or it cannot be told from noise."""
        return bool(self.settings.get("cold"))

    @property
    def has_history(self) -> bool:
        """Whether it was made from more than a space."""
        return not self.is_cold or bool(self.settings.get("tasks"))

    @property
    def provenance(self) -> dict[str, Any]:
        """What it saw, whether a search starts cold, and its file's SHA-256 if it can be saved."""
        settings = self.settings
        try:
            digest = hashlib.sha256(self.to_json().encode()).hexdigest()
        except ValueError:
            digest = None
        return {
            "objective": self.objective,
            "tasks": settings.get("tasks"),
            "trials": settings.get("trials", settings.get("points")),
            "cold": self.is_cold,
            "sha256": digest,
        }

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
        """A fresh copy of the learned kernel alone, which has nothing to fit.

        It is finite, so in a stock model it cannot resolve an optimum that its features miss.
        Use `covar_module` there, unless you need a certified band.

        Args:
            normalized: Whether it takes points that are normalised to `bounds`.
            options: `batch_shape`, `active_dims` or `ard_num_dims`.
        """
        box = self.space.bounds if normalized else None
        kernel = MetaLearnedAdditiveKernel(self.features, self.eta, normalized_to=box, **options)
        kernel.bands = self.inference.bands(self.basis)
        kernel.register_load_state_dict_pre_hook(upgrade_dictionary)
        return kernel

    def covar_module(self, normalized: bool = False, **options: Any) -> AdditiveKernel:
        """The learned kernel plus a residual, for a stock model that `fit_gpytorch_mll` trains.

        The priors of its variances peak at those of past tasks. It suits BoTorch's default outcome
        transform. See `kernel` for the options.

        Example:
            >>> from botorch.models import SingleTaskGP
            >>> from botorch_metakel import meta_learn
            >>> X = torch.linspace(0, 1, 20).double()[:, None]
            >>> prior = meta_learn([(X, s * torch.sin(6 * X)) for s in (1, 2, 3)])
            >>> modules = {"covar_module": prior.covar_module(), "mean_module": prior.mean()}
            >>> model = SingleTaskGP(X[::5], X[::5].sin(), **modules)
        """
        return with_residual(
            learned=self.kernel(normalized, **options),
            mean=self.mean(normalized),
            geometry=Geometry(self.space, self.eta.device, self.inference.terrain),
            lengthscales=self.inference.lengthscales(self.basis),
            variances=self.inference.variances(self.basis),
            active_dims=options.get("active_dims"),
        )

    def mean(self, normalized: bool = False, **options: Any) -> MetaLearnedMean:
        """A fresh shared mean, for the `mean_module` of any model. See `kernel` for the options.

        An adaptive prior's is in standardised units, which suits BoTorch's default outcome
        transform. A certified prior's is in the units of Y.
        """
        box = self.space.bounds if normalized else None
        mean = MetaLearnedMean(self.features, self.mean_weights, normalized_to=box, **options)
        mean.register_load_state_dict_pre_hook(upgrade_dictionary)
        return mean

    def warp(self, Y: Tensor) -> Warp:
        """The `Warp` that a search applies to a new task with these results."""
        return self.inference.warp(Y, self.maximize)

    def success_model(self, succeeded: Tensor, failed: Tensor) -> SuccessModel | None:
        """The chance of a result after trials at two sets of points, unless none ever failed."""
        geometry = Geometry(self.space, succeeded.device, self.inference.terrain)
        if self.failures is None:
            return SuccessModel(geometry, succeeded, failed) if len(failed) else None
        features = self.features
        if self.eta.device != succeeded.device:
            features = deepcopy(features).to(succeeded.device)
        return SuccessModel(geometry, succeeded, failed, partial(self.failures.score, features))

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
            warped: Adaptive only: whether the model's outcomes went through `warp`.
        """
        return self.inference.bands(self.basis).for_intervals(delta, norm_bound, bound, warped)

    def norm_bound_for(self, coefficient_norm: float) -> float:
        """The B under `kernel()` that covers every function with coefficients of this length.

        The coefficients are those of f - mean on the kept features, and their length is Euclidean.
        Pass the result as `confidence(norm_bound=...)`.

        Example:
            >>> from botorch_metakel import LegendreFeatures
            >>> features = LegendreFeatures([[0], [1]], 2)
            >>> MetaPrior.from_weights(features, [0.75, 0.25], 0.1, 1).norm_bound_for(3)
            6.0
        """
        least = float(self.eta[self.eta > 0].min())
        return check_positive("coefficient_norm", coefficient_norm) / least**0.5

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

    def summary(self, details: bool = False) -> str:
        """What matters, the best known settings, and what the prior promises.

        With `details`, also its noise, and its base kernels with their weights.
        """
        return summarize_all([self], details)

    def __repr__(self) -> str:
        return self.summary()

    def to_json(self) -> str:
        """The text that `save` writes."""
        return storage.dumps([self])

    @classmethod
    def from_json(
        cls,
        text: str | bytes,
        functions: Mapping[str, Callable[[Tensor], Tensor]] | None = None,
        where: str = "The text",
    ) -> MetaPrior:
        """The inverse of `to_json`; errors call the text `where`."""
        prior, *others = storage.loads(text, functions or {}, where, cls)
        if others:
            raise ValueError(
                f"{where} holds the priors of {len(others) + 1} outcomes. Read it with "
                "botorch_metakel.prior.load_priors."
            )
        return prior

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
