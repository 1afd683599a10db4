"""A lazy name-to-object registry that other packages extend through entry points."""

from collections.abc import Mapping
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from fairbios.errors import make_unknown_name_error


class Registry[T]:
    """A mapping from names to objects that imports each entry on lookup.

    Args:
        kind: The singular noun for an entry. The entry-point group `fairbios.<kind>s` adds entries.
        built_in: Maps names to `module:attribute` strings. These take precedence.
        included_registry: A registry whose entries are all included in this one.
    """

    def __init__(
        self, kind: str, built_in: Mapping[str, str], included_registry: Registry[Any] | None = None
    ) -> None:
        self._kind = kind
        self._built_in = built_in
        self._included_registry = included_registry

    @cached_property
    def _entries(self) -> dict[str, EntryPoint]:
        group = f"fairbios.{self._kind}s"
        built_in = [EntryPoint(name, target, group) for name, target in self._built_in.items()]
        included = self._included_registry._entries.values() if self._included_registry else ()
        return {entry.name: entry for entry in [*entry_points(group=group), *included, *built_in]}

    def list_names(self) -> list[str]:
        """Return the names of all entries, sorted."""
        return sorted(self._entries)

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def __getitem__(self, name: str) -> T:
        if name not in self:
            raise make_unknown_name_error(self._kind, name, self._entries)
        return self._entries[name].load()
