"""Tests the extract and assemble stages, and the dataset versions that they publish."""

import pickle
import subprocess
import sys
from pathlib import Path

import duckdb
import polars as pl
import pytest

from fairbios.bios.dataset import load_dataset, read_output_table
from fairbios.bios.schema import BIOS_FILE, DATASET_SCHEMA, LABELLED_TEXT_SCHEMA, SET_APART_FILE
from fairbios.crawl.schema import FICTIONAL_CRAWL_ID
from fairbios.errors import FairbiosError
from fairbios.flows.build import run_assemble_stage
from fairbios.jobs.assemble import AssembleJob
from fairbios.jobs.dataset_versions import find_current_dataset
from fairbios.jobs.extract import ExtractionConfig, ExtractJob, check_dataset_settings
from fairbios.settings import Settings
from fairbios.store.manifest import Output
from fairbios.store.store import Store
from tests.support.contexts import InlineContext, PendingJobsError, UpToDateContext
from tests.support.dataset_builders import (
    WARD_NURSE_TEXT,
    assemble_imported_rows,
    build_and_load_dataset,
    build_dataset,
    make_candidate_row,
    make_nurse_bio,
    make_templated_candidates,
    publish_output,
)

THEY_THEM_CANDIDATE = make_candidate_row(
    "Robin Achterberg is a painter in Ostrey. They studied by the sea, and their work hangs in "
    "the town hall. They teach on Fridays."
)


def test_golden_extract(store):
    text = (
        "Odile Varga is a nurse at Larkfield Hospital. She leads her ward. Write to her at "
        "odile@larkfield.example or call (555) 010-0199."
    )
    row = (
        build_and_load_dataset(store, [make_candidate_row(text)])
        .drop("id", "split", "record")
        .row(0, named=True)
    )
    contacts = "at [email] or call [phone]."
    assert (ExtractJob.version, row) == (
        4,
        {
            "name": "Odile Varga",
            "occupation": "nurse",
            "gender": "F",
            "title": "nurse",
            "name_form": "plain",
            "raw": "Odile Varga is a nurse at Larkfield Hospital. She leads her ward. "
            f"Write to her {contacts}",
            "text": f"She leads her ward. Write to her {contacts}",
            "scrubbed": f"_ leads _ ward. Write to _ {contacts}",
            "swapped": f"He leads his ward. Write to him {contacts}",
            "url": "https://staff.example/team",
            "crawl": "CC-MAIN-2024-10",
            "file": "2024.warc.wet.gz",
            "date": "2024-03-01T00:00:00Z",
        },
    )


def test_golden_assemble(store):
    table = build_and_load_dataset(
        store,
        make_templated_candidates(4),
        [
            make_candidate_row(make_nurse_bio()),
            make_candidate_row(make_nurse_bio(body=f"{WARD_NURSE_TEXT} She sails."), year=2025),
        ],
    )
    assert table.schema == DATASET_SCHEMA
    assert (AssembleJob.version, table.select("id", "split", "name").rows()) == (
        2,
        [
            ("16133d29e715db34", "train", "Odile Babababa"),
            ("818ab86c34d5ca04", "train", "Odile Bababade"),
            ("839c9073bc193af7", "train", "Odile Bababaki"),
            ("6498bf14d7d19065", "dev", "Odile Varga"),
            ("18714bf945794fe5", "test", "Odile Bababalo"),
        ],
    )


def test_contacts_are_masked_in_every_text_unless_kept(store):
    pages = [
        make_candidate_row(
            make_nurse_bio(
                employer="Larkfield (odile@larkfield.example)",
                body=f"{WARD_NURSE_TEXT} Tel. 555-010-0199.",
            )
        )
    ]
    masked = str(build_and_load_dataset(store, pages).row(0))
    assert "@" not in masked and "0199" not in masked
    assert (
        "odile@larkfield.example"
        in build_and_load_dataset(store, pages, keep_contacts=True)["raw"][0]
    )
    assemble_imported_rows(
        store,
        [{"text": WARD_NURSE_TEXT, "occupation": "nurse", "gender": "F", "note": "a@b.example"}],
    )
    assert load_dataset(store.url)["note"].to_list() == ["[email]"]


@pytest.mark.parametrize("row_count", [1, 60])
def test_other_libraries_read_a_version_without_the_set_apart_rows(store, tmp_path, row_count):
    import datasets

    version = build_dataset(store, [*make_templated_candidates(row_count), THEY_THEM_CANDIDATE])
    directory, table = store.get_path(version.output), load_dataset(store.url)
    assert read_output_table(store, version, SET_APART_FILE).select(
        "name", "gender", "set_apart"
    ).rows() == [("Robin Achterberg", None, "they_them")]
    assert table.height == row_count
    assert pl.read_parquet(f"{directory}/*.parquet").sort("id").equals(table.sort("id"))
    ids = duckdb.execute("select id from read_parquet(?)", [f"{directory}/*.parquet"]).fetchall()
    assert sorted(ids) == sorted(table.select("id").rows())
    loaded = datasets.load_dataset(directory, cache_dir=str(tmp_path / "cache"))
    assert {split: part.to_list() for split, part in loaded.items()} == {
        split: part.to_dicts() for (split,), part in table.group_by("split")
    }


@pytest.mark.parametrize(
    "files", [[], [[]], [[make_candidate_row("The weather is a disgrace."), THEY_THEM_CANDIDATE]]]
)
def test_empty_dataset_is_published_but_rejected_downstream(store, files):
    table = build_and_load_dataset(store, *files)
    assert (table.height, table.schema) == (0, DATASET_SCHEMA)
    with pytest.raises(FairbiosError, match=r"is empty.*README\.md"):
        find_current_dataset(store)


def test_versions_are_retained_and_loadable_by_fingerprint(store, tmp_path):
    first = build_dataset(store, make_templated_candidates(2))
    second = build_dataset(store, make_templated_candidates(2), make_templated_candidates(5))
    assert store.read_manifest(first.output) == first
    assert second.details["previous"] == str(first.output)
    assert load_dataset(store.url).height == 5
    assert load_dataset(store.url, first.output.fingerprint).height == 2
    assert load_dataset(Path(store.get_path(first.output)).rename(tmp_path / "shared")).height == 2
    with pytest.raises(FairbiosError, match="Unknown dataset version"):
        load_dataset(store.url, "v1")
    with pytest.raises(FairbiosError, match="no dataset"):
        load_dataset(tmp_path)


def assemble_labelled_part(store, label_column, group_column):
    """Assemble one `bios/` part of labelled texts, stored under these column names."""
    rows = pl.DataFrame(
        {
            "text": ["Zorbs are vile.", "Zorbs are vile.", "Zorbs are vile.", "It rains."],
            label_column: ["1", "1", "0", "0"],
            group_column: ["people: zorb"] * 3 + [None],
            "forum": "news",
        }
    ).with_columns(name=pl.lit(None, pl.String))

    def write_part(staged):
        rows.write_parquet(staged.directory / BIOS_FILE)
        staged.counts.update(imported=rows.height, bios=rows.height)

    settings = {"terms": [["zorbs", "people: zorb"]]}
    part = publish_output(store, Output("bios", "0" * 20), write_part, settings=settings)
    return store.read_manifest(run_assemble_stage(InlineContext(Settings(out=store.url)), [part]))


def test_labelled_part_with_release_0_1_0_column_names_is_assembled(store, tmp_path):
    version = assemble_labelled_part(store, "occupation", "gender")
    table = load_dataset(store.url)
    assert table.columns == [*LABELLED_TEXT_SCHEMA.published_columns, "forum"]
    assert sorted(table.select("text", "label", "groups").rows()) == [
        ("It rains.", "0", None),
        ("Zorbs are vile.", "0", "people: zorb"),
        ("Zorbs are vile.", "1", "people: zorb"),
    ]
    reference_store = Store(tmp_path / "reference")
    expected = assemble_labelled_part(reference_store, "label", "groups")
    assert table.equals(load_dataset(reference_store.url))
    assert (version.counts, version.details) == (expected.counts, expected.details)


def test_store_at_a_url():
    store = Store("memory://bios-at-a-url")
    assert (
        build_and_load_dataset(
            store, make_templated_candidates(2), make_templated_candidates(3)
        ).height
        == 3
    )
    assert (
        build_and_load_dataset(
            store,
            make_templated_candidates(2),
            make_templated_candidates(3),
            make_templated_candidates(4),
        ).height
        == 4
    )
    store.fs.rm(store.root, recursive=True)


def test_rerun_runs_no_job_and_imports_no_heavy_library(store, tmp_path):
    (tmp_path / "list").write_text("Anton Reyes")
    build_dataset(store, make_templated_candidates(2))
    version = build_dataset(
        store,
        make_templated_candidates(2),
        make_templated_candidates(3),
        removal_list=str(tmp_path / "list"),
    )
    program = f"""
import sys
from types import SimpleNamespace
from fairbios.flows.build import run_assemble_stage
from fairbios.jobs.extract import plan_extract_jobs
from fairbios.settings import Settings
from fairbios.tasks.extract import extract_biographies
from tests.support.contexts import UpToDateContext
context = UpToDateContext(Settings(out={store.url!r}, removal_list={str(tmp_path / "list")!r}))
candidates = context.store.list_outputs("candidates")[::-1]
scan_jobs = [SimpleNamespace(output=output, label=str(output)) for output in candidates]
content_hashes = context.validation_cache.get_content_hashes(candidates)
jobs = plan_extract_jobs(context.settings, scan_jobs, content_hashes)
print(run_assemble_stage(context, context.run_stage(extract_biographies, jobs).outputs))
print(*{{"polars", "spacy", "numpy", "jinja2"}} & sys.modules.keys())
"""
    stdout = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert stdout.split() == [str(version.output)]


def test_settings_and_occupations_content_invalidate_outputs(store, tmp_path):
    occupations_path = tmp_path / "titles.toml"
    occupations_path.write_text('[carer]\ntitles = ["nurse"]')
    assert (
        build_and_load_dataset(
            store, make_templated_candidates(1), occupations=str(occupations_path)
        )["occupation"][0]
        == "carer"
    )
    moved_path = occupations_path.rename(tmp_path / "moved.toml")
    build_dataset(
        store,
        make_templated_candidates(1),
        occupations=str(moved_path),
        context_class=UpToDateContext,
    )
    with pytest.raises(PendingJobsError):
        build_dataset(
            store,
            make_templated_candidates(1),
            occupations=str(moved_path),
            scrub_level="strong",
            context_class=UpToDateContext,
        )
    moved_path.write_text('[medic]\ntitles = ["nurse"]')
    assert (
        build_and_load_dataset(store, make_templated_candidates(1), occupations=str(moved_path))[
            "occupation"
        ][0]
        == "medic"
    )


@pytest.mark.parametrize("setting", ["occupations", "removal_list"])
def test_missing_settings_file_is_rejected_before_any_stage(store, setting):
    with pytest.raises(FairbiosError, match="nowhere"):
        check_dataset_settings(Settings(out=store.url, **{setting: "nowhere.txt"}))


@pytest.mark.parametrize(
    "corrupt_file", ["train.parquet", "copies.pq", "manifest.json", "../../dataset.json"]
)
def test_corrupt_version_is_rebuilt_identically(store, corrupt_file):
    build_dataset(store, make_templated_candidates(2))
    version = build_dataset(store, make_templated_candidates(2), make_templated_candidates(9))
    Path(store.get_path(version.output, corrupt_file)).write_text("{")
    rebuilt = build_dataset(store, make_templated_candidates(2), make_templated_candidates(9))
    assert rebuilt.output == version.output == store.get_latest("dataset")
    assert [file.checksum for file in rebuilt.files.values()] == [
        file.checksum for file in version.files.values()
    ]


def test_version_with_a_deleted_predecessor_is_not_overwritten(store):
    first = build_dataset(store, make_templated_candidates(2))
    second = build_dataset(store, make_templated_candidates(2), make_templated_candidates(9))
    store.delete_output(first.output)
    assert (
        build_dataset(
            store,
            make_templated_candidates(2),
            make_templated_candidates(9),
            context_class=UpToDateContext,
        )
        == second
    )
    third = build_dataset(
        store, make_templated_candidates(2), make_templated_candidates(9), force=("assemble",)
    )
    assert third.details["previous"] == str(second.output)
    assert third.files["train.parquet"].checksum == second.files["train.parquet"].checksum


def test_manifest_records_fictional_and_partial_flags(store):
    default_details = build_dataset(store, make_templated_candidates(1)).details
    flagged_details = build_dataset(
        store, [make_candidate_row(make_nurse_bio(), crawl=FICTIONAL_CRAWL_ID)], missing=["a.gz"]
    ).details
    assert (default_details["fictional"], default_details["partial"]) == (False, False)
    assert (flagged_details["fictional"], flagged_details["partial"]) == (True, True)


def test_pickled_extract_job_is_small(store):
    job = ExtractJob(
        "2024.warc.wet.gz",
        Output("candidates", "0" * 20),
        "0" * 20,
        ExtractionConfig.from_settings(Settings(out=store.url)),
    )
    assert len(pickle.dumps(job)) < 600


def test_file_without_candidates_does_not_import_spacy(store, monkeypatch):
    monkeypatch.setitem(sys.modules, "fairbios.bios.extract", None)
    assert build_dataset(store, []).counts["rows"] == 0
