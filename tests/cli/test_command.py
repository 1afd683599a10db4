"""The `fairbios` command: help, settings validation, the demo and installation."""

import json
import pkgutil
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import click
import polars as pl
import pytest
from click.testing import CliRunner

import fairbios
from fairbios import errors
from fairbios.cli import commands
from fairbios.cli.main import COMMAND_MODULES, main
from fairbios.errors import FairbiosError
from fairbios.settings import Settings
from fairbios.settings.execution import StageName

REPOSITORY_ROOT = Path(__file__).parents[2]
FAIRBIOS = Path(sys.executable).with_name("fairbios")


def run_command(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result


def list_loaded_modules(*arguments):
    script = (
        "import sys, fairbios.cli.main as cli\n"
        "cli.main(sys.argv[1:], standalone_mode=False)\n"
        "print(*sys.modules)"
    )
    return set(
        run_command(sys.executable, "-c", script, *arguments).stdout.splitlines()[-1].split()
    )


def read_help(*arguments):
    # Click wraps help at 78 columns in a terminal of 80 or more.
    return CliRunner().invoke(main, [*arguments, "--help"], terminal_width=78).stdout


def read_command_summaries():
    lines = read_help().partition("Commands:\n")[2].splitlines()
    return dict(line.split(maxsplit=1) for line in lines)


def test_help_imports_no_heavy_library():
    assert not list_loaded_modules("--help") & {"prefect", "torch", "polars", "pydantic", "numpy"}


def test_help_shows_the_full_summary_of_every_command():
    assert read_command_summaries() == {
        name: command.help.partition("\n")[0] for name, command in main.commands.items()
    }


def test_help_says_where_to_start_and_lists_commands_in_workflow_order():
    introduction = " ".join(read_help().partition("Options:")[0].split())
    assert re.search("Start with `fairbios demo`.*`import`.* or `build`.*`study`", introduction)
    assert list(read_command_summaries())[:5] == ["demo", "import", "build", "study", "run"]


def test_every_command_module_is_registered():
    module_names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    assert sorted(COMMAND_MODULES) == sorted(module_names)


def test_the_help_of_force_lists_every_stage():
    assert f": {', '.join(get_args(StageName))}." in " ".join(read_help("build").split())


def test_every_public_name_is_importable():
    assert all(callable(getattr(fairbios, name)) for name in fairbios.__all__)


def test_flags_override_the_config_file(tmp_path):
    config = tmp_path / "fairbios.toml"
    config.write_text('\ufeffout = "a"\r\nmax_files = 5\r\nallow_partial = true\r\n')
    settings = Settings.load(config, max_files=7, allow_partial=None, sources=())
    assert (settings.out, settings.max_files, settings.allow_partial) == ("a", 7, True)


@pytest.mark.parametrize(
    ("config", "flags", "message"),
    [
        ("max_file = 1", [], "Unknown setting 'max_file'. Did you mean 'max_files'?"),
        ("max_files = ", [], "Cannot read the config file"),
        ('models = "bow"', [], "models: Input should be a list"),
        ("", ["--max-files=0"], "max_files: Input should be greater than 0"),
        ("", ["--force=scna"], "force: Input should be 'scan', "),
        ("", ["--mitigation=scrb"], "Did you mean 'scrub'?"),
        ("", ["--base-url=http://me:hunter2@127.0.0.1:1/"], "base_url contains a password"),
        ("", ["http://127.0.0.1:1/a?X-Amz-Signature=hunter2"], "sources contains a password"),
        ("", ["http://hunter2@127.0.0.1:1/a"], "sources contains a password"),
        ("", ["absent.warc.gz"], "absent.warc.gz does not exist"),
        ("", ["--out="], "out: String should have at least 1 character"),
        ("", [], "Name at least one source"),
    ],
)
def test_invalid_settings_are_rejected_before_any_job_runs(tmp_path, config, flags, message):
    (tmp_path / "config").write_text(config)
    arguments = ["run", "--config", f"{tmp_path}/config", "--out", f"{tmp_path}/out", *flags]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 1
    assert message in result.stderr
    assert "hunter2" not in result.output
    assert not (tmp_path / "out").exists()


def test_a_missing_extra_error_has_the_install_command(monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda module: None)
    with pytest.raises(FairbiosError, match=r'pip install "\.\[s3\]"'):
        fairbios.load_dataset("s3://bucket/bios")


@pytest.mark.parametrize("name", ["build", "run", "study", "import"])
def test_every_flag_is_a_setting(name):
    non_settings = {"config", "dry_run", "yes", "as_json", "conditions"}
    flags = {parameter.name for parameter in main.get_command(click.Context(main), name).params}
    assert flags - non_settings <= Settings.model_fields.keys()


@pytest.mark.slow
def test_the_demo_measures_its_synthetic_gap_and_a_rerun_loads_no_model_library(tmp_path):
    run_command(FAIRBIOS, "demo", "--out", tmp_path)
    assert "fictional" in (tmp_path / "report.html").read_text()
    gaps = fairbios.load_results(tmp_path).filter(pl.col("subset").is_null(), metric="gap_rms")
    gaps = dict(gaps.select("mitigation", "value").rows())
    assert gaps["none"] > 0.2 > gaps["scrub"]
    for arguments in (("demo", "--out", tmp_path), ("status", tmp_path)):
        assert not list_loaded_modules(*arguments) & {"torch", "spacy"}
    assert "Last study: up to date" in run_command(FAIRBIOS, "status", tmp_path).stdout
    run_command(FAIRBIOS, "export", tmp_path, cwd=tmp_path)
    assert pl.read_parquet(tmp_path / "bias_in_bios/**/*.parquet").height == 4000


@pytest.mark.slow
def test_warc_and_wet_yield_the_same_rows_and_results(real_data, tmp_path):
    outputs = []
    for suffix in ("warc.gz", "warc.wet.gz"):
        source, out = real_data / f"crawl/biographies/*.{suffix}", tmp_path / suffix
        results = json.loads(run_command(FAIRBIOS, "run", source, "--out", out, "--json").stdout)
        outputs.append((fairbios.load_dataset(out).drop("file", "record"), results))
    (warc, warc_results), (wet, wet_results) = outputs
    assert warc.height > 3000
    assert warc.equals(wet)
    assert len(warc_results) > 100
    assert warc_results == wet_results


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_an_install_outside_the_checkout(tmp_path, source):
    if source == "wheel":
        run_command(sys.executable, "-m", "build", "--outdir", tmp_path, REPOSITORY_ROOT)
    package = (
        next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{REPOSITORY_ROOT.as_uri()}"
    )
    run_command(sys.executable, "-m", "venv", tmp_path / "venv")
    run_command(
        tmp_path / "venv/bin/pip",
        "install",
        "--constraint",
        REPOSITORY_ROOT / "constraints.txt",
        package,
    )
    run_command(tmp_path / "venv/bin/fairbios", "demo", "--out", "demo", cwd=tmp_path)
    assert "fictional" in (tmp_path / "demo/report.html").read_text()
