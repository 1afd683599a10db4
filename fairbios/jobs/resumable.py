"""Jobs that write checkpoints to the store, so that an interrupted run resumes."""

from dataclasses import dataclass

from fairbios.jobs.job import Job
from fairbios.jobs.removal_guard import DeletedInputError, check_inputs_exist
from fairbios.store.manifest import Manifest, Output
from fairbios.store.store import CHECKPOINT_DIRECTORY, Store

CHECKPOINT_SECONDS = 300.0


@dataclass(frozen=True)
class StoredCheckpoint:
    """A `Checkpoint` in a store, where `name` is its relative path."""

    store: Store
    name: str
    every_seconds: float
    inputs: tuple[Output, ...] = ()
    """The outputs from which the state is derived."""

    def read(self) -> bytes | None:
        """Return the last state that was written, or None."""
        return self.store.read_bytes(self.name)

    def write(self, state: bytes) -> None:
        """Replace the state atomically.

        Raises:
            DeletedInputError: `remove` has deleted one of `inputs`. The state is deleted too.
        """
        self.store.write_atomically(self.name, state)
        try:
            check_inputs_exist(self.store, self.inputs)
        except DeletedInputError:
            self.store.remove_path(self.name)
            raise


class ResumableJob(Job):
    """A job with checkpoints, which are deleted once its output is published."""

    def run(self, store: Store, *, force: bool = False) -> Manifest:
        manifest = super().run(store, force=force)
        store.remove_path(CHECKPOINT_DIRECTORY, self.output.fingerprint)
        return manifest

    def get_checkpoint(self, store: Store, name: str) -> StoredCheckpoint:
        """Return this job's checkpoint called `name`."""
        path = f"{CHECKPOINT_DIRECTORY}/{self.output.fingerprint}/{name}.safetensors"
        return StoredCheckpoint(store, path, CHECKPOINT_SECONDS, tuple(self.get_inputs()))
