"""The debias stage: one job, whose output is a model directory."""

import shutil
import tempfile
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from fairbios.bios.rules_version import compute_rules_version
from fairbios.errors import FairbiosError
from fairbios.jobs.resumable import ResumableJob
from fairbios.measures.audit.plan import INFERENCE_VERSION
from fairbios.mitigations.dialogue.registry import DEBIAS_METHODS
from fairbios.mitigations.encoders.method import DebiasContext
from fairbios.models.debiased import PATH_SEPARATOR_ESCAPE, DebiasedModelMetadata
from fairbios.models.sources import ModelSource, resolve_vectors_source
from fairbios.resources.benchmark_files import BenchmarkFiles, get_cache_directory
from fairbios.resources.corpus import Corpus, extract_unique_sentences, resolve_corpus
from fairbios.settings.debias import DebiasSettings
from fairbios.store.fingerprint import compute_fingerprint
from fairbios.store.manifest import Output
from fairbios.store.store import StagedOutput, Store


@dataclass(frozen=True)
class DatasetCorpus(Corpus):
    """A dataset's training split. Its dev split is held out, and its test split is unused."""

    store_url: str
    dataset: Output
    name = "the training biographies"

    @property
    def identity(self) -> Any:
        return {"biographies": str(self.dataset)}

    def read_train_sentences(self) -> list[str]:
        return self._read_sentences("train")

    def read_held_out_sentences(self) -> list[str]:
        train_sentences = set(self.read_train_sentences())
        dev_sentences = self._read_sentences("dev")
        return [sentence for sentence in dev_sentences if sentence not in train_sentences]

    def _read_sentences(self, split: str) -> list[str]:
        from fairbios.bios.dataset import read_dataset

        store = Store(self.store_url)
        rows = read_dataset(store, store.read_manifest(self.dataset), ["split", "text"])
        return extract_unique_sentences(rows.filter(split=split)["text"])


class DebiasJob(ResumableJob):
    """Applies one debiasing method to one model.

    Args:
        method: The method's name in `DEBIAS_METHODS`.
        base: The model to debias. It may be another job's `get_output_source`.
        settings: The method's options and data.
        corpus: Overrides `settings.corpus`.
    """

    stage = "debias"
    output_directory = "debiased"
    version = 1

    def __init__(
        self, method: str, base: ModelSource, settings: DebiasSettings, corpus: Corpus | None = None
    ) -> None:
        self.method = method
        corpus = corpus or resolve_corpus(settings.corpus, BenchmarkFiles(settings.data))
        self.work = DebiasContext(DEBIAS_METHODS[method](), base, settings, corpus)
        self.uses_gpu = not self.work.method.is_static

    @classmethod
    def from_settings(cls, settings: DebiasSettings) -> DebiasJob:
        """Return the job of `fairbios debias`.

        Raises:
            FairbiosError: The model or the method is missing, the two are incompatible, or the
                method would ignore one of the options.
        """
        method_name, model = settings.debias_method, settings.debias_model
        if not method_name or not model:
            raise FairbiosError(
                "Debiasing requires a model and a method, for example: "
                "fairbios debias bert-base-uncased --method sent-debias --out DIR"
            )
        method = DEBIAS_METHODS[method_name]()
        for option in settings.get_method_options().keys() - method.defaults.keys():
            valid_options = ", ".join(method.defaults) or "none"
            raise FairbiosError(
                f"{method_name} has no option {option}. Valid options: {valid_options}."
            )
        method.validate_settings(settings)
        source = resolve_vectors_source(model)
        if reason := method.get_incompatibility_reason(source):
            raise FairbiosError(f"{method_name} cannot debias {model}: {reason}.")
        return cls(method_name, source, settings)

    @property
    def label(self) -> str:
        return f"{self.method} of {self.work.source.location}"

    def get_inputs(self) -> list[Output]:
        corpus = self.work.corpus if self.work.method.reads_corpus else None
        return get_stored_inputs(self.work.source, corpus)

    def get_settings(self) -> dict[str, Any]:
        # These versions determine how the corpus is split and swapped.
        rules = (
            [INFERENCE_VERSION, compute_rules_version()] if self.work.method.reads_corpus else None
        )
        settings = {"method": self.method, "model": self.work.source.identity, "rules": rules}
        return settings | self.work.identity

    def get_output_source(self, store: Store) -> ModelSource:
        """Return the debiased model's source, which is usable for planning before it exists."""
        return get_stored_model_source(store, self.output)

    def write_output(self, store: Store, staged: StagedOutput) -> None:
        work, base = self.work, self.work.source
        debiased = work.method.debias(work, partial(self.get_checkpoint, store))
        debiased.save(staged.directory)
        base_metadata = base.debiased_metadata
        DebiasedModelMetadata(
            method=self.method,
            attribute=work.attribute_words.attribute,
            base={
                "name": base.name,
                "identity": base.identity,
                "description": base_metadata and asdict(replace(base_metadata, files={})),
            },
            settings=work.identity,
            fingerprint=self.output.fingerprint,
            kind="vectors" if work.method.is_static else "transformer",
            summary=debiased.summary,
        ).write(staged.directory)
        for path in list(filter(Path.is_file, staged.directory.glob("*/**/*"))):
            parts = path.relative_to(staged.directory).parts
            path.rename(staged.directory / PATH_SEPARATOR_ESCAPE.join(parts))
        staged.details["summary"] = debiased.summary


def get_stored_inputs(source: ModelSource, corpus: Corpus | None) -> list[Output]:
    """Return the store outputs that hold `source` and `corpus`, if they come from a store."""
    inputs = [Output(DebiasJob.output_directory, source.version)] if source.fetch_directory else []
    return inputs + ([corpus.dataset] if isinstance(corpus, DatasetCorpus) else [])


def get_stored_model_source(store: Store, output: Output) -> ModelSource:
    """Return the model in `output`, identified by fingerprint. Its files are fetched lazily."""
    fetch_directory = partial(_get_local_directory, store.url, output)
    return ModelSource("stored", store.get_url(output), output.fingerprint, fetch_directory)


def _get_local_directory(store_url: str, output: Output) -> Path:
    store = Store(store_url)
    return _fetch_model_files(store_url, output, store.read_manifest(output).content_hash)


@cache
def _fetch_model_files(store_url: str, output: Output, content_hash: str) -> Path:
    """Return a local store's directory after verifying its checksums, or else a cached copy."""
    store = Store(store_url)
    manifest = store.read_manifest(output)
    if store.is_local:
        for name in manifest.files:
            with store.open_file(manifest, name):
                pass
        return Path(store.get_path(output))
    directory = get_cache_directory() / "models" / compute_fingerprint(content_hash)
    directory.mkdir(parents=True, exist_ok=True)
    for name in (name for name in manifest.files if not (directory / name).exists()):
        # An atomic rename, because other workers may be fetching the same file.
        with (
            store.open_file(manifest, name) as path,
            tempfile.TemporaryDirectory(dir=directory) as temporary_directory,
        ):
            Path(shutil.move(path, temporary_directory)).replace(directory / name)
    return directory
