"""A `Space` from the values in tables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from botorch_metakel.errors import Question
from botorch_metakel.space import Space
from botorch_metakel.space.names import stem
from botorch_metakel.space.noticing import constant_sums
from botorch_metakel.space.parameter import (
    MAX_LABELS,
    Parameter,
    cased_key,
    label_key,
    text_key,
)
from botorch_metakel.tables import cells, numbers
from botorch_metakel.tables.table import Table
from botorch_metakel.trials.guessing import (
    FEW_VALUES,
    common_step,
    condition_of,
    is_logarithmic,
    labels_with_an_amount,
    likely_meant,
    without_remark,
)

# An integer can explain blank cells if its values are used this often on average.
_USES_OF_A_PARENT = 2
# A label that is used once may be a slip for one that is used this often.
_COMMON_USES = 5


def infer_space(
    table: Table, names: Sequence[str], owners: np.ndarray, keep_constants: bool
) -> Space:
    """Bounds are the range seen, and a number keeps the step of its values.

    Blank cells mean an inactive parameter if they follow from another one in their rows, and an
    unknown one if they fill whole tasks. Among labels, any other blank is the label None.
    `owners` has each row's task.
    """
    parameters = []
    columns = {}
    unused = _unused_ingredients(table, names)
    for name in names:
        values = _values(table, name)
        if values.isna().all():
            if keep_constants:
                raise ValueError(f"Column {name!r} of {table.where} is empty. Leave it out.")
            table.notes.append(f"not a parameter, since it is empty: {name}")
            continue
        parameter = (
            _label(name, values, table, owners) if values.dtype != float else _number(name, values)
        )
        if name in unused:
            parameter = Parameter(name, "float", (0, unused[name]))
            table.notes.append(f"{name} is always zero, and is taken for an untried ingredient")
        if len(parameter.choices) == 1 and not keep_constants and not _flags(values, owners):
            table.notes.append(f"not a parameter, since it never varies: {name}")
            continue
        parameters.append(parameter)
        if parameter.is_label and table.answers.merge_spellings:
            values = values.map(partial(without_remark, choices=parameter.choices), "ignore")
        columns[name] = values
    if not parameters:
        table.check()
        raise ValueError(f"No column of {table.where} varies, so there is no parameter to tune.")
    nones = any(block.export and block.export.blank_is_none for block in table.blocks)
    declared = {name for block in table.blocks for name in block.declared}
    logged = any(block.export for block in table.blocks)
    explained = [_with_blanks(p, parameters, columns, owners, nones, logged) for p in parameters]
    for old, new in zip(parameters, explained, strict=True):
        if len(new.choices) > len(old.choices):
            table.notes.append(f"blank cells of {new.name} are read as the label None")
        if new.has_default:
            table.notes.append(
                f"some runs did not log {new.name}, so it is taken to be {new.default} there. If "
                "you know better, give the parameter a default"
            )
        if new.name in declared and new.bounds[0] == 0 and new.type == "int" and table.has_indices:
            table.notes.append(
                f"{new.name} may hold the positions of hp.choice, and is read as a number. To make "
                "them labels, give a space"
            )
    return Space([_as_amount(parameter, explained, columns) for parameter in explained])


def _as_amount(
    child: Parameter, parameters: list[Parameter], columns: dict[str, pd.Series]
) -> Parameter:
    """A number that is zero wherever its ingredient is "none" exists only under the others."""
    if child.is_label or child.active_when or child.bounds[0] != 0:
        return child
    amounts = columns[child.name]
    for parent in (p for p in parameters if p.is_label and not p.active_when):
        x = parent.positions(columns[parent.name])
        labels = labels_with_an_amount(amounts.fillna(0).to_numpy(), parent, x)
        used = amounts[np.isin(x, list(map(parent.position, labels)))]
        if used.nunique() > 1:
            return replace(_number(child.name, used), active_when={parent.name: labels})
    return child


def _unused_ingredients(table: Table, names: Sequence[str]) -> dict[str, float]:
    """The columns of zeros beside a mixture, each with that mixture's total."""
    parsed = {name: numbers.parse(table, table.require(name, "parameter")).values for name in names}
    zeros = [name for name, values in parsed.items() if not values.any()]
    varied = {n: x for n, x in parsed.items() if zeros and np.isfinite(x).all() and np.ptp(x)}
    if not varied:
        return {}
    sums = constant_sums(pd.DataFrame(varied).drop_duplicates())
    return next(
        (
            dict.fromkeys(zeros, constant_sum.total)
            for constant_sum in sums
            if constant_sum.is_mixture
        ),
        {},
    )


def _flags(values: pd.Series, owners: np.ndarray) -> bool:
    """Whether a column of one word is sometimes blank within a task, so that it has two labels."""
    return values.dtype != float and _has_gaps(values.notna().to_numpy(), owners)


def _has_gaps(filled: np.ndarray, owners: np.ndarray) -> bool:
    """Whether some task has both filled and blank cells."""
    return bool((~filled & np.isin(owners, owners[filled])).any())


def _are_few(levels: int, rows: int) -> bool:
    """Whether a number takes so few values in so many rows that it may act as a label."""
    return levels <= min(FEW_VALUES, rows / _USES_OF_A_PARENT)


def _values(table: Table, name: str) -> pd.Series:
    """One parameter's cells: floats, or else labels."""
    column = table.require(name, "parameter")
    parsed = numbers.parse(table, column)
    as_labels = not np.isfinite(parsed.values).any()
    if parsed.words.any() and not as_labels:
        words = pd.Series(table.cells[column][parsed.words]).astype(str)
        typos = words.str.contains(r"\d|^#|^\W+$").any()
        few = len(np.unique(parsed.values[~parsed.words])) <= FEW_VALUES
        as_labels = parsed.words.mean() > 0.5 or (few and not typos and len(words) > 1)
    if as_labels:
        return pd.Series(cells.labels(table, column))
    numbers.parse_checked(table, column, may_be_labels=True)
    return pd.Series(parsed.values)


def _label(name: str, values: pd.Series, table: Table, owners: np.ndarray) -> Parameter:
    merges = table.answers.merge_spellings
    spellings: dict[str, list[object]] = {}
    uses = values.value_counts()
    for label in uses.index:  # the commonest spelling comes first
        key = cased_key(label) if merges is False and _has_case(label) else label_key(label)
        spellings.setdefault(key, []).append(label)
    for label in uses.index if len(spellings) <= MAX_LABELS and merges is not False else []:
        bare = stem(str(label))
        is_remark = bare != str(label) and bare in uses.index
        rival = bare if is_remark else spellings[label_key(label)][0]
        if not _may_be_one(label, rival, values, owners):
            continue
        if merges is None:
            doubt = f"{rival!r} and {label!r} may be one label of {name}, or two."
            table.questions.append(Question(doubt, "merge_spellings", True))
        elif is_remark:
            spellings[label_key(bare)] += spellings.pop(label_key(label), [])
    if len(spellings) > MAX_LABELS:
        raise ValueError(
            f"Column {name!r} of {table.where} has {len(spellings):,} labels; the limit is "
            f"{MAX_LABELS:,}. Leave it out of --parameters (parameters=)."
        )
    table.notes += [
        f"read as one label of {name}: {same}" for same in spellings.values() if len(same) > 1
    ]
    table.notes += [
        f"{rare!r} is read as a label of {name}, but occurs once, and may be meant for {common!r}"
        for rare, common in _slips(uses).items()
        if [rare] in spellings.values()
    ]
    chosen = [spellings[key][0] for key in sorted(spellings)]
    choices: list[object] = [
        c if isinstance(c, int | float | np.number | np.bool_) else " ".join(str(c).split())
        for c in chosen
    ]
    if any(block.export and block.export.settings for block in table.blocks):
        # These are Python's values, which an estimator must get back.
        choices = [None if choice == "None" else choice for choice in choices]
    return Parameter(name, "categorical", choices=tuple(choices))


def _has_case(label: object) -> bool:
    """Whether a label may mean something else in another case, as Co and CO do."""
    return label_key(label) == text_key(label) and text_key(label) not in ("true", "false", "none")


def _may_be_one(label: object, rival: object, values: pd.Series, owners: np.ndarray) -> bool:
    """Whether one task has a label in two cases, or only other tasks add a remark to it."""
    if cased_key(label) == cased_key(rival) or not _has_case(label):
        return False
    share_a_task = np.isin(owners[values == label], owners[values == rival]).any()
    return bool(share_a_task == (label_key(label) == label_key(rival)))


def _slips(uses: pd.Series) -> dict[str, object]:
    """Rare labels, each with the common one that it resembles."""
    words = {label: count for label, count in uses.items() if isinstance(label, str)}
    common = [label for label, count in words.items() if count >= _COMMON_USES]
    slips = {label: likely_meant(label, common) for label, count in words.items() if count == 1}
    return {label: meant for label, meant in slips.items() if meant}


def _number(name: str, values: pd.Series) -> Parameter:
    x = values.to_numpy()
    distinct = np.unique(x[np.isfinite(x)])
    low = float(distinct[0])
    high = float(distinct[-1])
    whole = bool((distinct == distinct.round()).all() and max(-low, high) <= 2.0**63)
    if low == high:
        return Parameter(name, "categorical", choices=(int(low) if whole else low,))
    kind = "int" if whole else "float"
    return Parameter(name, kind, (low, high), is_logarithmic(distinct), step=common_step(distinct))


def _with_blanks(
    child: Parameter,
    parameters: list[Parameter],
    columns: dict[str, pd.Series],
    owners: np.ndarray,
    nones: bool,
    is_logged: bool,
) -> Parameter:
    """A parameter with the condition or the label that explains its blank cells, if one does.

    With `nones`, a blank may be None among a few numbers too, as in `max_depth`. If a tool wrote
    the table, a blank is no slip: that run did not log it.
    """
    filled = columns[child.name].notna().to_numpy()
    if filled.all():
        return child
    recording = np.isin(owners, owners[filled])
    # A task may be older than the choice that this parameter depends on.
    with_all = [np.isin(owners, owners[values.notna()]) for values in columns.values()]
    for rows in (np.ones_like(filled), recording, np.all(with_all, axis=0)):
        if rows is recording and filled[rows].all():
            return child
        parents = _possible_parents(child, parameters, columns, rows, owners)
        if when := condition_of(filled[rows], parents):
            return replace(child, active_when=when)
    levels = columns[child.name].dropna().unique()
    if nones and not child.is_label and _are_few(len(levels), filled.sum()):
        kind = int if child.type == "int" else float
        return Parameter(child.name, "categorical", choices=(*map(kind, sorted(levels)), None))
    if child.is_label and (nones or isinstance(child.choices[0], str)) and child.position(None) < 0:
        return replace(child, choices=(*child.choices, None))
    if child.is_label and child.position(None) >= 0:
        choices = list(child.choices)
        choices[child.position(None)] = None
        return replace(child, choices=tuple(choices))
    if is_logged:
        return replace(child, default=child.value_at(child.middle))
    return child  # encoding will name the first blank cell


def _possible_parents(
    child: Parameter,
    parameters: list[Parameter],
    columns: dict[str, pd.Series],
    rows: np.ndarray,
    owners: np.ndarray,
) -> Iterator[tuple[Parameter, np.ndarray]]:
    """The parameters that may explain a child's blanks in the rows of a mask, with their values."""
    # Otherwise chance would do, or two tasks with other ranges of which one lacks the child.
    has_gaps = _has_gaps(columns[child.name].notna().to_numpy()[rows], owners[rows])
    for parent in parameters:
        values = columns[parent.name][rows]
        if parent.is_label and parent is not child:
            yield parent, parent.positions(values)
        elif parent is not child and has_gaps and _are_few(values.nunique(), len(values)):
            yield parent, values.to_numpy(float)
