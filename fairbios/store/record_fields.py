"""Validates the types of a record's fields, without the import time of Pydantic."""

import re
from collections.abc import Mapping
from typing import Any, get_args, get_origin

from fairbios.store.manifest import Output

OUTPUT_PATH_PATTERN = re.compile(r"[\w-]+/[\w-]+")


def check_field_types(fields: Mapping[str, Any], field_types: Mapping[str, Any]) -> None:
    """Check that `fields` has every key of `field_types`, with a value of that type.

    Args:
        fields: A parsed JSON object.
        field_types: A class, `list[T]` or `dict[K, V]` for each key. `Output` means its path.

    Raises:
        ValueError: A field is missing or has another type.
    """
    for name, field_type in field_types.items():
        if not _has_type(fields.get(name), field_type):
            raise ValueError(f"the field {name!r} is missing or invalid")


def _has_type(value: Any, expected_type: Any) -> bool:
    if expected_type is Output:
        return isinstance(value, str) and bool(OUTPUT_PATH_PATTERN.fullmatch(value))
    if isinstance(expected_type, type):
        return isinstance(value, expected_type)
    if not isinstance(value, get_origin(expected_type)):
        return False
    collections = (value, value.values()) if isinstance(value, dict) else (value,)
    return all(
        _has_type(item, item_type)
        for items, item_type in zip(collections, get_args(expected_type), strict=True)
        for item in items
    )
