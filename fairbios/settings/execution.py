"""Settings that control how a run executes. None of them affects a result."""

from typing import Literal

from pydantic import PositiveFloat, PositiveInt

from fairbios.settings.section import SettingsSection

StageName = Literal[
    "scan",
    "extract",
    "import",
    "assemble",
    "debias",
    "encode",
    "fit",
    "audit",
    "evaluate",
    "report",
]


class ExecutionSettings(SettingsSection):
    """The store, the concurrency, and where jobs run."""

    out: str
    """The store: a directory, or an fsspec URL such as s3://bucket/bios."""
    workers: PositiveInt | None = None
    """The maximum number of concurrent jobs. Defaults to one per core or Dask worker thread."""
    dask_address: str | None = None
    """The address of a Dask scheduler to run on instead of local processes."""
    gpu_deployment: str | None = None
    """A deployment of the `train` flow to which encoding and training are delegated."""
    hang_timeout: PositiveFloat = 300
    """Seconds without progress after which a job's worker process is killed and the job retried."""
    force: tuple[StageName, ...] = ()
    """Stages to rerun even if their outputs are valid."""
