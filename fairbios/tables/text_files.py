"""Reads the small text files that settings refer to, without loading Polars."""

from fairbios.errors import FairbiosError
from fairbios.store.location import resolve_filesystem

MAX_TEXT_FILE_BYTES = 64 << 20


def read_text_file(source: str, description: str) -> str:
    """Return the content of a UTF-8 file, without any byte order mark.

    Args:
        source: A path or URL.
        description: The file's role, for error messages, such as "the word lists".

    Raises:
        FairbiosError: If the file is unreadable, is not UTF-8 or exceeds `MAX_TEXT_FILE_BYTES`.
    """
    filesystem, path = resolve_filesystem(source)
    try:
        with filesystem.open(path) as file:
            content = file.read(MAX_TEXT_FILE_BYTES + 1)
        if len(content) > MAX_TEXT_FILE_BYTES:
            raise FairbiosError(
                f"{source} is too large for {description}: the limit is "
                f"{MAX_TEXT_FILE_BYTES >> 20} MiB."
            )
        return content.decode("utf-8-sig")
    except OSError as error:
        raise FairbiosError(f"Cannot read {description} in {source}: {error}") from error
    except UnicodeDecodeError as error:
        raise FairbiosError(
            f"Cannot read {description} in {source}: save it as UTF-8 text."
        ) from error
