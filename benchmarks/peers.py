"""Transfer methods that a BoTorch user can run today, on a list of candidates.

RGPE and the multi-task GP see Gaussian scores of each task's ranks, which serve them better than
raw values, and follow the past tasks' mean until they have three results. They have no rule for
batches, and no use for pruned trials, so compare them in other situations.
"""

from itertools import islice

import numpy as np
import torch
from botorch.acquisition import LogExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import MultiTaskGP, SingleTaskGP
from gpytorch.mlls import ExactMarginalLogLikelihood
from scipy.stats import norm, rankdata
from xgboost import XGBRegressor

from botorch_metakel.search.table_searches import cold_start, one_hot

_ENQUEUED = 5
_SOURCES = {}


def scores(y):
    z = torch.tensor(norm.ppf(rankdata(y) / (len(y) + 1)))
    return (z / z.std().clamp_min(1e-9))[:, None]


def fit(model, **options):
    mll = ExactMarginalLogLikelihood(model.likelihood, model)
    fit_gpytorch_mll(mll, optimizer_kwargs={"options": options}, warning_handler=lambda _: True)
    return model


def untried(values, tried, q):
    """The q best positions that were not tried."""
    left = values.detach().index_fill(0, torch.tensor(tried, dtype=torch.long), -torch.inf)
    return left.topk(q).indices.tolist()


def past_bests(history, X, seed):
    """The usual warm start: the rows nearest to five of the past tasks' best, then a cold GP."""
    unit = one_hot(history.space, X)
    shuffled = history.select(np.random.default_rng(seed).permutation(len(history)).tolist())
    ranked = [points[Y[:, 0].argsort(descending=True)] for points, Y in shuffled]
    bests = [points[k] for k in range(_ENQUEUED) for points in ranked if k < len(points)]
    bests = one_hot(history.space, torch.stack(bests[:_ENQUEUED]))
    cold = cold_start(history.space, X, seed)

    def choose(tried, values, q):
        if len(tried) + q > len(bests):
            return cold(tried, values, q)
        picks = []
        for best in bests[len(tried) : len(tried) + q]:
            picks += untried(-(unit - best).norm(dim=-1), tried + picks, 1)
        return picks

    return choose


def portfolio(history, X, seed):
    """The zero-shot portfolio of Wistuba et al. (2015), as Syne Tune has it. It reads no result.

    Boosted trees rank the candidates for each past task. Each pick most lowers the mean, over
    those tasks, of the best rank so far. When none can lower it, the rest are ranked afresh.
    """
    unit = one_hot(history.space, X).numpy()
    predictions = []
    for points, Y in history:
        trees = XGBRegressor(n_jobs=1, random_state=seed)
        trees.fit(one_hot(history.space, points).numpy(), Y[:, 0].numpy())
        predictions.append(trees.predict(unit))
    predictions = np.array(predictions)

    def greedy_order():
        left = np.arange(len(X))
        while len(left):
            ranks = rankdata(-predictions[:, left], axis=1)
            while True:
                best = ranks.mean(0).argmin()
                yield int(left[best])
                ranks = np.delete(np.minimum(ranks, ranks[:, [best]]), best, axis=1)
                left = np.delete(left, best)
                if (ranks == ranks[:, :1]).all():
                    break

    order = greedy_order()
    return lambda tried, values, q: list(islice(order, q))


def sources(history):
    """A GP for each past task, with its data. Episodes share them."""
    for X, Y in history:
        if (key := (X.numpy().tobytes(), Y.numpy().tobytes())) not in _SOURCES:
            unit, z = one_hot(history.space, X), scores(Y[:, 0])
            _SOURCES[key] = fit(SingleTaskGP(unit, z)), unit, z
        yield _SOURCES[key]


@torch.no_grad()
def moments(model, X):
    posterior = model.posterior(X)
    return torch.stack([posterior.mean[:, 0], posterior.variance[:, 0]])


def rgpe(history, X, seed):
    """The rank-weighted ensemble of Feurer, Letham and Bakshy (2018), with EI."""
    torch.manual_seed(seed)
    unit, models = one_hot(history.space, X), [model for model, _, _ in sources(history)]
    past = torch.stack([moments(model, unit) for model in models])

    def choose(tried, values, q):
        if len(tried) < 3:
            return untried(past[:, 0].mean(0), tried, q)
        z = scores(values)
        own = fit(SingleTaskGP(unit[tried], z, outcome_transform=None))
        with torch.no_grad():
            prior = own.likelihood(own.forward(unit[tried]))
            inverse = prior.covariance_matrix.inverse()
            variance = 1 / inverse.diagonal()  # leave-one-out, in closed form
            left_out = z[:, 0] - variance * (inverse @ (z[:, 0] - prior.mean))
            draws = [
                model.posterior(unit[tried]).rsample(torch.Size([256]))[..., 0] for model in models
            ]
        draws = torch.stack([*draws, left_out + variance.sqrt() * torch.randn(256, len(tried))])
        swaps = ((draws[..., None] < draws[..., None, :]) ^ (z < z.T)).sum((-2, -1)).double()
        swaps[swaps.median(1).values > swaps[-1].quantile(0.95)] = torch.inf  # against dilution
        weights = (swaps + 0.1 * torch.rand_like(swaps)).argmin(0).bincount(
            minlength=len(swaps)
        ) / 256.0
        every = torch.cat([past, moments(own, unit)[None]])
        mean, std = weights.double() @ every[:, 0], (weights.double() ** 2 @ every[:, 1]).sqrt()
        gain = ((mean - mean[tried].max()) / std).numpy()
        return untried(std * torch.tensor(gain * norm.cdf(gain) + norm.pdf(gain)), tried, q)

    return choose


def multitask(history, X, seed):
    """`MultiTaskGP` with LogEI on the two closest past tasks, which is as many as Ax uses.

    The sources and hyperparameters are chosen again at every fifth trial.
    """
    torch.manual_seed(seed)
    unit, past, kept = one_hot(history.space, X), list(sources(history)), {}
    means = torch.stack([moments(model, unit)[0] for model, _, _ in past])

    def choose(tried, values, q):
        if len(tried) < 3:
            return untried(means.mean(0), tried, q)
        z, fresh = scores(values), len(tried) % 5 == 3
        if fresh:
            kept["tasks"] = [past[s][1:] for s in (means[:, tried] - z.T).var(1).argsort()[:2]]
        parts = [(unit[tried], z), *kept["tasks"]]
        inputs = torch.cat(
            [torch.cat([x, torch.full_like(y, i)], -1) for i, (x, y) in enumerate(parts)]
        )
        model = MultiTaskGP(
            inputs, torch.cat([y for _, y in parts]), -1, output_tasks=[0], outcome_transform=None
        )
        if fresh:
            kept["state"] = fit(model, maxiter=60).state_dict()
        model.load_state_dict(kept["state"])
        with torch.no_grad():
            return untried(LogExpectedImprovement(model, z.max())(unit[:, None]), tried, q)

    return choose
