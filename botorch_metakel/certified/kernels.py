"""Certified learning with base kernels that have no finite features.

Finitely many points give only a lower limit on a task's norm under such a kernel, and the kernel
fits any noise. So B and sigma must be stated, and the history can only contradict them.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from botorch_metakel.certified.certificate import Certificate
from botorch_metakel.certified.checks import least_norm
from botorch_metakel.certified.least_squares import TEST_ALPHA, LeastSquares, noise_ceiling
from botorch_metakel.certified.mode import Certified
from botorch_metakel.certified.selection import trace_path
from botorch_metakel.features import CallableFeatures, Features
from botorch_metakel.gp.kernels import gram_root
from botorch_metakel.modes.base import GPPrior
from botorch_metakel.modes.learning import Options, Step, normalize, survivors, task_features
from botorch_metakel.modes.provenance import Provenance
from botorch_metakel.solver import Design, GroupLasso
from botorch_metakel.space import Space
from botorch_metakel.trials.tasks import Tasks

# The weights are few. They are learned from this many rows each of this many tasks.
_ROWS = 64
_TASKS = 48
# The lasso is reweighted this often, and solved to this share of its objective.
_ROUNDS = 6
_TOLERANCE = 1e-5
_JITTER = 1e-10
_MISFIT = (
    "the kept base kernels leave more of the past tasks than noise of noise_std would. Add other "
    "base kernels, or raise noise_std."
)


@torch.no_grad()
def learn_with_kernels(
    tasks: Tasks, space: Space, features: Features, options: Options, step: Step
) -> tuple[GPPrior, Certificate]:
    """The group lasso's kernel, and what the history shows against the stated B and sigma."""
    noise_std, norm_bound = options.noise_std, options.norm_bound
    if noise_std is None or norm_bound is None or options.shared_mean:
        raise ValueError(
            "With GPyTorch base kernels, mode='certified' needs norm_bound= and noise_std=, and "
            "takes no shared_mean. Their tasks have infinitely many coefficients, so no history "
            "can bound the norm or tell the noise. State both, or use mode='adaptive'."
        )
    points, results = _sample(tasks, options.seed)

    step("features")
    variances = features.variances(torch.cat(points))
    diagonals = variances.mean(0)
    values, widths = task_features(features, [X[None] for X in points], diagonals > 0)
    design = Design.build([Phi[0] for Phi in values], results, share=False)
    layout = CallableFeatures(torch.nn.Identity(), widths.tolist()).to(diagonals.device)

    step("group lasso")
    # A user's penalty gives the poster's one lasso. Each kernel is scaled by its mean diagonal,
    # so that its own amplitude does not choose it.
    sizes = diagonals.where(diagonals > 0, 1.0)
    eta = torch.cat(results).square().mean() / (len(sizes) * sizes)
    penalty = options.penalty or 2 * noise_std**2 / design.num_points
    for _ in range(1 if options.penalty else _ROUNDS):
        if not options.penalty:
            sizes = _traces(design, layout, eta, noise_std)
        scales = layout.spread(sizes).rsqrt()
        scaled = replace(
            design, blocks=[replace(b, features=b.features * scales) for b in design.blocks]
        )
        problem = GroupLasso(scaled, layout.group_sizes)
        fit = problem.solve(penalty, tol=_TOLERANCE, warm_start=eta * sizes)
        eta = survivors(fit, problem.max_penalty) / sizes
    eta = normalize(eta, [variances @ eta], features, space)

    prior = GPPrior(
        space=space,
        features=features,
        eta=eta,
        mean_weights=eta.new_zeros(features.num_features),
        amplitude=norm_bound**2 / features.dimension(eta),
        noise_std=noise_std,
        inference=Certified(),
        maximize=tasks.maximize,
        provenance=Provenance(penalty=penalty, raw_eta=fit.eta.tolist()),
        path=trace_path(scaled, layout, penalty),
    )
    roots = [gram_root(features.covariance(X, X, eta)) for X in points]
    padded = [pad(root, (0, _ROWS - root.shape[-1])) for root in roots]
    return prior, _examined(Design.build(padded, results), noise_std)


def _traces(design: Design, layout: Features, eta: Tensor, noise_std: float) -> Tensor:
    """z_j = sum_s trace(C_s^-1 K_sj), where C_s is task s's covariance under `p` weights.

    The lasso with group j divided by sqrt(z_j) raises the evidence, as `adaptive/weights.py` shows.
    Without that, its shrinkage would prefer the cheapest kernel to the true one.
    """
    traces = torch.zeros_like(eta)
    for block in design.blocks:
        covariance = (block.features * layout.spread(eta)) @ block.features.mT
        diagonal = covariance.diagonal(dim1=-2, dim2=-1)
        diagonal.add_(noise_std**2 + _JITTER * float(diagonal.max()))
        lower = torch.linalg.cholesky(covariance)
        white = torch.linalg.solve_triangular(lower, block.features, upper=False)
        traces += layout.sum_groups(white.square().sum((0, 1)))
    return traces.where(traces > 0, 1.0)


def _sample(tasks: Tasks, seed: int) -> tuple[list[Tensor], list[Tensor]]:
    """Some tasks' `n x d` points and `n` results, at random."""
    rng = np.random.default_rng(seed)
    points = []
    results = []
    for task in rng.permutation(len(tasks))[:_TASKS].tolist():
        X, Y = tasks[task]
        rows = rng.permutation(len(X))[:_ROWS]
        points.append(X[rows].double())
        results.append(Y[rows, 0].double())
    return points, results


def _examined(design: Design, noise_std: float) -> Certificate:
    """The evidence of tasks whose features are roots of the learned kernel."""
    columns = torch.arange(_ROWS, device=design.device)
    fits = LeastSquares(design, columns)
    is_misfit = fits.residual > noise_std**2 * noise_ceiling(fits.dof, TEST_ALPHA)
    return Certificate(
        norms=[],
        errors=[],
        residual=0.0,
        dof=0,
        misfit=_MISFIT if is_misfit else None,
        least_norm=least_norm(design, columns, 1.0, noise_std),
    )
