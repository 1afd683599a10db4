"""Finds the crawl files and tables that a store's latest dataset contains.

They are traced through the manifests, so a failed run, a deleted source file or a corrupt record
cannot change them.
"""

from collections import defaultdict
from collections.abc import Container
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from fairbios.jobs.dataset_versions import get_latest_or_none, iter_versions
from fairbios.jobs.history import SourceRecord, read_source_record
from fairbios.jobs.import_tables import ReadTableJob
from fairbios.jobs.scan import ScanJob
from fairbios.store.concurrency import map_requests
from fairbios.store.manifest import Manifest, Output
from fairbios.store.store import CorruptOutputError, Store


class SourceFile(NamedTuple):
    """One crawl file or table.

    Attributes:
        output: The output of its scan or read job. If a dataset's input has no readable
            manifest, it is that input.
        name: A crawl file's `CrawlFile.name`, or a table's filename.
        content: The content hash of a scan or the version tag of a table, if known.
        location: A crawl file's name or a table's URL, if known.
    """

    output: Output
    name: str
    content: str | None = None
    location: str | None = None

    @property
    def label(self) -> str:
        """The file's name in messages."""
        return self.location or self.name

    @property
    def is_crawl_file(self) -> bool:
        """Whether `output` is a scan."""
        return self.output.directory == ScanJob.output_directory

    @property
    def is_table(self) -> bool:
        """Whether `output` holds a table's rows."""
        return self.output.directory == ReadTableJob.output_directory

    @property
    def key(self) -> str:
        """An identifier that is independent of the file's mirror or a table's directory."""
        return f"{self.name} {self.content}"


class PublishedDataset:
    """A store's latest dataset at one point in time.

    Attributes:
        version: The version that dataset.json names, or None if it is missing or corrupt.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self.version = get_latest_or_none(store)

    @cached_property
    def manifest(self) -> Manifest | None:
        """The manifest of `version` or, without a `version`, the newest one. None if unreadable."""
        if self.version:
            return self._read_manifest(self.version)
        return next(iter_versions(self.store), None)

    @cached_property
    def record(self) -> SourceRecord:
        """The sources as the publishing commands named them."""
        return read_source_record(self.store)

    def reload(self) -> PublishedDataset:
        """Return the store's current state, which is `self` if no version was published since."""
        current = PublishedDataset(self.store)
        return self if current.version == self.version else current

    def trace_files(
        self, ignored_outputs: Container[Output] = ()
    ) -> dict[SourceFile, list[Output]]:
        """Return each source file with the dataset's inputs that derive from it.

        Args:
            ignored_outputs: Inputs, scans and tables to omit. Their manifests are not read.
        """
        inputs = self.manifest.inputs if self.manifest else []
        inputs = [output for output in inputs if output not in ignored_outputs]
        files = map_requests(
            self.store, lambda output: self._trace_input(output, ignored_outputs), inputs
        )
        inputs_by_file = defaultdict(list)
        for output, file in zip(inputs, files, strict=True):
            if file:
                inputs_by_file[file].append(output)
        return inputs_by_file

    def list_crawl_file_names(self) -> set[str]:
        """Return the `CrawlFile.name` of every published crawl file."""
        return {file.name for file in self.trace_files() if file.is_crawl_file}

    def has_filename_splits(self) -> bool:
        """Return whether the paths of any published tables determined their splits."""
        tables = (self._read_manifest(file.output) for file in self.trace_files() if file.is_table)
        return any(table and table.settings["one_of_splits"] for table in tables)

    def _trace_input(self, output: Output, ignored_outputs: Container[Output]) -> SourceFile | None:
        biographies = self._read_manifest(output)
        if not (biographies and biographies.inputs):
            return SourceFile(output, self.store.get_url(output))
        if (parent := biographies.inputs[0]) in ignored_outputs:
            return None
        if not (manifest := self._read_manifest(parent)):
            return SourceFile(parent, biographies.settings.get("name", self.store.get_url(parent)))
        if name := manifest.settings.get("file"):
            return SourceFile(parent, name, manifest.content_hash, name)
        table = SourceFile(parent, manifest.settings["name"], manifest.settings["content"])
        return table._replace(location=self.record.table_urls.get(table.key))

    def _read_manifest(self, output: Output) -> Manifest | None:
        with suppress(CorruptOutputError):
            return self.store.read_manifest(output)
        return None
