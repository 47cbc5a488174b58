"""Every client rides through the faults of a cluster by itself, in the middle of a reply that follows a tool call."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from cluster import eventually, start_cluster

CLIENTS = Path(__file__).resolve().parents[1]
MESSAGE = "Where is order 42? Take your time."
SETTINGS = {"HANDOFF_LEASE_TIME": "3s", "HANDOFF_HEARTBEAT": "200ms", "HANDOFF_DRAIN_TIMEOUT": "200ms"}


@pytest.fixture(scope="module")
def riders(tmp_path_factory):
    go_rider = tmp_path_factory.mktemp("go") / "rider"
    subprocess.check_call(["go", "build", "-o", go_rider, "./internal/rider"], cwd=CLIENTS / "go")
    python = [sys.executable, CLIENTS / "python/tests/rider.py"]
    return {
        "Go": [go_rider],
        "Python": [*python, "blocking"],
        "asyncio": [*python, "asyncio"],
        "TypeScript": ["node", CLIENTS / "typescript/test/rider.js"],
    }


@pytest.fixture
def cluster(tmp_path):
    model = {name: value for name, value in os.environ.items() if name.startswith("MODEL_AGENT_")}
    with start_cluster(tmp_path, model | SETTINGS) as cluster:
        yield cluster


@pytest.fixture
def runs_under_way(riders, cluster, testbed):
    """Gives each client a run on each replica. After the block, all must end as if nothing had happened."""

    def model_calls(role):
        return sum(request["messages"][-1]["role"] == role for request in testbed("requests"))

    @contextmanager
    def during():
        environment = {**os.environ, "HANDOFF_SERVER": cluster.address}
        with ExitStack() as stack:
            started = []
            for client, command in riders.items():
                for _ in cluster.replicas:
                    process = subprocess.Popen([*command, MESSAGE], env=environment, stdout=subprocess.PIPE)
                    stack.callback(stack.enter_context(process).kill)
                    started.append((client, process))
                    eventually(f"a run of the {client} client", lambda: model_calls("tool") >= len(started))
            yield
            testbed("release")

            taken_over = set()
            for client, process in started:
                printed, _ = process.communicate(timeout=120)
                assert process.returncode == 0, f"the {client} client gave up"
                report = json.loads(printed)
                assert (client, report["output"], report["calls"]) == (client, "It is on its way.", 1)
                assert report["sequences"] == sorted(set(report["sequences"])), client
                if report["sequences"][-1] >> 32:
                    taken_over.add(client)
            assert taken_over == set(riders)
            assert model_calls("user") == len(started), "a finished model call was made again"

    return during


def test_a_killed_replica(runs_under_way, cluster):
    with runs_under_way():
        cluster.replicas[0].stop(signal.SIGKILL)


def test_a_replica_that_is_frozen_past_its_lease(runs_under_way, cluster, riders, testbed):
    with runs_under_way():
        cluster.replicas[0].send_signal(signal.SIGSTOP)
        testbed("release")
        eventually("the takeovers", lambda: cluster.database.count("runs WHERE epoch > 0") >= len(riders))
        cluster.replicas[0].send_signal(signal.SIGCONT)


def test_a_rolling_restart(runs_under_way, cluster):
    with runs_under_way():
        for replica in cluster.replicas:
            replica.restart(signal.SIGTERM)


def test_a_restart_of_the_database(runs_under_way, cluster, riders, testbed):
    with runs_under_way():
        cluster.database.stop()
        testbed("release")
        log = cluster.replicas[0].log
        eventually("the runs to stop", lambda: log.read_text().count("run interrupted") >= len(riders))
        cluster.database.start()
