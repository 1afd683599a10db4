"""The input tables, stored rows and base classes that the jobs of the text analyses share."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from fairbios.bios.exchange.split_names import infer_split_from_path
from fairbios.errors import FairbiosError
from fairbios.jobs.debias import get_stored_model_source
from fairbios.jobs.job import Job
from fairbios.jobs.report import REPORT_FILE
from fairbios.jobs.resumable import ResumableJob
from fairbios.models.multi_head.resolution import resolve_network_model
from fairbios.settings import Settings
from fairbios.store.manifest import Output
from fairbios.store.store import StagedOutput, Store
from fairbios.tables.sources import TableFile, find_tables

if TYPE_CHECKING:
    import polars as pl

    from fairbios.models.multi_head.classifier import MultiHeadClassifier
    from fairbios.models.multi_head.training import MultiHeadTask
    from fairbios.report.analysis.page import AnalysisReport

INPUT_DIRECTORY, SCORE_DIRECTORY = "analysis-inputs", "analysis-scores"
ROWS_FILE, PREDICTIONS_FILE = "rows.parquet", "predictions.parquet"
NamedTables = dict[str, TableFile]


def find_named_tables(sources: Sequence[str]) -> NamedTables:
    """Return the distinct table files at `sources`, by file name or, if that is shared, by path."""
    files = {file.path: file for source in sources for file in find_tables(source)}.values()
    name_counts = Counter(file.name for file in files)
    return {file.name if name_counts[file.name] == 1 else file.path: file for file in files}


def infer_file_splits(tables: NamedTables) -> dict[str, str | None]:
    """Return the split in each table's file name, if the names include a train and a test one."""
    splits = {name: infer_split_from_path(file.name) for name, file in tables.items()}
    return splits if {"train", "test"} <= set(splits.values()) else dict.fromkeys(tables)


def require_tables(settings: Settings, example: str) -> NamedTables:
    """Return `settings.analysis_tables`, or raise a `FairbiosError` with the `example` command."""
    if not settings.analysis_tables:
        raise FairbiosError(f"Name at least one table, for example: fairbios {example}")
    return find_named_tables(settings.analysis_tables)


def read_rows(store: Store, output: Output, filename: str = ROWS_FILE) -> pl.DataFrame:
    """Return a Parquet file of `output`."""
    from fairbios.bios.dataset import read_output_table

    return read_output_table(store, store.read_manifest(output), filename)


def load_stored_classifier(store: Store, output: Output, device: str) -> MultiHeadClassifier:
    """Load the classifier that a `ClassifierFitJob` wrote."""
    from fairbios.models.multi_head.classifier import MultiHeadClassifier

    directory = Path(get_stored_model_source(store, output).name_or_path)
    return MultiHeadClassifier.load(directory, device)


class AnalysisJob(Job):
    """A job whose fingerprint covers `inputs`, the settings in `setting_names`, and `name`."""

    name: ClassVar[str]
    """What the job does. It distinguishes the jobs that share a stage and a directory."""
    setting_names: ClassVar[frozenset[str]] = frozenset()
    version = 2

    def __init__(self, settings: Settings, *inputs: Output) -> None:
        self.settings, self.inputs = settings, inputs

    @property
    def label(self) -> str:
        return self.name

    def get_inputs(self) -> list[Output]:
        return list(self.inputs)

    def get_settings(self) -> dict[str, Any]:
        from fairbios.resources.dialogue_words import load_dialogue_words

        values = self.settings.model_dump(mode="json", include=set(self.setting_names))
        return {"job": self.label, "words": load_dialogue_words().identity, **values}


class TableImportJob(AnalysisJob):
    """Validates `tables`, and stores their rows. Its counts are the dropped rows, by reason."""

    stage = "import"
    output_directory = INPUT_DIRECTORY
    is_lightweight = True

    def __init__(self, settings: Settings, tables: NamedTables) -> None:
        super().__init__(settings)
        self.tables = tables

    def get_settings(self) -> dict[str, Any]:
        tables = [[name, file.version] for name, file in self.tables.items()]
        return super().get_settings() | {"tables": tables}

    @abstractmethod
    def read_tables(self, dropped_counts: Counter[str]) -> pl.DataFrame:
        """Return the rows of all tables."""

    def write_output(self, store: Store, staged: StagedOutput) -> None:
        dropped_counts: Counter[str] = Counter()
        rows = self.read_tables(dropped_counts)
        rows.write_parquet(staged.directory / ROWS_FILE)
        staged.counts["imported"] = rows.height
        staged.details["dropped"] = dict(+dropped_counts)


class ClassifierFitJob(AnalysisJob, ResumableJob):
    """Trains `settings.analysis_model`, and stores it."""

    stage = "fit"
    uses_gpu = True

    def __init__(self, settings: Settings, *inputs: Output) -> None:
        super().__init__(settings, *inputs)
        self.model = resolve_network_model(settings.analysis_model, settings.get_model_options())

    def get_settings(self) -> dict[str, Any]:
        return super().get_settings() | {"model": self.model.identity, "seed": self.settings.seed}

    @abstractmethod
    def build_task(self, store: Store, staged: StagedOutput) -> MultiHeadTask:
        """Return the heads and the examples. `staged` gets any details of their preparation."""

    def write_output(self, store: Store, staged: StagedOutput) -> None:
        from fairbios.models.multi_head.training import train_classifier

        task, checkpoint = self.build_task(store, staged), self.get_checkpoint(store, "training")
        classifier = train_classifier(
            self.model, task, self.settings.seed, checkpoint, self.output.fingerprint
        )
        classifier.save(staged.directory)
        staged.counts["train"] = len(task.train.texts)
        staged.details |= {"model": self.settings.analysis_model, "training": classifier.summary}


class AnalysisReportJob(AnalysisJob):
    """Writes an analysis's result rows, predictions, page and terminal summary."""

    stage = "report"
    output_directory = "analysis-report"
    is_lightweight = True

    @abstractmethod
    def build_report(self, store: Store) -> tuple[AnalysisReport, pl.DataFrame]:
        """Return the report, and the predictions for each text."""

    def write_output(self, store: Store, staged: StagedOutput) -> None:
        from fairbios.measures.results import RESULTS_FILE

        report, predictions = self.build_report(store)
        predictions.write_parquet(staged.directory / PREDICTIONS_FILE)
        report.rows.write_parquet(staged.directory / RESULTS_FILE)
        staged.subdirectories += report.render_page().write(staged.directory / REPORT_FILE)
        staged.details |= {"summary": report.format_summary(), "page": self.name}

    def promote_page(self, store: Store) -> tuple[str, str]:
        """Copy the page to the store's root under `name`. Return its URL and the summary."""
        manifest = store.read_manifest(self.output)
        with store.open_file(manifest, REPORT_FILE) as path:
            store.write_if_changed(self.name, path.read_bytes())
        store.set_latest(self.output)
        return store.get_url(self.name), manifest.details["summary"]
