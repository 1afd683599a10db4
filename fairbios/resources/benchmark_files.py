"""Benchmark files, pinned by commit and checksum, and read from a local copy or downloaded."""

import gzip
import hashlib
import logging
import os
import zlib
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import quote

from fairbios.errors import FairbiosError

GITHUB_RAW_URL = "https://raw.githubusercontent.com"
DOWNLOAD_TIMEOUT_SECONDS = 30

log = logging.getLogger("fairbios")


@dataclass(frozen=True)
class Repository:
    """A GitHub repository at a fixed commit."""

    name: str
    """In the form owner/name."""
    commit: str
    licence: str
    citation: str

    @property
    def url(self) -> str:
        """The web page of the repository at `commit`."""
        return f"https://github.com/{self.name}/tree/{self.commit}"

    def pin_file(self, path: str, local_path: str, sha256: str) -> DataFile:
        """Return a `DataFile` in this repository."""
        return DataFile(self, path, local_path, sha256)

    def declare_converted_file(self, local_path: str) -> DataFile:
        """Return a table converted from this repository's files, which only `--data` can supply."""
        return DataFile(self, "", local_path, "")


@dataclass(frozen=True)
class DataFile:
    """A benchmark file, pinned by its checksum."""

    repository: Repository
    path: str
    """The path in the repository, or "" for a converted file."""
    local_path: str
    """The path under `--data DIR`. A gzipped copy with the suffix .gz is also accepted."""
    sha256: str
    """The hex digest of the file in the repository."""

    @property
    def url(self) -> str:
        """The download URL, under `FAIRBIOS_DATA_MIRROR` if that is set."""
        base_url = os.environ.get("FAIRBIOS_DATA_MIRROR", GITHUB_RAW_URL).rstrip("/")
        return f"{base_url}/{self.repository.name}/{self.repository.commit}/{quote(self.path)}"


@dataclass(frozen=True)
class BenchmarkFiles:
    """A reader of benchmark files, from a local directory or through the download cache."""

    directory: str | None = None
    """The directory of local copies. If it is set, nothing is downloaded."""

    def __post_init__(self) -> None:
        if self.directory and not Path(self.directory).expanduser().is_dir():
            raise FairbiosError(f"--data: {self.directory} is not a directory.")

    def get_sha256(self, file: DataFile) -> str:
        """Return the digest of the local copy, or else the pinned one, without downloading.

        An unmodified copy therefore gives the same fingerprints as a download.
        """
        if self.has_local_copy(file):
            return hashlib.sha256(self.read(file)).hexdigest()
        return file.sha256

    def has_local_copy(self, file: DataFile) -> bool:
        """Return whether `directory` contains `file`."""
        return self._find_local_copy(file) is not None

    def read(self, file: DataFile) -> bytes:
        """Return the content of `file`. A gzipped local copy is decompressed.

        Raises:
            FairbiosError: If the local copy is missing or unreadable, or the download fails.
        """
        if not self.directory:
            return _read_through_cache(file)
        if not (path := self._find_local_copy(file)):
            raise FairbiosError(
                f"{self.directory} holds no {file.local_path}. Save {file.url} at that path, or "
                "omit --data to download it."
            )
        try:
            return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        except (OSError, EOFError, zlib.error) as error:
            raise FairbiosError(f"Cannot read {path}: {error}") from error

    def read_text(self, file: DataFile) -> str:
        """Return the content of `file` as text, with CRLF converted to LF.

        Raises:
            FairbiosError: If the file cannot be read or is not UTF-8.
        """
        try:
            return self.read(file).decode("utf-8-sig").replace("\r\n", "\n")
        except UnicodeDecodeError as error:
            raise FairbiosError(f"{self._find_local_copy(file)} is not UTF-8 text.") from error

    def _find_local_copy(self, file: DataFile) -> Path | None:
        if not self.directory:
            return None
        uncompressed_name = file.local_path.removesuffix(".gz")
        names = (uncompressed_name, f"{uncompressed_name}.gz")
        paths = (Path(self.directory, name).expanduser() for name in names)
        return next(filter(Path.is_file, paths), None)


def get_cache_directory() -> Path:
    """Return `FAIRBIOS_CACHE`, or else the platform's user cache directory for fairbios."""
    from platformdirs import user_cache_dir

    return Path(os.environ.get("FAIRBIOS_CACHE") or user_cache_dir("fairbios")).expanduser()


def _read_through_cache(file: DataFile) -> bytes:
    """Return the content of `file`, downloading it if the cached copy is missing or corrupt."""
    path = get_cache_directory() / "benchmarks" / file.sha256[:16] / Path(file.path).name
    try:
        if not path.exists():
            # A warning is displayed even where logging is not configured, as in a worker.
            log.warning(
                "Downloading %s from github.com/%s (%s). Licence: %s.",
                file.path,
                file.repository.name,
                file.repository.citation,
                file.repository.licence,
            )
        elif _matches_checksum(file, content := path.read_bytes()):
            return content
        content = _download_file(file)
        _write_atomically(path, content)
    except OSError as error:
        raise _make_download_error(file, str(error)) from error
    return content


def _download_file(file: DataFile) -> bytes:
    import httpx

    try:
        response = httpx.get(file.url, timeout=DOWNLOAD_TIMEOUT_SECONDS, follow_redirects=True)
    # httpx raises ValueError or ImportError for a proxy variable that it cannot use.
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, ImportError) as error:
        raise _make_download_error(file, str(error) or repr(error)) from error
    if not response.is_success:
        raise _make_download_error(file, f"HTTP {response.status_code} {response.reason_phrase}")
    if not _matches_checksum(file, response.content):
        raise _make_download_error(file, f"the content does not match SHA-256 {file.sha256}")
    return response.content


def _matches_checksum(file: DataFile, content: bytes) -> bool:
    return hashlib.sha256(content).hexdigest() == file.sha256


def _write_atomically(path: Path, content: bytes) -> None:
    """Write a temporary file and rename it, so that concurrent workers never read a partial one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with NamedTemporaryFile(dir=path.parent, delete_on_close=False) as temporary_file:
        temporary_file.write(content)
        temporary_file.close()
        Path(temporary_file.name).replace(path)


def _make_download_error(file: DataFile, cause: str) -> FairbiosError:
    return FairbiosError(
        f"Cannot download {file.url}. To work offline, pass --data DIR, a directory that contains "
        f"{file.local_path}. Cause: {cause}"
    )
