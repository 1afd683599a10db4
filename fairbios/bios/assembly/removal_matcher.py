"""Decides which removal entries apply to a row, and redacts listed names from other rows."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from urllib.parse import unquote

import polars as pl

from fairbios.bios.assembly.normalisation import normalise_name
from fairbios.bios.assembly.removal_list import RemovalEntry, RemovalList, TextSignature, split_url
from fairbios.bios.assembly.removal_names import (
    ListedName,
    Mention,
    NameIndex,
    fold_texts,
    redact_names,
    strip_role_and_degrees,
)
from fairbios.bios.assembly.removal_signature import compute_signature, is_copy
from fairbios.bios.assembly.removal_surnames import SurnameIndex
from fairbios.bios.rewriting.contacts import mask_contacts

Entries = set[RemovalEntry]

# Provenance that is not about a person, and columns that are derived from `text`.
_UNSEARCHED_COLUMNS = frozenset(
    {"id", "split", "crawl", "file", "record", "date", "scrubbed", "swapped"}
)
_LABEL_COLUMNS = frozenset({"occupation", "title", "gender"})


class RemovalMatcher:
    """An index of one removal list's entries and subjects."""

    def __init__(self, removals: RemovalList) -> None:
        self.removals = removals
        self._hosts = sorted(
            {split_url(url)[0] for url in removals.get_values("url")}
            | removals.get_values("domain")
        )
        self._redacted_names = {
            ListedName(tuple(words), entry)
            for entry in removals.entries
            if entry.kind == "name"
            for listed_words in [entry.value.encode().split()]
            for words in (listed_words, strip_role_and_degrees(listed_words))
        }
        self._signatures: defaultdict[ListedName, list[TextSignature]] = defaultdict(list)
        self._nameless_subjects: defaultdict[TextSignature, Entries] = defaultdict(set)
        for subject in removals.subjects:
            if not subject.name:
                self._nameless_subjects[subject.signature].add(subject.entry)
                continue
            listed_name = ListedName(tuple(subject.name.encode().split()), subject.entry)
            self._signatures[listed_name].append(subject.signature)
            if subject.is_person:
                self._redacted_names.add(listed_name)
        self._name_index = NameIndex([*self._redacted_names, *self._signatures])
        # The surnames of a whole domain would match too many other people.
        self._surname_index = SurnameIndex(
            name for name in self._redacted_names if name.entry.kind != "domain"
        )

    def prefilter_rows(self, rows: pl.DataFrame) -> pl.Series:
        """Return a mask that includes all `rows` to remove or redact, and few others."""
        columns = [
            _decode_urls(rows[name]) if name == "url" else pl.col(name)
            for name in rows.columns
            if name not in _UNSEARCHED_COLUMNS
        ]
        texts = rows.select(pl.concat_str(columns, separator="\n", ignore_nulls=True)).to_series()
        texts = fold_texts(texts)
        mask = self._name_index.prefilter_texts(texts) | self._surname_index.prefilter_texts(texts)
        mask |= self.prefilter_urls(rows)
        if self._nameless_subjects and "text" in rows:
            mask |= rows["name"].is_null() if "name" in rows else True
        return mask

    def prefilter_urls(self, rows: pl.DataFrame) -> pl.Series:
        """Return a mask that includes all `rows` with a listed URL or domain."""
        if not self._hosts or "url" not in rows:
            return pl.repeat(False, rows.height, eager=True)
        has_host = rows["url"].str.contains_any(self._hosts, ascii_case_insensitive=True)
        # Hosts are listed in Punycode.
        return (has_host | rows["url"].str.contains(r"[^\x00-\x7f]")).fill_null(False)

    def match_url(self, url: str | None) -> Entries:
        """Return the entries that list the page `url` or its domain."""
        if not (url and self._hosts):
            return set()
        host, page = split_url(url)
        labels = host.split(".")
        domains = (RemovalEntry("domain", ".".join(labels[start:])) for start in range(len(labels)))
        return {RemovalEntry("url", host + page), *domains} & self.removals.entries

    def match_subject(self, name: str | None, text: str) -> Entries:
        """Return the entries that list `name`, or that removed a copy of its biography `text`."""
        if not normalise_name(name or ""):
            return set(self._nameless_subjects.get(compute_signature(text), ()))
        return {
            listed_name.entry
            for listed_name in self._name_index.match_name(name)
            if listed_name.entry.kind == "name"
            or any(
                is_copy(signature, compute_signature(text))
                for signature in self._signatures[listed_name]
            )
        }

    def match_mentions(self, row: Mapping[str, str | None]) -> Entries:
        """Return the entries whose names occur in `row`."""
        return {
            mention.name.entry
            for text in _get_searched_cells(row).values()
            for mention in self._find_mentions(text)
            if mention.name.words[1:] or mention.name.entry.kind == "name"
        }

    def redact_row(
        self, row: Mapping[str, str | None], subject_names: Iterable[str]
    ) -> tuple[dict[str, str], Entries]:
        """Replace the listed full names in the row of another person.

        Args:
            row: The cells by column name.
            subject_names: The names of the people whom the row is about. They stay unchanged.

        Returns:
            The cells that changed, and the entries that list the replaced names.
        """
        subject_names = list(subject_names)
        own_names = {
            mention.name for name in subject_names for mention in self._find_mentions(name)
        }

        subject_words = {word for name in subject_names for word in normalise_name(name)}

        def find_full_names(text: str) -> list[Mention]:
            mentions = self._find_mentions(text)
            # "Dr. Varga" may be the subject, unless the subject has another surname.
            if len(subject_words) > 1:
                mentions += self._surname_index.find_mentions(text, subject_words)
            return [
                mention
                for mention in mentions
                if mention.name.words[1:] and mention.name not in own_names
            ]

        cells = _get_searched_cells(row)
        names_by_column = {
            column: {mention.name for mention in find_full_names(text)}
            for column, text in cells.items()
        }
        if not (names := set().union(*names_by_column.values())):
            return {}, set()
        # After a full name, "Odile" and "Dr. Varga" are the same person, unless the subject is too.
        single_words = {word for name in names for word in (name.words[0], name.words[-1])}
        single_words -= subject_words
        changed_cells = {}
        for column, text in cells.items():
            # The contact details next to a name may be that person's.
            masked = text
            if names_by_column[column]:
                masked = text.partition("?")[0] if column == "url" else mask_contacts(text)
            # The occupation "Baker" is not the surname.
            words = () if column in _LABEL_COLUMNS else single_words
            if (redacted := redact_names(masked, find_full_names(masked), words)) != text:
                changed_cells[column] = redacted
        return changed_cells, {name.entry for name in names}

    def _find_mentions(self, text: str) -> list[Mention]:
        mentions = self._name_index.find_mentions(text)
        return [mention for mention in mentions if mention.name in self._redacted_names]


@lru_cache(maxsize=1)
def get_matcher(removals: RemovalList) -> RemovalMatcher:
    """Return the matcher of `removals`. It is cached, because a worker applies it to each job."""
    return RemovalMatcher(removals)


def _get_searched_cells(row: Mapping[str, str | None]) -> dict[str, str]:
    return {
        column: unquote(text) if column == "url" else text
        for column, text in row.items()
        if text and column not in _UNSEARCHED_COLUMNS
    }


def _decode_urls(urls: pl.Series) -> pl.Series:
    encoded_urls = urls.filter(urls.str.contains("%", literal=True)).unique()
    return urls.replace({url: unquote(url) for url in encoded_urls})
