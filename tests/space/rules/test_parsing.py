import numpy as np
import pytest

from botorch_metakel import Space
from botorch_metakel.space.region import Region
from botorch_metakel.space.rules.parsing import parse_rules
from tests.families import LAB
from tests.space.rules.samples import MEANINGS, A, region

PIECES = [
    A,
    "oil",
    "solvent",
    "'THF'",
    "water",
    "3",
    "0",
    "1e308",
    "`",
    "'",
    "in",
    "not",
    "and",
    "or",
    "if",
    "then",
    "<=",
    "==",
    "!=",
    ">",
    *"+-*/()[],",
]


@pytest.mark.parametrize("rule", MEANINGS)
def test_a_rule_means_what_pandas_would_compute(rule):
    X = LAB.sample(512)
    expected = MEANINGS[rule](LAB.decode(X))
    assert 0 < expected.sum() < len(X)
    assert region(LAB, rule).holds(X).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("rule", "place", "cause"),
    [
        ("__import__('os').system('touch x') == 1", "__import__", "has no meaning|no column"),
        ("resin * * 2 <= 3", "* 2", "expected a column"),
        ("resin % 0 == 1", "%", "by zero"),
        ("resin + flour <= 3", "flour", "flour is no column"),
        ("resin <= 3 oil", "oil", "expected 'and'"),
        ("resin <= 3; 1", ";", "no meaning"),
        ("solvent == 'DMF'", "'DMF'", "not a choice"),
        ("solvent + oil <= 3", "solvent", "categorical"),
        ("resin <= 1e999", "<=", "too large"),
        ("resin / 0 <= 1", "/", "by zero"),
        ("1 <= 2", "<=", "no column"),
        ("temp (K) <= 300", "(K)", "expected a comparison"),
    ],
)
def test_anything_else_is_refused_at_its_place(rule, place, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        parse_rules(rule, LAB.parameters)
    *_, shown, caret = str(caught.value).splitlines()
    assert shown[caret.index("^") :].startswith(place) or "__" in rule


@pytest.mark.parametrize(
    "rule", ["", "(" * 5000, "not " * 5000, "-" * 5000, "a" * 10**6, 5, [None]]
)
def test_degenerate_rules_get_our_own_error(rule):
    with pytest.raises(ValueError, match="rule"):
        parse_rules(rule, LAB.parameters)


def test_any_sequence_of_tokens_is_a_rule_or_an_error():
    rng = np.random.default_rng(0)
    X = LAB.sample(4)
    texts = [" ".join(rng.choice(PIECES, rng.integers(1, 8))) for _ in range(1500)]
    for text in MEANINGS:  # near misses reach further into the grammar
        words = text.split()
        texts += [text.replace(rng.choice(words), rng.choice(PIECES), 1) for _ in range(60)]
    parsed = 0
    for text in texts:
        try:
            found = region(LAB, text)
        except ValueError as error:
            assert str(error).startswith("In a rule, at character"), text
        else:
            parsed += found.holds(found.repair(X)).shape == (4,)
    assert parsed > 30


@pytest.mark.parametrize(("relation", "count"), [("==", 2), ("!=", 7)])
def test_two_categorical_parameters_are_compared_by_their_labels(relation, count):
    labels = {"first": ["THF", "DMF", "water"], "second": ["water", "MeCN", "THF"]}
    entries = [{"name": k, "type": "categorical", "choices": v} for k, v in labels.items()]
    space = Space.from_dicts(entries, f"first {relation} second")
    rows = space.decode(Region.of(space).all_points())
    assert len(rows.query(f"first {relation} second")) == len(rows) == count
