"""The directory of the stores that calls without `out` use. It lasts until Python exits."""

import atexit
import os
import shutil
import tempfile
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from fairbios.jobs.study.system_revisions import SYSTEMS_DIRECTORY
from fairbios.resources.benchmark_files import get_cache_directory
from fairbios.store.locks import hold_lock, is_locked

DIRECTORY_PREFIX = "fairbios-temporary-stores-"


@cache
def get_temporary_root() -> Path:
    """Return this process's directory of temporary stores, which the first call creates."""
    delete_abandoned_roots(Path(tempfile.gettempdir()))
    stack = ExitStack()
    atexit.register(stack.close)
    root = Path(tempfile.mkdtemp(prefix=DIRECTORY_PREFIX)).resolve()
    stack.enter_context(hold_lock(root))
    stack.callback(shutil.rmtree, root, ignore_errors=True)
    return root


def is_temporary_store(url: str) -> bool:
    """Return whether the store at `url` is deleted when Python exits."""
    has_root = get_temporary_root.cache_info().currsize > 0
    return has_root and Path(url).parent == get_temporary_root()


def link_answer_cache(url: str) -> None:
    """Make the temporary store at `url` keep an endpoint's answers in the cache directory.

    Otherwise every run of a script without `out` would pay for all of them again.
    """
    link, target = Path(url, SYSTEMS_DIRECTORY), get_cache_directory() / SYSTEMS_DIRECTORY
    if not link.is_symlink():
        # It can hold only the revisions of Python systems, which every run replaces.
        shutil.rmtree(link, ignore_errors=True)
        link.symlink_to(target.absolute())
    link.resolve().mkdir(parents=True, exist_ok=True)


def delete_abandoned_roots(parent: Path) -> None:
    """Delete the user's temporary stores that a killed process, such as a notebook kernel, left."""
    for root in parent.glob(f"{DIRECTORY_PREFIX}????????"):
        with suppress(OSError):
            # An empty directory may be about to be locked.
            if root.lstat().st_uid == os.getuid() and any(root.iterdir()) and not is_locked(root):
                shutil.rmtree(root)
