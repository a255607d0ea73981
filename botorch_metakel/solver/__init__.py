"""The multi-task group lasso.

Notation: m tasks with n_s points each, N in all; d features in p groups; group j spans all
tasks, and eta_j is the norm of its coefficients; c = N * penalty / 2 is the ridge.
"""

from botorch_metakel.solver.design import Design
from botorch_metakel.solver.lasso import (
    GroupLasso,
    GroupLassoFit,
    group_lasso,
    group_lasso_path,
)

__all__ = ["Design", "GroupLasso", "GroupLassoFit", "group_lasso", "group_lasso_path"]
