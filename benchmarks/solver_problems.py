"""Group-lasso problems and an independent duality gap, without torch, for adelie's environment."""

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.sparse import block_diag

# Tasks, points for each, and true groups.
SHAPES = {
    "paper": (50, 50, 5),
    "wide": (100, 40, 10),
    "many": (1000, 100, 10),
    "rff": (40, 300, 12),
}


class Problem:
    def __init__(self, name):
        rng, (m, n, true) = np.random.default_rng(0), SHAPES[name]
        self.width = 2 if name == "rff" else 1
        if name == "paper":
            Phi = legvander(rng.uniform(-1, 1, (m, n)), 20)[..., 1:]
        elif name == "rff":
            waves = np.exp(1j * rng.uniform(0, 1, (m, n, 2)) @ rng.normal(size=(2, 250)) / 0.15)
            Phi = waves.view(float)  # each cosine beside its sine
        else:
            degree = 20 if name == "wide" else 10
            table = legvander(rng.uniform(-1, 1, (m, n, 2)), degree) * np.sqrt(
                np.arange(1, 2 * degree + 2, 2)
            )
            first, second = np.nonzero(np.add.outer(*[np.arange(degree + 1)] * 2) <= degree)
            Phi = table[..., 0, first] * table[..., 1, second]
        self.Phi, self.groups = np.ascontiguousarray(Phi), Phi.shape[-1] // self.width
        beta = np.zeros((m, self.groups, self.width))
        support = rng.choice(self.groups, true, replace=False)
        beta[:, support] = rng.normal(size=(m, true, self.width))
        self.y = (self.Phi @ beta.reshape(m, -1, 1))[..., 0] + 0.1 * rng.normal(size=(m, n))
        self.max_penalty = self._largest_score(self.y)

    def _norms(self, values):
        return np.linalg.norm(values.reshape(len(values), self.groups, -1), axis=(0, 2))

    def _largest_score(self, residual):
        return 2 * self._norms((residual[:, None] @ self.Phi)[:, 0]).max() / residual.size

    def gap(self, beta, penalty):
        residual = self.y - (self.Phi @ beta[..., None])[..., 0]
        dual = residual / max(1, self._largest_score(residual) / penalty)
        primal = np.mean(residual**2) + penalty * self._norms(beta).sum()
        return (primal - np.mean(self.y**2 - (self.y - dual) ** 2)) / np.mean(self.y**2)

    def stacked(self):
        """The sparse design that the peers need, each group's columns together, and their order."""
        order = (
            np.arange(self.Phi[:, 0].size)
            .reshape(len(self.y), self.groups, -1)
            .swapaxes(0, 1)
            .ravel()
        )
        design = block_diag(list(self.Phi), format="csc")[:, order]
        design.sort_indices()
        return design, order
