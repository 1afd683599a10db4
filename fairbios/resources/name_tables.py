"""Locates the public tables of race by first name and by surname in a directory."""

from pathlib import Path
from typing import NamedTuple, Self

from fairbios.errors import FairbiosError
from fairbios.store.fingerprint import compute_checksum

# In order of preference. Each tuple ends with the file's upstream name.
FIRST_NAME_FILES = (
    "tzioumis_prob_race_given_first_name.csv",
    "census_2020_first_names.parquet",
    "prob_race_given_first_name_harvard.csv",
    "firstnames.csv",
)
SURNAME_FILES = ("census_2010_surnames.parquet", "Names_2010Census.csv")


class NameTables(NamedTuple):
    """The paths of a first-name table and a surname table."""

    first_name_path: Path
    surname_path: Path

    @classmethod
    def from_directory(cls, directory: str) -> Self:
        """Find both tables in `directory` or its `names` subdirectory, ignoring case.

        Raises:
            FairbiosError: If `directory` does not exist or lacks either table.
        """
        root = Path(directory).expanduser().resolve()
        if not root.is_dir():
            raise FairbiosError(f"There is no directory of name tables at {directory}.")
        paths = {path.name.lower(): path for path in [*root.glob("names/*"), *root.glob("*")]}

        def find_table(description: str, filenames: tuple[str, ...]) -> Path:
            for filename in filenames:
                if filename.lower() in paths:
                    return paths[filename.lower()]
            raise FairbiosError(
                f"{directory} has no table of {description}. Add one of: {', '.join(filenames)}."
            )

        return cls(
            find_table("first names", FIRST_NAME_FILES), find_table("surnames", SURNAME_FILES)
        )

    def compute_checksums(self) -> dict[str, str]:
        """Return the checksum of each table, by file name."""
        checksums = {}
        for path in self:
            with path.open("rb") as file:
                checksums[path.name] = compute_checksum(file)
        return checksums
