"""Download a file over HTTP, resuming interrupted transfers with Range requests.

As Common Crawl requests, status 503 is retried with backoff and status 403 is never retried.
"""

import re
from collections.abc import Generator, Iterator

import httpx

from fairbios.crawl.download.backoff import RetryableError, call_with_retries
from fairbios.crawl.download.http_client import format_status, open_response, parse_integer
from fairbios.errors import FairbiosError, FatalRunError
from fairbios.store.location import redact_url
from fairbios.store.retry import RetryPolicy

CONTENT_RANGE_PATTERN = re.compile(r"bytes (\d+)-\d+/(\d+|\*)")


def fetch_size_and_version(url: str, retry_policy: RetryPolicy) -> tuple[int | None, str | None]:
    """Return the size and version tag from a HEAD request, each None if it is not reported."""

    def request_metadata() -> tuple[int | None, str | None]:
        with open_response("HEAD", url, {}, retry_policy.stall_timeout) as response:
            # A server or a signed URL may allow only GET, so an error here is not conclusive.
            if response.is_error:
                return None, None
            return parse_integer(response.headers.get("Content-Length")), _get_version_tag(response)

    return call_with_retries(request_metadata, url, retry_policy)


class ResumableDownload:
    """A single-use iterable over a file's bytes that reconnects after transient failures.

    Args:
        url: HTTP or HTTPS URL.
        retry_policy: Timeout and backoff. The backoff restarts whenever new bytes arrive.
        size: Expected size in bytes, used if the server reports none.
    """

    def __init__(self, url: str, retry_policy: RetryPolicy, size: int | None) -> None:
        self._url = url
        self._retry_policy = retry_policy
        self._received_bytes = 0
        self._size = size or None
        self._version_tag: str | None = None
        self._chunks = self._stream_remainder()

    def __iter__(self) -> Iterator[bytes]:
        try:
            while chunk := call_with_retries(self._read_chunk, self._url, self._retry_policy):
                yield chunk
        finally:
            self._chunks.close()

    def _read_chunk(self) -> bytes:
        """Return the next chunk, or b"" at the end of the file."""
        try:
            return next(self._chunks, b"")
        except RetryableError:
            self._chunks = self._stream_remainder()
            raise

    def _stream_remainder(self) -> Generator[bytes]:
        while self._received_bytes != self._size:
            yield from self._stream_response()

    def _stream_response(self) -> Iterator[bytes]:
        """Send one GET request, and yield the bytes that were not received before."""
        resume_offset = self._received_bytes
        headers = {"Range": f"bytes={resume_offset}-"} if resume_offset else {}
        with open_response("GET", self._url, headers, self._retry_policy.stall_timeout) as response:
            if response.status_code == 416 and resume_offset and self._size is None:
                self._size = resume_offset
                return
            offset = self._validate_response(response)
            for chunk in response.iter_raw():
                offset += len(chunk)
                # A server that ignores Range restarts at offset 0.
                if (new_byte_count := offset - self._received_bytes) > 0:
                    self._received_bytes = offset
                    yield chunk[-new_byte_count:]
        if self._size is not None and self._received_bytes != self._size:
            raise RetryableError(f"received {self._received_bytes:,} of {self._size:,} bytes")
        # Without a length or chunked encoding, a closed connection may mean truncation. The size
        # then stays unknown until a further request returns no new bytes.
        is_chunked = "chunked" in response.headers.get("Transfer-Encoding", "").lower()
        if (is_chunked and response.status_code == 200) or offset == resume_offset:
            self._size = self._size or offset
        if offset < self._received_bytes:
            raise RetryableError(
                f"the response ended at byte {offset:,}, before the resume offset {resume_offset:,}"
            )

    def _validate_response(self, response: httpx.Response) -> int:
        """Check the status and that the file is unchanged, and return the body's file offset."""
        if response.status_code == 403:
            raise FatalRunError(
                f"{format_status(response)} from {redact_url(self._url)}. Common Crawl returns "
                "this status after too many requests: wait some hours, lower max_connections, "
                "and run the command again."
            )
        if response.status_code == 200:
            start_offset, size = 0, parse_integer(response.headers.get("Content-Length"))
        elif response.status_code == 206:
            content_range = response.headers.get("Content-Range", "")
            match = CONTENT_RANGE_PATTERN.fullmatch(content_range)
            if not match or int(match[1]) > self._received_bytes:
                raise RetryableError(
                    f"Content-Range {content_range!r} does not include the requested offset "
                    f"{self._received_bytes}"
                )
            start_offset, size = int(match[1]), parse_integer(match[2])
        else:
            raise FairbiosError(f"{format_status(response)} from {redact_url(self._url)}")
        version_tag = _get_version_tag(response)
        pairs = ((size, self._size), (version_tag, self._version_tag))
        if self._received_bytes and any(None not in pair and pair[0] != pair[1] for pair in pairs):
            raise FairbiosError("the file changed on the server during the download")
        self._size = self._size if size is None else size
        self._version_tag = version_tag or self._version_tag
        return start_offset


def _get_version_tag(response: httpx.Response) -> str | None:
    return response.headers.get("ETag") or response.headers.get("Last-Modified")
