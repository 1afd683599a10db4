"""The removal list: the names, URLs, domains and row ids of the people that a store excludes."""

import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from fairbios.bios.assembly.normalisation import normalise_name, split_name_parts
from fairbios.errors import FairbiosError
from fairbios.store.fingerprint import compute_fingerprint
from fairbios.store.store import Store

REMOVALS_DIRECTORY = "removals"
SUBJECTS_DIRECTORY = f"{REMOVALS_DIRECTORY}/subjects"
_REQUIRED_KINDS = ("name", "url", "domain")
REMOVAL_KINDS = (*_REQUIRED_KINDS, "id")
ROW_ID_PATTERN = re.compile("[0-9a-fA-F]{16}")

_SCHEME = re.compile(r"[A-Za-z][A-Za-z+]*://")
_HOST = re.compile(r"[^\W_][\w-]*(?:\.[\w-]+)+")
_PUBLIC_SUFFIX = re.compile(r"(?:ac|co|com|edu|go|gob|gov|ne|net|or|org)\.[a-z]{2}")
_SECOND_URL = re.compile(r"[\s,;](?:https?://|www\.)|\s[\w.-]+\.[a-z]+/|\t")
_INVALID_IN_NAME = re.compile(r"[/@:;|&\x00-\x1f]|\b\d|\w\.[a-z]{2}")
_TRACKING_PREFIXES = ("utm_", "fbclid=", "gclid=")


class RemovalEntry(NamedTuple):
    """One name, URL, domain or row id to exclude."""

    kind: str
    value: str
    """The normalised form, which matching uses."""

    @property
    def is_broad(self) -> bool:
        """Whether it is a one-word name or a suffix like co.uk, which unrelated people share."""
        if self.kind == "domain":
            return bool(_PUBLIC_SUFFIX.fullmatch(self.value))
        return self.kind == "name" and " " not in self.value


class TextSignature(NamedTuple):
    """The hashes by which copies of a text are recognised."""

    words: frozenset[int]
    bigrams: frozenset[int]
    proper_nouns: frozenset[int]


class RemovedSubject(NamedTuple):
    """The subject of a row that a URL, domain or id removed."""

    entry: RemovalEntry
    name: str
    """The normalised name, or an empty string."""
    is_person: bool
    """Whether the name is known to be a person's, and is therefore redacted from other rows."""
    signature: TextSignature


@dataclass(frozen=True)
class RemovalList:
    """All of a store's removal entries, and the subjects that they have matched."""

    entries: frozenset[RemovalEntry] = frozenset()
    revision: str | None = None
    """Identifies the entries. It is salted, so that nobody can test a guessed entry."""
    subjects: frozenset[RemovedSubject] = field(default=frozenset(), compare=False)
    purge_revision: str | None = None
    """Identifies the entries and the subjects."""
    salts: dict[RemovalEntry, str] = field(default_factory=dict, compare=False)
    """The random name of each entry's record."""

    @property
    def has_urls(self) -> bool:
        """Whether any entry is a URL or a domain."""
        return any(entry.kind in ("url", "domain") for entry in self.entries)

    def get_values(self, kind: str) -> set[str]:
        """Return the normalised values of the entries of `kind`."""
        return {entry.value for entry in self.entries if entry.kind == kind}

    def get_count_name(self, action: str, entry: RemovalEntry) -> str:
        """Return the key in a manifest's counts for the rows that `entry` removed or redacted."""
        return f"{action}_by_{compute_fingerprint([self.salts[entry], entry])}"


def has_removals(store: Store) -> bool:
    """Return whether `store` has a removal list."""
    return store.fs.exists(store.get_path(REMOVALS_DIRECTORY))


def read_removals(store: Store) -> RemovalList:
    """Return the union of the removal records in `store`."""
    salts: dict[RemovalEntry, str] = {}
    salted_records, subject_record_names = [], []
    for path in store.fs.find(store.get_path(REMOVALS_DIRECTORY)):
        if not path.endswith(".json"):
            continue
        name = path.removeprefix(store.get_path("")).removesuffix(".json")
        if name.startswith(f"{SUBJECTS_DIRECTORY}/"):
            subject_record_names.append(name)
            continue
        record = store.read_record(name, **dict.fromkeys(_REQUIRED_KINDS, list[str])) or {}
        for kind in REMOVAL_KINDS:
            salts |= {RemovalEntry(kind, value): name for value in record.get(kind, ())}
        salted_records.append([name, record])
    if not salts:
        return RemovalList()
    subjects = frozenset(
        subject
        for name in subject_record_names
        for subject in _read_subjects(store.url, name)
        if subject.entry in salts
    )
    revision = compute_fingerprint(salted_records)
    purge_revision = compute_fingerprint([revision, subject_record_names])
    return RemovalList(frozenset(salts), revision, subjects, purge_revision, salts)


def add_subjects(
    store: Store, removals: RemovalList, subjects: Iterable[RemovedSubject]
) -> RemovalList:
    """Record those `subjects` that `removals` lacks, and return the list that includes them."""
    records = [
        [*subject[:-1], [" ".join(map(str, sorted(hashes))) for hashes in subject.signature]]
        for subject in set(subjects) - removals.subjects
    ]
    if not records:
        return removals
    store.write_record(f"{SUBJECTS_DIRECTORY}/{secrets.token_hex(12)}", {"subjects": records})
    return read_removals(store)


def add_removals(store: Store, entries: Iterable[RemovalEntry]) -> int:
    """Add `entries` to the store's list, and return how many of them were new.

    Each call writes its own file, so concurrent calls cannot overwrite each other.
    """
    new_entries = sorted(set(entries) - read_removals(store).entries)
    if new_entries:
        record = {
            kind: [entry.value for entry in new_entries if entry.kind == kind]
            for kind in REMOVAL_KINDS
        }
        store.write_record(f"{REMOVALS_DIRECTORY}/{secrets.token_hex(12)}", record)
    return len(new_entries)


def parse_removal_entry(kind: str, text: str) -> RemovalEntry:
    """Return the normalised entry for `text`.

    Args:
        kind: One of `REMOVAL_KINDS`.
        text: The name, URL, domain or id, as the user wrote it.

    Raises:
        FairbiosError: If `text` is not exactly one value of `kind`. Such an entry would match no
            row, but would look like a successful removal.
    """
    text = text.strip()
    if kind == "name":
        return RemovalEntry(kind, _parse_name(text))
    if kind == "id":
        if not ROW_ID_PATTERN.fullmatch(text):
            raise FairbiosError(f"{text!r} is not a row id, which has 16 hexadecimal digits.")
        return RemovalEntry(kind, text.lower())
    host, page = split_url(text.removeprefix("*").lstrip(".") if kind == "domain" else text)
    if not _HOST.fullmatch(host) or _SECOND_URL.search(text):
        example = "example.org" if kind == "domain" else "https://example.org/staff/jane"
        raise FairbiosError(f"{text!r} is not a {kind} such as {example}.")
    if kind == "domain" and page:
        raise FairbiosError(
            f"{text!r} is a page, not a domain. Pass it as a url, or pass the domain {host}."
        )
    return RemovalEntry(kind, host + page)


def describe_matches(
    removals: RemovalList, entries: Iterable[RemovalEntry], counts: dict[str, int]
) -> str:
    """Return a line for each of `entries`, with its match count in a dataset's `counts`."""
    lines = []
    for entry in dict.fromkeys(entries):
        removed_count, redacted_count = (
            counts.get(removals.get_count_name(action, entry), 0)
            for action in ("removed", "redacted")
        )
        line = f"{entry.kind} {entry.value!r}: {removed_count:,} row{'s' * (removed_count != 1)}"
        if redacted_count:
            line += f" removed, and the name redacted in {redacted_count:,} more."
        else:
            line += " removed." if removed_count else " matched. Check the spelling."
        lines.append(line)
    return "\n".join(lines)


def split_url(url: str) -> tuple[str, str]:
    """Return the normalised host and page of `url`, or two empty strings if it is invalid.

    The scheme, "www.", port, fragment, trailing slash and tracking parameters are removed.
    """
    url = url.strip("<> ")
    try:
        parts = urlsplit(url if _SCHEME.match(url) else f"//{url}")
        host = (parts.hostname or "").rstrip(".").removeprefix("www.")
        host = host if host.isascii() else host.encode("idna").decode()
    except ValueError:
        return "", ""
    query = "&".join(
        sorted(
            parameter
            for parameter in parts.query.split("&")
            if parameter and not parameter.startswith(_TRACKING_PREFIXES)
        )
    )
    return host, unquote(parts.path.rstrip("/") + (query and f"?{query}")).lower()


@cache
def _read_subjects(store_url: str, record_name: str) -> list[RemovedSubject]:
    """Read a record of subjects. It never changes, and a worker needs it for every job."""
    record = Store(store_url).read_record(record_name) or {}
    return [
        RemovedSubject(
            RemovalEntry(*entry),
            name,
            is_person,
            TextSignature(*(frozenset(map(int, hashes.split())) for hashes in signature)),
        )
        for entry, name, is_person, signature in record.get("subjects", ())
    ]


def _parse_name(text: str) -> str:
    full_parts = [
        part for part in split_name_parts(text) if sum(len(word) > 2 for word in part) > 1
    ]
    # "Jane Doe, approved" is a row of a table.
    first_part, _, last_part = text.partition(",")
    has_other_cell = len(split_name_parts(text)) > 1 and last_part.islower() > first_part.islower()
    has_several_names = len(full_parts) > 1 or len(split_name_parts(text)) > 2
    if has_several_names or has_other_cell or _INVALID_IN_NAME.search(text):
        raise FairbiosError(
            f"{text!r} is not a single name. Pass one name per entry, such as 'Jane Doe'."
        )
    if not (words := normalise_name(re.sub(r'\(.*?\)|"\w+"|“\w+”', " ", text))):
        raise FairbiosError(f"{text!r} is not a name.")
    return b" ".join(words).decode()
