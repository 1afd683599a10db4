"""Searches every file of a store for a text."""

import re

import polars as pl


def find_files_containing(store, pattern):
    """Return the paths in `store`, apart from the removal list, whose decoded content matches."""
    paths = []
    for path in store.fs.find(store.root):
        data = store.fs.cat_file(path)
        if data.startswith(b"PAR1"):
            data = pl.read_parquet(data).write_ndjson().encode()
        if re.search(pattern, data.decode(errors="replace"), re.IGNORECASE):
            paths.append(path.removeprefix(f"{store.root}/"))
    return [path for path in paths if not path.startswith("removals/")]
