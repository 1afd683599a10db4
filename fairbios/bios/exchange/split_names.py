"""The names of splits in file paths and table cells. Cheap enough to import during planning."""

import re

SPLIT_ALIASES = {
    "train": "train",
    "training": "train",
    "dev": "dev",
    "development": "dev",
    "val": "dev",
    "valid": "dev",
    "validation": "dev",
    "test": "test",
    "testing": "test",
}


def infer_split_from_path(path: str) -> str | None:
    """Return the split that a file's name or parent directory names, or None if it is unclear.

    For example, `data/dev-00000-of-00001.parquet`, `bios_dev.csv` and `dev/0000.parquet` give
    "dev".
    """
    *directories, filename = path.lower().split("/")
    for words in (re.findall("[a-z]+", filename), directories[-1:]):
        if splits := {SPLIT_ALIASES[word] for word in words if word in SPLIT_ALIASES}:
            return splits.pop() if len(splits) == 1 else None
    return None
