import gzip
import hashlib
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import pytest

from fairbios.errors import FairbiosError
from fairbios.resources.benchmark_files import BenchmarkFiles, DataFile, Repository

CONTENT = b"one\r\ntwo\n" * 1000
FILE = Repository("lab/words", "abc123", "CC BY 4.0", "Lab 2020").pin_file(
    "lists/a+b.txt", "words/ab.txt", hashlib.sha256(CONTENT).hexdigest()
)


class Upstream(NamedTuple):
    path: Path
    server: ThreadingHTTPServer


class UpstreamHandler(SimpleHTTPRequestHandler):
    """Serves a directory without logging, and redirects /moved/PATH to /PATH."""

    def do_GET(self):
        if not self.path.startswith("/moved/"):
            super().do_GET()
            return
        self.send_response(302)
        self.send_header("Location", self.path.removeprefix("/moved"))
        self.end_headers()

    def log_message(self, *args):
        pass


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    """The served file, and its server on the loopback address."""
    path = tmp_path / "served/lab/words/abc123/lists/a+b.txt"
    path.parent.mkdir(parents=True)
    path.write_bytes(CONTENT)
    handler = partial(UpstreamHandler, directory=tmp_path / "served")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("FAIRBIOS_DATA_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("FAIRBIOS_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield Upstream(path, server)
        server.shutdown()


def test_file_is_downloaded_once_and_licence_is_logged(upstream, monkeypatch):
    warnings = []
    monkeypatch.setattr(
        "fairbios.resources.benchmark_files.log.warning",
        lambda *arguments: warnings.append(arguments),
    )
    assert BenchmarkFiles().read(FILE) == CONTENT
    upstream.path.unlink()
    assert BenchmarkFiles().read_text(FILE) == "one\ntwo\n" * 1000
    assert len(warnings) == 1
    assert {"CC BY 4.0", "Lab 2020"} <= set(warnings[0])


def test_concurrent_downloads_return_complete_content(upstream):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(BenchmarkFiles().read, [FILE] * 4)) == [CONTENT] * 4


def test_checksum_mismatch_is_rejected_and_corrupt_cache_is_replaced(upstream, tmp_path):
    upstream.path.write_bytes(b"other")
    with pytest.raises(FairbiosError, match=f"does not match SHA-256 {FILE.sha256}"):
        BenchmarkFiles().read(FILE)
    assert not list((tmp_path / "cache").rglob("*.txt"))
    upstream.path.write_bytes(CONTENT)
    BenchmarkFiles().read(FILE)
    next((tmp_path / "cache").rglob("*.txt")).write_bytes(b"corrupt")
    assert BenchmarkFiles().read(FILE) == CONTENT


def test_connection_error_suggests_data_option(upstream):
    upstream.server.shutdown()
    upstream.server.server_close()
    with pytest.raises(FairbiosError, match=r"--data DIR, a directory that contains words/ab\.txt"):
        BenchmarkFiles().read(FILE)


def test_http_error_reports_status_code(upstream):
    upstream.path.unlink()
    with pytest.raises(FairbiosError, match="Cause: HTTP 404"):
        BenchmarkFiles().read(FILE)


def test_download_follows_redirects(upstream, monkeypatch):
    mirror_url = f"http://127.0.0.1:{upstream.server.server_port}/moved"
    monkeypatch.setenv("FAIRBIOS_DATA_MIRROR", mirror_url)
    assert BenchmarkFiles().read(FILE) == CONTENT


def test_cache_path_is_keyed_by_checksum_and_read_without_httpx(upstream, tmp_path, monkeypatch):
    BenchmarkFiles().read(FILE)
    cache_entry = tmp_path / "cache/benchmarks" / FILE.sha256[:16]
    assert list(cache_entry.iterdir()) == [cache_entry / "a+b.txt"]
    monkeypatch.setitem(sys.modules, "httpx", None)
    assert BenchmarkFiles().read(FILE) == CONTENT


def test_unwritable_cache_is_reported(upstream, tmp_path):
    (tmp_path / "cache").write_text("a regular file")
    with pytest.raises(FairbiosError, match=r"Cannot download .*Not a directory"):
        BenchmarkFiles().read(FILE)


def test_local_copy_is_identified_by_content(tmp_path):
    benchmark_files = BenchmarkFiles(str(tmp_path))
    with pytest.raises(FairbiosError, match=r"holds no words/ab\.txt"):
        benchmark_files.read(FILE)
    (tmp_path / "words").mkdir()
    (tmp_path / "words/ab.txt.gz").write_bytes(gzip.compress(CONTENT))
    assert (benchmark_files.read(FILE), benchmark_files.get_sha256(FILE)) == (
        CONTENT,
        BenchmarkFiles().get_sha256(FILE),
    )
    (tmp_path / "words/ab.txt").write_bytes(b"edited")
    assert benchmark_files.get_sha256(FILE) != BenchmarkFiles().get_sha256(FILE)
    with pytest.raises(FairbiosError, match="not a directory"):
        BenchmarkFiles(str(tmp_path / "typo"))


LIST_PINNED_FILES_SCRIPT = """
import gc
from fairbios.measures.audit.registry import AUDIT_MEASURES
from fairbios.resources.benchmark_files import DataFile
measures = [AUDIT_MEASURES[name] for name in AUDIT_MEASURES.list_names()]
# A file without a checksum is never downloaded: it is read only from a local copy.
files = [file for file in gc.get_objects() if type(file) is DataFile and file.sha256]
print(*(f"{file.local_path},{file.sha256}" for file in files))
"""


def test_pinned_checksums_match_reference_copies(real_data):
    benchmark_files = BenchmarkFiles(str(real_data / "benchmarks"))
    # Use a new process, which has no DataFile instances that other tests created.
    entries = subprocess.check_output(
        [sys.executable, "-c", LIST_PINNED_FILES_SCRIPT], text=True
    ).split()
    files = [DataFile(FILE.repository, "", *entry.split(",")) for entry in entries]
    assert len(files) > 50
    # The test data holds some files only in converted form, and lists the originals' checksums.
    source_lists = "".join(path.read_text() for path in real_data.glob("SOURCES*.md"))
    for file in files:
        if benchmark_files.has_local_copy(file):
            assert benchmark_files.get_sha256(file) == file.sha256, file.local_path
        elif f"{Path(file.local_path).name}`" in source_lists:
            assert file.sha256 in source_lists, file.local_path
        else:
            # The test data has only three of BBQ's categories.
            assert file.local_path.startswith("bbq/")
