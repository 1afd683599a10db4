"""Resumption, backoff and read-ahead of HTTP downloads."""

import random
import socket
import time

import pytest

import fairbios
from fairbios.crawl.download import backoff
from fairbios.crawl.download.stream import (
    BLOCK_SIZE,
    MAX_PREFETCHED_BLOCKS,
    ReadAheadStream,
    open_url,
    stream_url,
)
from fairbios.errors import FairbiosError, FatalRunError
from fairbios.heartbeat import HEARTBEAT
from fairbios.store.retry import RetryPolicy
from tests.support.mock_crawl_server import Fault
from tests.support.warc_files import make_wet_file

DATA = random.Random(0).randbytes(3 * BLOCK_SIZE + 17)
FAST_RETRY_POLICY = RetryPolicy(retry_for=20, retry_wait=0.0001, stall_timeout=1)


def download_file(mirror, *faults, retry_policy=FAST_RETRY_POLICY, data=DATA):
    mirror.files["file"] = data
    mirror.faults["file"].extend(faults)
    with open_url(f"{mirror.url}file", retry_policy) as file:
        return file.read()


@pytest.mark.parametrize(
    "faults",
    [
        [],
        [Fault(status=503)] * 40 + [Fault(status=500), Fault(status=429)],
        [Fault(truncate_after_bytes=1000)] * 5,
        [
            Fault(truncate_after_bytes=BLOCK_SIZE + 1, connection_action="reset"),
            Fault(status=503),
            Fault(truncate_after_bytes=0),
        ],
        [Fault(truncate_after_bytes=5000, connection_action="stall")],
        [
            Fault(truncate_after_bytes=5000),
            Fault(truncate_after_bytes=10, ignore_range=True),
            Fault(ignore_range=True),
        ],
        [
            Fault(truncate_after_bytes=5000, omit_content_length=True),
            Fault(omit_content_length=True),
        ],
        [
            Fault(truncate_after_bytes=5000, omit_content_length=True),
            *[Fault(ignore_range=True, omit_content_length=True)] * 2,
        ],
        [Fault(truncate_after_bytes=5000, is_chunked=True), Fault(is_chunked=True)],
    ],
    ids=[
        "none",
        "server errors",
        "truncation",
        "reset",
        "stall",
        "no range",
        "no length",
        "no range or length",
        "chunked",
    ],
)
def test_download_recovers_from_faults(mirror, faults):
    assert download_file(mirror, *faults) == DATA
    assert not mirror.faults["file"]


@pytest.mark.parametrize("size", [0, 1, BLOCK_SIZE, 2 * BLOCK_SIZE])
def test_sizes_at_block_boundaries(mirror, size):
    assert download_file(mirror, data=DATA[:size]) == DATA[:size]


def test_resumed_requests_send_range_and_user_agent(mirror):
    download_file(mirror, Fault(truncate_after_bytes=1000), Fault(truncate_after_bytes=500))
    assert [request.headers.get("Range") for request in mirror.requests] == [
        None,
        "bytes=1000-",
        "bytes=1500-",
    ]
    assert all(request.headers["User-Agent"].startswith("fairbios/") for request in mirror.requests)


def test_truncation_between_gzip_members_is_detected(mirror):
    first_member = make_wet_file(0)
    mirror.files["a.wet.gz"] = first_member + make_wet_file(1)
    mirror.faults["a.wet.gz"].append(Fault(truncate_after_bytes=len(first_member)))
    assert fairbios.scan(f"{mirror.url}a.wet.gz").height == 6


def test_expected_size_is_used_without_content_length(mirror):
    mirror.files["file"] = DATA
    mirror.faults["file"].extend(
        [Fault(truncate_after_bytes=500, ignore_range=True, omit_content_length=True)] * 3
    )
    assert open_url(f"{mirror.url}file", FAST_RETRY_POLICY, len(DATA)).read() == DATA


def test_file_that_changes_during_the_download_is_rejected(mirror, monkeypatch):
    monkeypatch.setattr(backoff.time, "sleep", lambda _: mirror.files.update(file=DATA[::-1]))
    with pytest.raises(FairbiosError, match="changed on the server"):
        download_file(mirror, Fault(truncate_after_bytes=1000))


def test_backoff_is_jittered_and_grows_from_1_to_60_seconds(mirror, monkeypatch):
    delays = []
    monkeypatch.setattr(backoff.time, "sleep", delays.append)
    download_file(mirror, *[Fault(status=503)] * 60, retry_policy=RetryPolicy())
    assert len(set(delays)) == 60
    assert 1 <= delays[0] <= 2
    assert min(delays) >= 1
    assert 30 < max(delays) <= 60


def test_retry_after_is_respected_with_heartbeats(mirror, monkeypatch):
    sleeps = []

    def record_sleep(seconds):
        sleeps.append((seconds, HEARTBEAT.is_set()))
        HEARTBEAT.clear()

    monkeypatch.setattr(backoff.time, "sleep", record_sleep)
    HEARTBEAT.clear()
    download_file(
        mirror, Fault(status=429, headers={"Retry-After": "150"}), retry_policy=RetryPolicy()
    )
    assert sleeps == [(60, True), (60, True), (30, True)]


def test_each_chunk_records_a_heartbeat(mirror):
    mirror.files["file"] = DATA
    HEARTBEAT.clear()
    for _ in stream_url(f"{mirror.url}file", FAST_RETRY_POLICY):
        assert HEARTBEAT.is_set()
        HEARTBEAT.clear()


def test_complete_chunked_response_needs_no_further_request(mirror):
    assert download_file(mirror, Fault(is_chunked=True)) == DATA
    assert len(mirror.requests) == 1


def test_403_is_fatal_and_not_retried(mirror):
    with pytest.raises(FatalRunError, match=r"403 Forbidden from http://127.*wait some hours"):
        download_file(mirror, Fault(status=403))
    assert len(mirror.requests) == 1


def test_404_is_not_retried_and_its_error_omits_credentials(mirror):
    url = mirror.url.replace("//", "//me:hunter2@") + "absent?token=hunter2"
    with pytest.raises(FairbiosError, match="404") as exception_info:
        fairbios.scan(url)
    assert "hunter2" not in str(exception_info.value)
    assert len(mirror.requests) == 1


def test_retries_stop_after_retry_for(mirror):
    with pytest.raises(FairbiosError, match=r"no progress within retry_for=0\.2 s .* HTTP 503"):
        download_file(
            mirror,
            *[Fault(status=503)] * 10_000,
            retry_policy=FAST_RETRY_POLICY._replace(retry_for=0.2),
        )


def test_unreachable_host_fails_after_a_few_attempts():
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused_socket.getsockname()[1]}/file"
        with pytest.raises(FairbiosError, match=r"cannot reach .*refused"):
            open_url(url, FAST_RETRY_POLICY).read()


def test_read_ahead_is_bounded():
    fetched_indices = []
    with ReadAheadStream(
        bytes(BLOCK_SIZE) for index in range(1000) if not fetched_indices.append(index)
    ):
        deadline = time.monotonic() + 30
        while len(fetched_indices) <= MAX_PREFETCHED_BLOCKS and time.monotonic() < deadline:
            time.sleep(0.01)
        time.sleep(0.1)
        assert len(fetched_indices) == MAX_PREFETCHED_BLOCKS + 1
