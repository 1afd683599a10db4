"""S3 listings and downloads under 503 SlowDown, against a loopback S3 server."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from fairbios.crawl.download.s3 import SingleAttemptS3FileSystem
from fairbios.crawl.download.stream import stream_url
from fairbios.crawl.sources import find_files, make_retry_policy
from fairbios.errors import ServerOutageError
from fairbios.settings.crawl import CrawlSettings

KEYS = ["crawl/a/0.warc", "crawl/b/1.warc"]
DATA = b"content"
SLOW_DOWN = (
    b"<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>"
)
SETTINGS = CrawlSettings(retry_for=60, retry_wait=0.0001)


class ThrottlingS3Handler(BaseHTTPRequestHandler):
    """Serves `KEYS`, except that requests whose index is in `server.throttled_indices` fail."""

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        url = urlsplit(self.path)
        key = url.path.removeprefix("/bucket").strip("/")
        if self.server.request_count in self.server.throttled_indices:
            status, body = 503, SLOW_DOWN
        elif key:
            status, body = (200, DATA) if key in KEYS else (404, b"")
        else:
            status, body = 200, list_objects(**dict(parse_qsl(url.query)))
        self.server.request_count += 1
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def do_HEAD(self):
        self.do_GET()


def list_objects(prefix="", delimiter="", **_):
    entries = set()
    for key in (key for key in KEYS if key.startswith(prefix)):
        directory, separator, _ = key.removeprefix(prefix).partition("/")
        entries.add(
            f"<CommonPrefixes><Prefix>{prefix}{directory}/</Prefix></CommonPrefixes>"
            if delimiter and separator
            else f"<Contents><Key>{key}</Key><Size>{len(DATA)}</Size></Contents>"
        )
    return f"<ListBucketResult>{''.join(sorted(entries))}</ListBucketResult>".encode()


@pytest.fixture(scope="module")
def server():
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), ThrottlingS3Handler) as server,
        pytest.MonkeyPatch.context() as monkeypatch,
    ):
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        SingleAttemptS3FileSystem.clear_instance_cache()
        yield server
        SingleAttemptS3FileSystem.clear_instance_cache()
        server.shutdown()


def throttle_requests(server, indices):
    server.request_count, server.throttled_indices = 0, indices


@pytest.mark.parametrize("source", ["s3://bucket", "s3://bucket/crawl", "s3://bucket/*/*/*.warc"])
def test_listing_is_complete_whichever_requests_are_throttled(server, source):
    throttle_requests(server, ())
    expected_files = find_files([source], SETTINGS)
    assert [file.url for file in expected_files] == [f"s3://bucket/{key}" for key in KEYS]
    for index in range(server.request_count):
        throttle_requests(server, range(index, index + 2))
        assert find_files([source], SETTINGS) == expected_files


@pytest.mark.parametrize("first_index", [0, 1], ids=["HEAD", "GET"])
def test_download_is_retried_beyond_the_attempts_of_s3fs(server, first_index):
    throttle_requests(server, range(first_index, first_index + 7))
    assert b"".join(stream_url(f"s3://bucket/{KEYS[0]}", make_retry_policy(SETTINGS))) == DATA
    assert server.request_count == 9


def test_listing_fails_after_retry_for(server):
    throttle_requests(server, range(10**6))
    with pytest.raises(ServerOutageError, match=r"Cannot list s3://bucket/crawl.*retry_for=0\.1 s"):
        find_files(["s3://bucket/crawl"], SETTINGS.model_copy(update={"retry_for": 0.1}))
