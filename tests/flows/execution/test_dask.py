"""The Dask executor's concurrency and logging, on an in-process cluster."""

import logging

import pytest
from distributed import LocalCluster

from fairbios.flows.execution.dask import open_dask_executor


@pytest.fixture
def cluster():
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=2, processes=False, **options) as cluster:
        yield cluster


def test_opening_an_executor_does_not_log_the_cluster_address(caplog, cluster):
    caplog.set_level(logging.INFO, "prefect.task_runner.dask")
    with open_dask_executor(cluster.scheduler_address, max_concurrency=3) as executor:
        assert executor.get_max_concurrency() == 3
    assert "Dask cluster" not in caplog.text


def test_a_lost_worker_lowers_the_concurrency_and_is_logged_once(caplog, cluster):
    with open_dask_executor(cluster.scheduler_address, max_concurrency=5) as executor:
        lost_address = cluster.workers[0].address
        cluster.sync(cluster.workers[0].close)
        cluster.sync(cluster.scheduler.remove_worker, lost_address, stimulus_id="test")
        assert [executor.get_max_concurrency(), executor.get_max_concurrency()] == [2, 2]
    assert caplog.text.count(f"The Dask worker {lost_address} was lost") == 1
