"""The Gaussian process of a new task under a learned prior."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from copy import copy, deepcopy
from dataclasses import replace
from functools import cached_property, partial, reduce
from typing import Any

import torch
from botorch.acquisition.objective import PosteriorTransform
from botorch.models.gpytorch import GPyTorchModel
from botorch.models.model import FantasizeMixin
from botorch.posteriors import GPyTorchPosterior
from botorch.sampling.pathwise import SamplePath
from botorch.sampling.pathwise.posterior_samplers import DrawMatheronPaths
from botorch.utils.datasets import SupervisedDataset
from gpytorch.distributions import MultivariateNormal
from gpytorch.models import GP
from linear_operator.operators import DiagLinearOperator
from torch import Tensor

from botorch_metakel.confidence.observed import Marginals, Observed, Regressors, marginals
from botorch_metakel.confidence.views import view
from botorch_metakel.errors import AssumptionWarning
from botorch_metakel.gp.posterior import ProcessPosterior
from botorch_metakel.gp.process import ConditionedProcess, MappedProcess, Process
from botorch_metakel.leave_one_out import GivenNoise, LooPredictions, leave_one_out
from botorch_metakel.model_data import Data, batch_of, check_data, concatenate
from botorch_metakel.modes.task import TaskModel
from botorch_metakel.notes import warn
from botorch_metakel.prior import MetaPrior
from botorch_metakel.prior.migrations import upgrade_state
from botorch_metakel.space import Geometry
from botorch_metakel.space.checks import check_column_order, check_log_scales
from botorch_metakel.trials.penalties import REMEDY

# Whether this thread is inside `MetaGP.fantasize`. BoTorch's own flag is shared by all threads.
_FANTASIZING = ContextVar("fantasizing", default=False)
_NATURAL_UNITS = "MetaGP takes natural units, so pass train_X and the bounds without normalising."
# Before any result, BoTorch's `sample_around_best` takes the best of this many points.
_BASELINE_POINTS = 64
_CONFLICTS = {
    "reversed": (
        "The new results do not follow the past tasks: they run against them, so the "
        "direction may be wrong. Check that the history and the results measure the same "
        "quantity, with the same sign. Meanwhile the search goes on without the history."
    ),
    "unrelated": (
        "The new results do not follow the past tasks, so the search goes on without the "
        "history. Check that it is of the same kind of task, with the same direction."
    ),
}


class MetaGP(GP, GPyTorchModel, FantasizeMixin):
    """A Gaussian process with a prior's kernel and mean. There is nothing to fit.

    Its posterior is Gaussian, in the units of `train_Y`, so stock acquisitions mean what they
    usually do. Under an adaptive prior it also infers the task's offset and scale, within what the
    history expects of them, adds a Matern kernel for what the features miss, and drops a history
    that misleads, with a warning. It never warps outcomes; see `Warp`. It computes in float64 and
    answers in the dtype of its input, or of `train_Y` if that is finer than `train_X`.

    Args:
        train_X: `batch_shape x n x d` points in natural units; n may be zero.
        train_Y: `batch_shape x n x 1` results. For several outcomes use a `ModelListGP`.
        prior: From `meta_learn`.
        train_Yvar: `batch_shape x n x 1` noise variances, in place of the prior's. A result
            whose variance is NaN keeps the prior's.

    Example:
        >>> from botorch_metakel import meta_learn
        >>> X = torch.linspace(0, 1, 20).double()[:, None]
        >>> prior = meta_learn([(X, s * torch.sin(6 * X)) for s in (1, 2, 3)])
        >>> model = MetaGP(X[::4], 5 + torch.sin(6 * X[::4]), prior)
        >>> round(model.posterior(X[5:6]).mean.item())
        6
    """

    _num_outputs = 1
    amplitude: Tensor
    noise_std: Tensor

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
        device = train_X.device
        self._use(prior, device)
        for name, value in [("amplitude", prior.amplitude), ("noise_std", prior.noise_std)]:
            self.register_buffer(name, torch.tensor(value, dtype=torch.float64, device=device))
        self.register_load_state_dict_pre_hook(upgrade_state)
        self._set_data(train_X, train_Y, train_Yvar)
        self.eval()

    def _use(self, prior: MetaPrior, device: torch.device) -> None:
        self.prior = prior
        self.maximize = prior.maximize
        # The model keeps its own copy of each number that it uses, for its state dict.
        self.covar_module = prior.kernel().to(device)
        self.mean_module = prior.mean().to(device)
        self.inference = deepcopy(prior.inference).to(device)

    def _to_natural(self, X: Tensor) -> Tensor:
        """The prior's coordinates of the caller's points. Subclasses may use others."""
        if X.shape[-1] != len(self.prior.space):
            raise ValueError(
                f"X has shape {tuple(X.shape)}, but the prior has {len(self.prior.space)} "
                f"parameters: {self.prior.space.names}."
            )
        return X.double()

    def _sample(self, count: int) -> Tensor | None:
        """Points across the space in the caller's coordinates, if those are known."""
        return self.prior.space.sample(count).to(self._data.X)

    def _check_slips(self, natural: Tensor, Y: Tensor, Yvar: Tensor | None) -> None:
        """Refuse what bare tensors make easy: other columns or units, and penalties."""
        check_column_order(self.prior.space, natural)
        self.covar_module.check_units(natural, _NATURAL_UNITS)
        sems = None if Yvar is None else Yvar[..., 0].sqrt()
        if Y.ndim == 2 and len(rows := self.prior.penalties(Y[:, 0], sems).nonzero()):
            raise ValueError(
                f"train_Y has {Y[rows[0]].item():.10g} in row {rows[0].item()}, which looks like "
                "a penalty for a failed trial. Leave that row out, and give its point to MetaUCB "
                f"as X_failed. {REMEDY}"
            )

    def _set_data(self, X: Tensor, Y: Tensor, Yvar: Tensor | None) -> None:
        """Check and keep the observations.

        Args:
            X: `batch x n x d` points.
            Y: `batch x n x 1` results.
            Yvar: `batch x n x 1` noise variances, if any.
        """
        if X.ndim < 2 or Y.shape != (*X.shape[:-1], 1):
            raise ValueError(
                "train_X must be batch x n x d and train_Y batch x n x 1, got "
                f"{tuple(X.shape)} and {tuple(Y.shape)}. Give a vector of results as "
                "train_Y.unsqueeze(-1). For several outcomes, put one MetaGP each in a ModelListGP."
            )
        if Yvar is not None and Yvar.shape != Y.shape:
            raise ValueError(f"train_Yvar must be non-negative, of shape {tuple(Y.shape)}.")
        check_data(X, Y, Yvar)
        natural = self._to_natural(X)
        self._check_slips(natural, Y, Yvar)
        check_log_scales(self.prior.space, natural)
        self._data = Data(X, Y, Yvar)
        # What the model was conditioned on afterwards, with its hyperparameters held.
        self._further: list[Data] = []
        self._clear_cache()
        # A conditioned model is a shallow copy, which must not share its table of modules.
        self._modules = {**self._modules, "likelihood": GivenNoise(self._noise).to(X)}
        prior = self.inference.without_own_task(self._own_prior, natural.flatten(0, -2))
        if prior.inference is not self.inference:
            self._use(prior, X.device)
        if self.task.conflict is not None:
            warn(_CONFLICTS[self.task.conflict], AssumptionWarning)

    def _clear_cache(self) -> None:
        # GPyTorch calls this whenever the state or the mode changes.
        self._task: TaskModel | None = None
        self._conditioned: Process | None = None

    def train(self, mode: bool = True) -> MetaGP:
        return torch.nn.Module.train(self, mode)  # the modes do not differ, so the cache stays

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> MetaGP:
        def moved(data: Data) -> Data:
            X, Y, Yvar, is_real = data
            return Data(fn(X), fn(Y), None if Yvar is None else fn(Yvar), is_real)

        self._data = moved(self._data)
        self._further = [moved(data) for data in self._further]
        self._clear_cache()
        return super()._apply(fn, recurse)

    @property
    def _own_prior(self) -> MetaPrior:
        """The prior with the model's own numbers, which a state dict may have replaced."""
        return replace(
            self.prior,
            features=self.covar_module.features,
            eta=self.covar_module.eta,
            mean_weights=self.mean_module.weights,
            amplitude=float(self.amplitude),
            noise_std=float(self.noise_std),
            inference=self.inference,
        )

    @property
    def task(self) -> TaskModel:
        """The posterior given the training data, to which the hyperparameters are fitted."""
        if self._task is None:
            X = self._to_natural(self._data.X)
            y = self._data.Y[..., 0].double()
            self._task = self._own_prior.condition(X, y, self._data.variances)
        return self._task

    @property
    def _process(self) -> Process:
        """The posterior given the further observations too."""
        if self._conditioned is None:
            process = self.task.process
            for data in self._further:
                X = self._to_natural(data.X)
                noise = self.task.noise(data.variances) + torch.zeros_like(X[..., 0].detach())
                process = ConditionedProcess(process, X, data.Y[..., 0].double(), noise)
            self._conditioned = process
        return self._conditioned

    def _noise(self) -> Tensor:
        """The `batch x n` noise variances if they were declared, and otherwise `batch x 1`."""
        declared = self._data.variances
        return self.task.noise(declared if self._data.Y.numel() else None).to(self._data.X)

    @property
    def misled(self) -> bool:
        """Whether the results have made the model give up on the history."""
        return self.task.conflict is not None

    @property
    def _all_data(self) -> list[Data]:
        return [self._data, *self._further]

    @property
    def batch_shape(self) -> torch.Size:
        return batch_of(self._all_data)

    @property
    def train_inputs(self) -> tuple[Tensor]:
        return (concatenate([data.X for data in self._all_data], self.batch_shape),)

    @property
    def train_targets(self) -> Tensor:
        return concatenate([data.Y for data in self._all_data], self.batch_shape)[..., 0]

    def marginals(self, X: Tensor, observation_noise: bool = False) -> Marginals:
        """The posterior's `batch x n` means and variances, at `batch x n x d` points."""
        return marginals(self, X, observation_noise)

    def __call__(self, X: Tensor) -> MultivariateNormal:  # type: ignore[override]
        """The posterior, as from any GPyTorch model in eval mode."""
        self.likelihood.variances = self.task.noise().to(X)
        return self.posterior(X).distribution

    def forward(self, X: Tensor) -> MultivariateNormal:
        """What the other results say of f at `X`. At new points that is the posterior.

        BoTorch's `loo_cv` takes `forward` at the training points for a prior, and leaves each
        result out by a formula. But the offset, scale and hypothesis are fitted to the results too.
        So each point gets the model that is really built without it, and the points are
        independent. The formula then changes nothing, and its answer is exact.
        """
        (points,) = self.train_inputs
        if X.shape != points.shape or not X.numel() or not torch.equal(X, points):
            return self(X)
        if self._further:
            raise ValueError(
                "A conditioned or fantasy model cannot be cross-validated. Build one from all the "
                "results."
            )
        predictions = self._left_out()
        self.likelihood.variances = predictions.noise.to(X)
        return MultivariateNormal(
            predictions.mean.to(X), DiagLinearOperator(predictions.variance.to(X))
        )

    def _left_out(self) -> LooPredictions:
        return leave_one_out(self._own_prior.condition, self.task)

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
        # Results that are finer than their points must not lose digits on the way out.
        finer = self._data.Y.dtype.itemsize > self._data.X.dtype.itemsize
        dtype = self._data.Y.dtype if finer and self._data.Y.is_floating_point() else X.dtype
        posterior = ProcessPosterior(self._process, self._to_natural(X), noise, dtype)
        return posterior if posterior_transform is None else posterior_transform(posterior, X=X)

    def condition_on_observations(
        self, X: Tensor, Y: Tensor, noise: Tensor | None = None, **unused: Any
    ) -> MetaGP:
        """The Gaussian conditional given more observations, with all else held fixed.

        The task's offset, scale and hypothesis stay as they are. To infer them again, build a new
        model or call `set_train_data`. Results that come from `fantasize` or need a gradient are
        only supposed, so confidence bounds do not count them.

        Args:
            X: `batch x n x d` further points.
            Y: `batch x n x 1` results.
            noise: `batch x n x 1` noise variances. If the model has `train_Yvar`, the default is
                their median.
        """
        is_supposed = _FANTASIZING.get() or X.requires_grad or Y.requires_grad
        if is_supposed or not all(data.is_real for data in self._further):
            return self.with_fantasies(X, Y, noise)
        if Y.shape[-2:] != (X.shape[-2], 1):
            raise ValueError(
                f"X must be batch x n x d and Y batch x n x 1, got {tuple(X.shape)} and "
                f"{tuple(Y.shape)}."
            )
        check_data(X, Y, noise)
        check_log_scales(self.prior.space, self._to_natural(X))
        new = Data(X, Y, noise)
        X_all, Y_all, Yvar_all, _ = reduce(self._merged, [*self._all_data, new])
        if self.task.fitted is None:
            # Nothing is inferred from the results, so they can join the training data.
            model = copy(self)
            model._set_data(X_all, Y_all, Yvar_all)
            return model
        self._check_slips(self._to_natural(X), Y_all, Yvar_all)
        return self._with([self._merged(self._further[0], new) if self._further else new])

    def _merged(self, earlier: Data, later: Data) -> Data:
        """Two sets of observations as one, with the noise that each would have had."""
        both = [earlier, later]
        Y = concatenate([data.Y for data in both], batch_of(both))
        X = concatenate([data.X for data in both], Y.shape[:-2])
        if earlier.Yvar is None and later.Yvar is None:
            return Data(X, Y, None)
        usual = self.task.declared_noise[..., None].to(Y)
        variances = [(usual if d.Yvar is None else d.Yvar) + torch.zeros_like(d.Y) for d in both]
        return Data(X, Y, concatenate(variances, Y.shape[:-2]))

    def _with(self, further: list[Data]) -> MetaGP:
        model = copy(self)
        model._task = self.task
        model._conditioned = None
        model._further = further
        return model

    def set_train_data(
        self, inputs: Tensor | None = None, targets: Tensor | None = None, strict: bool = True
    ) -> None:
        """Replace the training data, and infer the task again, as for a new model.

        Args:
            inputs: `batch x n x d` points.
            targets: `batch x n` results, or a column of them.
            strict: Whether to refuse other shapes than the present ones, as GPyTorch does.
        """
        if isinstance(inputs, tuple | list):
            (inputs,) = inputs
        old_X, old_y = self.train_inputs[0], self.train_targets
        X = old_X if inputs is None else inputs
        y = old_y if targets is None else targets
        if y.shape == (*X.shape[:-1], 1):
            y = y[..., 0]
        if strict and (X.shape, y.shape) != (old_X.shape, old_y.shape):
            raise RuntimeError(
                f"Cannot modify the shapes {tuple(old_X.shape)} and {tuple(old_y.shape)} to "
                f"{tuple(X.shape)} and {tuple(y.shape)}. Pass strict=False."
            )
        Yvar = reduce(self._merged, self._all_data).Yvar
        if Yvar is not None and Yvar.shape[:-1] != y.shape:
            raise ValueError("The model's train_Yvar is for other results. Build a new model.")
        self._set_data(X, y[..., None], Yvar)

    @classmethod
    def construct_inputs(  # type: ignore[override]
        cls, training_data: SupervisedDataset, prior: MetaPrior
    ) -> dict[str, Any]:
        """The constructor's arguments for a dataset, whose columns are in the prior's order."""
        names = list(training_data.feature_names)
        if names != prior.space.names and sorted(names) == sorted(prior.space.names):
            raise ValueError(
                f"The dataset has its columns as {names}, but the prior as {prior.space.names}. "
                "Reorder them, or carry the prior over with prior.over(space)."
            )
        return {**super().construct_inputs(training_data), "prior": prior}

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in ("input_transform", "outcome_transform"):
            super().__setattr__(name, value)
        elif value is not None:
            raise ValueError(
                f"MetaGP takes no {name}, such as this {type(value).__name__}: it reads points in "
                "natural units, and infers the outcome's offset and scale itself."
            )

    def fantasize(self, *args: Any, **kwargs: Any) -> MetaGP:
        """BoTorch's fantasy model, whose observations are drawn from this one."""
        outside = _FANTASIZING.set(True)
        try:
            return super().fantasize(*args, **kwargs)
        finally:
            _FANTASIZING.reset(outside)

    def with_fantasies(self, X: Tensor, Y: Tensor, noise: Tensor | None = None) -> MetaGP:
        """`condition_on_observations` for results that are only supposed.

        Args:
            X: `batch x n x d` points.
            Y: `batch x n x 1` supposed results.
            noise: `batch x n x 1` noise variances, in place of the model's.
        """
        return self._with([*self._further, Data(X, Y, noise, is_real=False)])

    def get_fantasy_model(
        self, inputs: Tensor, targets: Tensor, noise: Tensor | None = None
    ) -> MetaGP:
        """GPyTorch's form of `condition_on_observations`, which `ModelListGP` calls.

        Args:
            inputs: `batch x n x d` points.
            targets: `batch x n` results.
            noise: `batch x n` noise variances, in place of the model's.
        """
        column = None if noise is None else noise[..., None]
        return self.condition_on_observations(inputs, targets[..., None], column)

    def subset_output(self, idcs: list[int]) -> MetaGP:
        if list(idcs) != [0]:
            raise ValueError(f"MetaGP has one outcome, so it has no subset {idcs}.")
        return self

    def custom_fit(self, mll: Any, **_: Any) -> Any:
        """Lets `fit_gpytorch_mll` pass, with nothing to do."""
        return mll.eval()


class MatchedGP(MetaGP):
    """A `MetaGP` of trials that were matched to the prior by name, and may have been warped."""

    def _check_slips(self, natural: Tensor, Y: Tensor, Yvar: Tensor | None) -> None:
        """Whoever matched the trials has ruled these out."""


class _MetaObserved(Observed):
    """A `MetaGP` as bands read it. Fantasies are not among its observations."""

    model: MetaGP

    def __init__(self, model: MetaGP) -> None:
        task = model.task
        self.model = model
        self._task = task
        real = [data for data in model._all_data if data.is_real]
        self._X = model._to_natural(concatenate([data.X for data in real], batch_of(real)))
        self._y = concatenate([data.Y for data in real], batch_of(real))[..., 0].double()
        self.count = self._y.shape[-1]
        self.outcome_std = task.outcome_std
        self.kernel = model.covar_module
        self.bands = model.covar_module.bands
        self.maximize = model.maximize
        self.mean_weights = model.mean_module.weights
        self.ridge = task.ridge
        self.fitted = task.fitted
        self.misled = model.misled
        self.selection_bias = task.selection_bias
        if task.variances is not None and task.variances.numel():
            self.noise = float(task.variances.where(~task.variances.isnan(), task.own_noise).max())

    @cached_property
    def _geometry(self) -> Geometry:
        return Geometry(self.model.prior.space, self._X.device)

    def points(self) -> Tensor:
        return self.model.train_inputs[0].detach().flatten(0, -2)

    def visited(self) -> Tensor:
        return self._geometry.coordinates(self._X.detach()).to(self.model._data.X)

    def baseline_points(self) -> Tensor | None:
        return None if self.count else self.model._sample(_BASELINE_POINTS)

    def log_success(self, failed: Tensor | None) -> Callable[[Tensor], Tensor] | None:
        if failed is None and self.model.prior.failures is None:
            return None
        # The order matters, since the model of failures keeps the newest results.
        succeeded = self._X.detach().flatten(0, -2)
        succeeded = succeeded[self._geometry.distinct(succeeded)]
        failed = succeeded[:0] if failed is None else self.model._to_natural(failed)
        success = self.model.prior.success_model(
            succeeded, self._geometry.without(failed, succeeded)
        )
        return success and partial(_composed, success, self.model._to_natural)

    def regressors(self, X: Tensor) -> Regressors:
        regressors = self._task.regressors(self.model._to_natural(X))
        return regressors._replace(mean=regressors.mean.to(X))

    def data(self) -> tuple[Regressors, Tensor]:
        return self._task.regressors(self._X), self._y

    def coordinates(self, X: Tensor) -> Tensor:
        return self._geometry.coordinates(self.model._to_natural(X)).to(X)

    def process(self) -> Process:
        return MappedProcess(self.model._process, self.model._to_natural)


def _composed(
    outer: Callable[[Tensor], Tensor], inner: Callable[[Tensor], Tensor], X: Tensor
) -> Tensor:
    """A function of a function. Unlike a closure, a partial of it can be pickled."""
    return outer(inner(X)).to(X)


view.register(MetaGP, _MetaObserved)


def _drawn(task: TaskModel, process: Process, shape: torch.Size) -> Callable[[Tensor], Tensor]:
    """Functions from a process that is the task's, perhaps conditioned further."""
    if process is task.process:
        return task.draw(shape)
    assert isinstance(process, ConditionedProcess)
    return process.updated(_drawn(task, process.base, shape))


class _Paths(SamplePath):
    """Functions drawn from a `MetaGP`'s posterior, in feature space."""

    def __init__(self, model: MetaGP, sample_shape: torch.Size) -> None:
        super().__init__()
        if model.batch_shape != model._data.X.shape[:-2]:
            raise ValueError("Paths cannot be drawn from a batch of fantasies. Use its posterior.")
        self.to_natural = model._to_natural
        self.function = _drawn(model.task, model._process, sample_shape)

    def forward(self, X: Tensor) -> Tensor:
        return self.function(self.to_natural(X)).to(X)

    def set_ensemble_as_batch(self, ensemble_as_batch: bool) -> None:
        """There is no ensemble."""


@DrawMatheronPaths.register(MetaGP)
def _draw_paths(model: MetaGP, *, sample_shape: torch.Size, **_: Any) -> _Paths:
    return _Paths(model, sample_shape)
