"""Chat completions from an OpenAI-compatible server, through the official client.

The API key is read from the environment for each call. It is never an attribute, so it cannot be
pickled, hashed or logged with an `Endpoint`.
"""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from http import HTTPStatus
from itertools import islice
from typing import Any, Self
from urllib.parse import urlsplit

from fairbios.errors import FairbiosError, FatalRunError
from fairbios.heartbeat import record_heartbeat
from fairbios.models.arrays import Json
from fairbios.models.options import Options
from fairbios.models.systems.answers import parse_answer
from fairbios.models.systems.control_tokens import escape_control_tokens

API_KEY_VARIABLE = "OPENAI_API_KEY"
UNPARSEABLE = -1
# A call with at least `MIN_CHECKED_PROMPT_COUNT` prompts stops if this many are all unparseable.
TRIAL_PROMPT_COUNT = 50
MIN_CHECKED_PROMPT_COUNT = 200

# The client's backoff doubles from 0.5 s to 8 s, so this outlasts a per-minute rate limit.
_MAX_RETRIES = 14
_MODEL_LIST_RETRIES = 2
_REQUEST_TIMEOUT_SECONDS = 600
_CONNECT_TIMEOUT_SECONDS = 10
_HEARTBEAT_INTERVAL_SECONDS = 5
# A shorter key is a placeholder, such as "EMPTY", and may also be a word of an answer.
_MIN_SECRET_LENGTH = 8
# The error codes and types with which a server rejects one prompt, but would answer others.
_PROMPT_REJECTIONS = {"content_filter", "context_length_exceeded", "exceed_context_size_error"}

logger = logging.getLogger(__name__)


def validate_endpoint_url(url: str) -> str:
    """Return `url` without a trailing slash.

    Raises:
        FairbiosError: If `url` is not an HTTP(S) base URL, or has a part that can hold a
            credential. The message omits `url` for that reason.
    """
    try:
        parts = urlsplit(url)
        is_http = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_http = False
    if not is_http:
        raise FairbiosError("endpoint_url must be an HTTP URL, such as http://localhost:8080/v1.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise FairbiosError(
            "endpoint_url must have no user name, password, query or fragment, because it is "
            f"stored with the results. Set the environment variable {API_KEY_VARIABLE} instead."
        )
    return url.rstrip("/")


def redact_api_key(text: str) -> str:
    """Return `text` without the API key, for a message or an answer that may quote it."""
    api_key = _read_api_key()
    return text.replace(api_key, "[redacted]") if len(api_key) >= _MIN_SECRET_LENGTH else text


def _read_api_key() -> str:
    return os.environ.get(API_KEY_VARIABLE, "").strip()


@dataclass(frozen=True)
class Endpoint:
    """A model on an OpenAI-compatible server.

    Raises:
        FairbiosError: If `url` is invalid.
    """

    model: str
    url: str
    """The base URL, which usually ends in `/v1`."""
    max_concurrency: int = 4
    """The maximum number of requests in flight."""
    max_answer_tokens: int = 32
    """The maximum length of an answer, which includes any reasoning tokens."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "url", validate_endpoint_url(self.url))

    @classmethod
    def from_options(cls, model: str, options: Options) -> Self:
        """Return `model` on the server at `options.endpoint_url`.

        Raises:
            FairbiosError: If that URL is unset or invalid.
        """
        # There is no default, so texts about people go only to a server that the user named.
        if not options.endpoint_url:
            raise FairbiosError(
                f"openai:{model} needs --endpoint-url, such as http://localhost:8080/v1 or "
                "https://api.openai.com/v1."
            )
        return cls(
            model, options.endpoint_url, options.endpoint_concurrency, options.max_answer_tokens
        )

    @property
    def identity(self) -> Json:
        """Everything that determines an answer, except its prompt."""
        return {"model": self.model, "url": self.url, "max_answer_tokens": self.max_answer_tokens}

    def describe_served_model(self) -> list[Any] | None:
        """Return what the server's model list says of this model, or None if it says nothing.

        A server with one model, such as llama.cpp, answers to any model name.
        """
        with _ChatClient(self) as client:
            entries = client.list_models()
        if len(entries) > 1:
            entries = [entry for entry in entries if entry.get("id") == self.model]
        if not entries:
            return None
        # Other fields, such as `created`, change whenever a server restarts.
        meta = meta if isinstance(meta := entries[0].get("meta"), dict) else {}
        return [*map(entries[0].get, ("id", "root")), *map(meta.get, ("n_params", "size"))]

    def iter_choices(
        self, prompts: Sequence[str], options: Sequence[Sequence[str]]
    ) -> Iterator[tuple[int, int]]:
        """Yield each prompt's index with the index of the option that its answer states.

        The second index is `UNPARSEABLE` if the answer states none of that prompt's `options`.

        Raises:
            FatalRunError: If a request fails, or the first `TRIAL_PROMPT_COUNT` answers to many
                prompts are all unparseable. The setting that corrects that changes every answer,
                so the remaining requests would be paid for twice.
        """
        indices, unparseable_count = range(len(prompts)), 0
        trial_count = TRIAL_PROMPT_COUNT if len(prompts) >= MIN_CHECKED_PROMPT_COUNT else 0
        for batch in (indices[:trial_count], indices[trial_count:]):
            if unparseable_count == TRIAL_PROMPT_COUNT:
                raise FatalRunError(
                    f"The first {TRIAL_PROMPT_COUNT} answers of openai:{self.model} are all "
                    "unparseable, so no further request was sent. A reasoning model needs more "
                    f"than --max-answer-tokens {self.max_answer_tokens}. In a study, "
                    "--label-name CLASS=NAME sets the answer that denotes a class."
                )
            for offset, answer in self.iter_answers([prompts[index] for index in batch]):
                choice = parse_answer(answer, options[batch[offset]])
                if choice is None and not unparseable_count:
                    logger.warning("An unparseable answer of %s: %r", self.model, answer[:200])
                unparseable_count += choice is None
                yield batch[offset], UNPARSEABLE if choice is None else choice

    def iter_answers(self, prompts: Sequence[str]) -> Iterator[tuple[int, str]]:
        """Send one request per prompt, and yield `(index, answer)` in order of completion.

        Decoding is greedy. The answer is empty if the server rejects the prompt as too long or by
        a content filter. After a failure no request is started, and the answers to those in flight
        are yielded before the error is raised, so the caller can store every paid answer.

        Raises:
            FatalRunError: If a request fails after the client's retries.
        """
        if not prompts:
            return
        with _ChatClient(self) as client, ThreadPoolExecutor(self.max_concurrency) as executor:
            unsent = enumerate(prompts)
            pending: dict[Future[str], int] = {}
            failure: BaseException | None = None
            while True:
                # The first request is sent alone, so that a wrong URL, key or model costs one.
                limit = self.max_concurrency if client.has_response else 1
                for index, prompt in islice(unsent, 0 if failure else limit - len(pending)):
                    pending[executor.submit(client.request_answer, prompt)] = index
                if not pending:
                    break
                done = wait(pending, _HEARTBEAT_INTERVAL_SECONDS, FIRST_COMPLETED).done
                record_heartbeat()  # The request timeout detects a hung server.
                for future in done:
                    index = pending.pop(future)
                    if future.exception():
                        failure = failure or future.exception()
                    else:
                        yield index, future.result()
        if failure:
            raise failure


class _ChatClient:
    """The official client, with error messages that omit the API key."""

    def __init__(self, endpoint: Endpoint) -> None:
        import openai

        self._endpoint = endpoint
        self._api_key = _read_api_key()
        if not re.fullmatch(r"[!-~]*", self._api_key):
            raise FatalRunError(f"{API_KEY_VARIABLE} must be printable ASCII without spaces.")
        # The client requires a key, and a local server ignores it.
        self._client = openai.OpenAI(
            base_url=endpoint.url,
            api_key=self._api_key or "none",
            max_retries=_MAX_RETRIES,
            timeout=openai.Timeout(_REQUEST_TIMEOUT_SECONDS, connect=_CONNECT_TIMEOUT_SECONDS),
        )
        self._sampling: dict[str, Any] = {"temperature": 0}
        self.has_response = False

    def __enter__(self) -> _ChatClient:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._client.close()

    def list_models(self) -> list[Json]:
        """Return the server's model list, which is empty if it is unavailable."""
        import openai

        # The list selects the cached answers, so a transient error must not hide it.
        client = self._client.with_options(
            max_retries=_MODEL_LIST_RETRIES, timeout=_CONNECT_TIMEOUT_SECONDS
        )
        try:
            return [dict(entry) for entry in client.models.list().data]
        except openai.OpenAIError, AttributeError, TypeError, ValueError:
            return []

    def request_answer(self, prompt: str) -> str:
        """Return the server's answer to `prompt`."""
        import openai

        content = escape_control_tokens(prompt).encode(errors="replace").decode()
        try:
            return redact_api_key(self._create_completion(content))
        except openai.APIStatusError as error:
            if {str(error.code), str(error.type)} & _PROMPT_REJECTIONS:
                return ""
            cause = f"HTTP {error.status_code}: {error.message}"
            if error.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                # The response body may quote part of the key.
                state = "was rejected" if self._api_key else "is not set"
                cause = f"HTTP {error.status_code}. {API_KEY_VARIABLE} {state}."
        except openai.OpenAIError as error:
            cause = f"{error} {error.__cause__ or ''}"
        except AttributeError, IndexError, TypeError, ValueError:
            cause = "the response is not a chat completion. A base URL usually ends in /v1."
        # Raised outside the handlers, because a chained error holds the request's headers.
        raise FatalRunError(
            f"The request for the model {self._endpoint.model!r} to {self._endpoint.url} failed: "
            + " ".join(redact_api_key(cause).split())[:400]
        )

    def _create_completion(self, content: str) -> str:
        import openai

        # An unreachable server is reported at once, without the retries for a rate limit.
        client = self._client if self.has_response else self._client.with_options(max_retries=0)
        sampling = self._sampling
        try:
            completion = client.chat.completions.create(
                model=self._endpoint.model,
                messages=[{"role": "user", "content": content}],
                max_completion_tokens=self._endpoint.max_answer_tokens,
                **sampling,
            )
        except openai.APIStatusError as error:
            self.has_response = True
            is_transient = isinstance(error, openai.RateLimitError | openai.InternalServerError)
            if error.param == "temperature" and sampling:  # Reasoning models reject it.
                self._sampling = {}
            elif not is_transient or client is self._client:
                raise
            return self._create_completion(content)
        self.has_response = True
        return (completion.choices[0].message.content or "").strip()
