"""Deployed runs survive a restart of the Prefect server."""

import socket
import time
from contextlib import nullcontext, suppress
from types import SimpleNamespace
from unittest.mock import Mock
from uuid import uuid4

import httpx
import pytest
from prefect.states import Completed, Running

from fairbios.crawl.sample import generate_sample_crawl
from fairbios.flows.execution import gpu, lease
from tests.support.mock_crawl_server import Fault, MockCrawlServer
from tests.support.services import (
    BIN_DIRECTORY,
    MINIMAL_STUDY_TOML,
    PrefectApiClient,
    Service,
    run_program,
    start_worker,
    wait_until,
)

OUTAGE = httpx.ConnectError("connection refused")


def make_status_error(status):
    return httpx.HTTPStatusError("error", request=None, response=httpx.Response(status))


def make_deployment(active_slots):
    limit = SimpleNamespace(name="limit", active=True, active_slots=active_slots)
    return SimpleNamespace(global_concurrency_limit=limit)


@pytest.mark.parametrize("is_slot_free", [False, True])
def test_renewal_continues_after_an_outage_and_retakes_a_free_slot(monkeypatch, is_slot_free):
    client, first_id, second_id = Mock(), uuid4(), uuid4()
    errors = [OUTAGE, make_status_error(410)]

    def renew_lease(*_):
        if errors:
            raise errors.pop(0)

    client.renew_concurrency_lease.side_effect = renew_lease
    client.read_deployment.return_value = make_deployment(int(not is_slot_free))
    response = httpx.Response(200, json={"lease_id": str(second_id)})
    client.increment_concurrency_slots_with_lease.return_value = response
    monkeypatch.setattr(lease, "get_client", lambda **_: nullcontext(client))
    monkeypatch.setattr(lease, "RENEWAL_INTERVAL_SECONDS", 0.001)
    with lease.maintain_lease(first_id, 300, uuid4()):
        wait_until(lambda: client.renew_concurrency_lease.call_count > 2, poll_seconds=0.01)
    client.renew_concurrency_lease.assert_called_with(second_id if is_slot_free else first_id, 300)
    assert client.release_concurrency_slots_with_lease.call_count == is_slot_free


def test_a_parent_waits_through_an_outage_and_a_briefly_free_slot(monkeypatch):
    monkeypatch.setattr(gpu.time, "sleep", lambda _: None)
    client, running = Mock(), SimpleNamespace(state=Running())
    responses = [OUTAGE, make_status_error(502), *[running] * 5, SimpleNamespace(state=Completed())]
    client.read_flow_run.side_effect = responses
    client.read_deployment.return_value = make_deployment(0)
    assert gpu._wait_for_final_state(client, uuid4(), uuid4()).is_completed()
    client.set_flow_run_state.assert_not_called()


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_run_completes_after_a_server_restart_loses_its_lease(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    api = PrefectApiClient(f"http://127.0.0.1:{port}", "user:fictional")

    def start_prefect():
        command = [BIN_DIRECTORY / "prefect", "server", "start", "--no-ui", "--analytics-off"]
        return Service(
            [*command, "--port", port],
            tmp_path / "server.log",
            PREFECT_HOME=str(tmp_path / "home"),
            PREFECT_SERVER_API_AUTH_STRING=api.auth_string,
        )

    def is_healthy():
        with suppress(httpx.TransportError):
            return api("GET", "/health")

    (tmp_path / "settings.toml").write_text(MINIMAL_STUDY_TOML)
    with MockCrawlServer() as mirror, start_prefect() as first_server:
        (path,) = mirror.add_crawl(
            "CC-MAIN-2030-01", generate_sample_crawl(1, 300).values(), crawl_format="warc"
        )
        mirror.faults[path].extend([Fault(status=503)] * 1000)
        wait_until(is_healthy, first_server)
        arguments = ["--out=store", "--config=settings.toml", "--cron=never", "--now", "--yes"]
        result = run_program(
            "fairbios",
            "deploy",
            "--base-url",
            mirror.url,
            *arguments,
            cwd=tmp_path,
            **api.variables,
        )
        assert result.returncode == 0, result.stderr
        with start_worker(api, "fairbios-cpu", tmp_path) as worker:
            (run,) = wait_until(lambda: api.list_flow_runs("refresh", "default", "RUNNING"), worker)
            # Prefect itself would renew the lease, and crash the run, after 225 seconds.
            renewal_deadline = time.monotonic() + 250
            wait_until(lambda: api.list_run_resources("task_runs", run), worker)
            first_server.process.terminate()
            first_server.process.wait()
            with start_prefect() as second_server:
                wait_until(is_healthy, second_server)
                time.sleep(max(0, renewal_deadline - time.monotonic()))
                mirror.faults[path].clear()
                run = wait_until(lambda: api.get_finished_run(run), worker)
                assert run["state_type"] == "COMPLETED", worker.read_output()
                limit = api.get_deployment("refresh", "default")["global_concurrency_limit"]
                assert limit["active_slots"] == 0
