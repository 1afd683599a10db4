"""The retry policy of HTTP and S3 downloads."""

from typing import NamedTuple


class RetryPolicy(NamedTuple):
    """Retry and timeout durations in seconds, named after the settings that they come from.

    Attributes:
        retry_for: Time without progress after which a download fails.
        retry_wait: Minimum delay before a retry. The backoff grows to 60 times this value.
        stall_timeout: Connect and read timeout of one request.
    """

    retry_for: float = 1800
    retry_wait: float = 1
    stall_timeout: float = 60
