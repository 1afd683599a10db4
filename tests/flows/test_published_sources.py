"""No command drops a published source unless `--replace` is passed, and a schedule only adds."""

import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import fairbios
from fairbios.cli.main import main
from fairbios.errors import FairbiosError
from fairbios.flows.refresh import refresh
from fairbios.jobs.assemble import AssembleJob
from fairbios.jobs.dataset_versions import promote_version
from fairbios.settings import Settings
from fairbios.store.locks import is_locked
from tests.support.contexts import run_commands_inline
from tests.support.warc_files import make_wet_file

CRAWL_ID, NEXT_CRAWL_ID = "CC-MAIN-2025-13", "CC-MAIN-2025-18"
REFUSAL = "Pass --add to keep them, or --replace"
COMMANDS = {"a": "build", "b": "build", "a.csv": "import", "b.csv": "import"}


@pytest.fixture(autouse=True)
def source_files(tmp_path, monkeypatch):
    """Create the directories a and b, and the tables a.csv and b.csv, each with 2 people."""
    run_commands_inline(monkeypatch)
    monkeypatch.chdir(tmp_path)
    for index, name in enumerate(["a/0", "a/1", "b/0", "b/1"]):
        Path(name).parent.mkdir(exist_ok=True)
        Path(f"{name}.wet.gz").write_bytes(make_wet_file(index, person_count=1))
    write_table("a.csv", "She audits kites.", "She counts bees.")
    write_table("b.csv", "She spins records.", "She paints barns.")


@pytest.fixture
def run_cli(store, mirror):
    def run_command(command_line, exit_code=0):
        arguments = [*command_line.split(), "--out", store.url]
        if arguments[0] != "import":
            arguments += ["--base-url", mirror.url]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.output

    return run_command


@pytest.fixture
def run_schedule(store, mirror, monkeypatch):
    """Return a function that runs `refresh` without its study. The latest crawl has 3 people."""
    monkeypatch.setattr("fairbios.flows.run.check_study_settings", lambda settings: None)
    monkeypatch.setattr("fairbios.flows.run.run_study_stages", lambda context, dataset: dataset)
    mirror.add_crawl(CRAWL_ID, [make_wet_file(index, person_count=1) for index in (10, 11, 12)])
    return lambda **settings: refresh.fn(Settings(out=store.url, base_url=mirror.url, **settings))


def write_table(path, *texts):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("text,occupation,gender\n" + "".join(f"{text},dj,F\n" for text in texts))


def read_texts(store):
    return set(fairbios.load_dataset(store.url)["text"])


def read_details(store):
    return store.read_manifest(store.get_latest("dataset")).details


def read_status(store):
    return CliRunner().invoke(main, ["status", store.url], catch_exceptions=False).output


@pytest.mark.parametrize("first", ["a", "a.csv"])
@pytest.mark.parametrize("second", ["b", "b.csv"])
def test_another_source_requires_add_or_replace(run_cli, store, first, second):
    run_cli(f"{COMMANDS[first]} {first}")
    first_texts, files = read_texts(store), store.fs.find(store.root, detail=True)
    command = f"{COMMANDS[second]} {second}"
    output = run_cli(command, exit_code=1)
    assert REFUSAL in output and str(Path(first).absolute()) in output
    assert store.fs.find(store.root, detail=True) == files

    shutil.rmtree("a")
    Path("a.csv").unlink()
    run_cli(f"{command} --add")
    all_texts, version = read_texts(store), store.get_latest("dataset")
    assert len(all_texts) == 4 and first_texts < all_texts
    assert "up to date" in read_status(store)
    run_cli(f"{command} --add")
    assert store.get_latest("dataset") == version
    assert REFUSAL in run_cli(command, exit_code=1)

    run_cli(f"{command} --replace")
    assert read_texts(store) == all_texts - first_texts


@pytest.mark.parametrize("command", ["run b", "build b --dry-run", "build a/0.wet.gz"])
def test_every_way_to_omit_a_file_is_refused(run_cli, command):
    run_cli("build a")
    assert REFUSAL in run_cli(command, exit_code=1)


def test_add_and_replace_are_mutually_exclusive(run_cli):
    assert "mutually exclusive" in run_cli("build a --add --replace", exit_code=1)


@pytest.mark.parametrize("source", ["a", "a/*.gz"])
def test_deleted_file_stays_published(run_cli, store, source):
    run_cli(f"build {source}")
    Path("a/0.wet.gz").unlink()
    assert "would drop 1 of" in run_cli(f"build {source}", exit_code=1)
    run_cli(f"build {source} --add --scrub-level strong")
    assert len(read_texts(store)) == 2
    assert read_details(store)["made_with"]["scrub_level"] == ["strong"]


@pytest.mark.parametrize("has_record", [True, False])
def test_smaller_sample_drops_no_file(run_cli, store, mirror, has_record):
    mirror.add_crawl(CRAWL_ID, [make_wet_file(index, person_count=1) for index in range(10, 16)])
    run_cli(f"build {CRAWL_ID} --max-files 3")
    if not has_record:
        store.remove_path("history")
    assert "would drop 1 of" in run_cli(f"build {CRAWL_ID} --max-files 2", exit_code=1)
    for arguments, expected_counts in [
        ("a", (5, 3)),
        (f"{CRAWL_ID} --max-files 2", (5, 3)),
        (f"{CRAWL_ID} --max-files 5", (7, 1)),
    ]:
        run_cli(f"build {arguments} --add")
        assert (len(read_texts(store)), read_details(store)["unsampled"]) == expected_counts
    assert len(mirror.get_fetched_paths()) == 5


def test_allow_partial_drops_no_published_file(run_cli, store):
    run_cli("build a")
    Path("a/0.wet.gz").write_bytes(b"corrupt")
    assert REFUSAL in run_cli("build a --allow-partial", exit_code=1)
    run_cli("build a --allow-partial --add", exit_code=3)
    assert len(read_texts(store)) == 2


def test_missing_file_is_listed_until_it_is_read(run_cli, store):
    Path("a/2.wet.gz").write_bytes(b"corrupt")
    run_cli("build a --allow-partial", exit_code=3)
    run_cli("build b --add", exit_code=3)
    Path("a/2.wet.gz").write_bytes(make_wet_file(9, person_count=1))
    run_cli("build a/2.wet.gz --add")
    assert (len(read_texts(store)), read_details(store)["missing"]) == (5, [])


def test_add_keeps_the_rows_of_an_overwritten_file(run_cli, store):
    run_cli("build a")
    Path("a/0.wet.gz").write_bytes(make_wet_file(9, person_count=1))
    Path("a/1.wet.gz").touch()
    run_cli("build a --add")
    counts = store.read_manifest(store.get_latest("dataset")).counts
    assert (counts["rows"], counts["pages"]) == (3, 3)
    run_cli("import a.csv --add")
    write_table("a.csv", "She sails.")
    assert "has changed since it was published" in run_cli("import a.csv --add", exit_code=1)


def test_table_is_identified_by_its_content_or_path(run_cli, store):
    run_cli("import a.csv")
    write_table("other/a.csv", "She sails.")
    assert REFUSAL in run_cli("import other/a.csv", exit_code=1)
    Path("a.csv").rename("b/a.csv")
    run_cli("import b/a.csv")
    write_table("b/a.csv", "She rows.")
    run_cli("import b/a.csv")
    assert read_texts(store) == {"She rows."}


def test_added_table_follows_the_published_filename_splits(run_cli, store):
    for split in ("train", "dev", "test"):
        write_table(
            f"{split}.csv", *(f"She has {split} {word}." for word in ("cats", "oars", "pens"))
        )
    run_cli("import train.csv dev.csv")
    run_cli("import test.csv --add")
    rows = fairbios.load_dataset(store.url)
    assert rows["split"].to_list() == ["train"] * 3 + ["dev"] * 3 + ["test"] * 3


def test_add_rejects_rows_of_another_kind_or_with_other_settings(run_cli, store):
    for name in ("x", "y"):
        Path(f"{name}.csv").write_text(f"comment,toxic,forum\nZorbs say {name}.,1,zorb\n")
    Path("terms.csv").write_text("term\nzorbs\n")
    run_cli("import x.csv --terms terms.csv")
    for command in ("build a", "import a.csv"):
        assert "contains labelled texts" in run_cli(f"{command} --add", exit_code=1)
    assert "same --terms" in run_cli("import y.csv --group-column forum --add", exit_code=1)
    run_cli("import y.csv --terms terms.csv --add")
    assert len(read_texts(store)) == 2
    run_cli("import a.csv --scrub-level strong --replace")
    assert "--scrub-level strong" in run_cli("build a --add", exit_code=1)
    assert "contains biographies" in run_cli("import x.csv --terms terms.csv --add", exit_code=1)


@pytest.mark.parametrize("pattern", ["dataset.json", "history/*", "dataset/*/manifest.json"])
def test_corrupt_record_does_not_disable_the_refusal(run_cli, store, pattern):
    run_cli("build a")
    for path in Path(store.root).glob(pattern):
        path.write_text('{"format": 1}')
    assert "--replace" in run_cli("build b", exit_code=1)
    run_cli("build a")
    assert len(read_texts(store)) == 2


def test_add_recovers_or_reports_deleted_outputs(run_cli, store):
    run_cli("build a")
    store.remove_path("candidates")
    run_cli("build b --add")
    assert len(read_texts(store)) == 4
    store.remove_path("bios")
    assert "missing or corrupt" in run_cli("build b --add", exit_code=1)
    run_cli("build a b")
    assert len(read_texts(store)) == 4


@pytest.mark.parametrize(("flag", "expected_count"), [("", 2), ("--add", 4)])
def test_concurrently_published_source_is_kept(run_cli, store, monkeypatch, flag, expected_count):
    write_output = AssembleJob.write_output

    def publish_other_source_and_write(*arguments):
        monkeypatch.setattr(AssembleJob, "write_output", write_output)
        run_cli("import a.csv")
        write_output(*arguments)

    monkeypatch.setattr(AssembleJob, "write_output", publish_other_source_and_write)
    run_cli(f"build b {flag}", exit_code=0 if flag else 1)
    assert "She audits kites." in read_texts(store)
    assert len(read_texts(store)) == expected_count


def test_version_is_checked_under_the_lock_of_the_store(run_cli, store):
    run_cli("import a.csv")
    lock_states = []
    promote_version(
        store, store.get_latest("dataset"), lambda _: lock_states.append(is_locked(store.root))
    )
    assert lock_states == [True]


def test_schedule_ignores_a_failed_manual_build(run_cli, run_schedule, store, mirror):
    run_schedule()
    texts = read_texts(store)
    Path("b/0.wet.gz").write_bytes(b"corrupt")
    for flag in ("", "--add", "--replace"):
        run_cli(f"build b {flag}", exit_code=1)
    mirror.add_crawl(NEXT_CRAWL_ID, [make_wet_file(20, person_count=1)])
    run_schedule()
    assert texts < read_texts(store) and len(read_texts(store)) == 4


@pytest.mark.parametrize("source", ["a", "a.csv"])
@pytest.mark.parametrize("has_record", [True, False])
def test_schedule_only_adds(run_cli, run_schedule, store, source, has_record):
    run_cli(f"{COMMANDS[source]} {source}")
    texts = read_texts(store)
    shutil.rmtree("a")
    Path("a.csv").unlink()
    if not has_record:
        store.remove_path("history")
    run_schedule(replace=True)
    version = store.get_latest("dataset")
    assert texts < read_texts(store) and len(read_texts(store)) == 5
    run_schedule(max_files=1)
    assert store.get_latest("dataset") == version
    assert "up to date" in read_status(store)


def test_schedule_reads_new_files_and_keeps_unreadable_ones(run_cli, run_schedule, store):
    run_cli("build a")
    Path("a/0.wet.gz").write_bytes(b"corrupt")
    Path("a/2.wet.gz").write_bytes(make_wet_file(9, person_count=1))
    run_schedule()
    assert (len(read_texts(store)), read_details(store)["missing"]) == (6, [])


def test_schedule_does_not_restore_replaced_sources(run_cli, run_schedule, store):
    run_schedule()
    run_cli("import a.csv --replace")
    run_schedule()
    assert len(read_texts(store)) == 2


def test_schedule_does_not_reset_the_occupations(run_cli, run_schedule):
    Path("jobs.toml").write_text("[nurse]\n")
    run_cli("build a --occupations jobs.toml")
    with pytest.raises(FairbiosError, match="Pass --occupations again"):
        run_schedule()
