"""`fairbios.study` and `fairbios.build` on tables in memory, files and stores."""

import asyncio
import html
import logging
import re
import tempfile
from pathlib import Path

import polars as pl
import pytest
from click.testing import CliRunner

import fairbios
from fairbios.api.temporary_stores import DIRECTORY_PREFIX, delete_abandoned_roots
from fairbios.cli.main import main
from fairbios.crawl.sample import generate_sample_crawl
from fairbios.errors import FairbiosError
from fairbios.store.locks import hold_lock, is_locked
from tests.support.labelled_texts import make_comments
from tests.support.services import run_program
from tests.support.studies import make_biographies

FAST_OPTIONS = {"probe": False, "draws": 100}
BIOGRAPHIES = make_biographies(240)


@pytest.fixture(scope="module")
def result():
    async def run_in_event_loop():
        return fairbios.study(BIOGRAPHIES, "bow", "scrub", **FAST_OPTIONS)

    return asyncio.run(run_in_event_loop())


def get_baseline_accuracy(result):
    return result.results.filter(metric="accuracy", mitigation="none")["value"].to_list()


def test_frame_gives_the_results_of_its_file(result, tmp_path):
    BIOGRAPHIES.write_csv(tmp_path / "bios.csv")
    from_file = fairbios.study(tmp_path / "bios.csv", ["bow"], (), tmp_path / "out", **FAST_OPTIONS)
    assert from_file.results["mitigation"].unique().to_list() == ["none"]
    assert get_baseline_accuracy(from_file) == get_baseline_accuracy(result)
    assert from_file.results.equals(fairbios.load_results(tmp_path / "out"))


@pytest.mark.parametrize("get_data", [lambda result: BIOGRAPHIES, lambda result: result.store])
def test_second_call_reuses_the_temporary_store(get_data, result):
    modified_time = result.report.stat().st_mtime_ns
    repeated = fairbios.study(get_data(result), mitigations=["scrub"], **FAST_OPTIONS)
    assert (repeated.report, repeated.report.stat().st_mtime_ns) == (result.report, modified_time)


def test_result_has_a_summary_a_report_and_its_arms(result, tmp_path):
    assert re.search(r"bow +scrub +\d+\.\d%", repr(result))
    page = result.save_report(tmp_path).read_text()
    assert page == result.report.read_text()
    assert html.unescape(re.search('srcdoc="([^"]*)"></iframe>$', result._repr_html_())[1]) == page
    predictions = result.load_arm(mitigation="scrub").predict(["He likes sonnets."])
    assert predictions["prediction"].to_list() == ["poet"]


def test_result_has_matplotlib_figures(result):
    from matplotlib.figure import Figure

    assert isinstance(result.figures["trade-off-bow"], Figure)


def test_function_and_fitted_pipeline_are_fixed_systems():
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.naive_bayes import MultinomialNB
    from sklearn.pipeline import make_pipeline

    train = make_biographies(300, start=1000)
    pipeline = make_pipeline(CountVectorizer(), MultinomialNB())
    pipeline.fit(train["text"].to_list(), train["occupation"].to_list())

    def predict_poet(texts):
        return ["poet"] * len(texts)

    result = fairbios.study(BIOGRAPHIES, [pipeline, predict_poet], [], **FAST_OPTIONS)
    rows = fairbios.load_dataset(result.store).filter(split="test")
    assert get_baseline_accuracy(result) == pytest.approx(
        [pipeline.score(rows["text"], rows["occupation"]), (rows["occupation"] == "poet").mean()]
    )
    assert result.results["model"][0].startswith("object:MultinomialNB-")
    assert "fairbios predict" not in result.report.read_text()
    grown = fairbios.study(make_biographies(400), {"always poet": predict_poet}, [], **FAST_OPTIONS)
    assert grown.results["model"][0].startswith("object:always-poet-")
    single = fairbios.study(BIOGRAPHIES, pipeline, [], **FAST_OPTIONS)
    # Neither system is trained, so the shared rows identify the model's effect.
    changes = fairbios.compare(single, grown, draws=100).results.filter(metric="accuracy")
    assert changes.filter(component="model")["value"].item() == pytest.approx(
        get_baseline_accuracy(result)[1] - get_baseline_accuracy(result)[0]
    )


def test_import_options_apply_to_a_pandas_frame(caplog):
    comments = make_comments(120).rename({"toxic": "verdict"}).to_pandas()
    comments.loc[0, "comment"] = None
    with caplog.at_level(logging.INFO, "fairbios"):
        built = fairbios.build(comments, label_column="verdict", group_columns="forum")
    assert "read 120 rows, kept 119" in caplog.text
    assert set(built.dataset["groups"]) == {"forum: zorb", "forum: quill", None}
    assert "119 rows" in repr(built)
    assert built._repr_markdown_().lstrip().startswith("#")
    assert "fpr_gap" in fairbios.study(built, mitigations=[], draws=100).results["metric"]


def test_frame_leaves_no_unmasked_copy(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    rows = BIOGRAPHIES.head(5).with_columns(pl.col("text") + " Write to ada@quill.example.")
    fairbios.build(rows, tmp_path / "store")
    tables = [pl.read_parquet(path) for path in tmp_path.rglob("*.parquet")]
    assert tables
    assert not any("ada@" in table.write_csv() for table in tables)
    assert (
        "Last import: up to date"
        in CliRunner().invoke(main, ["status", f"{tmp_path}/store"]).output
    )


def test_only_the_temporary_stores_of_dead_processes_are_deleted(result, tmp_path):
    for suffix in ("killed00", "running0", "of-the-user"):
        (tmp_path / f"{DIRECTORY_PREFIX}{suffix}" / "store").mkdir(parents=True)
    with hold_lock(tmp_path / f"{DIRECTORY_PREFIX}running0"):
        delete_abandoned_roots(tmp_path)
    suffixes = {path.name.removeprefix(DIRECTORY_PREFIX) for path in tmp_path.iterdir()}
    assert suffixes == {"running0", "of-the-user"}
    assert is_locked(Path(result.store).parent)


def test_frame_supersedes_only_a_previous_frame(tmp_path):
    first = fairbios.build(BIOGRAPHIES[:10], tmp_path / "frames")
    assert fairbios.build(BIOGRAPHIES[10:15], tmp_path / "frames").dataset.height == 5
    assert fairbios.load_dataset(first.store, first.version).height == 10
    with pytest.raises(FairbiosError, match="uses the latest dataset"):
        fairbios.study(first)
    assert fairbios.build(BIOGRAPHIES[15:18], first.store, add=True).dataset.height == 8

    BIOGRAPHIES[:10].write_csv(tmp_path / "bios.csv")
    for store in (first.store, fairbios.build(tmp_path / "bios.csv", tmp_path / "files").store):
        with pytest.raises(FairbiosError, match="would drop") as error:
            fairbios.build(BIOGRAPHIES[20:30], store)
        assert error.value.__notes__ == ["In Python, --add is add=, --replace is replace="]


def test_mapping_of_frames_keeps_its_splits():
    built = fairbios.build({"train": BIOGRAPHIES[:7], "validation": BIOGRAPHIES[7:9]})
    assert built.dataset["split"].to_list() == ["train"] * 7 + ["dev"] * 2


@pytest.mark.slow
def test_build_reads_a_directory_of_crawl_files(tmp_path):
    (content,) = generate_sample_crawl(file_count=1, people_per_file=10).values()
    (tmp_path / "part.warc.gz").write_bytes(content)
    (tmp_path / "notes.csv").write_text("a,b\n1,2\n")
    built = fairbios.build(tmp_path)
    assert built.dataset["url"].is_not_null().sum() > 5
    assert built.missing_files == []
    with pytest.raises(FairbiosError, match=r"notes\.csv is a table, and .* is a crawl source"):
        fairbios.build([tmp_path / "part.warc.gz", tmp_path / "notes.csv"])


def test_large_download_requires_permission_and_a_persistent_store(mirror, monkeypatch, tmp_path):
    monkeypatch.setattr("fairbios.jobs.download_size.MIN_FILES_TO_CONFIRM", 1)
    monkeypatch.setattr("fairbios.jobs.download_size.MIN_BYTES_TO_CONFIRM", 1)
    mirror.add_crawl("CC-MAIN-2025-13", generate_sample_crawl(1, 5).values())
    for options in ({"out": tmp_path}, {"allow_large_download": True}):
        with pytest.raises(FairbiosError, match=r"This downloads 1 files, .* Pass max_files"):
            fairbios.build("CC-MAIN-2025-13", base_url=mirror.url, **options)
    options = {"base_url": mirror.url, "allow_large_download": True}
    assert fairbios.build("CC-MAIN-2025-13", tmp_path, **options).dataset.height


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fold": 3}, "Did you mean 'folds'"),
        ({"models": []}, "models: .* at least 1"),
        ({"models": {"mine": "bow"}}, "not an object of type str"),
        ({"mitigations": "scrb"}, "Did you mean 'scrub'"),
        ({"sources": ["a.csv"]}, "first argument"),
        ({"add": True}, "add=True requires out"),
        ({"data": BIOGRAPHIES.drop("text")}, r"^data-frame\.parquet: Cannot read data-frame"),
        ({"data": "absent.csv"}, r"absent\.csv: there is no such file"),
    ],
)
def test_invalid_argument_raises(options, message):
    with pytest.raises(FairbiosError, match=message):
        fairbios.study(**{"data": BIOGRAPHIES} | options)


def test_store_rejects_arguments_that_it_would_ignore(result, tmp_path):
    with pytest.raises(FairbiosError, match="written to the store of its dataset"):
        fairbios.study(result.store, out=tmp_path)
    with pytest.raises(FairbiosError, match="label_column applies to the import"):
        fairbios.study(result.store, label_column="region")


@pytest.mark.slow
def test_script_without_a_main_guard_runs_once_and_deletes_its_store(tmp_path):
    BIOGRAPHIES.write_parquet(tmp_path / "bios.parquet")
    (tmp_path / "script.py").write_text(
        "import fairbios, logging, polars\n"
        f"rows = polars.read_parquet({str(tmp_path / 'bios.parquet')!r})\n"
        "print(fairbios.study(rows, mitigations=[], probe=False).store)\n"
        "assert not logging.root.handlers\n"
    )
    process = run_program("python", tmp_path / "script.py")
    assert process.returncode == 0, process.stderr
    (store,) = process.stdout.splitlines()
    assert "The dataset has 240 rows" in process.stderr
    assert not Path(store).exists()
