"""Resolution of sources to crawl files."""

import gzip

import pytest

from fairbios.crawl.size_estimate import estimate_bytes
from fairbios.crawl.sources import find_files, pin_sources, sample_crawl_files
from fairbios.errors import FairbiosError
from fairbios.settings.crawl import CrawlSettings


def resolve_sources(*sources, **settings):
    settings = CrawlSettings(sources=tuple(map(str, sources)), **settings)
    return find_files(pin_sources(settings), settings)


@pytest.fixture
def crawl_directory(tmp_path):
    directory = tmp_path / "crawl [1]"
    (directory / "deep").mkdir(parents=True)
    filenames = ["a.warc.gz", "deep/b.WET", "c.arc.gz", "a.warc.wat.gz", "README.md", "._a.warc.gz"]
    for filename in filenames:
        (directory / filename).write_bytes(b"x")
    return directory


def get_filenames(files):
    return [file.name.rpartition("/")[2] for file in files]


def test_directories_globs_and_files_are_resolved(crawl_directory, monkeypatch):
    monkeypatch.chdir(crawl_directory.parent)
    assert get_filenames(resolve_sources(crawl_directory)) == ["a.warc.gz", "c.arc.gz", "b.WET"]
    assert (
        resolve_sources("crawl*")
        == resolve_sources("*/*")
        == resolve_sources(crawl_directory, crawl_directory / "a.warc.gz")
    )
    assert get_filenames(resolve_sources("*/*.warc.gz")) == ["a.warc.gz"]
    assert get_filenames(resolve_sources("**/*.WET", crawl_directory / "README.md")) == [
        "README.md",
        "b.WET",
    ]
    assert resolve_sources(f"file://{crawl_directory}") == resolve_sources(crawl_directory)


def test_version_tag_of_a_symlink_follows_its_target(crawl_directory, tmp_path):
    (tmp_path / "links").mkdir()
    (tmp_path / "links/a.warc.gz").symlink_to(crawl_directory / "a.warc.gz")
    original_files = resolve_sources(tmp_path / "links")
    (crawl_directory / "a.warc.gz").write_bytes(b"longer")
    assert resolve_sources(tmp_path / "links")[0].version_tag != original_files[0].version_tag


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [("absent.warc", "does not exist"), ("*.nothing", "does not exist"), (".", "contains no WARC")],
)
def test_source_without_files_is_rejected(tmp_path, source, expected_message):
    with pytest.raises(FairbiosError, match=expected_message):
        resolve_sources(tmp_path / source)


def test_crawl_ids_and_latest_are_resolved(mirror):
    older_paths = mirror.add_crawl("CC-MAIN-2025-13", [b"1", b"22"])
    warc_paths = mirror.add_crawl("CC-MAIN-2025-13", [b"333"], crawl_format="warc")
    latest_paths = mirror.add_crawl("CC-MAIN-2025-18", [b"4"])
    wet_files = resolve_sources("cc-main-2025-13", base_url=mirror.url)
    assert [(file.name, file.url, file.crawl) for file in wet_files] == [
        (path, mirror.url + path, "CC-MAIN-2025-13") for path in older_paths
    ]
    assert [
        file.name for file in resolve_sources("latest", base_url=mirror.url.rstrip("/"))
    ] == latest_paths
    warc_files = resolve_sources("CC-MAIN-2025-13", base_url=mirror.url, crawl_format="warc")
    assert [file.name for file in warc_files] == warc_paths
    assert str(estimate_bytes(wet_files, CrawlSettings())) == "3 bytes"
    assert mirror.get_fetched_paths() == []
    with pytest.raises(FairbiosError, match=r"CC-MAIN-2025-14/wet.paths.gz.*404"):
        resolve_sources("CC-MAIN-2025-14", base_url=mirror.url)


def test_name_depends_on_the_query_but_not_on_credentials(tmp_path):
    def resolve_listing(*queries):
        (tmp_path / "a.paths").write_text(
            "".join(f"http://127.0.0.1/get?{query}\n" for query in queries)
        )
        return [file.name for file in resolve_sources(tmp_path / "a.paths")]

    assert len(resolve_listing("id=1", "id=2")) == 2
    assert resolve_listing("id=1&X-Amz-Signature=hunter2") == resolve_listing("id=1")
    with pytest.raises(FairbiosError, match="differ only"):
        resolve_listing("key=1", "key=2")


def test_symlinks_are_followed_and_ambiguous_filenames_logged(crawl_directory, tmp_path, caplog):
    (tmp_path / "links").mkdir()
    (tmp_path / "links/disk").symlink_to(crawl_directory)
    (crawl_directory / "loop").symlink_to(tmp_path / "links")
    (crawl_directory / "d.warc (1).gz").write_bytes(b"x")
    assert get_filenames(resolve_sources(tmp_path / "links")) == ["a.warc.gz", "c.arc.gz", "b.WET"]
    assert [message.rpartition("/")[2] for message in caplog.messages] == [
        "d.warc (1).gz: unrecognised file extension. Pass it as a source to scan it."
    ]


def test_version_tag_of_a_url_follows_its_content(mirror):
    mirror.files["a.warc"] = b"one"
    original_files = resolve_sources(f"{mirror.url}a.warc")
    mirror.files["a.warc"] = b"two"
    assert resolve_sources(f"{mirror.url}a.warc")[0].version_tag != original_files[0].version_tag


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_listing_may_contain_bom_comments_whitespace_and_duplicates(crawl_directory, compress):
    lines = ["\ufeffa.warc.gz ", "", "# the rest", f"  {crawl_directory}/c.arc.gz", "a.warc.gz"]
    (crawl_directory / "my.paths").write_bytes(compress("\r\n".join(lines).encode()))
    assert resolve_sources(crawl_directory / "my.paths") == resolve_sources(
        crawl_directory / "a.warc.gz", crawl_directory / "c.arc.gz"
    )


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [("a\n" * 11, "limit of 10 entries"), ("a" * 5000, "not a path"), ("a\0b", "not a path")],
    ids=["too many entries", "entry too long", "control character"],
)
def test_invalid_listing_is_rejected(tmp_path, monkeypatch, text, expected_message):
    monkeypatch.setattr("fairbios.crawl.sources.MAX_LISTING_ENTRIES", 10)
    (tmp_path / "a.paths").write_text(text)
    with pytest.raises(FairbiosError, match=expected_message):
        find_files([str(tmp_path / "a.paths")], CrawlSettings.model_construct())


def test_double_colon_is_part_of_the_filename(tmp_path):
    path = tmp_path / "zip::a.warc"
    path.write_text("abc")
    assert [file.size for file in find_files([str(path)], CrawlSettings.model_construct())] == [3]


def test_truncated_listing_is_rejected(tmp_path):
    (tmp_path / "wet.paths.gz").write_bytes(gzip.compress(b"crawl-data/a\n" * 100)[:-9])
    with pytest.raises(FairbiosError, match=r"Cannot read .*wet.paths.gz"):
        resolve_sources(tmp_path / "wet.paths.gz")


def test_samples_of_real_listings_are_nested_and_seeded(real_data):
    files = resolve_sources(real_data / "crawl/listings/*.paths.gz")
    assert len(files) == 102_200
    assert {file.url.partition("crawl-data/")[0] for file in files} == {
        "https://data.commoncrawl.org/",
        "s3://commoncrawl/",
    }
    small_sample, large_sample = (
        set(sample_crawl_files(files, size, seed=0)) for size in (10, 1000)
    )
    assert len(small_sample) == 20
    assert small_sample < large_sample
    assert (
        small_sample
        == set(sample_crawl_files(files[::-1], 10, seed=0))
        != set(sample_crawl_files(files, 10, seed=1))
    )
