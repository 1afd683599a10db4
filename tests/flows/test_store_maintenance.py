"""`remove`, `prune` and `--add` lose no row, also in combination and in a corrupt store."""

import shlex
from pathlib import Path

import polars as pl
import pytest
from click.testing import CliRunner

import fairbios
from fairbios.cli.main import main
from tests.support.contexts import run_commands_inline
from tests.support.store_search import find_files_containing
from tests.support.warc_files import gzip_records, make_conversion_record, make_wet_file

BIOGRAPHIES = [
    "Marisol Tevenant is a nurse. She keeps alpacas and works nights on the renal ward.",
    "Hob Quarrel is a surgeon. He trained with Marisol Tevenant, who calls him Quarrel.",
    "Ione Brask is a dentist. She will soon retire to a farm with her sister.",
]
REMOVE_COMMAND = "remove --name 'Marisol Tevenant'"


@pytest.fixture(autouse=True)
def source_files(tmp_path, monkeypatch):
    """Write `BIOGRAPHIES` to a.wet.gz and to a.csv, which has no name column, and one other row."""
    run_commands_inline(monkeypatch)
    monkeypatch.chdir(tmp_path)
    Path("a.wet.gz").write_bytes(gzip_records(map(make_conversion_record, BIOGRAPHIES)))
    Path("b.wet.gz").write_bytes(make_wet_file(0, person_count=1))
    labels = {"occupation": ["nurse", "surgeon", "dentist"], "gender": ["F", "M", "F"]}
    pl.DataFrame({"text": BIOGRAPHIES, **labels}).write_csv("a.csv")


@pytest.fixture
def run_cli(store):
    def run_command(command_line, exit_code=0):
        command, *arguments = shlex.split(command_line)
        location = ["--out", store.url] if command in ("build", "import") else [store.url]
        result = CliRunner().invoke(main, [command, *location, *arguments], catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.output

    return run_command


def read_rows(store):
    return fairbios.load_dataset(store.url)


def corrupt_files(store, pattern):
    for path in Path(store.root).glob(pattern):
        path.write_bytes(b"corrupt")


@pytest.mark.parametrize("option", ["--id", "--name"])
def test_cut_opening_identifies_the_subject_of_a_row_without_a_name(run_cli, store, option):
    run_cli("import a.csv")
    row_id = read_rows(store).filter(occupation="nurse")["id"].item()
    output = run_cli(f"remove --id {row_id}" if option == "--id" else REMOVE_COMMAND)
    assert "1 row removed, and the name redacted in 1 more" in output
    assert find_files_containing(store, "alpacas|Tevenant") == []
    scrubbed = read_rows(store).filter(occupation="surgeon")["scrubbed"].item()
    assert "[name]" in scrubbed and "Quarrel" not in scrubbed


def test_id_of_a_text_without_words_removes_only_that_text(run_cli, store):
    pl.DataFrame({"text": ["😀", "😡", "!!!"], "label": [0, 1, 1], "g": "a"}).write_csv("texts.csv")
    run_cli("import texts.csv --group-column g")
    run_cli(f"remove --id {read_rows(store).filter(text='😀')['id'].item()}")
    assert set(read_rows(store)["text"]) == {"😡", "!!!"}


@pytest.mark.parametrize("entry", ["--name Ana", "--domain co.uk"])
def test_broad_entry_requires_confirmation(run_cli, store, entry):
    texts = [f"She taught Ana at school {index}." for index in range(11)]
    columns = {"occupation": "teacher", "gender": "F", "url": "https://school.co.uk/"}
    pl.DataFrame({"text": texts, **columns}).write_csv("teachers.csv")
    run_cli("import teachers.csv a.csv")
    files = store.fs.find(store.root, detail=True)
    assert "matches 11 rows, so nothing was removed" in run_cli(f"remove {entry}", exit_code=1)
    assert store.fs.find(store.root, detail=True) == files
    assert "11 rows removed" in run_cli(f"remove {entry} --yes")


@pytest.mark.parametrize(
    ("command", "options", "name"),
    [
        ("import a.csv", "--force import", "Marisol Tevenant"),
        ("build a.wet.gz", "--force scan --force extract", "Marisol Tevenant"),
        ("import c.csv", "--force import", "Jo Fenwick"),
    ],
)
def test_removal_is_undone_after_an_intermediate_run(run_cli, store, command, options, name):
    Path("c.csv").write_text("name,text,occupation,gender\nAl Roe,He met Jo Fenwick.,dj,M\n")
    run_cli(command)
    rows = read_rows(store)
    run_cli(f"remove --name '{name}'")
    store.remove_path("removals")
    run_cli(command)
    run_cli(f"{command} {options}")
    assert read_rows(store).equals(rows)
    version = store.get_latest("dataset")
    run_cli(f"{command} {options}")
    assert store.get_latest("dataset") == version


@pytest.mark.parametrize("filename", ["bios.parquet", "manifest.json"])
@pytest.mark.parametrize("command", ["import a.csv", "build a.wet.gz"])
def test_corrupt_rows_are_recreated_without_the_source(run_cli, store, command, filename):
    run_cli(f"{command} --scrub-level strong")
    Path(command.split()[1]).unlink()
    corrupt_files(store, f"bios/*/{filename}")
    run_cli("prune --older-than 0")
    run_cli(REMOVE_COMMAND)
    assert find_files_containing(store, "alpacas|Tevenant") == []
    corrupt_files(store, f"bios/*/{filename}")
    run_cli("build b.wet.gz --add --scrub-level strong")
    assert read_rows(store).height == 3


def test_removal_that_cannot_republish_says_so(run_cli, store):
    run_cli("import a.csv")
    corrupt_files(store, "*/*/[bp]*.parquet")
    assert "still contains the listed people" in run_cli(REMOVE_COMMAND, exit_code=1)
    assert "a.csv" in run_cli("build b.wet.gz --add", exit_code=1)
    run_cli("import a.csv")
    assert find_files_containing(store, "alpacas|Tevenant") == []


@pytest.mark.parametrize("pattern", ["dataset.json", "dataset/*/manifest.json"])
def test_prune_keeps_the_rows_of_an_untraceable_dataset(run_cli, store, pattern):
    run_cli("import a.csv")
    next(Path(store.root).glob(pattern)).unlink()
    assert "Freed 0 bytes" in run_cli("prune --older-than 0 --old-versions")
