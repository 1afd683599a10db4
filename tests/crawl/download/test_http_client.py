"""Proxies, credentials, redirects and logging of HTTP requests."""

import logging
from base64 import b64encode

import pytest

from fairbios.crawl.download.stream import stream_url
from fairbios.errors import FairbiosError
from fairbios.store.retry import RetryPolicy
from tests.support.mock_crawl_server import Fault, MockCrawlServer


@pytest.fixture(autouse=True)
def isolated_environment(mirror, tmp_path, monkeypatch):
    mirror.files["file"] = b"content"
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("netrc", "http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


def download_url(url):
    return b"".join(stream_url(url, RetryPolicy(retry_for=5, retry_wait=0.0001)))


def get_authorization_headers(mirror):
    return [request.headers.get("Authorization") for request in mirror.requests]


def format_basic_auth(credentials):
    return f"Basic {b64encode(credentials.encode()).decode()}"


def test_proxy_variables_are_used(mirror, monkeypatch):
    url = f"{mirror.url}file"
    with MockCrawlServer() as proxy:
        proxy.files[url] = b"proxied content"
        monkeypatch.setenv("http_proxy", proxy.url)
        assert download_url(url) == b"proxied content"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert download_url(url) == b"content"


def test_unsupported_proxy_error_omits_the_password(mirror, monkeypatch):
    monkeypatch.setenv("http_proxy", mirror.url.replace("http://", "ftp://ana:hunter2@"))
    with pytest.raises(FairbiosError, match="unsupported value in http_proxy") as exception_info:
        download_url(f"{mirror.url}file")
    assert "hunter2" not in str(exception_info.value)


@pytest.mark.parametrize(
    ("netrc_text", "expected_credentials"),
    [
        ("machine 127.0.0.1 login ana password from-netrc", "ana:from-netrc"),
        ("machine other.example login ana password from-netrc", "ivan:from-url"),
        ("malformed", "ivan:from-url"),
        (None, "ivan:from-url"),
    ],
)
def test_credentials_come_from_netrc_or_the_url(mirror, tmp_path, netrc_text, expected_credentials):
    if netrc_text:
        (tmp_path / ".netrc").write_text(netrc_text)
    download_url(mirror.url.replace("//", "//ivan:from-url@") + "file")
    assert get_authorization_headers(mirror) == [format_basic_auth(expected_credentials)]


def test_redirect_to_another_host_is_followed_without_credentials(mirror, tmp_path):
    (tmp_path / ".netrc").write_text("machine 127.0.0.1 login ana password hunter2")
    location = mirror.url.replace("127.0.0.1", "localhost") + "file"
    mirror.faults["moved"].append(Fault(status=302, headers={"Location": location}))
    assert download_url(f"{mirror.url}moved") == b"content"
    assert get_authorization_headers(mirror) == [format_basic_auth("ana:hunter2"), None]


def test_redirect_loop_fails(mirror):
    mirror.faults["file"].extend([Fault(status=302, headers={"Location": "/file"})] * 100)
    with pytest.raises(FairbiosError, match=r"cannot fetch .*TooManyRedirects"):
        download_url(f"{mirror.url}file")


def test_credentials_are_not_logged(mirror, caplog):
    caplog.set_level(logging.INFO)
    mirror.files["file?token=hunter2"] = b"content"
    download_url(mirror.url.replace("//", "//ana:hunter2@") + "file?token=hunter2")
    assert "hunter2" not in caplog.text
