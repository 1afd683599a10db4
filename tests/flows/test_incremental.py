"""A rerun does only what changed, and `status` reports what that will be."""

import shutil
from collections import Counter
from pathlib import Path

import pytest
from click.testing import CliRunner

import fairbios
from fairbios.cli.main import main
from fairbios.errors import FairbiosError
from fairbios.flows.build import run_build_stages
from fairbios.jobs.scan import ScanJob
from fairbios.settings import Settings
from fairbios.store.fingerprint import compute_fingerprint
from tests.support.contexts import InlineContext
from tests.support.warc_files import make_wet_file

CRAWL_ID, NEXT_CRAWL_ID = "CC-MAIN-2025-13", "CC-MAIN-2025-18"


class CountingContext(InlineContext):
    """Counts the jobs that it runs, by stage."""

    def __init__(self, settings):
        super().__init__(settings)
        self.job_counts = Counter()

    def execute_jobs(self, task, jobs, max_concurrency, after):
        self.job_counts[task.name] += len(jobs)
        return super().execute_jobs(task, jobs, max_concurrency, after)


@pytest.fixture
def run_build(store, mirror):
    """Return a function that builds from its sources, and returns each stage's job count."""

    def build_and_count_jobs(*sources, **settings):
        sources = tuple(map(str, sources))
        context = CountingContext(
            Settings(out=store.url, sources=sources, base_url=mirror.url, **settings)
        )
        run_build_stages(context)
        return context.job_counts

    return build_and_count_jobs


@pytest.fixture
def crawl_directory(tmp_path):
    directory = tmp_path / "crawl"
    directory.mkdir()
    for index in range(3):
        (directory / f"{index}.wet.gz").write_bytes(make_wet_file(index))
    return directory


def run_cli(*arguments, exit_code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def read_card(store):
    return Path(store.get_path(store.get_latest("dataset"), "README.md")).read_text()


def test_growing_a_sample_or_adding_a_crawl_downloads_no_file_twice(run_build, mirror, store):
    paths = mirror.add_crawl(CRAWL_ID, map(make_wet_file, range(5)))
    assert run_build(CRAWL_ID, max_files=2) == {"scan": 2, "extract": 2, "assemble": 1}
    assert "sample" in read_card(store)
    assert "leaves out 3" in run_cli("status", store.url)
    assert run_build(CRAWL_ID) == {"scan": 3, "extract": 3, "assemble": 1}
    first_version, first_rows = store.get_latest("dataset"), fairbios.load_dataset(store.url)
    paths += mirror.add_crawl(NEXT_CRAWL_ID, [make_wet_file(5)])
    assert run_build(CRAWL_ID, "latest") == {"scan": 1, "extract": 1, "assemble": 1}
    assert run_build(NEXT_CRAWL_ID, CRAWL_ID) == {}
    assert sorted(mirror.get_fetched_paths()) == paths
    assert fairbios.load_dataset(store.url, first_version.fingerprint).equals(first_rows)
    assert fairbios.load_dataset(store.url).height == 18


def test_changed_rules_download_nothing(run_build, mirror, store, tmp_path):
    mirror.add_crawl(CRAWL_ID, map(make_wet_file, range(2)))
    run_build(CRAWL_ID)
    assert run_build(CRAWL_ID, scrub_level="strong") == {"extract": 2, "assemble": 1}
    titles_path = tmp_path / "titles.toml"
    titles_path.write_text("[nurse]\n")
    assert run_build(CRAWL_ID, occupations=str(titles_path)) == {"extract": 2, "assemble": 1}
    assert set(fairbios.load_dataset(store.url)["occupation"]) == {"nurse"}
    titles_path.write_text("[dentist]\n")
    assert "stale: changed: occupations" in run_cli("status", store.url)
    assert len(mirror.get_fetched_paths()) == 2


def test_modified_file_is_scanned_again(run_build, crawl_directory, store):
    run_build(crawl_directory)
    assert "Last build: up to date\n  scan      3 done\n" in run_cli("status", store.url)
    (crawl_directory / "1.wet.gz").write_bytes(make_wet_file(7, person_count=5))
    assert f"stale: the file has changed\n      {crawl_directory}/1.wet.gz" in run_cli(
        "status", store.url
    )
    assert run_build(crawl_directory) == {"scan": 1, "extract": 1, "assemble": 1}
    assert fairbios.load_dataset(store.url).height == 11


@pytest.mark.parametrize(
    ("directory", "stage"), [("candidates", "scan"), ("bios", "extract"), ("dataset", "assemble")]
)
def test_only_a_corrupt_missing_or_forced_output_is_rebuilt(
    run_build, crawl_directory, store, directory, stage
):
    initial_counts = run_build(crawl_directory)
    rows = fairbios.load_dataset(store.url)
    output = Path(store.get_path(store.list_outputs(directory)[0]))
    next(output.glob("*.parquet")).write_bytes(b"corrupt")
    assert "stale: its stored output is corrupt" in run_cli("status", store.url)
    assert run_build(crawl_directory) == {stage: 1}
    shutil.rmtree(output)
    assert run_build(crawl_directory) == {stage: 1}
    assert run_build(crawl_directory, force=(stage,)) == {stage: initial_counts[stage]}
    assert fairbios.load_dataset(store.url).equals(rows)


def test_forced_scan_with_new_candidates_updates_the_dataset(run_build, mirror, store):
    (path, _) = mirror.add_crawl(CRAWL_ID, [make_wet_file(0, person_count=1), make_wet_file(1)])
    run_build(CRAWL_ID)
    mirror.files[path] = make_wet_file(0)
    assert run_build(CRAWL_ID, force=("scan",)) == {"scan": 2, "extract": 1, "assemble": 1}
    assert fairbios.load_dataset(store.url).height == 6


def test_partial_crawl_is_published_only_on_request(run_build, crawl_directory, store):
    complete_content = (crawl_directory / "1.wet.gz").read_bytes()
    (crawl_directory / "1.wet.gz").write_bytes(complete_content[:-20])
    with pytest.raises(FairbiosError, match=r"(?s)1 of 3.*1\.wet\.gz: the file is truncated"):
        run_build(crawl_directory)
    assert store.get_latest("dataset") is None
    status = run_cli("status", store.url)
    assert "not finished" in status
    assert "2 done, 1 failed\n    failed: the file is truncated" in status
    assert run_build(crawl_directory, allow_partial=True) == {
        "scan": 1,
        "extract": 2,
        "assemble": 1,
    }
    assert "partial" in read_card(store)
    assert "partial, without 1" in run_cli("status", store.url)
    (crawl_directory / "1.wet.gz").write_bytes(complete_content)
    assert run_build(crawl_directory) == {"scan": 1, "extract": 1, "assemble": 1}
    assert "The crawl is partial" not in read_card(store)


def test_status_and_dry_run_do_not_modify_the_store(run_build, mirror, store):
    mirror.add_crawl(CRAWL_ID, [make_wet_file(0)] * 30)
    arguments = "build", CRAWL_ID, "--out", store.url, "--base-url", mirror.url, "--dry-run"
    assert "Files: 30\nAlready done: 0\nTo scan: 30, about " in run_cli(*arguments)
    assert not Path(store.root).exists()
    run_build(CRAWL_ID, max_files=4)
    files_before = store.fs.find(store.root, detail=True)
    assert "Already done: 4\nTo scan: 26" in run_cli(*arguments)
    run_cli("status", store.url)
    assert store.fs.find(store.root, detail=True) == files_before
    assert len(mirror.get_fetched_paths()) == 4


def test_large_download_requires_confirmation(mirror, store):
    mirror.add_crawl(CRAWL_ID, [bytes(60_000_000)] * 2000)
    output = run_cli("build", CRAWL_ID, "--out", store.url, "--base-url", mirror.url, exit_code=1)
    for expected_text in ("2,000 files, about 120.0 GB", "fairbios import", "--yes"):
        assert expected_text in output
    assert mirror.get_fetched_paths() == []
    # The request is not recorded either, so no scheduled run repeats it.
    assert not Path(store.root).exists()


def test_rerun_runs_no_job_after_pruning(run_build, crawl_directory, store):
    run_build(crawl_directory, scrub_level="strong")
    run_build(crawl_directory)
    assert run_cli("prune", store.url) == "Freed 0 bytes.\n"
    assert "bios         3\nWould free" in run_cli(
        "prune", store.url, "--older-than=0", "--dry-run"
    )
    run_cli("prune", store.url, "--older-than=0", "--old-versions")
    assert [len(store.list_outputs(name)) for name in ("candidates", "bios", "dataset")] == [
        3,
        3,
        1,
    ]
    assert run_build(crawl_directory) == {}


def test_scan_golden(tmp_path):
    """When the output of scan changes, increment `ScanJob.version`."""
    from fairbios.crawl.sample import generate_sample_crawl
    from tests.support.warc_files import gzip_records, make_conversion_record

    text = "Home\nWei He\nis a poet.\nHis poems rhyme.\n"
    text += "It is a day. She sings.\nSam, 6, is an ace. They"
    (data,) = generate_sample_crawl(file_count=1, people_per_file=20).values()
    (tmp_path / "golden").write_bytes(data + gzip_records([make_conversion_record(text)]))
    rows = fairbios.scan(tmp_path / "golden").drop("file").rows()
    assert (ScanJob.version, len(rows), compute_fingerprint(rows)) == (
        1,
        23,
        "df8e641cd3a4c03ec0e2",
    )
