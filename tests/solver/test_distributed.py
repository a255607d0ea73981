import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from botorch_metakel import group_lasso
from tests.solver.shard_worker import PENALTY, SIZES, SPLITS, tasks


def test_two_processes_match_one_and_a_death_is_reported():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    workers = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.solver.shard_worker", rank, port],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            cwd=Path(__file__).parents[2],
            env={**os.environ, "GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]},  # loopback
        )
        for rank in "01"
    ]
    try:
        outputs = [worker.communicate(timeout=80) for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    expected = group_lasso(*tasks(), SIZES, PENALTY, 1e-12).eta.tolist()
    for out, err in outputs:
        assert list(map(json.loads, out.splitlines())) == [pytest.approx(expected, abs=1e-8)] * len(
            SPLITS
        ), err
    assert [worker.returncode for worker in workers] == [1, 3]
    assert "Worker 0 lost contact" in outputs[0][1]
