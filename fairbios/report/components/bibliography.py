"""The references of methods and measures, as text and as BibTeX."""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib import metadata, resources
from typing import Any, Literal

CitedKind = Literal["mitigation", "audit_measure", "analysis"]
"""A table of `data/citations.toml`."""
_ENTRY_TYPES = {"booktitle": "inproceedings", "journal": "article", "howpublished": "misc"}
# BibTeX sorts and abbreviates names by bytes, so it needs commands for non-ASCII letters.
_BIBTEX_LETTERS = str.maketrans({"á": r"{\'a}", "ñ": r"{\~n}", "ø": r"{\o}"})


@dataclass(frozen=True)
class Reference:
    """One cited work."""

    key: str
    fields: dict[str, str]
    """The BibTeX fields, with exactly one of `booktitle`, `journal` and `howpublished`."""

    @property
    def citation(self) -> str:
        """The author-year citation, such as "Lu et al. 2018"."""
        surnames = [surname for surname, _ in self._author_names]
        authors = " and ".join(surnames) if len(surnames) < 3 else f"{surnames[0]} et al."
        return f"{authors} {self.fields['year']}"

    def format_text(self) -> str:
        """Return the entry of a list of references."""
        authors = ", ".join(f"{given} {surname}" for surname, given in self._author_names)
        title = re.sub("[{}]", "", self.fields["title"])
        venue = " ".join(filter(None, map(self.fields.get, (self._venue_field, "volume"))))
        return f"{authors} ({self.fields['year']}). {title}. {venue}."

    def format_bibtex(self) -> str:
        """Return the BibTeX entry, in ASCII."""
        return _format_entry(_ENTRY_TYPES[self._venue_field], self.key, self.fields)

    @property
    def _author_names(self) -> list[list[str]]:
        return [author.split(", ") for author in self.fields["author"].split(" and ")]

    @property
    def _venue_field(self) -> str:
        return next(name for name in _ENTRY_TYPES if name in self.fields)


class Bibliography:
    """Collects the references that one page cites."""

    def __init__(self) -> None:
        self._cited_keys: set[str] = set()

    @property
    def references(self) -> list[Reference]:
        """The references that `cite_names` has returned, by first author."""
        return list(map(_get_reference, sorted(self._cited_keys)))

    def cite_names(self, kind: CitedKind, names: Iterable[str]) -> list[Reference]:
        """Add the references of `names`, and return them. A plugin's name has none."""
        keys_by_name = read_data_file("citations.toml")[kind]
        keys = dict.fromkeys(key for name in names for key in keys_by_name.get(name, ()))
        self._cited_keys.update(keys)
        return list(map(_get_reference, keys))

    def format_bibtex(self) -> str:
        """Return a BibTeX file with an entry for fairbios and for each of `references`."""
        software_fields = {
            "author": "{The fairbios authors}",
            "title": "{fairbios}: Measure and Mitigate Occupation Bias",
            "howpublished": f"Software, version {metadata.version('fairbios')}",
            "year": "2027",
        }
        entries = (reference.format_bibtex() for reference in self.references)
        return "\n".join([_format_entry("misc", "fairbios", software_fields), *entries])


@cache
def read_data_file(file_name: str) -> dict[str, Any]:
    """Return the content of a TOML file in `fairbios/report/data`."""
    path = resources.files("fairbios.report") / "data" / file_name
    return tomllib.loads(path.read_text(encoding="utf-8"))


def _get_reference(key: str) -> Reference:
    return Reference(key, read_data_file("references.toml")[key])


def _format_entry(entry_type: str, key: str, fields: dict[str, str]) -> str:
    lines = "".join(f"  {name} = {{{value}}},\n" for name, value in fields.items())
    return f"@{entry_type}{{{key},\n{lines}}}\n".translate(_BIBTEX_LETTERS)
