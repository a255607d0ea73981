"""Time one peer on one problem: python -m benchmarks.solver_peer PEER PROBLEM SHARE

Building the design and compiling are not timed. The peer gets the loosest of its own tolerances
that brings the true gap to 1e-8. On the two slow problems it gets one attempt, at a middling
tolerance, which counts even if it falls short. Each attempt is printed as a line of JSON.
"""

import json
import sys
import time
import warnings

import numpy as np

from benchmarks.solver_problems import Problem


def solver(peer, design, y, size):
    """A function of half the penalty and a tolerance, since the peers halve the loss."""
    if peer == "adelie":
        import adelie

        matrix, starts = adelie.matrix.sparse(design), np.arange(0, design.shape[1], size)
        options = {
            "penalty": np.ones(len(starts)),
            "intercept": False,
            "progress_bar": False,
            "early_exit": False,
        }

        def solve(alpha, tol):
            state = adelie.grpnet(
                matrix,
                adelie.glm.gaussian(y),
                groups=starts,
                lmda_path=np.array([alpha]),
                tol=tol,
                **options,
            )
            return state.betas[-1].toarray()[0]

        return solve, [1e-8, 1e-11, 1e-13, 1e-15, 1e-17, 1e-19]
    if peer == "celer":
        from celer import celer_path

        def solve(alpha, tol):
            return celer_path(
                design,
                y,
                "grouplasso",
                alphas=np.array([alpha]),
                groups=size,
                tol=tol,
                max_iter=1000,
            )[1][:, 0]

        return solve, [5e-9, 1e-9]
    from skglm import GroupLasso

    def solve(alpha, tol):
        return (
            GroupLasso(size, alpha, tol=tol, fit_intercept=False, max_iter=1000)
            .fit(design, y)
            .coef_
        )

    return solve, [1e-7, 1e-8, 1e-9, 1e-10, 1e-11]


def main(peer, name, share):
    warnings.simplefilter("ignore")
    for problem in [Problem("paper"), Problem(name)]:  # the small one compiles the solver
        (design, order), penalty = problem.stacked(), share * problem.max_penalty
        solve, tolerances = solver(peer, design, problem.y.ravel(), len(problem.y) * problem.width)
        if problem.Phi.shape == (50, 50, 20):
            solve(penalty / 2, 1e-4)
    for tol in tolerances[len(tolerances) // 2 :][:1] if name in ("many", "rff") else tolerances:
        times = []
        while len(times) < 15 and sum(times) < 1:
            print(json.dumps({"started": True}), flush=True)
            start = time.perf_counter()
            found = solve(penalty / 2, tol)
            times.append(time.perf_counter() - start)
        gap = problem.gap(found[np.argsort(order)].reshape(len(problem.y), -1), penalty)
        print(json.dumps({"seconds": min(times), "gap": gap}), flush=True)
        if gap <= 1e-8:
            break


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]))
