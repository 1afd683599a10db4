"""Send one HTTP request with httpx, and classify its failures as transient or permanent."""

import logging
import netrc
import os
import re
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from importlib.metadata import version
from pathlib import Path

import httpx

from fairbios.crawl.download.backoff import RetryableError, is_retryable_status, mark_host_reachable
from fairbios.errors import FairbiosError
from fairbios.store.location import redact_url

REQUEST_HEADERS = {
    "User-Agent": f"fairbios/{version('fairbios')} (fairness research on biographies)",
    "Accept-Encoding": "identity",
}
TRANSIENT_ERRORS = (
    httpx.TimeoutException,
    httpx.NetworkError,
    httpx.RemoteProtocolError,
    httpx.ProxyError,
)
# httpx has no exception class for a connection that the server closed without a response.
CONNECTION_RESET_PATTERN = re.compile("reset by peer|Server disconnected")

# httpx logs each URL at INFO level, with its password and query. Drop those of our requests.
_is_sending = ContextVar("is_sending", default=False)
logging.getLogger("httpx").addFilter(lambda record: not _is_sending.get())


@contextmanager
def open_response(
    method: str, url: str, headers: dict[str, str], timeout_seconds: float
) -> Iterator[httpx.Response]:
    """Send a request on a new connection, follow redirects, and yield the streaming response.

    Proxies come from the environment, and credentials from the netrc file or from `url`.

    Raises:
        RetryableError: On a retryable status, or a network failure, also while the body is read.
        FairbiosError: If `url` or the proxy configuration is invalid, or redirects do not end.
    """
    with ExitStack() as stack:
        client = stack.enter_context(_create_client(timeout_seconds))
        stack.enter_context(_translate_network_errors())
        try:
            with _is_sending.set(True):
                response = stack.enter_context(client.stream(method, url, headers=headers))
        except TRANSIENT_ERRORS:
            raise
        except (httpx.RequestError, httpx.InvalidURL, UnicodeError) as error:
            # The error's message may repeat the URL, with its credentials.
            raise FairbiosError(f"cannot fetch {redact_url(url)}: {type(error).__name__}") from None
        mark_host_reachable(url)
        if is_retryable_status(response.status_code):
            retry_after_seconds = parse_integer(response.headers.get("Retry-After")) or 0
            raise RetryableError(format_status(response), retry_after_seconds)
        yield response


def format_status(response: httpx.Response) -> str:
    """Return the status for a message, such as "HTTP 404 Not Found"."""
    return f"HTTP {response.status_code} {response.reason_phrase}".rstrip()


def parse_integer(header_value: str | None) -> int | None:
    """Return a header's value as a non-negative integer, or None if it is not one."""
    return int(header_value) if header_value and header_value.isdecimal() else None


def _create_client(timeout_seconds: float) -> httpx.Client:
    try:
        return httpx.Client(
            headers=REQUEST_HEADERS,
            timeout=timeout_seconds,
            follow_redirects=True,
            verify=_get_ssl_context(),
            # Unlike `auth=`, a hook also runs for each redirect, and keeps the URL's credentials.
            event_hooks={"request": [_add_netrc_credentials]},
        )
    except (httpx.InvalidURL, ImportError, ValueError) as error:
        raise FairbiosError(
            "unsupported value in http_proxy, https_proxy, all_proxy or no_proxy: "
            f"{redact_url(error)}"
        ) from None


@cache
def _get_ssl_context() -> ssl.SSLContext:
    """Return a shared context, to avoid loading the CA certificates for every request."""
    return httpx.create_ssl_context()


def _add_netrc_credentials(request: httpx.Request) -> None:
    path = os.environ.get("NETRC", "~/.netrc")
    # A missing or malformed file provides no credentials. RuntimeError: no home directory.
    with suppress(OSError, RuntimeError, UnicodeError, netrc.NetrcParseError):
        next(httpx.NetRCAuth(str(Path(path).expanduser())).auth_flow(request))


@contextmanager
def _translate_network_errors() -> Iterator[None]:
    try:
        yield
    except TRANSIENT_ERRORS as error:
        message = str(error) or type(error).__name__
        is_reset = bool(CONNECTION_RESET_PATTERN.search(message))
        raise RetryableError(message, is_connection_reset=is_reset) from None
