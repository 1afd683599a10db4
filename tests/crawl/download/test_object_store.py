"""S3 downloads, against the mock server as an S3 endpoint."""

import random
import socket

import pytest

from fairbios.crawl.download import object_store
from fairbios.crawl.download.s3 import SingleAttemptS3FileSystem
from fairbios.crawl.download.stream import stream_url
from fairbios.errors import FairbiosError, FatalRunError, ServerOutageError
from fairbios.store.retry import RetryPolicy
from tests.support.mock_crawl_server import Fault

DATA = random.Random(0).randbytes(3000)
FAST_RETRY_POLICY = RetryPolicy(retry_for=20, retry_wait=0.0001, stall_timeout=1)


@pytest.fixture(autouse=True)
def s3_endpoint(mirror, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", mirror.url)
    monkeypatch.setattr(object_store, "REQUEST_SIZE", 1000)
    SingleAttemptS3FileSystem.clear_instance_cache()
    yield
    SingleAttemptS3FileSystem.clear_instance_cache()


def download_object(mirror, *faults, retry_policy=FAST_RETRY_POLICY):
    mirror.files["bucket/file"] = DATA
    mirror.faults["bucket/file"].extend(faults)
    return b"".join(stream_url("s3://bucket/file", retry_policy))


@pytest.mark.parametrize(
    "faults",
    [
        [Fault(status=503)] * 6 + [Fault(status=500)],
        [Fault(truncate_after_bytes=10)],
        [Fault(truncate_after_bytes=10, connection_action="reset")],
        [Fault(truncate_after_bytes=10, connection_action="stall")],
    ],
    ids=["server errors", "truncation", "reset", "stall"],
)
def test_only_the_failed_range_is_retried(mirror, faults):
    assert download_object(mirror, Fault(), *faults) == DATA
    assert [request.headers["Range"] for request in mirror.requests if request.method == "GET"] == [
        "bytes=0-999",
        *["bytes=1000-1999"] * (len(faults) + 1),
        "bytes=2000-2999",
    ]


def test_retries_stop_after_retry_for(mirror):
    retry_policy = FAST_RETRY_POLICY._replace(retry_for=0.2)
    with pytest.raises(ServerOutageError, match=r"retry_for=0\.2 s.*HTTP 503 Service Unavailable"):
        download_object(mirror, *[Fault(status=503)] * 10_000, retry_policy=retry_policy)


def test_denied_access_is_fatal(mirror):
    with pytest.raises(FatalRunError, match=r"s3://bucket/file is denied"):
        download_object(mirror, Fault(status=403))


def test_missing_object_is_not_retried(mirror):
    with pytest.raises(FairbiosError, match="s3://bucket/file does not exist"):
        download_object(mirror, Fault(status=404))


def test_unreachable_endpoint_fails_after_a_few_attempts(monkeypatch):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{unused_socket.getsockname()[1]}")
        with pytest.raises(ServerOutageError, match="cannot reach unreachable-bucket"):
            next(stream_url("s3://unreachable-bucket/file", FAST_RETRY_POLICY))
