"""`serve` and `deploy` reject invalid arguments before they start or register anything."""

import socket

import pytest
from click.testing import CliRunner

from fairbios.cli.main import main
from fairbios.flows.execution.work_pools import build_job_variables, serialize_settings
from fairbios.settings import Settings
from tests.support.mock_crawl_server import MockCrawlServer

S3_OUT_FLAG = "--out=s3://bucket/bios"


@pytest.fixture
def get_error(tmp_path, monkeypatch):
    """A function that runs a command, asserts that it fails, and returns its stderr."""
    monkeypatch.chdir(tmp_path)
    # `serve` must not install its signal handlers in the test process.
    monkeypatch.setattr("signal.signal", lambda *_: None)
    variables = {"XDG_STATE_HOME": str(tmp_path / "state")}
    with MockCrawlServer() as mirror, socket.create_server(("127.0.0.1", 0)) as listener:

        def invoke_command(command, *arguments, limit=("--max-files=1",)):
            port_flags = [f"--port={listener.getsockname()[1]}"] if command == "serve" else []
            common_arguments = [command, "--out=store", "--base-url", mirror.url, *port_flags]
            result = CliRunner().invoke(
                main, [*common_arguments, *limit, *arguments], env=variables
            )
            assert isinstance(result.exception, SystemExit), result.exception
            return result.stderr

        yield invoke_command


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["serve"], "is already in use. Pass a different --port"),
        (["serve", "--cron=daily"], "'daily' is not a valid cron expression"),
        (
            ["serve", "--force=scan"],
            "force=['scan'] would rerun those stages in every scheduled run",
        ),
        (["serve", "--mitigation=scrb"], "Did you mean 'scrub'"),
        (["serve", "--home=store/prefect"], "is inside the store"),
        (["serve", "missing.warc.gz"], "missing.warc.gz does not exist"),
        (["serve", "--occupations=missing.toml"], "missing.toml"),
        (["deploy"], "No Prefect server is configured"),
        (["deploy", "--mitigation=scrb"], "Did you mean 'scrub'"),
        (["deploy", "--type=docker"], "store is a local directory"),
        (["deploy", "--type=ecs", "--out=file:///data"], "is a local directory"),
        (
            ["deploy", "--type=kubernetes", S3_OUT_FLAG, "--removal-list=a.txt"],
            "a.txt is a relative local",
        ),
        (["deploy", "--image=mine:1"], "require --type docker"),
        (["deploy", "--gpu-pool=fairbios-cpu"], "--gpu-pool must differ from --pool"),
        (["deploy", "--pool=a/b"], "rejects the name 'a/b'"),
        (["deploy", "--name=a/b"], "rejects the name 'a/b'"),
    ],
    ids=str,
)
def test_invalid_arguments_are_rejected(get_error, arguments, message):
    assert message in get_error(*arguments)


@pytest.mark.parametrize("command", ["serve", "deploy"])
def test_a_whole_crawl_is_scheduled_only_on_request(get_error, command):
    assert "7 TiB per crawl. Pass --max-files N for a sample, or --yes" in get_error(
        command, limit=()
    )
    assert "TiB" not in get_error(command, limit=["--yes"])


def test_a_missing_extra_is_reported(get_error, monkeypatch):
    monkeypatch.setattr("fairbios.errors.find_spec", lambda name: None)
    assert "needs the 'cloud' extra" in get_error("deploy", "--type=ecs", S3_OUT_FLAG)


def test_an_unreachable_server_is_reported(get_error):
    from prefect.settings import temporary_settings

    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{bound_socket.getsockname()[1]}/api"
        with temporary_settings({"api.url": url, "client.max_retries": 0}):
            assert f"Cannot connect to Prefect at {url}" in get_error("deploy")


def test_only_relative_inputs_set_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tuned").mkdir()
    settings = Settings(out="store", sources=("latest", "CC-MAIN-2030-01"), models=("gpt2:mlp",))
    assert build_job_variables(settings, "process") == {}
    assert serialize_settings(settings)["out"] == str(tmp_path / "store")
    for relative_input in (
        {"models": ("tuned:mlp",)},
        {"sources": ("*.gz",)},
        {"name_tables": "a"},
    ):
        settings = Settings(out="store", **relative_input)
        assert build_job_variables(settings, "process") == {"working_dir": str(tmp_path)}
