"""However `fairbios serve` exits, it leaves no process running, and the next start resumes."""

import signal
import sys

import pytest

from fairbios.crawl.sample import generate_sample_crawl
from tests.support.mock_crawl_server import Fault, MockCrawlServer
from tests.support.services import (
    MINIMAL_STUDY_TOML,
    Service,
    filter_running_processes,
    run_program,
    start_server,
    wait_until,
)

YEARLY_CRON_FLAG = "--cron=0 3 1 1 *"
PARENT_PROGRAM = """
import os, pathlib, time
from fairbios.flows.deployment.process_group import start_supervised_process
command = ["sh", "-c", "(trap '' TERM; sleep 600) & sleep 600"]
with start_supervised_process(command, os.environ, pathlib.Path()):
    time.sleep(600)
"""


def test_supervised_processes_exit_when_their_parent_is_killed(tmp_path):
    with Service([sys.executable, "-c", PARENT_PROGRAM], tmp_path / "log") as parent:

        def list_process_names():
            processes = filter_running_processes(parent.list_process_tree())
            return [process.name() for process in processes]

        wait_until(lambda: list_process_names().count("sleep") == 2, parent)
        parent.process.kill()
        wait_until(lambda: not filter_running_processes(parent.list_process_tree()))


@pytest.fixture
def mirror(tmp_path):
    (tmp_path / "settings.toml").write_text(MINIMAL_STUDY_TOML)
    with MockCrawlServer() as mirror:
        (file,) = mirror.add_crawl(
            "CC-MAIN-2030-01", generate_sample_crawl(1, 300).values(), crawl_format="warc"
        )
        mirror.faults[file].append(Fault(truncate_after_bytes=100, connection_action="stall"))
        yield mirror


def find_descendant(service, argument):
    """Return the last descendant with `argument`. An earlier match is the command's supervisor."""
    descendants = service.process.children(recursive=True)
    return [process for process in descendants if argument in process.cmdline()][-1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "signal_number", "expected_status", "message"),
    [
        (None, signal.SIGINT, 0, "Stopped."),
        (None, signal.SIGTERM, 0, "Stopped."),
        ("worker", signal.SIGKILL, 1, "The Prefect worker exited"),
    ],
)
def test_a_signal_during_a_run_terminates_every_process(
    tmp_path, mirror, target, signal_number, expected_status, message
):
    with start_server(tmp_path, mirror, "--config=settings.toml", YEARLY_CRON_FLAG, "--now") as (
        service,
        _,
    ):
        wait_until(mirror.get_fetched_paths, service)
        assert len(service.list_process_tree()) >= 7
        (find_descendant(service, target) if target else service.process).send_signal(signal_number)
        assert service.process.wait(120) == expected_status
        assert message in service.read_output()
        wait_until(lambda: not filter_running_processes(service.list_process_tree()))


@pytest.mark.slow
def test_a_restart_after_sigkill_keeps_the_history_and_runs_again(tmp_path, mirror):
    arguments = ["--config=settings.toml", YEARLY_CRON_FLAG, "--now"]
    with start_server(tmp_path, mirror, *arguments) as (service, first_api):
        wait_until(mirror.get_fetched_paths, service)
        command = ["serve", "--out=store", "--port=0", "--yes", "--base-url", mirror.url]
        result = run_program(
            "fairbios", *command, cwd=tmp_path, XDG_STATE_HOME=str(tmp_path / "state")
        )
        assert "Another `fairbios serve` is using" in result.stderr
        assert len(service.list_process_tree()) >= 7
        # Kill the server first, so that it never receives the run's final state.
        find_descendant(service, "fairbios.flows.deployment.ui_server").kill()
        service.process.kill()
        wait_until(lambda: not filter_running_processes(service.list_process_tree()))

    with start_server(tmp_path, mirror, *arguments) as (service, api):
        assert api.auth_string == first_api.auth_string
        assert len(api.get_deployment("refresh", "local")["schedules"]) == 1
        (crashed_run,) = api.list_flow_runs("refresh", "local", "CRASHED")
        assert crashed_run["state"]["message"] == "`fairbios serve` was stopped."
        wait_until(
            lambda: api.list_flow_runs("refresh", "local", "COMPLETED", "FAILED", "CANCELLED"),
            service,
        )
        assert api.list_flow_runs("refresh", "local", "COMPLETED")


@pytest.mark.slow
def test_a_killed_run_releases_its_slot_with_a_custom_password(tmp_path, mirror):
    variables = {"PREFECT_SERVER_API_AUTH_STRING": "me:custom-password"}
    arguments = ["--config=settings.toml", "--cron=* * * * * */5"]
    with start_server(tmp_path, mirror, *arguments, **variables) as (service, api):
        wait_until(mirror.get_fetched_paths, service)
        find_descendant(service, "prefect.engine").kill()
        wait_until(lambda: api.list_flow_runs("refresh", "local", "COMPLETED"), service)
        assert len(api.list_flow_runs("refresh", "local", "CRASHED")) == 1
        assert "custom-password" not in service.read_output()
        assert not list(tmp_path.rglob("password"))
