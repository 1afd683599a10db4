"""An S3 file system that leaves all retries to the retry policy. It requires the `s3` extra."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from botocore import exceptions
from s3fs.core import S3_RETRYABLE_ERRORS, S3FileSystem

from fairbios.crawl.download.backoff import RetryableError, is_retryable_status, mark_host_reachable
from fairbios.store.retry import RetryPolicy


class SingleAttemptS3FileSystem(S3FileSystem):
    """Sends each request once, and raises its transient failure as RetryableError.

    s3fs raises OSError instead, on which fsspec's `glob` omits a directory without an error.
    """

    retries = 1  # s3fs counts the first attempt.

    @classmethod
    def from_filesystem(cls, filesystem: S3FileSystem, retry_policy: RetryPolicy) -> Self:
        """Return a copy of `filesystem` with the policy's timeouts, without botocore's retries."""
        client_config = filesystem.config_kwargs | {
            "connect_timeout": retry_policy.stall_timeout,
            "read_timeout": retry_policy.stall_timeout,
            "retries": {"total_max_attempts": 1},
        }
        return cls(**filesystem.storage_options | {"config_kwargs": client_config})

    async def _call_s3(self, method: str, *args: Any, **kwargs: Any) -> Any:
        with translate_s3_errors(f"s3://{kwargs.get('Bucket')}"):
            return await super()._call_s3(method, *args, **kwargs)

    async def _exists(self, path: str) -> bool:
        # s3fs reports a bucket as missing after any error, so a listing has to confirm that.
        is_bucket = not self.split_path(path)[1]
        return await super()._exists(path) or (is_bucket and await self._isdir(path))


@contextmanager
def translate_s3_errors(url: str) -> Iterator[None]:
    """Raise the transient failures of a request for `url` as RetryableError."""
    try:
        yield
    except (*S3_RETRYABLE_ERRORS, exceptions.ConnectionError, ConnectionError) as error:
        raise RetryableError(str(error) or type(error).__name__) from None
    except IndexError as error:
        # On a read timeout, s3fs 2027.1 fails while it inspects the timeout's empty `args`.
        if isinstance(error.__context__, S3_RETRYABLE_ERRORS):
            raise RetryableError("read timed out") from None
        raise
    except OSError as error:
        # s3fs converts an error response to an OSError whose cause is botocore's exception.
        if isinstance(error.__cause__, exceptions.ClientError):
            mark_host_reachable(url)
            response = error.__cause__.response
            status_code = response["ResponseMetadata"]["HTTPStatusCode"]
            # S3 sends RequestTimeout with status 400.
            if (
                is_retryable_status(status_code)
                or response["Error"].get("Code") == "RequestTimeout"
            ):
                retry_after = response["ResponseMetadata"]["HTTPHeaders"].get("retry-after", "")
                raise RetryableError(
                    f"HTTP {status_code} {error.strerror or error}",
                    int(retry_after) if retry_after.isdecimal() else 0,
                ) from None
        raise
    mark_host_reachable(url)
