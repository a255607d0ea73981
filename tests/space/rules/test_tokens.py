from botorch_metakel.space.rules.tokens import tokenize


def test_a_column_with_a_capital_is_no_keyword():
    kinds = [token.kind for token in tokenize("In in [1]", ["In"])]
    assert kinds == ["name", "sign", "sign", "number", "sign", "end"]


def test_a_keyword_may_have_capitals():
    assert tokenize("a IN [1]", ["a"])[1].value == "in"
