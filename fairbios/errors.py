"""User-facing exceptions, and helpers that build common error messages."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec


class FairbiosError(Exception):
    """An error that the user can act on. The CLI prints its message without a traceback."""

    # `inspect.signature` raises for a class that inherits the built-in constructor.
    def __init__(self, *args: object) -> None:
        super().__init__(*args)


class FatalRunError(FairbiosError):
    """An error that aborts the run, because running the remaining jobs is useless or harmful."""


class ServerOutageError(FairbiosError):
    """A server is unavailable. The run aborts if several consecutive jobs raise this."""


@contextmanager
def translate_io_errors() -> Iterator[None]:
    """Convert file system and object store errors into user-facing errors.

    Raises:
        FatalRunError: The disk is full, or the disk quota is exceeded.
        FairbiosError: The block raised any other `OSError` or a botocore error.
    """
    try:
        yield
    except FairbiosError, BrokenPipeError:
        raise
    except Exception as error:
        # Polars preserves the message of an OS error, but not its errno.
        for message in map(os.strerror, (errno.ENOSPC, errno.EDQUOT)):
            if message in str(error):
                raise FatalRunError(f"{message}. Free disk space and rerun the command.") from error
        if isinstance(error, OSError) or type(error).__module__.startswith("botocore"):
            raise FairbiosError(str(error) or repr(error)) from error
        raise


def make_unknown_name_error(kind: str, name: str, valid_names: Iterable[str]) -> FairbiosError:
    """Return an error for an unknown `name` that suggests the closest of `valid_names`.

    Args:
        kind: What the name refers to, such as "setting".
        name: The name that the user passed.
        valid_names: The accepted names. All are listed if none is similar to `name`.
    """
    choices = sorted(valid_names)
    matches = get_close_matches(name.lower(), choices, n=1)
    hint = f"Did you mean {matches[0]!r}?" if matches else f"Choose from: {', '.join(choices)}."
    return FairbiosError(f"Unknown {kind} {name!r}. {hint}")


def require_extra(extra: str, module: str, purpose: str) -> None:
    """Check that an optional dependency is installed, without importing it.

    Args:
        extra: The name of the package extra that installs it.
        module: A top-level module that the extra provides.
        purpose: The operation that requires it, as the subject of the error message.

    Raises:
        FairbiosError: `module` is not installed. The message has the install command.
    """
    if find_spec(module) is None:
        raise FairbiosError(
            f"{purpose} needs the {extra!r} extra. In your fairbios checkout, run: "
            f'pip install ".[{extra}]"'
        )
