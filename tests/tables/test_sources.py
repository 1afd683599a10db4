import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

from fairbios.errors import FairbiosError
from fairbios.tables.read import read_table
from fairbios.tables.sources import find_tables

REPOSITORY = "datasets/someone/bios"


def find_table_names(source, *ignored_prefixes):
    return [file.name for file in find_tables(str(source), ignored_prefixes)]


def test_directories_and_globs_resolve_to_table_files(tmp_path):
    for name in ("b.CSV", "x[1].tsv", "README.md", "~$b.csv", ".git/c.csv", "sub/a.jsonl.gz"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("a")
    assert find_table_names(tmp_path) == ["b.CSV", "a.jsonl.gz", "x[1].tsv"]
    assert find_table_names(tmp_path, f"{tmp_path}/sub/") == ["b.CSV", "x[1].tsv"]
    assert find_table_names(tmp_path / "sub", f"{tmp_path}/sub/") == ["a.jsonl.gz"]
    assert find_table_names(tmp_path / "*" / "*.gz") == ["a.jsonl.gz"]
    assert find_table_names(tmp_path / "x[1].tsv") == ["x[1].tsv"]
    assert find_table_names(tmp_path / ".git") == ["c.csv"]
    with pytest.raises(FairbiosError, match="found no Parquet"):
        find_table_names(tmp_path / "*.parquet")
    with pytest.raises(FairbiosError, match=r"missing\.csv: there is no such file"):
        find_table_names(tmp_path / "missing.csv")


def test_symlinked_and_glob_matched_directories_are_listed(tmp_path):
    for name in ("disk/a.csv", "disk/README.md", "disk/__MACOSX/a.csv", "data/b.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("a")
    (tmp_path / "data/link").symlink_to(tmp_path / "disk")
    assert find_table_names(tmp_path / "data") == ["a.csv"]
    assert find_table_names(tmp_path / "data/*") == ["b.txt", "a.csv"]


def test_local_version_depends_on_content_not_mtime(tmp_path):
    path = tmp_path / "t.csv"
    versions = []
    for content, mtime in (("a", 1), ("a", 2), ("b", 2)):
        path.write_text(content)
        os.utime(path, (mtime, mtime))
        versions += [file.version for file in find_tables(str(path))]
    assert versions[0] == versions[1] != versions[2]


class MockHubHandler(BaseHTTPRequestHandler):
    """Serves the three requests that huggingface_hub makes to list and read a dataset."""

    def do_GET(self):
        path, files = unquote(urlsplit(self.path).path), self.server.files
        tree_path = f"/api/{REPOSITORY}/tree/main"
        directory = path.removeprefix(tree_path).strip("/")
        if path == f"/api/{REPOSITORY}":
            self.send_text(200, json.dumps({"id": "someone/bios"}))
        elif path.startswith(tree_path) and directory in ("", "data"):
            listing = [] if directory else [{"type": "directory", "path": "data", "oid": "0"}]
            listing += [
                {"type": "file", "path": name, "size": len(text), "oid": compute_blob_id(text)}
                for name, text in files.items()
                if name.rpartition("/")[0] == directory
                or ("recursive=true" in self.path.lower() and not directory)
            ]
            self.send_text(200, json.dumps(listing))
        elif (name := path.removeprefix(f"/{REPOSITORY}/resolve/main/")) in files:
            self.send_text(200, files[name])
        else:
            self.send_text(404, "{}", "EntryNotFound" if REPOSITORY in path else "RepoNotFound")

    def do_HEAD(self):
        self.do_GET()

    def send_text(self, status, text, error_code=""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.send_header("X-Error-Code", error_code)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def compute_blob_id(text):
    return hashlib.sha1(text.encode()).hexdigest()


@pytest.fixture
def mock_hub(monkeypatch):
    from huggingface_hub import HfFileSystem, constants, hf_hub_url

    with ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler) as server:
        server.files = {"README.md": "# Bios", "data/dev.csv": "text\na\n"}
        server.url = f"http://127.0.0.1:{server.server_port}"
        # The download URL template is derived from ENDPOINT at import, so patch both.
        download_url_template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(
            constants.ENDPOINT, server.url
        )
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", download_url_template)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        assert hf_hub_url("someone/bios", "a").startswith(server.url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
    HfFileSystem.clear_instance_cache()


@pytest.mark.parametrize("path", ["", "/", "/data", "/data/*.csv", "/**/d*.csv", "/data/dev.csv"])
def test_hub_paths_resolve_to_readable_files(mock_hub, path):
    [file] = find_tables(f"hf://{REPOSITORY}{path}")
    assert file.url == f"hf://{REPOSITORY}/data/dev.csv"
    assert read_table(file.url, {"text": ()})["text"].to_list() == ["a"]


def test_hub_version_changes_with_content(mock_hub):
    [original_file] = find_tables(f"hf://{REPOSITORY}")
    mock_hub.files["data/dev.csv"] = "text\nb\n"
    [updated_file] = find_tables(f"hf://{REPOSITORY}")
    assert original_file.version != updated_file.version


def test_missing_or_malformed_hub_repository_is_rejected(mock_hub):
    with pytest.raises(FairbiosError, match="repository not found"):
        find_tables("hf://datasets/someone/else")
    with pytest.raises(FairbiosError, match="hf://datasets/someone/bios"):
        find_tables("hf://someone/bios")


def test_url_credentials_are_redacted(mock_hub):
    url = (
        f"{mock_hub.url.replace('//', '//me:secret@')}/{REPOSITORY}/resolve/main/data/%s?key=secret"
    )
    [file] = find_tables(url % "dev.csv")
    assert file.name == "dev.csv"
    assert "secret" not in file.path + file.version
    assert read_table(file.url, {"text": ()}).height == 1
    with pytest.raises(FairbiosError, match="404") as error:
        find_tables(url % "missing.csv")
    assert "secret" not in str(error.value)
