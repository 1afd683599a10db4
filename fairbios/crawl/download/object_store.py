"""Access objects through fsspec. S3 requests follow the same retry policy as HTTP."""

from collections.abc import Callable, Iterator
from functools import partial

from fairbios.crawl.download.backoff import call_with_retries
from fairbios.errors import FairbiosError, FatalRunError
from fairbios.store.location import redact_url, resolve_filesystem
from fairbios.store.retry import RetryPolicy

# Object stores bill per request and have high latency, so requests are large.
REQUEST_SIZE = 16 << 20
CHUNK_SIZE = 1 << 20


class ObjectClient:
    """The `filesystem` and `path` of a local path or an fsspec URL, under a retry policy."""

    def __init__(self, url: str, retry_policy: RetryPolicy) -> None:
        self.filesystem, self.path = resolve_filesystem(url)
        self._url = url
        self._retry_policy = retry_policy
        self._is_s3 = "s3" in self.filesystem.protocol
        if self._is_s3:
            from fairbios.crawl.download.s3 import SingleAttemptS3FileSystem

            self.filesystem = SingleAttemptS3FileSystem.from_filesystem(
                self.filesystem, retry_policy
            )

    def call_operation[T](self, operation: Callable[[], T]) -> T:
        """Return the result of `operation` on `filesystem`, retrying transient S3 failures.

        Raises:
            ServerOutageError: If requests still fail when the retry policy is exhausted.
        """
        if not self._is_s3:
            return operation()
        from fairbios.crawl.download.s3 import translate_s3_errors

        def call_once() -> T:
            # A response body is read after the request, and can fail too.
            with translate_s3_errors(self._url):
                return operation()

        return call_with_retries(call_once, self._url, self._retry_policy)


def stream_object(url: str, retry_policy: RetryPolicy) -> Iterator[bytes]:
    """Yield the bytes of the object at an fsspec URL, in chunks of at most `CHUNK_SIZE`.

    Raises:
        FairbiosError: If the object does not exist, or is shorter than its reported size.
        FatalRunError: If access is denied.
        ServerOutageError: If S3 requests still fail when `retry_policy` is exhausted.
    """
    client = ObjectClient(url, retry_policy)
    open_object = partial(client.filesystem.open, client.path, cache_type="none")
    received_bytes = 0
    try:
        with client.call_operation(open_object) as file:
            # A failed read does not advance the file position, so a retry resumes there.
            while data := client.call_operation(partial(file.read, REQUEST_SIZE)):
                received_bytes += len(data)
                for offset in range(0, len(data), CHUNK_SIZE):
                    yield data[offset : offset + CHUNK_SIZE]
            if received_bytes != file.size:
                raise FairbiosError(f"received {received_bytes:,} of {file.size:,} bytes")
    except FileNotFoundError:
        raise FairbiosError(f"{redact_url(url)} does not exist") from None
    except PermissionError as error:
        raise FatalRunError(
            f"access to {redact_url(url)} is denied ({error}): check your credentials"
        ) from None
