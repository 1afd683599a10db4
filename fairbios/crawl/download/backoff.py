"""The retry loop of HTTP and S3 requests: exponential backoff with jitter."""

import logging
import random
import time
from collections.abc import Callable
from urllib.parse import urlsplit

from fairbios.errors import ServerOutageError
from fairbios.heartbeat import record_heartbeat
from fairbios.store.location import redact_url
from fairbios.store.retry import RetryPolicy

MAX_BACKOFF_FACTOR = 60
HEARTBEAT_INTERVAL_SECONDS = 60
# A host that has never responded is more likely misspelt than overloaded.
MAX_UNREACHABLE_HOST_ATTEMPTS = 4

logger = logging.getLogger("fairbios")
_reachable_hosts: set[str] = set()


class RetryableError(Exception):
    """A transient failure of one request.

    Args:
        message: The cause. It is displayed, so it must not contain credentials.
        retry_after_seconds: Minimum delay that the server requested.
        is_connection_reset: The host accepted the connection and then closed it.
    """

    def __init__(
        self, message: str, retry_after_seconds: float = 0, *, is_connection_reset: bool = False
    ) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds
        self.is_connection_reset = is_connection_reset


def is_retryable_status(status_code: int) -> bool:
    """Return whether an HTTP status code indicates a transient failure."""
    return status_code in (408, 429) or (status_code >= 500 and status_code != 501)


def mark_host_reachable(url: str) -> None:
    """Record that the host of `url` responded, so its failures are retried for `retry_for`."""
    _reachable_hosts.add(_get_host(url))


def call_with_retries[T](operation: Callable[[], T], url: str, retry_policy: RetryPolicy) -> T:
    """Call `operation` until it no longer raises RetryableError, and return its result.

    Args:
        operation: One attempt.
        url: The URL that `operation` requests, for host tracking and log messages.
        retry_policy: The backoff's minimum delay and total duration.

    Raises:
        ServerOutageError: If attempts fail for `retry_policy.retry_for` seconds, or
            `MAX_UNREACHABLE_HOST_ATTEMPTS` times on a host that has never responded.
    """
    deadline = time.monotonic() + retry_policy.retry_for
    failure_count = 0
    while True:
        try:
            return operation()
        except RetryableError as error:
            failure_count += 1
            host = _get_host(url)
            is_reachable = host in _reachable_hosts or error.is_connection_reset
            if not is_reachable and failure_count >= MAX_UNREACHABLE_HOST_ATTEMPTS:
                raise ServerOutageError(f"cannot reach {host}: {error}") from None
            remaining_seconds = deadline - time.monotonic()
            if remaining_seconds <= 0:
                raise ServerOutageError(
                    f"no progress within retry_for={retry_policy.retry_for:g} s "
                    f"({failure_count} failed attempts): {error}"
                ) from None
            # Log at powers of two, so that a long outage produces few lines.
            if failure_count.bit_count() == 1 and failure_count > 2:
                logger.warning(
                    "%s: %s; retrying after %d attempts", redact_url(url), error, failure_count
                )
            max_factor = min(2 ** min(failure_count, 10), MAX_BACKOFF_FACTOR)
            delay_seconds = max(
                retry_policy.retry_wait * random.uniform(1, max_factor),
                min(error.retry_after_seconds, remaining_seconds),
            )
        _sleep_with_heartbeats(delay_seconds)


def _sleep_with_heartbeats(seconds: float) -> None:
    while seconds > 0:
        record_heartbeat()
        time.sleep(min(seconds, HEARTBEAT_INTERVAL_SECONDS))
        seconds -= HEARTBEAT_INTERVAL_SECONDS


def _get_host(url: str) -> str:
    return urlsplit(redact_url(url)).netloc
