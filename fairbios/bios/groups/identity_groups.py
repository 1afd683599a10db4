"""The groups of a table of labelled texts, and the scrubbing and swapping of their terms.

A group's key has the form `attribute: name`. A row's `groups` cell contains any number of keys.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from xxhash import xxh3_64_intdigest

from fairbios.bios.groups.term_finder import Term, TermFinder, TermMatch
from fairbios.errors import make_unknown_name_error

ATTRIBUTE_SEPARATOR, GROUP_SEPARATOR = ": ", " | "
BLANK = "_"
TERM_RULES_VERSION = 2
"""Increment this whenever the text that any arm reads, or its swapped variant, would change."""


def make_group_key(attribute: str, name: str) -> str:
    """Return the group's key, replacing any group or intersection separator in `name`."""
    words = " ".join(name.lower().replace("|", "/").split())
    return attribute + ATTRIBUTE_SEPARATOR + words.replace(" & ", " and ")


def get_group_attribute(group: str) -> str:
    """Return the attribute part of a group key."""
    return group.partition(ATTRIBUTE_SEPARATOR)[0]


def get_group_name(group: str) -> str:
    """Return the name part of a group key."""
    return group.partition(ATTRIBUTE_SEPARATOR)[2]


def split_groups(cell: str | None) -> list[str]:
    """Return the group keys in a `groups` cell."""
    return cell.split(GROUP_SEPARATOR) if cell else []


def count_group_rows(details: Mapping[str, Any]) -> dict[str, Counter[str]]:
    """Return each group's row counts by label, from a dataset manifest's `details`.

    Rows without a group are counted under the empty string.
    """
    counts: dict[str, Counter[str]] = {}
    # "occupations" is the stored key for every kind of dataset.
    for label, cell, row_count in details["occupations"]:
        for group in split_groups(cell) or [""]:
            counts.setdefault(group, Counter())[label] += row_count
    return dict(sorted(counts.items()))


@dataclass(frozen=True)
class IdentityGroups:
    """A dataset's identity terms, and the groups that a study targets."""

    terms: Sequence[Sequence[str]]
    """(spelling, group key) pairs. A group without terms comes from a column."""
    targeted: Sequence[str] = ()
    """The groups that mitigations act on."""

    @classmethod
    def from_details(cls, details: Mapping[str, Any], targets: Iterable[str] = ()) -> Self:
        """Return the groups in a dataset manifest's `details`.

        Args:
            details: The manifest's details.
            targets: The attributes, groups or terms to target, resolved in that order of
                precedence. If empty, all groups are targeted.

        Raises:
            FairbiosError: If a target is unknown.
        """
        terms = details["terms"]
        groups = sorted({*count_group_rows(details), *(group for _, group in terms)} - {""})
        groups_by_name: dict[str, set[str]] = {}
        for name_group_pairs in (
            [(get_group_attribute(group), group) for group in groups],
            [(name, group) for group in groups for name in (group, get_group_name(group))],
            terms,
        ):
            resolved_names = set(groups_by_name)
            for name, group in name_group_pairs:
                if _normalise_target(name) not in resolved_names:
                    groups_by_name.setdefault(_normalise_target(name), set()).add(group)
        targeted: set[str] = set()
        for target in targets:
            if _normalise_target(target) not in groups_by_name:
                raise make_unknown_name_error(
                    "target", target, (name for name in groups_by_name if ":" not in name)
                )
            targeted |= groups_by_name[_normalise_target(target)]
        return cls(terms, sorted(targeted or groups))

    @cached_property
    def finder(self) -> TermFinder:
        """The matcher for all terms."""
        return TermFinder(Term(spelling, group) for spelling, group in self.terms)

    @cached_property
    def spellings(self) -> dict[str, list[str]]:
        """The spellings of the terms, by group key."""
        spellings_by_group: dict[str, list[str]] = {}
        for spelling, group in self.terms:
            spellings_by_group.setdefault(group, []).append(spelling)
        return spellings_by_group

    @cached_property
    def targeted_term_groups(self) -> list[str]:
        """The targeted groups that have terms."""
        return [group for group in self.targeted if group in self.spellings]

    @cached_property
    def swap_cycles(self) -> list[list[list[str]]]:
        """For each attribute, the cycles of groups that a swap can rotate.

        Two or more targeted groups form one cycle. A single targeted group is paired with each
        other group, because it benefits only if their texts also receive its terms.
        """
        cycles_by_attribute = []
        for attribute in dict.fromkeys(map(get_group_attribute, self.targeted_term_groups)):
            attribute_groups = [
                group for group in self.spellings if get_group_attribute(group) == attribute
            ]
            targeted_groups = [
                group for group in attribute_groups if group in self.targeted_term_groups
            ]
            pairs = [
                [*targeted_groups, other]
                for other in attribute_groups
                if other not in targeted_groups
            ]
            cycles_by_attribute.append([targeted_groups] if len(targeted_groups) > 1 else pairs)
        return list(filter(None, cycles_by_attribute))

    @property
    def are_exclusive(self) -> bool:
        """Whether the targeted groups are two or more values of one column."""
        attributes = set(map(get_group_attribute, self.targeted))
        return not self.targeted_term_groups and len(self.targeted) > 1 and len(attributes) == 1

    def scrub(self, text: str) -> str:
        """Return `text` with the targeted groups' terms deleted.

        No placeholder is inserted, because a model would learn the terms' bias from it. Only a text
        that would become empty is replaced by `BLANK`.
        """
        return (
            self._replace_terms(text, self.targeted_term_groups, lambda match: "").strip() or BLANK
        )

    def swap(self, text: str) -> str:
        """Return `text` with each term replaced by a term of another group in its cycle.

        A hash of `text` selects the cycle and the rotation. Distinct groups in a text remain
        distinct.
        """
        text_hash = xxh3_64_intdigest(text.encode())
        replacement_groups: dict[str, str] = {}
        for cycles in self.swap_cycles:
            cycle = cycles[text_hash % len(cycles)]
            rotation = 1 + text_hash % (len(cycle) - 1)
            replacement_groups.update(zip(cycle, cycle[rotation:] + cycle[:rotation], strict=True))

        def get_replacement(match: TermMatch) -> str:
            """Return the new group's spelling at the same index, which preserves plurals."""
            spelling, group, _ = match.term
            new_spellings, index = (
                self.spellings[replacement_groups[group]],
                self.spellings[group].index(spelling),
            )
            new_spelling = new_spellings[index if index < len(new_spellings) else 0]
            matched_text = text[match.start : match.end]
            if matched_text.isupper() and not spelling.isupper():
                return new_spelling.upper()
            return (
                new_spelling.title()
                if matched_text.istitle() and new_spelling.islower()
                else new_spelling
            )

        return self._replace_terms(text, replacement_groups, get_replacement)

    def _replace_terms(
        self, text: str, groups: Collection[str], replacement: Callable[[TermMatch], str]
    ) -> str:
        parts: list[str] = []
        end = 0
        for match in self.finder.find_matches(text) if self.finder.find_groups(text) else ():
            if match.term.group in groups:
                parts += text[end : match.start], replacement(match)
                end = match.end
                # A double space would reveal the position of the deleted term.
                if not parts[-1] and parts[-2].endswith(" "):
                    parts[-2] = parts[-2][:-1]
        return "".join([*parts, text[end:]])


def _normalise_target(name: str) -> str:
    return " ".join(name.lower().replace("_", " ").replace("-", " ").split())
