"""The Gaussian process of a new task under a learned prior."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from copy import copy, deepcopy
from typing import Any

import torch
from botorch.acquisition.objective import PosteriorTransform
from botorch.models.gpytorch import GPyTorchModel
from botorch.models.model import FantasizeMixin
from botorch.models.utils.assorted import fantasize as fantasizing
from botorch.posteriors import GPyTorchPosterior
from botorch.sampling.pathwise import SamplePath
from botorch.sampling.pathwise.posterior_samplers import DrawMatheronPaths
from gpytorch.distributions import MultivariateNormal
from gpytorch.likelihoods import GaussianLikelihood
from gpytorch.models import GP
from torch import Tensor

from botorch_metakel.errors import AssumptionWarning, check_finite
from botorch_metakel.hosts import Observed, marginals
from botorch_metakel.posterior import ProcessPosterior, TaskPosterior
from botorch_metakel.prior import MetaPrior
from botorch_metakel.process import ConditionedProcess, MappedProcess, Process


class MetaGP(GP, GPyTorchModel, FantasizeMixin):
    """A Gaussian process with a prior's kernel and mean. There is nothing to fit.

    Its posterior is Gaussian, in the units of `train_Y`, so stock acquisitions mean what they
    usually do. Under an adaptive prior it also infers the task's offset and scale, adds a Matern
    kernel for what the features miss, and drops a history that misleads, with a warning. It never
    warps outcomes; see `Warp`. It computes in float64 and answers in the dtype of its input.

    Args:
        train_X: `batch_shape x n x d` points in natural units; n may be zero.
        train_Y: `batch_shape x n x 1` results. For several outcomes use a `ModelListGP`.
        prior: From `meta_learn`.
        train_Yvar: `batch_shape x n x 1` noise variances, in place of the prior's.

    Example:
        >>> MetaGP(train_X, train_Y, prior).posterior(test_X).mean  # doctest: +SKIP
    """

    _num_outputs = 1
    constants: Tensor

    def __init__(
        self, train_X: Tensor, train_Y: Tensor, prior: MetaPrior, train_Yvar: Tensor | None = None
    ) -> None:
        super().__init__()
        if not isinstance(prior, MetaPrior):
            raise TypeError(f"prior is a {type(prior).__name__}; get a MetaPrior from meta_learn.")
        if not isinstance(train_X, Tensor) or not isinstance(train_Y, Tensor):
            raise TypeError(
                "train_X and train_Y must be tensors. Convert them with torch.as_tensor."
            )
        self.prior, self.maximize, device = prior, prior.maximize, train_X.device
        self.covar_module, self.mean_module = prior.kernel().to(device), prior.mean().to(device)
        self.adaptation = prior.adaptation and deepcopy(prior.adaptation).to(device)
        known = prior.adaptation is None or prior.settings.get("noise_std") is not None
        constants = [prior.amplitude, prior.noise_std**2 if known else 0.0]
        constants += prior.calibration.inflations() if prior.calibration else []
        self.register_buffer(
            "constants", torch.tensor(constants, dtype=torch.float64, device=device)
        )
        # Hosts ask for one. The noise in use is that of `posterior(observation_noise=True)`.
        self.likelihood = GaussianLikelihood().to(train_X).requires_grad_(False)
        self._set_data(train_X, train_Y, train_Yvar)
        self.eval()

    def _to_natural(self, X: Tensor) -> Tensor:
        """The prior's coordinates of the caller's points. Subclasses may use others."""
        if X.shape[-1] != len(self.prior.space):
            raise ValueError(
                f"X has shape {tuple(X.shape)}, but the prior has {len(self.prior.space)} "
                f"parameters: {self.prior.space.names}."
            )
        return X.double()

    def _set_data(self, X: Tensor, Y: Tensor, Yvar: Tensor | None) -> None:
        if X.ndim < 2 or Y.shape != (*X.shape[:-1], 1):
            raise ValueError(
                "train_X must be batch x n x d and train_Y batch x n x 1, got "
                f"{tuple(X.shape)} and {tuple(Y.shape)}. For several outcomes, put one MetaGP "
                "each in a ModelListGP."
            )
        if not X.is_floating_point():
            raise TypeError(f"train_X has dtype {X.dtype}. Convert it with .double().")
        check_finite("train_X", X)
        check_finite("train_Y", Y)
        if Yvar is not None:
            check_finite("train_Yvar", Yvar)
            if Yvar.shape != Y.shape or (Yvar < 0).any():
                raise ValueError(f"train_Yvar must be non-negative, of shape {tuple(Y.shape)}.")
        self._data = X, Y, Yvar
        self._fantasies: list[tuple[Tensor, Tensor, Tensor | None]] = []
        self._clear_cache()
        if self.misled:
            warnings.warn(
                "The new results do not follow the past tasks, so the model has "
                "stopped relying on their mean. Check that the history is of the same kind of "
                "task, with the same direction.",
                AssumptionWarning,
                stacklevel=3,
            )

    def _clear_cache(self) -> None:
        # GPyTorch calls this whenever the state or the mode changes.
        self._task: TaskPosterior | None = None
        self._conditioned: Process | None = None

    def train(self, mode: bool = True) -> MetaGP:
        return torch.nn.Module.train(self, mode)  # the modes do not differ, so the cache stays

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> MetaGP:
        self._data = tuple(None if part is None else fn(part) for part in self._data)  # type: ignore[assignment]
        self._clear_cache()
        return super()._apply(fn, recurse)

    @property
    def task(self) -> TaskPosterior:
        """The posterior given the real observations."""
        if self._task is None:
            X, Y, Yvar = self._data
            self._task = TaskPosterior(
                self.prior.space,
                self.covar_module,
                self.mean_module.weights,
                self.adaptation,
                self.constants,
                self._to_natural(X),
                Y[..., 0].double(),
                None if Yvar is None else Yvar[..., 0].double(),
            )
        return self._task

    @property
    def _process(self) -> Process:
        if self._conditioned is None:
            process = self.task.process
            for X, Y, noise in self._fantasies:
                variance = self.task.noise(None if noise is None else noise[..., 0].double())
                variance = variance + torch.zeros_like(X[..., 0].detach())
                process = ConditionedProcess(
                    process, self._to_natural(X), Y[..., 0].double(), variance
                )
            self._conditioned = process
        return self._conditioned

    @property
    def misled(self) -> bool:
        """Whether the results leave under 5% chance that the task follows the history's mean."""
        return self.task.misled

    def rival(self) -> MetaGP | None:
        """This model with the history's mean reversed, if a search should allow for that."""
        if (task := self.task.rival()) is None:
            return None
        model = copy(self)
        model._task, model._conditioned = task, None
        return model

    @property
    def batch_shape(self) -> torch.Size:
        parts = [part for X, Y, _ in [self._data, *self._fantasies] for part in (X, Y)]
        return torch.broadcast_shapes(*(part.shape[:-2] for part in parts))

    def _joined(self, position: int) -> Tensor:
        parts: list[Any] = [data[position] for data in [self._data, *self._fantasies]]
        return torch.cat([part.expand(*self.batch_shape, -1, -1) for part in parts], dim=-2)

    @property
    def train_inputs(self) -> tuple[Tensor]:
        return (self._joined(0),)

    @property
    def train_targets(self) -> Tensor:
        return self._joined(1)[..., 0]

    def marginals(self, X: Tensor, observation_noise: bool = False) -> tuple[Tensor, Tensor]:
        """The posterior's `batch x n` means and variances."""
        return marginals(self, X, observation_noise)

    def forward(self, X: Tensor) -> MultivariateNormal:
        return self.posterior(X).distribution

    def posterior(  # type: ignore[override]
        self,
        X: Tensor,
        output_indices: list[int] | None = None,
        observation_noise: bool | Tensor = False,
        posterior_transform: PosteriorTransform | None = None,
    ) -> GPyTorchPosterior:
        """The joint posterior at `batch x q x d` points."""
        if output_indices not in (None, [0]):
            raise ValueError(
                f"MetaGP has one outcome, so output_indices cannot be {output_indices}."
            )
        noise: Tensor | float = 0.0
        if isinstance(observation_noise, Tensor):
            noise = self.task.noise(observation_noise[..., 0].double())
        elif observation_noise:
            noise = self.task.noise()
        posterior = ProcessPosterior(self._process, self._to_natural(X), noise, X.dtype)
        return posterior if posterior_transform is None else posterior_transform(posterior, X=X)

    def condition_on_observations(
        self, X: Tensor, Y: Tensor, noise: Tensor | None = None, **_: Any
    ) -> MetaGP:
        """A model with more observations, equal to one built from all of them.

        Fantasies are the exception: they are differentiable, they leave the offset, scale and
        hypothesis as they are, and confidence bounds do not count them.
        """
        model = copy(self)
        if fantasizing.on() or self._fantasies or X.requires_grad or Y.requires_grad:
            model._task, model._conditioned = self.task, None
            model._fantasies = [*self._fantasies, (X, Y, noise)]
            return model
        old_X, old_Y, old_noise = self._data
        if noise is not None or old_noise is not None:
            default = self.task.declared_noise[..., None].to(Y)
            noise = (default if noise is None else noise) + torch.zeros_like(Y)
            old_noise = (default if old_noise is None else old_noise) + torch.zeros_like(old_Y)
        batch = torch.broadcast_shapes(old_X.shape[:-2], X.shape[:-2], Y.shape[:-2])

        def join(old: Any, new: Any) -> Tensor:
            return torch.cat([old.expand(*batch, -1, -1), new.expand(*batch, -1, -1)], dim=-2)

        model._set_data(
            join(old_X, X), join(old_Y, Y), None if noise is None else join(old_noise, noise)
        )
        return model

    def get_fantasy_model(
        self, inputs: Tensor, targets: Tensor, noise: Tensor | None = None
    ) -> MetaGP:
        """GPyTorch's form of `condition_on_observations`, which `ModelListGP` calls."""
        column = None if noise is None else noise[..., None]
        return self.condition_on_observations(inputs, targets[..., None], column)

    def subset_output(self, idcs: list[int]) -> MetaGP:
        if list(idcs) != [0]:
            raise ValueError(f"MetaGP has one outcome, so it has no subset {idcs}.")
        return self

    def custom_fit(self, mll: Any, **_: Any) -> Any:
        """Lets `fit_gpytorch_mll` pass, with nothing to do."""
        return mll.eval()

    def observed(self) -> Observed:
        """The real observations, as confidence bounds read them."""
        task, (X, Y, _) = self.task, self._data

        def regressors(points: Tensor) -> tuple[Tensor, Tensor]:
            mean, root = task.regressors(self._to_natural(points))
            return mean.to(points), root

        def data() -> tuple[Tensor, Tensor]:
            mean, root = task.regressors(self._to_natural(X))
            return root, Y[..., 0] - mean

        return Observed(
            count=X.shape[-2],
            kernel=self.covar_module,
            regressors=regressors,
            data=data,
            spread=task.spread,
            to_unit=lambda points: task.geometry.to_unit(self._to_natural(points)).to(points),
            visited=task.geometry.to_unit(task.X.detach()).to(X),
            process=lambda: MappedProcess(self._process, self._to_natural),
            mean_weights=self.mean_module.weights,
            ridge=task.ridge,
            noise=None if task.variances is None or not Y.numel() else float(task.variances.max()),
            fitted=None if self.adaptation is None else "an offset and a scale",
        )


class _Paths(SamplePath):
    """Functions drawn from a `MetaGP`'s posterior, in feature space."""

    def __init__(self, model: MetaGP, sample_shape: torch.Size) -> None:
        super().__init__()
        if model._fantasies:
            raise ValueError("Paths cannot be drawn from a fantasy model. Use its posterior.")
        self.to_natural = model._to_natural
        self.function = model.task.draw(sample_shape)

    def forward(self, X: Tensor) -> Tensor:
        return self.function(self.to_natural(X)).to(X)

    def set_ensemble_as_batch(self, ensemble_as_batch: bool) -> None:
        """There is no ensemble."""


@DrawMatheronPaths.register(MetaGP)
def _draw_paths(model: MetaGP, *, sample_shape: torch.Size, **_: Any) -> _Paths:
    return _Paths(model, sample_shape)
