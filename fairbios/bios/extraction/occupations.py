"""Parse the occupations file, and identify a spaCy pipeline for fingerprints.

This module does not import spaCy, so it is cheap to import during planning.
"""

import json
import re
import tomllib
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import xxhash

from fairbios.bios.text.word_classes import DATA_DIRECTORY
from fairbios.errors import FairbiosError, make_unknown_name_error

_TABLE_KEYS = ("titles", "except", "not_about")
_FORMAT_HINT = 'Each occupation is a TOML table, such as [nurse] followed by: titles = ["RN"]'


# `repr(Occupation)` is hashed into the extract fingerprint (jobs/extract.py), so renaming the
# class or a field invalidates stored outputs. `not_about` is also a key of the occupations file.
@dataclass(frozen=True, slots=True)
class Occupation:
    """One table of the occupations file.

    Attributes:
        name: The normalised table name, with underscores between words.
        titles: The phrases that denote the occupation, starting with its name.
        exceptions: Phrases that contain a title but denote no occupation: "role model".
        not_about: Phrases whose presence in a biography shows that the title has another sense.
    """

    name: str
    titles: tuple[str, ...]
    exceptions: tuple[str, ...] = ()
    not_about: tuple[str, ...] = ()


def read_builtin_occupations() -> str:
    """Return the contents of the built-in occupations file."""
    return (DATA_DIRECTORY / "occupations.toml").read_text("utf-8")


def parse_occupations(text: str | None = None) -> list[Occupation]:
    """Parse `text`, the contents of an occupations file, or the built-in file if it is None.

    Raises:
        FairbiosError: If the file is malformed or empty, or two occupations have the same title.
    """
    try:
        tables = tomllib.loads(
            read_builtin_occupations() if text is None else text.lstrip("\ufeff")
        )
    except tomllib.TOMLDecodeError as error:
        raise FairbiosError(
            f"The occupations file is not valid TOML: {error}. {_FORMAT_HINT}"
        ) from error
    if not tables:
        raise FairbiosError(f"The occupations file defines no occupation. {_FORMAT_HINT}")
    occupations = [_parse_occupation(table_name, table) for table_name, table in tables.items()]
    occupation_by_title: dict[str, Occupation] = {}
    for occupation in occupations:
        for title in occupation.titles:
            first_occupation = occupation_by_title.setdefault(normalise_title(title), occupation)
            if first_occupation is not occupation:
                raise FairbiosError(
                    f"The occupations file assigns the title {title!r} to both "
                    f"{first_occupation.name} and {occupation.name}. Remove it from one of them."
                )
    return occupations


def normalise_title(title: str) -> str:
    """Return `title` in lowercase, with one space between words."""
    return " ".join(re.split(r"[\s_-]+", title.lower().replace("’", "'"))).strip()


def get_pipeline_version(pipeline: str | None) -> str | None:
    """Return the fingerprint input that identifies `pipeline`, or None if it is None.

    Raises:
        FairbiosError: If `pipeline` is neither an installed package nor a pipeline directory.
    """
    if pipeline is None:
        return None
    try:
        return f"{pipeline}=={metadata.version(pipeline)}"
    except metadata.PackageNotFoundError, ValueError:
        directory = Path(pipeline)
    if not (directory / "meta.json").is_file():
        raise FairbiosError(
            f"The spaCy pipeline {pipeline!r} is neither an installed package nor a pipeline "
            f"directory. To install a published pipeline, run: python -m spacy download {pipeline}"
        )
    # Hash the contents, because retraining need not change the version in meta.json.
    content_hash = xxhash.xxh3_64()
    for path in sorted(directory.rglob("*")):
        if path.is_file():
            content_hash.update(path.read_bytes())
    pipeline_metadata = json.loads((directory / "meta.json").read_bytes())
    language, name, version = map(pipeline_metadata.get, ("lang", "name", "version"))
    return f"{language}_{name}=={version}+{content_hash.hexdigest()}"


def _has_word(phrase: str) -> bool:
    return any(map(str.isalnum, phrase))


def _parse_occupation(table_name: str, table: object) -> Occupation:
    name = normalise_title(table_name)
    if not _has_word(name) or not isinstance(table, dict):
        raise FairbiosError(
            f"In the occupations file, {table_name!r} is not a named table. {_FORMAT_HINT}"
        )
    for key, phrases in table.items():
        if key not in _TABLE_KEYS:
            raise make_unknown_name_error(
                f"key under [{table_name}] in the occupations file:", key, _TABLE_KEYS
            )
        if not isinstance(phrases, list) or not all(
            isinstance(phrase, str) and _has_word(phrase) for phrase in phrases
        ):
            raise FairbiosError(
                f"In the occupations file, {key} under [{table_name}] must be a list of phrases, "
                f'such as: {key} = ["one phrase", "another"]'
            )
    titles, exceptions, other_sense_phrases = (tuple(table.get(key, ())) for key in _TABLE_KEYS)
    return Occupation(name.replace(" ", "_"), (name, *titles), exceptions, other_sense_phrases)
