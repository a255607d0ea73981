import pytest

from botorch_metakel import meta_learn, suggest
from botorch_metakel.errors import MetaKeLWarning
from tests.tables.samples import write


def test_the_prior_remembers_the_units_and_the_column_of_tasks(read_texts, tmp_path):
    rows = "".join(f"{'AB'[i % 2]},{5 * i + 5} min,{i * (9 - i)}\n" for i in range(10))
    prior = meta_learn(
        read_texts("Substrate,time,Yield (%)\n" + rows, task="substrate", objective="yield")
    )
    assert prior.objective == "Yield (%)"
    for text, cause in [
        ("time,yield (mg)\n5,1\n", "another unit"),
        ("time,yield\n1 h,1\n", "the history's is in 'min'"),
        ("substrate,time,yield\nC,5,1\nD,9,1\n", "2 tasks"),
    ]:
        with pytest.raises(ValueError, match=cause):
            suggest(prior, write(tmp_path / "new.csv", text))
    with pytest.warns(MetaKeLWarning, match="row 5 of .*sums up"):
        suggest(prior, write(tmp_path / "new.csv", "time,yield\n5,1\n9,2\n10,6\nMean,3\n"))
