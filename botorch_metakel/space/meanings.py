"""What an outcome's name says of it: which way is better, and which values it can take."""

from __future__ import annotations

import math
import re

from botorch_metakel.space.names import split_unit, stem


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Less of these is better.
_LOSSES = _set(
    "loss losses logloss mlogloss error err mse rmse nrmse rmsd rmsle msle mae mape smape mase sse "
    "bce nll nlpd crps brier perplexity ppl regret wer cer fid aic bic deviance crossentropy"
)
# Less of these is usually better, but a time to failure or a cost saving is not.
_BURDENS = _set(
    "cost price time runtime walltime duration seconds secs minutes hours delay memory size energy "
    "consumption impurity impurities byproduct waste defect failure misclassification risk "
    "toxicity deviation distance divergence entropy residual penalty violation roughness drag "
    "emission overhead makespan gap rank ic50 ec50 ae"
)
# These are found anywhere, as in "valloss" or "Score (lower is better)".
_HINTS = re.compile(r"(?<!\bg)loss(?!om|al)|error|rmse|latenc|elapsed|wallclock|minimi|lower is")
# These say how a loss was measured, and leave it a loss.
_QUALIFIERS = _set(
    "val valid validation test train training eval dev cv oob holdout mean median avg average best "
    "final last total min log root squared square abs absolute relative percentage rate metric "
    "result score cross entropy ce binary multi classification word l top"
)
_NEGATIONS = _set("neg negative negated minus")
# These are a part of a whole, as a fraction or in percent.
_SHARES = _set("accuracy acc f1 iou miou dice ndcg mrr recall purity conversion probability")
# These are a part of a whole only if they are below one.
_FRACTIONS = _set("auc auroc auprc rocauc map precision")
# These are a part of a whole if they are in percent, and may otherwise be any amount.
_AMOUNTS = _set("yield selectivity recovery efficiency impurity error")
# These cannot be negative.
_SIZES = _set("mse rmse mae mape crps perplexity time runtime duration seconds latency memory")
# More of these is better, also after a burden, as in "space-time yield".
_MERITS = _set("r2 reward return profit throughput bandwidth density strength")
_GAINS = _SHARES | _FRACTIONS | _MERITS | (_AMOUNTS - _LOSSES - _BURDENS)
# With one of these, a name is that of some function of the quantity.
_DERIVED = _NEGATIONS | _set("log ln logit delta change diff difference gain improvement ratio z")
# So it is with a sum or a quotient, such as "1 - error".
_FORMULA = re.compile(r"^\W*\d+\s*[-−/]|^\s*[-−]")


def _words(text: str) -> list[str]:
    """The words of "val_loss2" or "MSELoss", in small letters, and in the singular if known."""
    pattern = r"\b(?:mAP|m?IoU)\b|[FfRr][12](?!\d)|[IiEe][Cc]50|[A-Z]+(?![a-z])|[A-Z]?[a-z]+"
    words = [word.lower() for word in re.findall(pattern, text.replace("_", " "))]
    known = _LOSSES | _BURDENS | _QUALIFIERS | _GAINS
    return [word[:-1] if word.endswith("s") and word[:-1] in known else word for word in words]


def direction_of(name: str, all_negative: bool = False) -> bool | None:
    """Whether an outcome's name says that more is better, or None if it says nothing.

    Args:
        name: The outcome's.
        all_negative: Whether all its results are below zero, as those of a negated loss are.

    Raises:
        ValueError: If the name suggests that less is better, and does not settle it.

    Example:
        >>> [direction_of(name) for name in ("Yield (%)", "val_loss", "neg_log_loss", "y")]
        [True, False, True, None]
    """
    # What follows "per" is a unit, as in "revenue per 100 hours".
    words = _words(re.split(r"(?i)[ _]per[ _]", stem(name))[0])
    used = set(words)
    is_loss = used & _LOSSES and used <= _LOSSES | _QUALIFIERS | _NEGATIONS
    if is_loss and not _FORMULA.match(name):
        if used & _NEGATIONS:
            return True
        if not all_negative:
            return False
    everywhere = _words(name)
    if not (set(everywhere) & (_LOSSES | _NEGATIONS) or _HINTS.search(" ".join(everywhere))):
        if words and words[-1] in _GAINS:
            return True
        if not used & _BURDENS:
            return True if used & _GAINS else None
    raise ValueError(
        f"It is unclear whether more {name!r} is better, or less. Say so with maximize=True or "
        "maximize=False."
    )


def possible_ranges(name: str, unit: str | None = None) -> list[tuple[float, float]]:
    """The ranges that an outcome of this name may have, the narrowest first.

    Example:
        >>> possible_ranges("val_accuracy"), possible_ranges("Isolated yield (%)")
        ([(0.0, 1.0), (0.0, 100.0)], [(0.0, 100.0), (0.0, inf)])
    """
    words = set(_words(stem(name)))
    unit = unit or split_unit(name)[1]
    positive = [(0.0, math.inf)]
    if words & _DERIVED or _FORMULA.match(name):
        return []
    if "%" in name or "%" in unit or unit == "percent":
        return [(0.0, 100.0), *positive] if words & (_SHARES | _FRACTIONS | _AMOUNTS) else []
    # Any other unit makes it another quantity, as in "acc (m/s2)", unless it is only a qualifier.
    if set(_words(unit)) <= _QUALIFIERS:
        if "r2" in words:
            return [(-math.inf, 1.0)]
        if words & (_SHARES | _FRACTIONS):
            return [(0.0, 1.0), *([(0.0, 100.0)] if words & _SHARES else positive)]
    return positive if words & (_AMOUNTS | _SIZES) else []
