"""The base class of all jobs. A job identifies one output by fingerprint, and writes it.

Job modules import heavy libraries inside `write_output`, so that planning is fast and a worker
loads only what its stage needs.
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from fairbios.bios.assembly.removal_list import has_removals
from fairbios.jobs.removal_guard import (
    DeletedInputError,
    check_inputs_exist,
    purge_published_output,
    purge_staged_output,
)
from fairbios.store.fingerprint import compute_fingerprint
from fairbios.store.lineage import SOURCE_DIRECTORIES
from fairbios.store.manifest import Manifest, Output
from fairbios.store.publish import publish_output
from fairbios.store.store import StagedOutput, Store


class JobFailure(NamedTuple):
    """A job that did not write its output, with the error message."""

    output: Output
    label: str
    cause: str

    def __str__(self) -> str:
        return f"{self.label}: {self.cause}"


class Job(ABC):
    """One unit of a stage's work. It is pickled to a worker process."""

    stage: ClassVar[str]
    output_directory: ClassVar[str]
    version: ClassVar[int]
    """Increment it whenever the same inputs and settings would give a different output."""
    uses_gpu = False
    is_lightweight = False
    """Whether the job loads no model, so that its worker starts fast and can be reused."""

    @property
    def label(self) -> str:
        """The job's name in messages and task run names."""
        return str(self.output)

    @cached_property
    def output(self) -> Output:
        """The output's path in a store: `output_directory` and the job's fingerprint."""
        inputs = [str(output) for output in self.get_inputs()]
        fingerprint = compute_fingerprint([self.stage, self.version, inputs, self.get_settings()])
        return Output(self.output_directory, fingerprint)

    def get_inputs(self) -> list[Output]:
        """Return the outputs that this job reads. They are part of its fingerprint."""
        return []

    def get_settings(self) -> dict[str, Any]:
        """Return the other values that determine the output, as JSON and without secrets."""
        return {}

    def get_blocked_imports(self) -> tuple[str, ...]:
        """Return the modules that this job's libraries would import without needing them."""
        return ()

    def estimate_seconds(self, store: Store) -> float:
        """Estimate the run time on one core, or return infinity if it is unknown."""
        return math.inf

    def estimate_memory_bytes(self, store: Store) -> float:
        """Estimate the worker's peak memory, or return 0 if it does not limit concurrency."""
        return 0

    @abstractmethod
    def write_output(self, store: Store, staged: StagedOutput) -> None:
        """Write the output's files to `staged.directory`, and its counts to `staged.counts`."""

    def run(self, store: Store, *, force: bool = False) -> Manifest:
        """Write the output and publish it.

        Args:
            store: The store that holds the inputs and receives the output.
            force: Replace the output even if a valid one exists.

        Returns:
            The manifest of the published output.

        Raises:
            DeletedInputError: `remove` deleted an input while the job ran. Nothing is published.
        """
        is_purged = self.output_directory in SOURCE_DIRECTORIES
        with store.stage_output() as staged:
            try:
                self.write_output(store, staged)
            except Exception:
                check_inputs_exist(store, self.get_inputs())
                raise
            inputs = [*self.get_inputs(), *staged.extra_inputs]
            check_inputs_exist(store, inputs)
            if is_purged:
                applied_removals = purge_staged_output(store, staged, self.get_settings())
            manifest = publish_output(
                store,
                staged,
                self.output,
                stage=self.stage,
                stage_version=self.version,
                inputs=self.get_inputs(),
                settings=self.get_settings(),
                force=force,
            )
        if is_purged:
            purge_published_output(store, self.output, applied_removals)
        try:
            check_inputs_exist(store, inputs)
        except DeletedInputError:
            store.delete_output(self.output)
            raise
        # A killed job's staging directory holds rows to which the list was not yet applied.
        if store.is_local and has_removals(store):
            store.delete_abandoned_staging_files()
        return manifest
