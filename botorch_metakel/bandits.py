"""Bandits with finitely many arms, on a certified prior."""

from __future__ import annotations

import math
from typing import Literal

import torch
from torch import Tensor

from botorch_metakel.certified.extrapolation import is_tested
from botorch_metakel.confidence import CertifiedConfidence
from botorch_metakel.errors import AssumptionWarning, check_count, check_finite, check_positive
from botorch_metakel.gp.regression import Regression
from botorch_metakel.notes import warn
from botorch_metakel.prior import MetaPrior


class Bandit:
    """Arms that may be pulled again and again, with rewards in the prior's space of functions.

    Every method takes time that is independent of the number of pulls. With a context, the
    prior's points are an arm's columns followed by the context's.

    Args:
        prior: A certified prior of the reward, which is minimised if the prior says so.
        arms: `k x d` descriptions of the arms.
        confidence: The band, if not `prior.confidence()`.
        seed: For Thompson sampling.

    Attributes:
        contradicted: Whether the rewards have ever refuted the band's assumptions.

    Example:
        >>> from botorch_metakel import LegendreFeatures
        >>> prior = MetaPrior.from_weights(LegendreFeatures([[-1], [1]], 1), [1.0], 0.01, 2.0)
        >>> bandit = Bandit(prior, torch.tensor([[-1.0], [1.0]]))
        >>> bandit.observe(0, -1.0)
        >>> bandit.suggest(), bandit.best_arm(tolerance=0.1)
        (1, 1)
    """

    def __init__(
        self,
        prior: MetaPrior,
        arms: Tensor,
        confidence: CertifiedConfidence | None = None,
        seed: int = 0,
    ) -> None:
        if prior.certificate is None:
            raise ValueError(
                "Bandit needs a prior learned with mode='certified'. With an adaptive one, use "
                "suggest(prior, results, candidates=arms)."
            )
        band = confidence or prior.confidence()
        if not isinstance(band, CertifiedConfidence):
            raise TypeError(f"confidence must be a CertifiedConfidence, got {type(band).__name__}.")
        self.arms = torch.as_tensor(arms, dtype=torch.float64)
        if self.arms.ndim != 2 or not len(self.arms):
            raise ValueError(f"arms must be k x d with k > 0, got shape {tuple(self.arms.shape)}.")
        check_finite("arms", self.arms)
        if prior.exact:
            raise ValueError(
                "A bandit needs a finite dimension, which GPyTorch base kernels do not have. Learn "
                "with a dictionary of features, or use MetaUCB with optimize_acqf_discrete."
            )
        self.prior = prior
        self.confidence = band
        self.contradicted = False
        self._kernel = prior.kernel().to(self.arms)
        self._mean = prior.mean().to(self.arms)
        # The history's objections hold for a band of the caller's own too.
        objections = [] if band.doubts else prior.certificate.objections(band.norm_bound)
        self._proved = band.check(prior.eta, prior.mean_weights, next(iter(objections), None))
        self._sign = 1.0 if prior.maximize else -1.0
        self._generator = torch.Generator().manual_seed(seed)
        self._ridge = self.arms.new_tensor([prior.noise_std**2 / prior.amplitude])
        self._without_context: tuple[Tensor, Tensor] | None = None
        width = len(self._kernel.support()[0])
        self._regression = Regression(self.arms.new_zeros(0, width), self.arms.new_zeros(0))

    @property
    def pulls(self) -> int:
        """How many rewards have been observed, over all arms."""
        return self._regression.count

    def _points(self, context: Tensor | None) -> Tensor:
        """The `k` arms as points of the prior's space."""
        X = self.arms
        if context is not None:
            extra = torch.as_tensor(context, dtype=X.dtype, device=X.device).reshape(1, -1)
            check_finite("context", extra)
            X = torch.cat([X, extra.expand(len(X), -1)], dim=-1)
        if X.shape[1] != len(self.prior.space):
            raise ValueError(
                f"An arm and its context have {X.shape[1]} columns together, but the prior has "
                f"{len(self.prior.space)}. Check the arms, and pass the context if there is one."
            )
        return X

    def _describe(self, context: Tensor | None) -> tuple[Tensor, Tensor]:
        """The arms' prior means, `k`, and features, `k x d_hat`, signed so that more is better."""
        if context is None and self._without_context is not None:
            return self._without_context
        X = self._points(context)
        described = self._sign * self._mean(X), self._sign * self._kernel.root(X)
        if context is None:
            self._without_context = described
        return described

    def interval(self, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Lower and upper bounds on the `k` expected rewards."""
        mean, features = self._describe(context)
        lower, upper = self.confidence.band(self._regression)(features)
        if self.prior.maximize:
            return mean + lower, mean + upper
        return -mean - upper, -mean - lower

    def _contest(self, context: Tensor | None) -> tuple[int, Tensor]:
        """The arm that looks best, and the most by which each arm can beat it."""
        mean, features = self._describe(context)
        band = self.confidence.band(self._regression)
        lower, upper = band(features)
        leader = int((mean + (lower + upper) / 2).argmax())
        # The band holds for every linear functional, and differences are better known than arms.
        _, leads = band(features - features[leader])
        return leader, mean - mean[leader] + leads

    def suggest(
        self, context: Tensor | None = None, policy: Literal["ucb", "thompson", "identify"] = "ucb"
    ) -> int:
        """The next arm to pull.

        Args:
            context: This round's context, if there are any.
            policy: `"ucb"` has the regret bound. `"thompson"` samples the Gaussian posterior, and
                proves nothing. `"identify"` ignores regret, to make `best_arm` answer sooner.
        """
        if policy == "ucb":
            lower, upper = self.interval(context)
            return int((upper if self.prior.maximize else -lower).argmax())
        if policy not in ("thompson", "identify"):
            raise ValueError(f"policy must be 'ucb', 'thompson' or 'identify', got {policy!r}.")
        mean, features = self._describe(context)
        weights, root = self._regression.predictor(self._ridge).weights()
        if policy == "thompson":
            draw = torch.randn(weights.shape, generator=self._generator, dtype=torch.float64)
            sample = weights + self.prior.amplitude**0.5 * root @ draw.to(root)
            return int((mean + features @ sample[:, 0]).argmax())
        leader, leads = self._contest(context)
        # Pull the arm that would explain most of the variance of the most doubtful difference.
        roots = features @ root
        difference = roots[int(leads.argmax())] - roots[leader]
        explained = (roots @ difference).square() / (roots.square().sum(-1) + self._ridge)
        return int(explained.argmax())

    def observe(self, arm: int, reward: float, context: Tensor | None = None) -> None:
        """Record a pull."""
        if check_count("arm", int(arm), 0) >= len(self.arms) or not math.isfinite(reward):
            raise ValueError(
                f"Need an arm below {len(self.arms)} and a finite reward, got {arm} and {reward}."
            )
        mean, features = self._describe(context)
        self._regression = self._regression.update(
            features[arm, None], self._sign * float(reward) - mean[arm, None]
        )
        if not self.contradicted and self.confidence.refuted(self._regression):
            self.contradicted = True
            warn(
                f"Pull {self.pulls} contradicts the band's assumptions, so no arm will be "
                "certified. Check the dictionary, the norm bound and the noise.",
                AssumptionWarning,
            )

    def best_arm(self, tolerance: float, context: Tensor | None = None) -> int | None:
        """An arm certified to be within `tolerance` of the best, or None while there is none.

        Ask as often as you like: under the band's assumptions, the chance that any answer is
        ever wrong is at most delta. Where one of them fails or is in doubt, there is never an
        answer, and nor is there if an arm lies outside the prior's space, where nothing was tested.
        """
        check_positive("tolerance", tolerance)
        leader, leads = self._contest(context)
        tested = is_tested(self.prior.space, self._points(context)).all()
        if self._proved and tested and not self.contradicted and leads.max() <= tolerance:
            return leader
        return None
