"""The default dictionary, built from the lengthscales that fit a history."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate, combinations, groupby, product
from typing import NamedTuple

import torch
from torch import Tensor

from botorch_metakel.features import AnovaFeatures
from botorch_metakel.features.anova import LABEL_LENGTHSCALE, matern
from botorch_metakel.features.embeddings import distance_table
from botorch_metakel.space import Space
from botorch_metakel.space.geometry import UNLEARNED, LearnedGeometry
from botorch_metakel.space.parameter import Parameter
from botorch_metakel.tuning import TUNED

# About this many features are kept, which bounds the cost of the lasso and of a prediction.
BUDGET = 300
# A number's eigenfunctions are found on this many evenly spaced knots.
_KNOTS = 16
# Features with less variance than this, relative to the constant's, are left out.
_LEAST_VARIANCE = 1e-5
# At the fine lengthscale a main effect has this many eigenfunctions, and a factor of a pair this.
_FINE_MAIN = 8
_FINE_FACTOR = 2
# Only this many pairs do, those of the shortest lengthscales: all of twelve numbers.
_FINE_PAIRS = 66
LEVEL = "level of the mean"
FINE = " (fine)"
TIMES = " × "
HIGHER = "three or more parameters"


@dataclass(frozen=True)
class _Term:
    """Products of one block from each of some parameters. A label's contrasts are one block."""

    variance: float  # of each of its features, relative to the constant's
    width: int
    blocks: tuple[tuple[int, range], ...]  # the parameter, and the block's functions

    @property
    def group(self) -> tuple[int, ...]:
        """Sorts main effects first, then pairs, then all the rest together."""
        columns = [column for column, _ in self.blocks]
        return (len(columns), *columns) if len(columns) < 3 else (3,)


class _Spectrum(NamedTuple):
    """One parameter's kernel as a constant plus centred eigenfunctions, scaled by the constant."""

    basis: Tensor  # `knots x functions` weights
    spacing: float  # the lengthscale, in knots
    blocks: list[tuple[float, range]]  # each block's variance, and its functions


def _spectrum(parameter: Parameter, lengthscale: float, embedding: Tensor | None) -> _Spectrum:
    count = len(parameter.choices) if parameter.is_label else _KNOTS
    knots = torch.arange(count, dtype=torch.float64)
    spacing = LABEL_LENGTHSCALE if parameter.is_label else lengthscale * (count - 1)
    gaps = (knots[:, None] - knots).square()
    if embedding is not None:
        gaps = distance_table(embedding.cpu())[:-1, :-1].fill_diagonal_(0.0)
    elif parameter.is_label:
        gaps = gaps.clamp_max(1)
    kernel = matern(gaps / (lengthscale if parameter.is_label else spacing) ** 2)
    centring = torch.eye(count, dtype=torch.float64) - 1 / count
    values, vectors = torch.linalg.eigh(centring @ kernel @ centring)
    # The first eigenvector is the constant, and the rest are put with the largest first.
    values = values[1:].flip(0).clamp_min(1e-14)
    vectors = vectors[:, 1:].flip(1)
    variances = (values / count / kernel.mean()).tolist()
    if parameter.is_label:
        blocks = [(sum(variances) / (count - 1), range(count - 1))] if count > 1 else []
        return _Spectrum(vectors * (values / kernel.mean()).sqrt(), spacing, blocks)
    kept = max(1, sum(variance > _LEAST_VARIANCE for variance in variances))
    weights = (vectors / (values * kernel.mean()).sqrt())[:, :kept]
    return _Spectrum(weights, spacing, [(variances[k], range(k, k + 1)) for k in range(kept)])


def _within_budget(terms: list[_Term]) -> list[_Term]:
    """The terms of most variance that fit. Each parameter keeps its leading main effect."""
    chosen = []
    room = BUDGET
    for term in sorted(terms, key=lambda term: -term.variance):
        leading = len(term.blocks) < 2 and all(block.start == 0 for _, block in term.blocks)
        if leading or (term.width <= room and term.variance > _LEAST_VARIANCE):
            chosen.append(term)
            room -= min(term.width, BUDGET // 10) if leading else term.width
    return chosen


def default_dictionary(
    space: Space,
    lengthscales: Tensor,
    learned_geometry: LearnedGeometry = UNLEARNED,
    whole: bool = True,
) -> AnovaFeatures:
    """The leading eigenfeatures of a product of Matern kernels, in named groups.

    They depend on the space and the lengthscales alone, not on where past points lie, so a
    label or range that the history never tried has its full prior variance. The `whole` dictionary
    has numbers' main effects and the leading pairs at a second, shorter lengthscale too, and ends
    with a constant for the mean's level.
    """
    embeddings = map(learned_geometry.embeddings.get, space.names)
    spectra = list(map(_spectrum, space, lengthscales.tolist(), embeddings))
    terms = [_Term(1.0, 1, ())]
    for column, spectrum in enumerate(spectra):
        terms += [
            _Term(
                term.variance * variance, term.width * len(block), (*term.blocks, (column, block))
            )
            for term in terms
            for variance, block in spectrum.blocks
        ]
        terms = _within_budget(terms)
    terms = sorted((term for term in terms if term.blocks), key=lambda term: term.group)
    if not terms:
        raise ValueError(
            "No parameter has two values to choose from, so there is nothing to learn."
        )
    grouped = {group: list(members) for group, members in groupby(terms, lambda term: term.group)}
    groups = [(_name(space, group), members) for group, members in grouped.items()]

    numbers = [column for column, p in enumerate(space) if whole and not p.is_label and p.count > 2]
    bases = {column: len(spectra) + position for position, column in enumerate(numbers)}
    for column in numbers:
        lengthscale = TUNED.fine_lengthscale * min(float(lengthscales[column]), 1.0)
        spectrum = _spectrum(space.parameters[column], lengthscale, None)
        spectra.append(spectrum._replace(basis=spectrum.basis[:, :_FINE_MAIN]))
    # Two parameters can matter only together, and both then look irrelevant to the pilot. So
    # pairs are taken even if the first lengthscale gives them no feature.
    pairs = [(2, *pair) for pair in combinations(numbers, 2)]
    pairs.sort(key=lambda group: float(lengthscales[list(group[1:])].prod()))
    for group in [*((1, column) for column in numbers), *pairs[:_FINE_PAIRS]]:
        count = _FINE_MAIN if group[0] == 1 else _FINE_FACTOR
        blocks = tuple((bases[column], range(count)) for column in group[1:])
        groups.append((_name(space, group) + FINE, [_Term(0.0, count ** group[0], blocks)]))

    if whole:
        groups.append((LEVEL, [_Term(0.0, 1, ())]))

    return AnovaFeatures(
        bounds=space.bounds,
        log=[parameter.log for parameter in space],
        lengthscales=[spectrum.spacing for spectrum in spectra],
        bases=[spectrum.basis for spectrum in spectra],
        factors=_factors([term for _, members in groups for term in members], spectra),
        group_sizes=[sum(term.width for term in members) for _, members in groups],
        group_names=[name for name, _ in groups],
        further=numbers,
    )


def _name(space: Space, group: tuple[int, ...]) -> str:
    return TIMES.join(space.names[column] for column in group[1:]) or HIGHER


def _factors(terms: list[_Term], spectra: list[_Spectrum]) -> Tensor:
    """The terms' features as `order x d` positions of functions, as `AnovaFeatures` takes them."""
    starts = list(accumulate((spectrum.basis.shape[1] for spectrum in spectra), initial=1))
    order = max(len(term.blocks) for term in terms)
    features: list[tuple[int, ...]] = []
    for term in terms:
        axes = [[starts[basis] + function for function in block] for basis, block in term.blocks]
        features += product(*axes, *[[0]] * (order - len(axes)))
    return torch.tensor(features).T.contiguous()
