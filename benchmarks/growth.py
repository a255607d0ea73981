"""Each job at its usual size and at ten times that: python -m benchmarks.growth [JOB ...]

A job takes its size, prepares its input, and returns the work to be measured. Each runs in a
process of its own. The memory is what the work adds to that process's peak.
"""

import functools
import logging
import multiprocessing
import sys
import tempfile
import warnings
from pathlib import Path

import optuna

from benchmarks.cliffs import SPACE, measured, objective
from benchmarks.common import show
from benchmarks.scale import peak_gigabytes
from benchmarks.waiting import cpu
from botorch_metakel import lessons, meta_learn, read_tasks, status, suggest
from botorch_metakel.optuna import MetaSampler, read_studies


def results(count, seed=99, failing=False):
    rows = measured(count, seed, outcomes=1)
    rows["seconds"] = 10 ** (2 * rows["a"])
    rows["error"] = 0.01 + 0.1 * rows["b"]
    if failing:
        rows["y0"] = rows["y0"].astype(object).where(rows["c"] < 0.7, "failed")
    return rows


def history(tasks, failing=False, **options):
    tables = [results(40, seed, failing) for seed in range(tasks)]
    return read_tasks(tables, objective="y0", maximize=False, space=SPACE, **options)


@functools.cache
def prior(**options):
    return meta_learn(history(8, **options))


def learning(tasks):
    past = history(tasks, failing=True, cost="seconds", sem="error")
    return lambda: meta_learn(past)


def teaching(tasks):
    past = history(tasks)
    learned = meta_learn(past)
    return lambda: lessons(learned, past)


def plain(count):
    return functools.partial(suggest, prior(), results(count), 4)


def failures(count):
    return functools.partial(suggest, prior(), results(count, failing=True), 4)


def costs(count):
    return functools.partial(suggest, prior(cost="seconds"), results(count), 4, budget=500)


def pending(count):
    rows = results(10 + count)
    rows.loc[10:, "y0"] = None
    return functools.partial(suggest, prior(), rows, 4)


def standing(count):
    return functools.partial(status, prior(), results(count), gain=0.01, q=4)


def shared(q):
    return functools.partial(suggest, prior(), results(10), q, same=["a", "kind"])


def rules(count):
    where = [f"a * b + c <= {1 + k / count}" for k in range(count)]
    return functools.partial(suggest, prior(), results(10), 4, where=where)


def listed(characters):
    values = ", ".join(f"{k / characters:.6f}" for k in range(characters // 10))
    return functools.partial(suggest, prior(), results(10), 4, where=f"a not in [{values}]")


def appending(count):
    folder = tempfile.TemporaryDirectory()
    results(count).to_excel(Path(folder.name, "results.xlsx"), index=False)
    return lambda: suggest(prior(), Path(folder.name, "results.xlsx"), 4, append=True)


def random_study(trials, seed, **options):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed), **options)
    study.optimize(objective, n_trials=trials)
    return study


def sampling(trials):
    study = random_study(trials, seed=0)
    study.sampler = MetaSampler(prior(), seed=0)
    return lambda: study.optimize(objective, n_trials=3)


def studies(count):
    past = [random_study(30, seed) for seed in range(count)]
    return lambda: read_studies(past, cost="duration")


JOBS = {
    learning: ("`meta_learn` with costs, failures and errors: tasks", 8),
    teaching: ("`lessons`: tasks", 8),
    studies: ("`read_studies`: studies", 20),
    plain: ("Four suggestions: results", 50),
    failures: ("The same, where three in ten fail", 50),
    costs: ("The same, with costs and a budget", 50),
    appending: ("The same, appended to a workbook", 100),
    pending: ("Four suggestions: pending rows", 48),
    rules: ("Four suggestions: nonlinear rules", 10),
    listed: ("Four suggestions: characters of a list in a rule", 45_500),
    shared: ("A plate with `same`: rows", 8),
    standing: ("`status`: results", 50),
    sampling: ("Three `MetaSampler` trials: earlier trials", 30),
}


def measure(job, size):
    work = job(size)
    before = peak_gigabytes()
    seconds = cpu(work, repeats=1)
    return seconds, peak_gigabytes() - before


def compare(pool, job, size):
    usual, _ = pool.apply(measure, (job, size))
    large, memory = pool.apply(measure, (job, 10 * size))
    return {
        "usual size": f"{size:,}",
        "seconds": f"{usual:.2g}",
        "ten times as large, over that": f"{large / usual:.1f}",
        "its GB": f"{memory:.2f}",
    }


def main():
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    chosen = [job for job in JOBS if job.__name__ in sys.argv or len(sys.argv) == 1]
    # The processes are forked, so they inherit these priors and the loaded libraries.
    suggest(prior(), results(5))
    prior(cost="seconds")
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        rows = {JOBS[job][0]: compare(pool, job, JOBS[job][1]) for job in chosen}
    show("CPU time and memory", rows)


if __name__ == "__main__":
    main()
