import pytest

from botorch_metakel import read_tasks
from tests.tables.samples import write


@pytest.fixture
def read_texts(tmp_path):
    def read_texts(*texts, **options):
        paths = [write(tmp_path / f"{i}.csv", text) for i, text in enumerate(texts)]
        return read_tasks(paths, **options)

    return read_texts
