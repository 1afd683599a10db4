"""The output directory of `fairbios debias`, and the function `fairbios.debias`."""

import shutil
from contextlib import suppress
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from fairbios.errors import FairbiosError, make_unknown_name_error, translate_io_errors
from fairbios.jobs.debias import DebiasJob
from fairbios.models.debiased import (
    METADATA_FILE,
    PATH_SEPARATOR_ESCAPE,
    UNFINISHED_DIRECTORY,
    DebiasedModelMetadata,
)
from fairbios.models.sources import matches_checksum
from fairbios.settings.debias import DEBIAS_PREFIX, DebiasSettings, MethodOptions
from fairbios.store.integrity import inspect_outputs
from fairbios.store.manifest import Manifest
from fairbios.store.store import CHECKPOINT_DIRECTORY, Store

_CONFIG_FILE = "config.json"
_SHARED_OPTIONS = (
    "data",
    "corpus",
    "word_lists",
    "seed",
    "device",
    "precision",
    "pooling",
    "prompt",
)


class ModelDirectory:
    """The directory that receives a debiased model. During a run it contains a hidden store.

    Args:
        out: The directory's path.
        job: The job that writes the model.
        replace: Accept a directory that contains a different debiased model.

    Raises:
        FairbiosError: `out` is a URL or the base model, or it contains anything other than the
            same base model debiased by the same method for the same attribute.
    """

    def __init__(self, out: str, job: DebiasJob, *, replace: bool = False) -> None:
        if "://" in out:
            raise FairbiosError(f"--out must be a local directory, but {out} is a URL.")
        self.path, self.job = Path(out).expanduser().resolve(), job
        self.store_url = str(self.path / UNFINISHED_DIRECTORY)
        self._existing_metadata: DebiasedModelMetadata | None = None
        if self.path == Path(job.work.source.location):
            raise FairbiosError(f"{out} is the model that would be debiased. Use another --out.")
        if (self.path / METADATA_FILE).is_file():
            metadata = DebiasedModelMetadata.read(self.path / METADATA_FILE)
            self._existing_metadata = metadata
            existing_key = metadata.method, metadata.attribute, metadata.base["identity"]
            requested_key = job.method, job.work.attribute_words.attribute, job.work.source.identity
            if not replace and existing_key != requested_key:
                raise FairbiosError(
                    f"{out} holds another model: {metadata.method} of {metadata.base['name']}, for "
                    f"{metadata.attribute}. Use another --out, or replace it with --force debias."
                )
        elif self.path.exists() and (self.path.is_file() or any(self.path.glob("[!.]*"))):
            raise FairbiosError(
                f"{out} is not empty, and fairbios debias did not write it. Use another --out."
            )

    @property
    def is_current(self) -> bool:
        """Whether the directory contains the job's output, with matching checksums."""
        metadata = self._existing_metadata
        if not metadata or metadata.fingerprint != self.job.output.fingerprint:
            return False
        return all(
            matches_checksum(self.path / name, checksum)
            for name, checksum in metadata.files.items()
        )

    def install(self) -> None:
        """Move the job's output into the directory. After an interruption, no loader accepts it.

        Raises:
            FairbiosError: It would overwrite a file that is not part of the existing model.
        """
        store = Store(self.store_url)
        manifest = store.read_manifest(self.job.output)
        existing_files = set(self._existing_metadata.files if self._existing_metadata else ())
        relative_paths = {name: name.replace(PATH_SEPARATOR_ESCAPE, "/") for name in manifest.files}
        for name in set(relative_paths.values()) - existing_files - {METADATA_FILE}:
            if (self.path / name).exists():
                raise FairbiosError(
                    f"{self.path / name} would be overwritten. Move it, and run again."
                )
        # Loaders look for config.json, so it is deleted first and written last. The metadata is
        # written first, because it marks the directory as written by fairbios.
        for name in sorted(existing_files, key=lambda name: name != _CONFIG_FILE):
            if (self.path / name).resolve().parent.is_relative_to(self.path):
                (self.path / name).unlink(missing_ok=True)
        for name in sorted(
            relative_paths, key=lambda name: (name != METADATA_FILE, name == _CONFIG_FILE)
        ):
            destination = self.path / relative_paths[name]
            destination.parent.mkdir(parents=True, exist_ok=True)
            with store.open_file(manifest, name) as path:
                _link_or_copy_file(path, Path(self.store_url, name)).replace(destination)
        shutil.rmtree(self.store_url)

    def clean_up(self) -> None:
        """Delete the hidden store after a failure, unless it has a checkpoint or an output."""
        store = Store(self.store_url)
        if not any(
            store.fs.find(store.get_path(directory))
            for directory in (CHECKPOINT_DIRECTORY, self.job.output_directory)
        ):
            shutil.rmtree(self.store_url, ignore_errors=True)
            with suppress(OSError):
                self.path.rmdir()


def _link_or_copy_file(source: Path, destination: Path) -> Path:
    """Return `destination`, a hard link if the file system allows, as a model can be gigabytes."""
    destination.unlink(missing_ok=True)
    try:
        destination.hardlink_to(source)
    except OSError:
        shutil.copyfile(source, destination)
    return destination


@translate_io_errors()
def debias(
    model: str | PathLike[str],
    method: str,
    out: str | PathLike[str],
    *,
    attribute: str = "gender",
    **options: Any,
) -> Path:
    """Debias a model in this process, without Prefect. An interrupted run resumes.

    Args:
        model: A Hugging Face name, a model directory, a file of word vectors, or `spacy:NAME`.
        method: The debiasing method, such as `sent-debias`.
        out: The local directory to write the model to.
        attribute: The protected attribute.
        **options: The method's options, such as `sentences` and `steps`, and `data`, `corpus`,
            `word_lists`, `seed`, `device`, `precision`, `pooling` and `prompt`.

    Returns:
        The absolute path of `out`.

    Raises:
        FairbiosError: An argument is invalid, the method is incompatible with the model, or `out`
            contains other files or another model.
    """
    values = {"debias_model": model, "debias_method": method, "debias_attribute": attribute}
    valid_names = (*MethodOptions.model_fields, *_SHARED_OPTIONS)
    for name, value in options.items():
        if name not in valid_names:
            raise make_unknown_name_error("debiasing option", name, valid_names)
        values[name if name in _SHARED_OPTIONS else DEBIAS_PREFIX + name] = value
    setting_values = {
        name: fspath(value) if isinstance(value, PathLike) else value
        for name, value in values.items()
    }
    job = DebiasJob.from_settings(DebiasSettings.from_values(setting_values))
    directory = ModelDirectory(fspath(out), job)
    if not directory.is_current:
        store = Store(directory.store_url)
        try:
            if not isinstance(next(inspect_outputs(store, [job.output])), Manifest):
                job.run(store)
        except FairbiosError:
            directory.clean_up()
            raise
        directory.install()
    return directory.path
