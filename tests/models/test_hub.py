"""A Hub file that cannot be fetched is never treated as absent."""

import hashlib
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants

import fairbios
from fairbios import FairbiosError
from fairbios.models import hub
from fairbios.models.catalog import resolve
from fairbios.models.transformers import inference, pretrained
from tests.support.sentence_models import make_pooling, write_sentence_model, write_static_model

COMMIT = "0123456789" * 4
NAME = "example/model"
TEXTS = ["she works in the hospital " * 7]


class MockHubHandler(BaseHTTPRequestHandler):
    """Serves `server.directory`. Like a mirror, it sends a 404 without the Hub's headers."""

    def do_GET(self):
        name = self.path.partition("/resolve/")[2].partition("/")[2]
        path, headers, content = self.server.directory / name, {}, b""
        if name in self.server.errors:
            status, headers = self.server.errors[name]
        elif path.is_file():
            status, content = 200, path.read_bytes()
            headers = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha256(content).hexdigest()}
        else:
            status = 404
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *arguments):
        pass


def clear_caches():
    for function in (hub.resolve_commit, pretrained.load_tokenizer, inference._load_engine):
        function.cache_clear()


@pytest.fixture
def mock_hub(tiny_model, tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler)
    server.directory, server.errors = tmp_path / "repository", {}
    files = {"sentence_bert_config": {"max_seq_length": 20}}
    write_sentence_model(tiny_model("bert"), server.directory, make_pooling("cls"), **files)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    yield server
    server.shutdown()
    server.server_close()
    clear_caches()


def cache_files(directory, *, excluding=()):
    """Put the files of `directory` in the Hub cache, as a download by transformers would."""
    repository_cache = Path(constants.HF_HUB_CACHE, "models--example--model")
    snapshot = shutil.copytree(directory, repository_cache / "snapshots" / COMMIT)
    (repository_cache / "refs").mkdir()
    (repository_cache / "refs" / "main").write_text(COMMIT)
    for name in excluding:
        (snapshot / name).unlink()


@pytest.mark.parametrize(
    "name",
    ["sentence_bert_config.json", "modules.json", "1_Pooling/config.json", "tokenizer_config.json"],
)
def test_uncached_file_is_an_error_offline(mock_hub, monkeypatch, name):
    cache_files(mock_hub.directory, excluding=[name])
    assert hub.find_hub_file(NAME, COMMIT, "config_sentence_transformers.json") is None
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(FairbiosError, match=f"Cannot fetch {name} of {NAME}"):
        fairbios.encode(TEXTS, NAME)


def test_denied_file_is_not_absent(mock_hub):
    mock_hub.errors["sentence_bert_config.json"] = 403, {}
    with pytest.raises(hub.UnavailableFileError, match="403"):
        hub.find_hub_file(NAME, COMMIT, "sentence_bert_config.json")


def test_files_of_a_repository_that_is_not_served_are_not_absent(mock_hub, tmp_path):
    mock_hub.directory = tmp_path / "empty"
    with pytest.raises(hub.UnavailableFileError, match="404"):
        hub.find_hub_file(NAME, COMMIT, "sentence_bert_config.json")


@pytest.mark.parametrize("is_static", [False, True])
def test_absent_files_are_remembered_offline(
    mock_hub, tiny_model, tmp_path, monkeypatch, is_static
):
    mock_hub.directory = Path(tiny_model("bert"))
    if is_static:
        mock_hub.directory = Path(write_static_model(tiny_model("bert"), tmp_path / "static"))
    identity = resolve(NAME).identity
    source = resolve(NAME).encoder.source
    for path in filter(Path.is_file, mock_hub.directory.rglob("*")):
        assert source.find_file(path.relative_to(mock_hub.directory).as_posix())
    for name in ("sentence_bert_config.json", "config.json"):
        source.find_file(name)
    clear_caches()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert resolve(NAME).identity == identity
    expected = fairbios.encode(TEXTS, mock_hub.directory)
    np.testing.assert_array_equal(fairbios.encode(TEXTS, NAME), expected)


@pytest.mark.parametrize("name", ["config.json", "tokenizer_config.json"])
def test_gated_model_names_the_token(mock_hub, name):
    mock_hub.errors[name] = 401, {"X-Error-Code": "GatedRepo"}
    with pytest.raises(FairbiosError, match=f"^The model {NAME} is gated.*HF_TOKEN"):
        fairbios.encode(TEXTS, NAME)


def test_unknown_or_private_model_names_the_token(mock_hub):
    mock_hub.errors["config.json"] = 401, {"X-Error-Code": "RepoNotFound"}
    with pytest.raises(FairbiosError, match=r"Unknown model.*If it is private, set HF_TOKEN"):
        resolve(NAME)
