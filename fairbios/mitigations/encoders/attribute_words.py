"""The word lists that define an attribute: the user's, or else those from the papers."""

from dataclasses import dataclass
from typing import Any

from fairbios.errors import FairbiosError
from fairbios.resources.benchmark_files import BenchmarkFiles, DataFile
from fairbios.resources.published_words import (
    DEFINING_SET_FILES,
    DefiningSets,
    read_published_defining_sets,
)
from fairbios.resources.word_lists import WordLists
from fairbios.store.fingerprint import compute_fingerprint


@dataclass(frozen=True)
class AttributeWords:
    """The word lists of one attribute. Custom lists take precedence over published ones.

    Raises:
        FairbiosError: If `attribute` has neither published nor custom defining sets.
    """

    attribute: str
    word_lists: WordLists
    benchmark_files: BenchmarkFiles

    def __post_init__(self) -> None:
        if self.attribute not in DEFINING_SET_FILES and not self.custom_groups:
            raise FairbiosError(
                f"Unknown attribute {self.attribute!r}. "
                f"Choose from: {', '.join(DEFINING_SET_FILES)}; or list its words under "
                f"pairs.{self.attribute} in the --word-lists file."
            )

    @property
    def custom_groups(self) -> DefiningSets:
        """The user's defining sets for the attribute."""
        return list(self.word_lists.pairs.get(self.attribute, ()))

    @property
    def custom_stereotypes(self) -> list[str]:
        """The user's stereotype words for the attribute, across all groups."""
        word_sets = self.word_lists.stereotypes.get(self.attribute, {}).values()
        return [word for words in word_sets for word in words]

    @property
    def is_default_gender(self) -> bool:
        """Whether the attribute is gender and has no custom defining sets."""
        return self.attribute == "gender" and not self.custom_groups

    @property
    def group_files(self) -> list[DataFile]:
        """The published files that `load_groups` reads."""
        return [] if self.custom_groups else [DEFINING_SET_FILES[self.attribute]]

    @property
    def swap_files(self) -> list[DataFile]:
        """The published files needed for swapping. Default gender uses only `fairbios.swap`."""
        return [] if self.is_default_gender else self.group_files

    def load_groups(self) -> DefiningSets:
        """Return the defining sets: tuples of words that differ only in the attribute."""
        return self.custom_groups or read_published_defining_sets(
            self.benchmark_files, self.attribute
        )

    def get_identity(self, files: list[DataFile]) -> dict[str, Any]:
        """Return the fingerprint inputs: the attribute, custom lists and checksums of `files`."""
        custom_lists = [self.custom_groups, self.custom_stereotypes]
        return {
            "attribute": self.attribute,
            "own": compute_fingerprint(custom_lists) if any(custom_lists) else None,  # Stored key.
            "published": {file.local_path: self.benchmark_files.get_sha256(file) for file in files},
        }
