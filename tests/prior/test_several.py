import pytest

from botorch_metakel import MetaPrior, suggest
from botorch_metakel.prior import load_priors, save_priors


def test_priors_share_a_file(trade_offs, tmp_path):
    save_priors(trade_offs, tmp_path / "both.json")
    assert suggest(load_priors(tmp_path / "both.json")).equals(suggest(trade_offs))


def test_a_file_of_several_needs_load_priors(trade_offs, tmp_path):
    save_priors(trade_offs, tmp_path / "both.json")
    with pytest.raises(ValueError, match="load_priors"):
        MetaPrior.load(tmp_path / "both.json")


def test_two_priors_need_two_columns(trade_offs):
    with pytest.raises(ValueError, match="its own column"):
        suggest([trade_offs[0], trade_offs[0]])
