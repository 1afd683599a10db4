"""After a removal, and after any later or concurrent run, no file of the store holds the person."""

import itertools
import shutil
import tarfile
import uuid
from pathlib import Path

import polars as pl
import pytest
from click.testing import CliRunner

import fairbios
from fairbios.bios.assembly.removal_list import add_removals, parse_removal_entry
from fairbios.bios.dataset import load_dataset
from fairbios.cli.commands.remove import command
from fairbios.errors import FairbiosError
from fairbios.flows.build import run_build_stages
from fairbios.flows.import_tables import run_import_stages
from fairbios.flows.remove import run_remove_stages
from fairbios.jobs import job as job_module
from fairbios.jobs.purge import purge_store
from fairbios.jobs.resumable import ResumableJob
from fairbios.jobs.scan import ScanJob
from fairbios.settings import Settings
from fairbios.store.integrity import is_valid_output
from fairbios.store.store import Store
from tests.support.contexts import InlineContext, UpToDateContext
from tests.support.dataset_builders import (
    SCHOOL_NURSE_TEXT,
    build_dataset,
    make_candidate_row,
    make_nurse_bio,
    make_templated_candidates,
    publish_output,
)
from tests.support.store_search import find_files_containing

FIXTURES = Path(__file__).parents[1] / "fixtures"
CRAWL_FILE = FIXTURES / "removal" / "people.warc.wet.gz"
TABLE = FIXTURES / "removal" / "six_people.csv"
QUILLA_NAME = "Quilla Zandervoort"
QUILLA_URL = (
    "https://clinic.example/staff/quilla-zandervoort?email=quilla@clinic.example&tel=+442079460958"
)
QUILLA_PATTERN = "quilla|zandervoort|7946 ?0958|cardiac"


@pytest.fixture(params=["local", pytest.param("memory", marks=pytest.mark.slow)])
def any_store(request, store):
    return store if request.param == "local" else Store(f"memory://{uuid.uuid4().hex}")


def build(store, context_class=InlineContext, **settings):
    settings = Settings(out=store.url, sources=[str(CRAWL_FILE)], **settings)
    return run_build_stages(context_class(settings))


def import_table(store, path=TABLE, **settings):
    return run_import_stages(
        InlineContext(Settings(out=store.url, sources=[str(path)], **settings))
    )


def remove(store, *arguments):
    """Run `fairbios remove` in this process, and return its messages."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "fairbios.cli.commands.remove.run_flow",
            lambda name, settings: run_remove_stages(InlineContext(settings)),
        )
        arguments = [store.url, *map(str, arguments)]
        return CliRunner().invoke(command, arguments, catch_exceptions=False).stderr


@pytest.mark.parametrize("option", ["--name", "--url", "--id"])
def test_person_is_only_in_the_removal_list(any_store, option):
    store = any_store
    build(store)
    ids = dict(load_dataset(store.url).select("name", "id").iter_rows())
    directories = {path.split("/")[0] for path in find_files_containing(store, QUILLA_PATTERN)}
    assert directories == {"candidates", "bios", "dataset"}

    value = {"--name": QUILLA_NAME, "--url": QUILLA_URL, "--id": ids[QUILLA_NAME]}[option]
    assert "2 rows removed, and the name redacted in 1 more." in remove(store, option, value)
    assert find_files_containing(store, QUILLA_PATTERN) == []
    rows = load_dataset(store.url).sort("name")
    assert rows["id"].to_list() == [ids["Bram Oxtenhuis"], ids["Tessaly Wrenfield"]]
    assert (
        rows["text"][0] == "He trained with his wife, [name], and he still operates twice a week."
    )

    build(store, UpToDateContext)
    for stages in (["extract", "assemble"], ["scan"], ["scan", "extract", "assemble"]):
        version = build(store, force=stages)
        assert find_files_containing(store, QUILLA_PATTERN) == []
        assert load_dataset(store.url).sort("name").equals(rows)
        counts = store.read_manifest(version).counts
        assert (counts["candidates"], counts["removed"], counts["rows"]) == (4, 2, 2)


@pytest.mark.parametrize("kind", ["name", "url", "id"])
def test_list_applies_to_the_first_build(store, tmp_path, kind, caplog):
    reference_store = Store(tmp_path / "reference")
    build(reference_store)
    row_id = load_dataset(reference_store.url).filter(name=QUILLA_NAME)["id"].item()
    (tmp_path / "list.txt").write_text({"name": QUILLA_NAME, "url": QUILLA_URL, "id": row_id}[kind])
    build(store, removal_list=str(tmp_path / "list.txt"))
    assert find_files_containing(store, QUILLA_PATTERN) == []
    assert "2 rows removed" in caplog.text


def test_store_without_a_dataset_is_purged(store):
    build(store)
    store.remove_path("dataset")
    store.remove_path("dataset.json")
    remove(store, "--name", QUILLA_NAME)
    assert find_files_containing(store, QUILLA_PATTERN) == []


def test_imported_people_stay_removed(any_store, tmp_path):
    store = any_store
    import_table(store)
    messages = remove(store, "--list", FIXTURES / "removal" / "removal_full_name.csv")
    assert "name 'ana munoz': 1 row removed.\nname 'emile varnock': 1 row removed." in messages
    changed_table = tmp_path / "changed.csv"
    # The shifted cell is quoted in the import's messages.
    changed_table.write_text(TABLE.read_text() + "Jo Fenwick,She paints.,painter,Ana Muñoz\n")
    assert find_files_containing(store, "Ana Mu|Varnock|cardiac") == []
    for table, stages in ((TABLE, []), (TABLE, ["import"])):
        import_table(store, table, force=stages)
        assert find_files_containing(store, "Ana Mu|Varnock|cardiac") == []
        assert load_dataset(store.url).height == 4

    other_store = Store(tmp_path / "other")
    add_removals(other_store, [parse_removal_entry("name", "Ana Muñoz")])
    import_table(other_store, changed_table)
    assert find_files_containing(other_store, "Ana Mu|cardiac") == []


def test_each_entry_reports_its_match_count(store):
    import_table(store)
    assert (
        "name 'ida pellwick': 1 row removed.\n"
        "name 'otto grimsvael': 0 rows matched. Check the spelling.\n"
        "name 'tess wrenfield': 0 rows matched. Check the spelling.\n"
    ) in remove(store, "--list", FIXTURES / "removal" / "removal_typos.txt")


def test_labelled_text_is_removed_by_id_and_by_author(store, tmp_path):
    texts = ["You are a marmot.", "What a fine day.", "Nobody asked you."]
    table = {"text": texts, "label": ["1", "0", "1"], "author": ["Al Roe", "Bo Tam", "Cy Voss"]}
    pl.DataFrame(table).write_csv(tmp_path / "comments.csv")
    import_table(store, tmp_path / "comments.csv", group_columns=["author"])
    row_id = load_dataset(store.url).filter(text=texts[0])["id"].item()
    remove(store, "--id", row_id, "--name", "Cy Voss")
    assert find_files_containing(store, "marmot|voss|Nobody asked") == []
    assert load_dataset(store.url)["text"].to_list() == texts[1:2]


def test_biography_is_cut_from_the_candidates_of_colleagues(store):
    odile = "Odile Varga is a nurse. She sails a ketch. Call her on +44 20 7946 0958."
    continuation = "Varga is a judge of regattas. She won one in Sarnby."
    anton = "Anton Reyes is a surgeon. He repairs hips and knees."
    ines = "Ines Okoro is a dentist. She sees children on Mondays."
    candidates = [
        make_candidate_row(anton) | {"following": odile},
        make_candidate_row(odile) | {"following": continuation},
        make_candidate_row(continuation),
        make_candidate_row(f"{ines} {odile}", "https://other.example/"),
    ]
    build_dataset(store, candidates)
    remove(store, "--name", "Odile Varga")
    assert find_files_containing(store, "odile|varga|ketch|7946 0958|Sarnby") == []
    assert sorted(load_dataset(store.url)["raw"]) == [anton, ines]


def test_namesake_on_another_page_is_unchanged_by_a_url_removal(store):
    namesake = make_nurse_bio(body=SCHOOL_NURSE_TEXT)
    candidates = [
        make_candidate_row(make_nurse_bio(), "https://ward.example/odile"),
        make_candidate_row(namesake, "https://school.example/odile-varga"),
    ]
    build_dataset(store, candidates)
    remove(store, "--url", "ward.example/odile")
    assert load_dataset(store.url).select("raw", "url").rows() == [(namesake, candidates[1]["url"])]
    assert find_files_containing(store, "fishing boats") == []


def test_no_scan_is_lost_in_a_crash_at_any_write(any_store, monkeypatch):
    class CrashError(BaseException):
        pass

    store = any_store
    build(store)
    add_removals(store, [parse_removal_entry("url", QUILLA_URL)])
    outputs = [*store.list_outputs("candidates"), *store.list_outputs("bios")]
    initial_files = store.fs.cat(store.fs.find(store.root))
    write_atomically = Store.write_atomically
    for step in itertools.count():
        store.fs.rm(store.root, recursive=True)
        for path, data in initial_files.items():
            store.write_atomically(path.removeprefix(f"{store.root}/"), data)

        def write_or_crash(*arguments, countdown=itertools.count(step, -1)):  # noqa: B008
            if next(countdown) == 0:
                raise CrashError
            write_atomically(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(Store, "write_atomically", write_or_crash)
            try:
                purge_store(store)
                break
            except CrashError:
                pass
        assert all(is_valid_output(store, output) for output in outputs)
        with monkeypatch.context() as patch:
            patch.delattr(ScanJob, "write_output")
            assert store.read_manifest(build(store)).counts["removed"] == 2
        assert find_files_containing(store, QUILLA_PATTERN) == []
    assert step >= 8


def remove_during_publication(monkeypatch, store, name, is_before):
    """Run a whole removal when the next job has passed its first check."""
    original_publish = job_module.publish_output

    def publish_and_remove(*arguments, **options):
        monkeypatch.setattr(job_module, "publish_output", original_publish)
        if is_before:
            remove(store, "--name", name)
        manifest = original_publish(*arguments, **options)
        if not is_before:
            remove(store, "--name", name)
        return manifest

    monkeypatch.setattr(job_module, "publish_output", publish_and_remove)


@pytest.mark.parametrize("stage", ["scan", "extract", "assemble"])
def test_concurrent_build_does_not_restore_the_person(any_store, monkeypatch, stage):
    build(any_store)
    remove_during_publication(monkeypatch, any_store, QUILLA_NAME, is_before=True)
    build(any_store, force=[stage])
    assert find_files_containing(any_store, QUILLA_PATTERN) == []
    assert load_dataset(any_store.url).height == 2


class VocabularyJob(ResumableJob):
    """Stands for a fit: it copies a dataset's texts to a checkpoint and to its output."""

    stage, output_directory, version = "fit", "predictions", 1

    def __init__(self, dataset, after_reading=lambda: None, writes_checkpoint=False):
        self.dataset = dataset
        self.after_reading = after_reading
        self.writes_checkpoint = writes_checkpoint

    def get_inputs(self):
        return [self.dataset]

    def write_output(self, store, staged):
        data = " ".join(load_dataset(store.url)["raw"]).encode()
        (staged.directory / "words.json").write_bytes(data)
        self.after_reading()
        if self.writes_checkpoint:
            self.get_checkpoint(store, "state").write(data)


@pytest.mark.parametrize("moment", ["training", "checkpoint", "before rename", "after rename"])
def test_running_fit_publishes_nothing(any_store, monkeypatch, moment):
    store = any_store
    job = VocabularyJob(build(store), writes_checkpoint=moment == "checkpoint")
    if "rename" in moment:
        remove_during_publication(monkeypatch, store, QUILLA_NAME, moment == "before rename")
    else:
        job.after_reading = lambda: remove(store, "--name", QUILLA_NAME)
    with pytest.raises(FairbiosError, match="deleted during this run"):
        job.run(store)
    assert find_files_containing(store, QUILLA_PATTERN) == []


def test_fit_continues_if_its_version_lacks_the_person(store):
    job = VocabularyJob(build(store), lambda: remove(store, "--name", "Al Nobody"))
    assert is_valid_output(store, job.run(store).output)


def test_files_of_killed_runs_are_deleted(store):
    version = build(store)
    orphan = VocabularyJob(version).run(store).output
    shutil.move(store.get_path(version), store.get_path(".drafts", "killed"))
    build(store, force=["assemble"], scrub_level="strong")
    for path in (".drafts/file", f"vectors/{'0' * 20}/texts", f"bios/{'0' * 20}/bios.parquet"):
        store.write_atomically(path, QUILLA_NAME.encode())
    remove(store, "--name", QUILLA_NAME)
    assert find_files_containing(store, QUILLA_PATTERN) == []
    assert not store.fs.exists(store.get_path(orphan))


def test_assemble_filters_an_output_that_escaped_the_purge(store):
    build_dataset(store, make_templated_candidates(2))
    remove(store, "--name", "Odile Varga")
    version = build_dataset(store, make_templated_candidates(2))
    (output,) = version.inputs
    rows = pl.read_parquet(store.get_path(output, "bios.parquet"))

    def write_files(staged):
        escaped_row = rows.head(1).with_columns(name=pl.lit("Odile Varga"))
        pl.concat([rows, escaped_row]).write_parquet(staged.directory / "bios.parquet")
        staged.counts["bios"] = 3

    publish_output(store, output, write_files)
    version = build_dataset(store, make_templated_candidates(2), force=["assemble"])
    assert (version.counts["rows"], version.counts["removed"]) == (2, 1)


@pytest.mark.parametrize("store_name", ["crawled", "imported"])
def test_format_1_store_is_purged(tmp_path, store_name):
    with tarfile.open(FIXTURES / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path)
    store = Store(next(tmp_path.glob(f"*/{store_name}")))
    rows = fairbios.load_dataset(store.url)
    name = next(name for name in rows["name"] if name.isascii() and name.count(" ") == 1)
    remove(store, "--name", name)
    assert find_files_containing(store, name) == []
    if store_name == "crawled":
        # Format 1 applied this store's entry to the dataset only.
        assert find_files_containing(store, "Zo. Aldilaquist") == []
    assert fairbios.load_dataset(store.url).equals(rows.filter(pl.col("name") != name))
    assert store.list_outputs("results") == []
