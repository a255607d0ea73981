import json

import pytest
from ax.api.client import Client
from ax.api.configs import StorageConfig
from ax.storage.sqa_store.db import create_all_tables, get_engine, init_engine_and_session_factory

from botorch_metakel.ax import refit, save_client
from botorch_metakel.ax.model import pack
from tests.ax.clients import advance, client_for, height
from tests.families import python


def test_the_best_trial_counts_the_newest_result_also_after_loading(adaptive, tmp_path):
    client = client_for(adaptive, constraints=["cost <= 0.8"])
    for x0 in [0.9, 1.0, 1.1, 1.2, 1.3, 1.4, 1.5]:
        point = {"x0": x0, "x1": 16.0}
        client.complete_trial(client.attach_trial(point), {"y": height(point), "cost": x0})
    ((index, point),) = client.get_next_trials(1).items()
    client.complete_trial(index, {"y": height(point), "cost": 0.79})
    save_client(client, tmp_path / "ax.json")
    for own in (client, Client.load_from_json_file(str(tmp_path / "ax.json"))):
        assert own.get_best_parameterization()[2] == index


def test_a_saved_client_holds_its_prior_once(adaptive, tmp_path):
    client = client_for(adaptive)
    advance(client, 3)
    client.save_to_json_file(str(tmp_path / "ax.json"))
    assert (tmp_path / "ax.json").read_text().count(pack(adaptive)) == 1


def test_json_and_sqlite_resume_in_a_fresh_process(adaptive, tmp_path):
    url = f"sqlite:///{tmp_path / 'ax.db'}"
    init_engine_and_session_factory(url=url, force_init=True)
    create_all_tables(get_engine())
    client = client_for(adaptive, storage=StorageConfig(url=url))
    points = advance(client, 3)
    save_client(client, tmp_path / "ax.json")
    script = f"""
import json
from ax.api.client import Client
from ax.api.configs import StorageConfig
from botorch_metakel.ax import refit
found = []
storage = StorageConfig(url={url!r})
for client in Client.load_from_json_file("ax.json"), Client.load_from_database("new", storage):
    refit(client)
    found.append([*client.predict({points[:1]!r})[0]["y"], *client.get_next_trials(1)])
print(json.dumps(found))
"""
    refit(client)
    expected = pytest.approx([*client.predict(points[:1])[0]["y"], 3], rel=1e-4)
    assert json.loads(python("-c", script, cwd=tmp_path).splitlines()[-1]) == [expected] * 2
