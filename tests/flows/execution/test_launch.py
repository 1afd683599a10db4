"""A command runs its flow in Prefect's engine only if a server, cluster or GPU pool is set up."""

import subprocess
import sys
from contextlib import nullcontext

import pytest
from prefect.settings import temporary_settings

import fairbios
from fairbios.flows.build import run_build_stages
from fairbios.flows.execution.context import RunContext
from fairbios.flows.execution.launch import launch_flow
from fairbios.flows.import_tables import run_import_stages
from fairbios.flows.study import run_study_stages
from fairbios.settings import Settings
from tests.support.contexts import InlineContext
from tests.support.studies import make_biographies
from tests.support.warc_files import make_wet_file

COMMAND = """
import sys, fairbios.cli.main as cli
cli.main(sys.argv[1:], standalone_mode=False)
assert not {"prefect.server", "torch"} & set(sys.modules)
"""


class FakeFlow:
    def fn(self, settings):
        return "dataset/direct"

    def __call__(self, settings):
        return "dataset/engine"


@pytest.fixture
def crawl_file(tmp_path):
    path = tmp_path / "people.warc.wet.gz"
    path.write_bytes(make_wet_file(0))
    return str(path)


def test_a_build_without_a_configured_api_starts_no_server(crawl_file, tmp_path):
    direct, inline = str(tmp_path / "direct"), str(tmp_path / "inline")
    command = [sys.executable, "-c", COMMAND, "build", crawl_file, "--out", direct]
    subprocess.run(command, check=True)
    run_build_stages(InlineContext(Settings(out=inline, sources=(crawl_file,))))
    assert fairbios.load_dataset(direct).height == 3
    assert fairbios.load_dataset(direct).equals(fairbios.load_dataset(inline))


@pytest.mark.slow
def test_one_worker_runs_an_import_and_then_a_study(tmp_path):
    make_biographies(90).write_csv(table := tmp_path / "bios.csv")
    settings = Settings(out=str(tmp_path / "out"), sources=(str(table),), mitigations=("scrub",))
    with RunContext(settings) as context:
        run_study_stages(context, run_import_stages(context))
    assert fairbios.load_results(tmp_path / "out").filter(metric="accuracy").height == 2


@pytest.mark.parametrize(
    ("settings", "api_url", "use_engine", "expected"),
    [
        ({}, None, False, "direct"),
        ({"force": ["scan"]}, None, False, "direct"),
        ({}, None, True, "engine"),
        ({}, "http://127.0.0.1:1/api", False, "engine"),
        ({"dask_address": "tcp://127.0.0.1:1"}, None, False, "engine"),
        ({"gpu_deployment": "fairbios-train/default"}, None, False, "engine"),
    ],
)
def test_the_execution_mode(monkeypatch, settings, api_url, use_engine, expected):
    monkeypatch.setattr("fairbios.flows.execution.launch.prefect_server", nullcontext)
    with temporary_settings({"api.url": api_url}):
        output = launch_flow(FakeFlow(), Settings(out="store", **settings), use_engine=use_engine)
    assert output.fingerprint == expected
