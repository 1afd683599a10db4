"""`fairbios.build`: runs the build or import flow from Python."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from fairbios.api.arguments import PathArgument, load_settings, translate_errors
from fairbios.api.launch import run_flow, show_log_messages
from fairbios.api.results import BuildResult
from fairbios.api.sources import import_sources, open_sources
from fairbios.api.temporary_stores import is_temporary_store
from fairbios.crawl.discovery import CRAWL_FILENAME_PATTERN
from fairbios.errors import FairbiosError
from fairbios.jobs.job import Job
from fairbios.settings import Settings
from fairbios.store.store import Store
from fairbios.tables.sources import TABLE_FILENAME_PATTERN


def build(
    sources: Any,
    out: PathArgument | None = None,
    *,
    allow_large_download: bool = False,
    config: PathArgument | None = None,
    **options: Any,
) -> BuildResult:
    """Create a dataset from crawl files, as `fairbios build` does, or from tables, as `import`.

    Args:
        sources: One or more crawl sources: files, directories, globs, URLs, listings, crawl ids or
            `latest`. Alternatively, any table that `fairbios.study` accepts.
        out: The store. By default, a temporary one that is deleted when Python exits.
        allow_large_download: Start a download of 100 GB or more. It requires `out`.
        config: A TOML file of settings, which the other arguments override.
        **options: Any other settings, such as `max_files`, `add` or `label_column`.

    Returns:
        The published dataset version.

    Raises:
        FairbiosError: A source or setting is invalid, a job fails, the call would drop a published
            source, or the download is large and not allowed.
    """
    with (
        translate_errors(),
        show_log_messages(),
        open_sources(sources, load_settings(config, options | {"out": out})) as opened_sources,
    ):
        settings = opened_sources.settings
        if opened_sources.is_in_memory or _are_tables(settings):
            dataset = import_sources(opened_sources)
        else:
            is_allowed = allow_large_download and not is_temporary_store(settings.out)
            guard = None if is_allowed else partial(_reject_large_download, settings)
            dataset = run_flow("build", settings, confirm_download=guard)
        return BuildResult(Store(settings.out), dataset)


def _are_tables(settings: Settings) -> bool:
    """Return whether `settings.sources` are tables, as opposed to crawl files."""
    if any(settings.get_import_columns()):
        return True
    source_by_kind = {_is_table_source(source): source for source in settings.sources}
    if len(source_by_kind) > 1:
        raise FairbiosError(
            f"{source_by_kind[True]} is a table, and {source_by_kind[False]} is a crawl source. "
            "Build from one kind, and add the other in a second call with add=True."
        )
    return True in source_by_kind


def _is_table_source(source: str) -> bool:
    if "://" not in source and Path(source).is_dir():
        has_table = False
        for _, _, filenames in Path(source).walk():
            if any(map(CRAWL_FILENAME_PATTERN.search, filenames)):
                return False
            has_table = has_table or any(map(TABLE_FILENAME_PATTERN.search, filenames))
        return has_table
    path = source.partition("?")[0] if "://" in source else source
    if TABLE_FILENAME_PATTERN.search(path) or path.lower().endswith((".json", ".json.gz")):
        return True
    return source.startswith("hf://") and not CRAWL_FILENAME_PATTERN.search(path)


def _reject_large_download(settings: Settings, jobs: Sequence[Job]) -> None:
    from fairbios.jobs.download_size import describe_large_download

    if description := describe_large_download(settings, jobs):
        raise FairbiosError(
            f"{description} Pass max_files for a sample, or out and allow_large_download=True."
        )
