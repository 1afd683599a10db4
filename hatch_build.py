"""Packs flows/, tasks/ and the work-pool templates into the `fairbios` package.

A checkout links them in with symbolic links. In a zip archive, or with `core.symlinks=false`,
those are plain files, so the build does not rely on them.
"""

import os
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

LINK_TARGETS = {
    "fairbios/flows": "flows",
    "fairbios/tasks": "tasks",
    "fairbios/flows/work-pools": "infra/work-pools",
}


class LinkedDirectoriesHook(BuildHookInterface):
    """Includes each link's target in a wheel, and restores the links for an editable install."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        for link_name, target_name in LINK_TARGETS.items():
            link, target = root / link_name, root / target_name
            if version == "editable":
                if not link.is_dir():
                    link.unlink(missing_ok=True)
                    link.symlink_to(os.path.relpath(target.resolve(), link.parent.resolve()))
                continue
            paths = [path for path in target.rglob("*") if path.suffix in (".py", ".json")]
            if not paths:
                raise FileNotFoundError(f"{target} is missing or empty.")
            for path in paths:
                build_data["force_include"][str(path)] = f"{link_name}/{path.relative_to(target)}"
