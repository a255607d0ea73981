"""What a history teaches, frozen."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import pandas as pd
import torch
from gpytorch.kernels import AdditiveKernel, Kernel
from torch import Tensor

from botorch_metakel.adaptive.calibration import Calibration
from botorch_metakel.adaptive.cold import adopt, start_cold
from botorch_metakel.certified.certificate import Certificate
from botorch_metakel.certified.mode import Certified
from botorch_metakel.confidence import CertifiedConfidence, Confidence, DualMixtureConfidence
from botorch_metakel.errors import check_bounds, check_positive
from botorch_metakel.features.kernels import BaseKernels, as_dictionary
from botorch_metakel.files import write_atomically
from botorch_metakel.kernel import MetaLearnedAdditiveKernel
from botorch_metakel.mean import MetaLearnedMean
from botorch_metakel.modes.base import GPPrior
from botorch_metakel.modes.provenance import Provenance
from botorch_metakel.prior import carrying, storage
from botorch_metakel.prior.costs import PastCosts
from botorch_metakel.prior.failures import PastFailures, SuccessModel
from botorch_metakel.prior.limits import UNLIMITED, Limits
from botorch_metakel.prior.migrations import upgrade_dictionary
from botorch_metakel.prior.standardize import TaskStandardize
from botorch_metakel.prior.summary import summarize_all
from botorch_metakel.prior.threshold import StoppingThreshold
from botorch_metakel.residual import with_residual
from botorch_metakel.space import Geometry, Space
from botorch_metakel.space.checks import column_digests
from botorch_metakel.space.meanings import direction_of, possible_ranges
from botorch_metakel.space.noticing import Noticed
from botorch_metakel.trials.penalties import find_penalties
from botorch_metakel.warp import Warp

# A result within this many standard errors of zero is no penalty.
_EXPLAINED = 3
Module = TypeVar("Module", MetaLearnedAdditiveKernel, MetaLearnedMean)


def _check_space(space: Space, objective: str) -> None:
    if not isinstance(space, Space):
        raise TypeError(f"space is a {type(space).__name__}. Make one with Space.from_dicts.")
    if objective in space.names:
        raise ValueError(f"{objective!r} is the objective, so it cannot be a parameter.")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MetaPrior(GPPrior):
    """The result of `meta_learn`: a kernel, a mean, and how far they can be trusted.

    It is frozen. Print it for a summary.

    Attributes:
        objective: The outcome's name.
        limits: The least and the greatest value that the outcome can take, or None for either.
        stopping: When a search under this prior may stop, if `certify_stopping` made it.
        noticed: The rules that every past row obeys, and that suggestions keep to.
        failures: Where past trials failed or broke a constraint, if that was no chance.
        costs: What trials cost, if the history said so.
    """

    objective: str = "y"
    limits: Limits = UNLIMITED
    stopping: StoppingThreshold | None = None
    noticed: Sequence[Noticed] = ()
    failures: PastFailures | None = None
    costs: PastCosts | None = None

    @classmethod
    def from_weights(
        cls,
        features: BaseKernels,
        eta: Tensor | Sequence[float],
        noise_std: float,
        norm_bound: float,
        *,
        bounds: Tensor | Sequence[Sequence[float]] | None = None,
    ) -> MetaPrior:
        """A certified prior with a zero mean and a kernel that is known, not learned.

        Args:
            features: The base kernels, as for `meta_learn`.
            eta: Its `p` weights, used as they are.
            noise_std: sigma.
            norm_bound: B under that kernel.
            bounds: `2 x d`. The default is the dictionary's.

        Example:
            >>> from botorch_metakel import LegendreFeatures
            >>> prior = MetaPrior.from_weights(LegendreFeatures([[0], [1]], 2), [1, 0], 0.1, 2)
            >>> prior.groups.index.tolist()
            ['P1(x0)']
        """
        box = as_dictionary(features).bounds if bounds is None else check_bounds(bounds)
        if box is None:
            raise ValueError("The base kernels have no bounds, and a prior needs a box. Give some.")
        features = as_dictionary(features, box)
        weights = MetaLearnedAdditiveKernel(features, eta).eta.data
        kept = features.dimension(weights)
        return cls(
            space=Space.from_bounds(box),
            features=features,
            eta=weights,
            mean_weights=weights.new_zeros(features.num_features),
            amplitude=check_positive("norm_bound", norm_bound) ** 2 / kept,
            noise_std=check_positive("noise_std", noise_std),
            inference=Certified(norm_bound=norm_bound),
            provenance=Provenance(noise_std=noise_std, norm_bound=norm_bound),
            shares={"kernel": (weights / weights.sum()).tolist(), "mean": [0.0] * len(weights)},
        )

    @classmethod
    def from_space(
        cls,
        space: Space,
        objective: str = "y",
        maximize: bool | None = None,
        limits: Sequence[float | None] | None = None,
    ) -> MetaPrior:
        """An adaptive prior without a history, for a first campaign. It searches like a cold GP.

        Args:
            space: The parameters.
            objective: The outcome's name.
            maximize: Whether larger outcomes are better. The default follows the name, as in
                `read_tasks`.
            limits: As for `meta_learn`.

        Example:
            >>> MetaPrior.from_space(Space.from_bounds([[0], [1]])).settings["tasks"]
            0
        """
        _check_space(space, objective)
        if maximize is None:
            maximize = direction_of(objective) is not False
        cold = start_cold(space, bool(maximize))
        return cls(**vars(cold), objective=objective, limits=Limits.parse(limits))

    @property
    def settings(self) -> dict[str, Any]:
        """`meta_learn`'s options, the penalty that it chose, and the history's size."""
        return self.provenance.to_dict()

    @property
    def is_cold(self) -> bool:
        """Whether a search starts cold: there is no history, or it cannot be told from noise."""
        return self.provenance.cold

    @property
    def has_history(self) -> bool:
        """Whether it was made from more than a space."""
        return self.provenance.has_history

    @property
    def mode(self) -> str:
        """`"certified"` or `"adaptive"`."""
        return self.inference.name

    @property
    def certificate(self) -> Certificate | None:
        """A certified prior's evidence."""
        return getattr(self.inference, "certificate", None)

    @property
    def calibration(self) -> Calibration | None:
        """An adaptive prior's measured widths."""
        return getattr(self.inference, "calibration", None)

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
        _check_space(space, self.objective)
        return carrying.to_space(self, space)

    def given(self, values: Mapping[str, Any] | pd.Series) -> MetaPrior:
        """An ordinary prior for a task with these descriptors, by name. Others are ignored.

        The past tasks must have had descriptors. If those did not predict held-out tasks, the
        prior is unchanged, and its summary says so.
        """
        if isinstance(values, pd.DataFrame) and len(values) == 1:
            values = values.iloc[0]
        if not isinstance(values, Mapping | pd.Series):
            raise TypeError("values must be a dict or a Series, by the descriptors' names.")
        return carrying.to_task(self, dict(values))

    def kernel(self, normalized: bool = False, **options: Any) -> MetaLearnedAdditiveKernel:
        """A fresh copy of the learned kernel alone, which has nothing to fit.

        In a stock model it cannot resolve an optimum that its base kernels miss. Use `modules`
        there, unless you need a certified band.

        Args:
            normalized: Whether it takes points that are normalised to `bounds`.
            options: `batch_shape`, `active_dims` or `ard_num_dims`.
        """
        box = self.space.bounds if normalized else None
        kernel = MetaLearnedAdditiveKernel(self.features, self.eta, normalized_to=box, **options)
        lengthscales = self.inference.stationary_lengthscales(self)
        kernel.past_lengthscales = lengthscales.expand(len(self.space)).clone()
        return self._marked(kernel)

    def modules(self, normalized: bool = False, **options: Any) -> dict[str, Any]:
        """The kernel, mean and outcome transform that belong together in a stock model.

        Pass them as keywords, and fit as usual. The model takes points in natural units, so it
        needs no input transform. It has no guarantee, even from a certified prior: see `kernel`.

        Args:
            normalized: Whether the kernel and the mean get points that are normalised to `bounds`.
            options: `batch_shape` or `active_dims`.

        Example:
            >>> from botorch.models import SingleTaskGP
            >>> from botorch_metakel import meta_learn
            >>> X = torch.linspace(0, 1, 20).double()[:, None]
            >>> prior = meta_learn([(X, s * torch.sin(6 * X)) for s in (1, 2, 3)])
            >>> model = SingleTaskGP(X[::5], X[::5].sin(), **prior.modules())
        """
        prior = adopt(self) if self.inference.is_proved else self
        return {
            "covar_module": prior.covar_module(normalized, **options),
            "mean_module": prior.mean(normalized, **options),
            "outcome_transform": TaskStandardize(prior, normalized, **options),
        }

    def covar_module(self, normalized: bool = False, **options: Any) -> AdditiveKernel:
        """The learned kernel plus a residual, for a stock model that `fit_gpytorch_mll` trains.

        The priors of its variances peak at those of past tasks, for standardised outcomes. See
        `kernel` for the options, and `modules` for what goes with it.
        """
        return with_residual(
            learned=self.kernel(normalized, **options),
            mean=self.mean(normalized),
            geometry=self.geometry,
            lengthscales=self.inference.stationary_lengthscales(self),
            variances=self.inference.variances(self),
            active_dims=options.get("active_dims"),
        )

    def mean(self, normalized: bool = False, **options: Any) -> MetaLearnedMean:
        """A fresh shared mean, for the `mean_module` of any model. See `kernel` for the options.

        An adaptive prior's is in standardised units, which suits BoTorch's default outcome
        transform. A certified prior's is in the units of Y.
        """
        box = self.space.bounds if normalized else None
        mean = MetaLearnedMean(self.features, self.mean_weights, normalized_to=box, **options)
        return self._marked(mean)

    def _marked(self, module: Module) -> Module:
        """A kernel or a mean that knows this prior's bands, and the columns that it is for."""
        module.bands = self.bands
        module.register_load_state_dict_pre_hook(upgrade_dictionary)
        module.columns = column_digests(self.space).to(self.eta.device)
        return module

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
            warped: Adaptive only: whether the model's outcomes went through `warp`. The widths are
                then those measured for `predict`, which draws diverged runs in too.
        """
        return self.bands.for_intervals(delta, norm_bound, bound, warped)

    def norm_bound_for(self, coefficient_norm: float) -> float:
        """The B under `kernel()` that covers every function with coefficients of this length.

        The coefficients are those of f - mean on the kept features, and their length is Euclidean.
        Pass the result as `confidence(norm_bound=...)`.

        Example:
            >>> from botorch_metakel import LegendreFeatures, MetaPrior
            >>> features = LegendreFeatures([[0], [1]], 2)
            >>> MetaPrior.from_weights(features, [0.75, 0.25], 0.1, 1).norm_bound_for(3)
            6.0
        """
        least = float(self.eta[self.eta > 0].min())
        return check_positive("coefficient_norm", coefficient_norm) / least**0.5

    def search_confidence(self, outcomes: int = 1) -> Confidence:
        """The band that `MetaUCB` uses by default, in a model with this many outcomes."""
        return self.bands.for_search(outcomes)

    @property
    def guarantee(self) -> str:
        """What `confidence()` promises, or why it cannot be had."""
        try:
            return self.confidence().guarantee
        except ValueError as error:
            return f"No guarantee yet. {error}"

    def warp(self, Y: Tensor) -> Warp:
        """The `Warp` that a search applies to a new task with these results."""
        return self.inference.scale_for(Y, self.maximize, search=True)

    def penalties(self, y: Tensor, sems: Tensor | None = None) -> Tensor:
        """Which of a new task's `n` results stand in for a failed trial, as 1e9 or -999 may.

        One that its own standard error could explain is a measurement.
        """
        if sems is not None:
            y = y.masked_fill(_EXPLAINED * sems >= y.abs(), torch.nan)
        values = y.detach().double().cpu().numpy()
        found = find_penalties(values, self.maximize, self.limits.ends, self.provenance.span)
        return torch.from_numpy(found).to(y.device)

    def ends(self, y: Tensor) -> tuple[float, float]:
        """The least and the greatest prediction, after a new task's `n` results.

        They are the stated limits, or else the first range that the outcome's name suggests and
        that no result refutes.
        """
        if self.limits != UNLIMITED:
            return self.limits.ends
        seen = torch.cat([y.detach().double().cpu(), torch.tensor(self.provenance.span or [])])
        unit = (self.provenance.units or {}).get(self.objective)
        for ends in possible_ranges(self.objective, unit):
            if not Limits.parse(ends).beyond(seen).far.any():
                return ends
        return UNLIMITED.ends

    def success_model(self, succeeded: Tensor, failed: Tensor) -> SuccessModel | None:
        """The chance of a result after a new task's trials, unless none has ever failed.

        Args:
            succeeded: `n x d` points that gave one.
            failed: `n' x d` points that did not.
        """
        geometry = Geometry(self.space, succeeded.device, self.inference.learned_geometry)
        if self.failures is None:
            return SuccessModel(geometry, succeeded, failed) if len(failed) else None
        features = self.features
        if self.eta.device != succeeded.device:
            features = deepcopy(features).to(succeeded.device)
        return SuccessModel(geometry, succeeded, failed, partial(self.failures.score, features))

    def summary(self, details: bool = False) -> str:
        """What matters, the best known settings, and what the prior promises.

        With `details`, also its noise, and its base kernels with their weights.
        """
        return summarize_all([self], details)

    def __repr__(self) -> str:
        return self.summary()

    def to_dict(self) -> dict[str, Any]:
        """Its entry in a saved file. docs/files.md describes the keys."""
        return {
            **storage.to_dict(self),
            "objective": self.objective,
            "limits": list(self.limits),
            "stopping": self.stopping and self.stopping.to_dict(),
            "noticed": [{"rule": rule.text, "slack": rule.slack} for rule in self.noticed],
            "failures": self.failures,
            "costs": self.costs and self.costs.to_dict(),
        }

    @classmethod
    def from_dict(cls, entry: dict[str, Any], supplied: storage.Supplied) -> MetaPrior:
        """The inverse of `to_dict`."""
        if not isinstance(entry["objective"], str):
            raise ValueError("objective has the wrong type")
        gp = storage.from_dict(entry, supplied)
        stopping, failures, costs = entry["stopping"], entry["failures"], entry["costs"]
        prior = cls(
            **vars(gp),
            objective=entry["objective"],
            limits=Limits.parse(entry["limits"]),
            stopping=None if stopping is None else StoppingThreshold.from_dict(stopping),
            noticed=[Noticed(rule["rule"], float(rule["slack"])) for rule in entry["noticed"]],
            failures=None if failures is None else PastFailures.from_dict(failures, gp.features),
            costs=None if costs is None else PastCosts.from_dict(costs, gp.space),
        )
        # Using the prior once shows whether its parts fit together.
        prior.summary(details=True)
        for noticed in prior.noticed:
            noticed.rule(prior.space.parameters)
        return prior

    def to_json(self) -> str:
        """The text that `save` writes."""
        return storage.dumps([self.to_dict()])

    @classmethod
    def from_json(
        cls,
        text: str | bytes,
        functions: Mapping[str, Callable[[Tensor], Tensor]] | None = None,
        where: str = "The text",
        *,
        kernels: Sequence[Kernel] | None = None,
    ) -> MetaPrior:
        """The inverse of `to_json`; errors call the text `where`."""
        build = partial(cls.from_dict, supplied=storage.Supplied(functions, kernels))
        prior, *others = storage.loads(text, where, build)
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
        *,
        kernels: Sequence[Kernel] | None = None,
    ) -> MetaPrior:
        """Read a saved prior, onto the CPU. Nothing that the file names is imported or run.

        Args:
            path: The file.
            functions: The functions of any `CallableFeatures`, by their names.
            kernels: The base kernels that it was learned from, if some are not GPyTorch's own.
                Each is known again by its values, so their order does not matter.
        """
        return cls.from_json(storage.read(path), functions, str(path), kernels=kernels)
