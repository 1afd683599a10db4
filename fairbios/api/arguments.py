"""Converts the keyword arguments of `fairbios.study` and `fairbios.build` into settings."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, get_origin

from fairbios.errors import FairbiosError, translate_io_errors
from fairbios.settings import Settings

PathArgument = str | os.PathLike[str]

UNSET_STORE = "<unset>"
"""The value of the required setting `out` until a store is selected."""
# The settings whose flag is neither their name nor its singular.
_SETTING_BY_FLAG = {"name": "study_name", "data": "data_directory", "no_intrinsic": "intrinsic"}


def load_settings(config: PathArgument | None, options: dict[str, Any]) -> Settings:
    """Return the settings in the file `config`, overridden by `options`.

    A path may be a path object, and a list setting a single value. The setting `data` is passed as
    `data_directory`, because `data` is the first parameter of `fairbios.study`.

    Raises:
        FairbiosError: A setting is unknown or invalid.
    """
    if "sources" in options:
        raise FairbiosError("Pass the sources as the first argument, not as sources=.")
    values = {
        "data" if name == "data_directory" else name: _normalise_value(name, value)
        for name, value in options.items()
    }
    config_path = os.fspath(config) if config else None
    return Settings.load(config_path, {"out": UNSET_STORE}, **values)


def update_settings(settings: Settings, **values: Any) -> Settings:
    """Return `settings` with `values`, which unlike in `model_copy` are validated."""
    return Settings.from_values(settings.model_dump(exclude_unset=True) | values)


def list_paths(value: Any) -> list[str] | None:
    """Return a path or a non-empty list of paths as strings, or None for any other `value`."""
    items = value if isinstance(value, list | tuple) else [value]
    if items and all(isinstance(item, str | os.PathLike) for item in items):
        return list(map(os.fspath, items))
    return None


@contextmanager
def translate_errors() -> Iterator[None]:
    """Raise I/O errors as `FairbiosError`, with the keyword for each flag in its message."""
    try:
        with translate_io_errors():
            yield
    except FairbiosError as error:
        flags = dict.fromkeys(re.findall(r"(?<![\w-])--([a-z][a-z-]*)", str(error)))
        keywords = [f"--{flag} is {name}=" for flag in flags if (name := _find_setting(flag))]
        if keywords:
            error.add_note(f"In Python, {', '.join(keywords)}")
        raise


def _normalise_value(name: str, value: Any) -> Any:
    field = Settings.model_fields.get(name)
    if field and get_origin(field.annotation) is tuple:
        # `Settings.load` would take an empty tuple for an omitted flag.
        return list_paths(value) or (list(value) if isinstance(value, tuple) else value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _find_setting(flag: str) -> str | None:
    name = flag.replace("-", "_")
    candidates = (setting for setting in (name, f"{name}s") if setting in Settings.model_fields)
    return _SETTING_BY_FLAG.get(name) or next(candidates, None)
