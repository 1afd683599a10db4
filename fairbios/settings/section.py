"""The base class of the settings sections."""

import io
from collections.abc import Mapping
from typing import Any, Self, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

from fairbios.errors import FairbiosError, make_unknown_name_error


class SettingsSection(BaseModel):
    """An immutable group of settings. Attribute docstrings become the field descriptions."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
        # An unset shell variable must not resolve to the working directory.
        str_min_length=1,
        use_attribute_docstrings=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _reject_non_lists(cls, value: Any, info: ValidationInfo) -> Any:
        """Reject iterables that Pydantic would read as a list of their keys, columns or lines."""
        is_list_field = get_origin(cls.model_fields[info.field_name or ""].annotation) is tuple
        is_table = hasattr(type(value), "columns") or getattr(value, "ndim", 1) > 1
        if is_list_field and (is_table or isinstance(value, (Mapping, io.IOBase))):
            hint = ". Save the rows to a file, and pass its path" if is_table else ""
            raise ValueError(
                f"Input should be a list, not a {type(value).__name__}"
                f"{hint if info.field_name == 'sources' else ''}"
            )
        return value

    @classmethod
    def from_values(cls, values: dict[str, Any]) -> Self:
        """Validate `values` and return the settings.

        Raises:
            FairbiosError: A setting is unknown, missing or invalid.
        """
        for name in values.keys() - cls.model_fields.keys():
            raise make_unknown_name_error("setting", name, cls.model_fields)
        try:
            return cls(**values)
        except ValidationError as error:
            raise FairbiosError(" ".join(map(_format_error, error.errors()))) from None


def _format_error(details: Any) -> str:
    name = details["loc"][0] if details["loc"] else "settings"
    if details["type"] == "missing":
        return f"{name} is not set: pass --{name.replace('_', '-')}, or put it in the config file."
    reason = "Input should be a list" if details["type"] == "tuple_type" else details["msg"]
    return f"{name}: {reason.removeprefix('Value error, ')}."
