"""Every person here is fictional."""

import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from click.testing import CliRunner

from fairbios.bios.dataset import load_dataset
from fairbios.cli.main import main
from fairbios.errors import FairbiosError
from fairbios.flows.import_tables import run_import_stages
from fairbios.jobs import import_tables
from fairbios.jobs.import_plan import describe_import
from fairbios.jobs.import_tables import ImportPartJob, ReadTableJob
from fairbios.settings import Settings
from fairbios.store.store import Store
from tests.support.contexts import InlineContext, UpToDateContext

TABLE_CSV = """Text;Occupation;Gender;Contact
She audits kites. Write to her at kites@example.org.;Accountant;female;zoe@example.org
He spins his own records.;dj;M;
He spins his own records.;dj;M;
They keep bees.;beekeeper;?;
"""
CORE_COLUMNS = ["text", "occupation", "gender"]


def run_import(*sources, out, context_class=InlineContext, **settings):
    """Import `sources` into the store `out`, and return the summary lines."""
    settings = Settings(sources=list(map(str, sources)), out=str(out), **settings)
    return list(describe_import(Store(out), run_import_stages(context_class(settings))))


@pytest.fixture
def table_path(tmp_path):
    (path := tmp_path / "bios.csv").write_text(TABLE_CSV)
    return path


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_golden(table_path, out):
    """When this output changes, increment the versions."""
    run_import(table_path, out=out)
    [bios_path] = out.glob("bios/*/bios.parquet")
    rows = pl.read_parquet(bios_path).select(*CORE_COLUMNS, "scrubbed", "swapped", "contact").rows()
    dj_values = ("dj", "M", "_ spins _ own records.", "She spins her own records.", None)
    assert (ReadTableJob.version, ImportPartJob.version, rows) == (
        2,
        4,
        [
            (
                "She audits kites. Write to her at [email].",
                "accountant",
                "F",
                "_ audits kites. Write to _ at [email].",
                "He audits kites. Write to him at [email].",
                "[email]",
            ),
            *[("He spins his own records.", *dj_values)] * 2,
        ],
    )


def test_summary_lists_every_change_also_on_a_rerun(table_path, out):
    summary = run_import(table_path, out=out)
    assert summary[:-1] == [
        "bios.csv: read 4 rows, kept 3.",
        "  Dropped 1: the gender is not F, M or nonbinary (row 5: '?').",
        "  Changed 1: the occupation is now in lower case, with underscores (row 2: 'Accountant').",
        "  Changed 1: the gender is now F, M or nonbinary (row 2: 'female').",
        "  Further columns are kept: contact.",
        "Changed 1: e-mail addresses and phone numbers are masked.",
        "Dropped 1: duplicates of another row.",
    ]
    assert summary[-1].startswith("The dataset has 2 rows")
    assert run_import(table_path, table_path, out=out, context_class=UpToDateContext) == summary


@pytest.mark.parametrize("keep_contacts", [False, True])
def test_contacts_are_stored_only_on_request(table_path, out, keep_contacts):
    run_import(table_path, out=out, keep_contacts=keep_contacts)
    stored_text = "".join(pl.read_parquet(path).write_csv() for path in out.rglob("*.parquet"))
    assert ("@example.org" in stored_text) == keep_contacts


def test_modified_file_is_imported_again(table_path, out):
    run_import(table_path, out=out)
    table_path.write_text(TABLE_CSV.replace(";?;", ";F;"))
    run_import(table_path, out=out)
    assert "beekeeper" in load_dataset(out)["occupation"]


def test_store_may_be_inside_the_imported_directory(table_path, out):
    assert run_import(table_path.parent, out=out) == run_import(
        table_path.parent, out=out, context_class=UpToDateContext
    )


def test_part_size_does_not_affect_the_dataset(table_path, out, tmp_path, monkeypatch):
    summary = run_import(table_path, out=out)
    monkeypatch.setattr(import_tables, "ROWS_PER_PART", 1)
    assert run_import(table_path, out=tmp_path / "single-row-parts") == summary
    assert len(Store(tmp_path / "single-row-parts").list_outputs("bios")) == 3
    assert load_dataset(tmp_path / "single-row-parts").equals(load_dataset(out))


def test_published_splits_and_counts_are_preserved(tmp_path, out):
    (data_directory := tmp_path / "hub" / "data").mkdir(parents=True)
    texts = {"train": ["He paints.", "He paints.", "He draws."], "dev": ["He draws."], "test": []}
    for split, rows in texts.items():
        pl.DataFrame({"hard_text": rows}, schema={"hard_text": pl.String}).with_columns(
            profession=14, gender=0
        ).write_parquet(data_directory / f"{split}-00000-of-00001-0ab6.parquet")
    assert (
        run_import(data_directory.parent, out=out)[-1]
        == "The dataset has 4 rows: 3 train, 1 dev, 0 test."
    )
    assert load_dataset(out).select("occupation", "gender").unique().rows() == [("painter", "M")]


def test_invalid_file_leaves_the_dataset_unchanged(table_path, out, tmp_path):
    run_import(table_path, out=out)
    (invalid_path := tmp_path / "invalid.csv").write_text("text,occupation,gender\na,dj,unknown\n")
    with pytest.raises(FairbiosError, match=r"(?s)no row to import.*row 2: 'unknown'"):
        run_import(invalid_path, out=out, replace=True)
    assert load_dataset(out).height == 2


@pytest.mark.parametrize(
    ("layout", "filename"), [("huggingface", "hub"), ("pickle", "BIOS.pkl"), ("table", "all.csv")]
)
def test_export_then_import_round_trips(table_path, out, tmp_path, layout, filename):
    run_import(table_path, out=out)
    arguments = ["export", str(out), "--format", layout, "--out", str(tmp_path / filename)]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 0, result.output
    run_import(tmp_path / filename, out=tmp_path / "again")
    columns = [*CORE_COLUMNS, "split", "scrubbed", "swapped"]
    before, after = (
        load_dataset(path).select(columns).sort(columns) for path in (out, tmp_path / "again")
    )
    assert after.equals(before)


@pytest.mark.slow
def test_command_imports_real_rows(real_data, out):
    source = real_data / "bios" / "all-occupations.parquet"
    command = [Path(sys.executable).with_name("fairbios"), "import", source, "--out", out]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "read 7,962 rows, kept 7,962" in result.stderr
    assert load_dataset(out)["occupation"].n_unique() == 28


def test_messages_common_to_all_files_are_listed_once(tmp_path, out):
    (tmp_path / "a.csv").write_text("bio,occupation,gender\nShe audits kites.,accountant,F\n")
    (tmp_path / "b.csv").write_text("bio,job,gender\nHe spins his own records.,dj,M\n")
    assert run_import(tmp_path / "*.csv", out=out)[:-1] == [
        "a.csv: read 1 rows, kept 1.",
        "b.csv: read 1 rows, kept 1.",
        "  Column 'job' is read as 'occupation'.",
        "In each file:",
        "  Column 'bio' is read as 'text'.",
    ]
