"""What an outcome's name says of it: which way is better, and which values it can take."""

from __future__ import annotations

import math
import re

from botorch_metakel.parameters.names import split_unit, stem


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Less of these is better.
_LOSSES = _set(
    "loss losses logloss mlogloss error errors err mse rmse rmsd rmsle msle mae mape smape mase "
    "sse nll nlpd crps brier perplexity ppl regret wer cer fid aic bic deviance crossentropy"
)
# Less of these is usually better, but a time to failure or a cost saving is not.
_BURDENS = _set(
    "cost costs price time runtime walltime duration seconds secs minutes hours latency delay "
    "memory size energy consumption impurity impurities byproduct waste defect defects failure "
    "failures misclassification risk toxicity deviation distance divergence entropy residual "
    "penalty violation violations roughness drag emissions overhead makespan gap rank ic50 ec50"
)
# These say how a loss was measured, and leave it a loss.
_QUALIFIERS = _set(
    "val valid validation test train training eval dev cv oob holdout mean median avg average best "
    "final last total min log root squared square abs absolute relative percentage rate metric "
    "metrics result results score cross entropy binary multi classification word l1 l2 top1 top5"
)
_NEGATIONS = _set("neg negative negated minus")
# These are a part of a whole, as a fraction or in percent.
_SHARES = _set(
    "auc auroc auprc accuracy acc f1 precision recall iou miou dice ndcg mrr purity conversion "
    "probability"
)
# These are a part of a whole if they are in percent, and may otherwise be any amount.
_AMOUNTS = _set("yield selectivity recovery efficiency impurity error")
# These cannot be negative.
_SIZES = _set("mse rmse mae mape crps perplexity time runtime duration seconds latency memory")
# With one of these, a name is that of some function of the quantity.
_DERIVED = _NEGATIONS | _set("log ln logit delta change diff difference gain improvement ratio z")


def _words(name: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z]|[A-Z]{3})", " ", stem(name))
    return set(re.findall(r"[a-z][a-z\d]*", spaced.lower()))


def direction_of(name: str, all_negative: bool = False) -> bool:
    """Whether an outcome is maximised if the user does not say. It is, unless its name objects.

    Args:
        name: The outcome's.
        all_negative: Whether all its results are below zero, as those of a negated loss are.

    Raises:
        ValueError: If the name suggests that less is better, and does not settle it.

    Example:
        >>> [direction_of(name) for name in ("Yield (%)", "val_loss", "neg_log_loss")]
        [True, False, True]
    """
    words = _words(name)
    if not words & (_LOSSES | _BURDENS | _NEGATIONS):
        return True
    if words & _LOSSES and words <= _LOSSES | _QUALIFIERS | _NEGATIONS:
        if words & _NEGATIONS:
            return True
        if not all_negative:
            return False
    raise ValueError(
        f"It is unclear whether more {name!r} is better, or less. Say so with maximize=True or "
        "maximize=False."
    )


def possible_ranges(name: str, unit: str | None = None) -> list[tuple[float, float]]:
    """The ranges that an outcome of this name may have, the narrowest first.

    Example:
        >>> possible_ranges("val_auc"), possible_ranges("Isolated yield (%)")
        ([(0.0, 1.0), (0.0, 100.0)], [(0.0, 100.0), (0.0, inf)])
    """
    words = _words(name)
    in_percent = "%" in name or "%" in (unit or "") or split_unit(name)[1] == "percent"
    if words & _DERIVED:
        return []
    if "r2" in words:
        return [(-math.inf, 1.0)]
    if words & _SHARES:
        return [(0.0, 100.0)] if in_percent else [(0.0, 1.0), (0.0, 100.0)]
    if words & _AMOUNTS:
        return [(0.0, 100.0), (0.0, math.inf)] if in_percent else [(0.0, math.inf)]
    return [(0.0, math.inf)] if words & _SIZES else []
