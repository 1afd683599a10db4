"""Lists the Arrow files of a directory that `save_to_disk` of the `datasets` library wrote."""

import json
import posixpath
import re
from collections.abc import Collection

from fsspec import AbstractFileSystem

from fairbios.errors import FairbiosError
from fairbios.store.location import is_http_url, resolve_filesystem

STATE_FILE, INFO_FILE, SPLITS_FILE = "state.json", "dataset_info.json", "dataset_dict.json"
SHARD_PATH_PATTERN = re.compile(r"[^/]+/data-\d+-of-\d+\.arrow$")


def is_directory(source: str) -> bool:
    """Return whether `source` is a directory. fsspec takes any HTTP page with links for one."""
    filesystem, path = resolve_filesystem(source)
    return not is_http_url(source) and bool(filesystem.isdir(path))


def find_saved_dataset(filesystem: AbstractFileSystem, directory: str) -> str:
    """Return `directory` if it is a `Dataset`, or the directory of a `DatasetDict`'s only split.

    Raises:
        FairbiosError: If `directory` is neither, or has several splits.
    """
    if filesystem.exists(splits_path := posixpath.join(directory, SPLITS_FILE)):
        splits = json.loads(filesystem.cat_file(splits_path))["splits"]
        if len(splits) != 1:
            raise FairbiosError(
                f"it is a DatasetDict with the splits {', '.join(splits)}. "
                "Pass the subdirectory of one split."
            )
        return posixpath.join(directory, posixpath.basename(splits[0]))
    if not filesystem.exists(posixpath.join(directory, STATE_FILE)):
        raise FairbiosError(
            f"it is a directory without the {STATE_FILE} of `save_to_disk`. Pass a table file."
        )
    return directory


def list_shards(filesystem: AbstractFileSystem, directory: str) -> list[str]:
    """Return the paths of the Arrow files of the `Dataset` in `directory`, in row order.

    Raises:
        FairbiosError: If `STATE_FILE` is invalid, or lists a missing file.
    """
    state_path = posixpath.join(directory, STATE_FILE)
    try:
        entries = json.loads(filesystem.cat_file(state_path))["_data_files"]
        names = [posixpath.basename(entry["filename"]) for entry in entries]
    except (ValueError, LookupError, TypeError) as error:
        raise FairbiosError(f"{state_path} has no valid `_data_files` ({error}).") from error
    paths = [posixpath.join(directory, name) for name in names]
    if missing_path := next((path for path in paths if not filesystem.exists(path)), None):
        raise FairbiosError(f"{missing_path} is missing, although {STATE_FILE} lists it.")
    return paths


def find_auxiliary_files(filesystem: AbstractFileSystem, paths: Collection[str]) -> set[str]:
    """Return those of `paths` that belong to a saved dataset, but do not contain its rows.

    Besides metadata, these are the cache files of `map` and the shards of an earlier save.
    """
    auxiliary_paths = {path for path in paths if posixpath.basename(path) == SPLITS_FILE}
    for directory in {posixpath.dirname(path) for path in paths if path.endswith(".arrow")}:
        metadata_paths = {posixpath.join(directory, name) for name in (STATE_FILE, INFO_FILE)}
        if all(map(filesystem.exists, metadata_paths)):
            arrow_paths = {
                path
                for path in paths
                if path.endswith(".arrow") and posixpath.dirname(path) == directory
            }
            auxiliary_paths |= metadata_paths | arrow_paths - {*list_shards(filesystem, directory)}
    return auxiliary_paths
