"""The jobs of `gender-dimensions fit`: import, training, scoring of the test rows, and report."""

from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from fairbios.errors import FairbiosError
from fairbios.jobs.analysis.common import (
    ROWS_FILE,
    SCORE_DIRECTORY,
    AnalysisJob,
    AnalysisReportJob,
    ClassifierFitJob,
    TableImportJob,
    find_named_tables,
    infer_file_splits,
    load_stored_classifier,
    read_rows,
    require_tables,
)
from fairbios.settings import Settings
from fairbios.store.store import StagedOutput, Store

if TYPE_CHECKING:
    import polars as pl

    from fairbios.models.multi_head.training import MultiHeadTask
    from fairbios.report.analysis.page import AnalysisReport


class TrainingImportJob(TableImportJob):
    """Reads, splits and samples the training tables."""

    name = "training tables"
    setting_names = frozenset(["dimension", "max_rows", "seed"])

    def read_tables(self, dropped_counts: Counter[str]) -> pl.DataFrame:
        import polars as pl

        from fairbios.resources.dimension_tables import (
            assign_splits,
            read_dimension_table,
            sample_rows,
        )

        settings, tables = self.settings, []
        for name, split in infer_file_splits(self.tables).items():
            table = read_dimension_table(self.tables[name].url, settings.dimension, dropped_counts)
            split_column = pl.coalesce("split", pl.lit(split, pl.String))
            tables.append(table.with_columns(split_column, table=pl.lit(name)))
        rows = assign_splits(pl.concat(tables), settings.seed)
        if max_rows := settings.max_rows:
            row_count = rows.height
            rows = pl.concat(
                sample_rows(table, max_rows, settings.seed) for table in rows.partition_by("table")
            )
            dropped_counts["not_sampled"] += row_count - rows.height
        if rows.filter(split="train").is_empty():
            raise FairbiosError(
                "No row is in the train split. Add rows, or set the column 'split'."
            )
        return rows


class EvaluationImportJob(TableImportJob):
    """Reads the test tables, of which every row is evaluated."""

    name = "test tables"
    setting_names = frozenset(["dimension"])

    def read_tables(self, dropped_counts: Counter[str]) -> pl.DataFrame:
        import polars as pl

        from fairbios.resources.dimension_tables import read_dimension_table

        return pl.concat(
            read_dimension_table(file.url, self.settings.dimension, dropped_counts).with_columns(
                split=pl.lit("test"), table=pl.lit(name)
            )
            for name, file in self.tables.items()
        )


class DimensionFitJob(ClassifierFitJob):
    """Trains one classifier for all dimensions, on the imported rows and on synthetic ones."""

    name = "gender dimensions"
    output_directory = "dimension-models"
    setting_names = frozenset(["synthetic_ratio"])

    def build_task(self, store: Store, staged: StagedOutput) -> MultiHeadTask:
        import numpy as np
        import polars as pl

        from fairbios.measures.dimensions.labels import build_targets, list_head_classes
        from fairbios.measures.dimensions.synthetic import generate_examples
        from fairbios.models.multi_head.training import LabelledTexts, MultiHeadTask

        rows = read_rows(store, self.inputs[0])
        train, dev = rows.filter(split="train"), rows.filter(split="dev")
        example_count = round(self.settings.synthetic_ratio * train.height)
        synthetic = generate_examples(train, example_count, self.settings.seed)
        all_rows = pl.concat([train.select(synthetic.columns), synthetic])
        classes = list_head_classes(all_rows)
        targets = [
            build_targets(train, classes, is_balanced=True),
            build_targets(synthetic, classes, is_balanced=False),
        ]
        dev_targets = build_targets(dev, classes, is_balanced=True)
        return MultiHeadTask(
            classes,
            LabelledTexts(all_rows["text"].to_list(), np.concatenate(targets)),
            LabelledTexts(dev["text"].to_list(), dev_targets) if dev_targets.any() else None,
            encodes_labels=True,
        )


class EvaluationScoreJob(AnalysisJob):
    """Scores the test rows. The inputs are the model, the training tables and any test tables."""

    name = "test rows"
    stage = "encode"
    output_directory = SCORE_DIRECTORY
    uses_gpu = True

    def write_output(self, store: Store, staged: StagedOutput) -> None:
        import polars as pl

        from fairbios.measures.dimensions.labels import tabulate_probabilities

        model, *imports = self.inputs
        own_rows, *test_tables = (read_rows(store, output) for output in imports)
        seen_rows = own_rows.filter(pl.col("split") != "test")
        unseen_tables = [table.join(seen_rows, "text", "anti") for table in test_tables]
        seen_count = sum(map(len, test_tables)) - sum(map(len, unseen_tables))
        held_out = own_rows.filter(split="test").with_columns(pl.col("table") + " (held out)")
        rows = pl.concat([*unseen_tables, held_out])
        classifier = load_stored_classifier(store, model, self.settings.device)
        probabilities = classifier.predict(rows["text"].to_list())
        scores = tabulate_probabilities(probabilities, classifier.classes_by_head)
        rows.hstack(scores).write_parquet(staged.directory / ROWS_FILE)
        staged.counts["encoded"] = rows.height
        staged.details["dropped"] = {"test_text_in_training": seen_count} if seen_count else {}


class DimensionReportJob(AnalysisReportJob):
    """Evaluates the scores. The inputs are those of `EvaluationScoreJob`, after its output."""

    name = "gender-dimensions.html"
    setting_names = frozenset(["min_confidence", "draws", "seed"])

    def build_report(self, store: Store) -> tuple[AnalysisReport, pl.DataFrame]:
        from fairbios.measures.bootstrap import Bootstrap
        from fairbios.measures.dimensions.evaluation import evaluate_table
        from fairbios.measures.dimensions.labels import add_label_columns
        from fairbios.measures.rows import build_result_table
        from fairbios.report.analysis.dimension_fit import build_fit_report

        settings, (scores, model, training_tables, *_) = self.settings, self.inputs
        rows, bootstrap = read_rows(store, scores), Bootstrap(settings.draws, settings.seed)
        results = build_result_table(
            result
            for table in rows.partition_by("table")
            for result in evaluate_table(
                table, table["table"][0], settings.min_confidence, bootstrap
            )
        )
        dropped_counts: Counter[str] = Counter()
        for output in self.inputs:
            dropped_counts.update(store.read_manifest(output).details.get("dropped", {}))
        report = build_fit_report(
            results,
            read_rows(store, training_tables),
            store.read_manifest(model),
            dropped_counts,
            settings.min_confidence,
        )
        return report, add_label_columns(rows.drop("cluster", "split"), settings.min_confidence)


class DimensionFitPlan(NamedTuple):
    """The jobs of one run, by stage."""

    imports: list[TableImportJob]
    fit: DimensionFitJob
    score: EvaluationScoreJob
    report: DimensionReportJob


def plan_dimension_fit(settings: Settings) -> DimensionFitPlan:
    """Return the jobs of `gender-dimensions fit`.

    Raises:
        FairbiosError: A table or the model does not exist.
    """
    tables = require_tables(settings, "gender-dimensions fit dialogues.csv --out DIR")
    imports: list[TableImportJob] = [TrainingImportJob(settings, tables)]
    if test_tables := find_named_tables(settings.test_tables):
        imports.append(EvaluationImportJob(settings, test_tables))
    fit = DimensionFitJob(settings, imports[0].output)
    score = EvaluationScoreJob(settings, fit.output, *(job.output for job in imports))
    report = DimensionReportJob(settings, score.output, *score.inputs)
    return DimensionFitPlan(imports, fit, score, report)
