"""Fetches files from the Hugging Face Hub, and distinguishes absent files from unavailable ones."""

from contextlib import suppress
from functools import cache
from http import HTTPStatus
from pathlib import Path

from fairbios.errors import FairbiosError

TOKEN_HINT = "set HF_TOKEN to an access token of your account, or run `hf auth login`"
# In a repository's cache. huggingface_hub records a 404 only if it has the Hub's own headers,
# which mirrors omit.
_ABSENT_FILES_DIRECTORY = ".fairbios_no_exist"


class UnavailableFileError(FairbiosError):
    """The error raised when a Hub file may exist, but is neither cached nor downloadable."""


@cache
def resolve_commit(repository: str, revision: str | None) -> str:
    """Return the commit of `revision`, from the cache if the Hub is unreachable.

    Raises:
        FairbiosError: If the repository is gated and access is denied.
        OSError: If neither the Hub nor the cache has the model.
        ValueError: If `repository` is not a valid name.
    """
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, GatedRepoError

    try:
        # The path is .../snapshots/COMMIT/FILE.
        return Path(hf_hub_download(repository, "config.json", revision=revision)).parent.name
    except GatedRepoError as error:
        raise FairbiosError(format_gated_message(repository)) from error
    except EntryNotFoundError:
        with suppress(EntryNotFoundError):  # Static sentence encoders have no config.json.
            return Path(hf_hub_download(repository, "modules.json", revision=revision)).parent.name
        raise


def find_hub_file(repository: str, commit: str, name: str) -> Path | None:
    """Return the local path of the file `name`, or None if `commit` is known not to have it.

    Raises:
        UnavailableFileError: If the file is not cached and its download fails.
    """
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError
    from huggingface_hub.file_download import repo_folder_name

    cache_entry = try_to_load_from_cache(repository, name, revision=commit)
    if cache_entry is not None:  # The cache also records which files do not exist.
        return Path(cache_entry) if isinstance(cache_entry, str) else None
    repository_cache = repo_folder_name(repo_id=repository, repo_type="model")
    marker = Path(constants.HF_HUB_CACHE, repository_cache, _ABSENT_FILES_DIRECTORY, commit, name)
    if marker.is_file() or _is_absent_from_cached_listing(repository, commit, name):
        return None
    try:
        return Path(hf_hub_download(repository, name, revision=commit))
    except OSError as error:
        # A mirror also answers 404 for every file of a repository that it does not have.
        is_absent = isinstance(error, RemoteEntryNotFoundError) or (
            get_http_status(error) == HTTPStatus.NOT_FOUND and _is_served(repository, commit)
        )
        if not is_absent:
            raise _make_unavailable_error(repository, name, error) from error
    with suppress(OSError):  # The cache may be read-only.
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
    return None


def get_http_status(error: BaseException) -> int | None:
    """Return the status code of the response that caused `error`, or None if there was none."""
    responses = (getattr(cause, "response", None) for cause in (error, error.__cause__))
    return next((response.status_code for response in responses if response is not None), None)


def format_cause(error: BaseException) -> str:
    """Return the first line of the message of the cause of `error`."""
    return str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")


def format_gated_message(repository: str) -> str:
    """Return the error message for a gated repository that denies access."""
    return (
        f"The model {repository} is gated. Request access at "
        f"https://huggingface.co/{repository}, then {TOKEN_HINT}."
    )


def _is_served(repository: str, commit: str) -> bool:
    """Return whether the server has the model's config.json or modules.json at `commit`."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    for name in ("config.json", "modules.json"):
        with suppress(OSError):
            get_hf_file_metadata(hf_hub_url(repository, name, revision=commit))
            return True
    return False


def _is_absent_from_cached_listing(repository: str, commit: str, name: str) -> bool:
    """Return whether the file listing that `hf download` caches exists and lacks `name`."""
    from huggingface_hub import get_cached_repo_tree
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    try:
        return all(file.path != name for file in get_cached_repo_tree(repository, revision=commit))
    except CachedRepoTreeNotFoundError:
        return False


def _make_unavailable_error(repository: str, name: str, error: OSError) -> UnavailableFileError:
    from huggingface_hub.errors import GatedRepoError

    if isinstance(error, GatedRepoError):
        return UnavailableFileError(format_gated_message(repository))
    return UnavailableFileError(
        f"Cannot fetch {name} of {repository}, and the cache does not record whether it exists "
        f"({format_cause(error)}). Run once with access to the Hugging Face Hub, or run "
        f"`hf download {repository}` there and copy its cache."
    )
