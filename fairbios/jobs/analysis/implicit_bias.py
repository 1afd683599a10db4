"""The jobs of `implicit-bias`: import, matching, a fit and its scores for each arm, and report."""

from collections import Counter
from typing import TYPE_CHECKING, Any, NamedTuple

from fairbios.errors import FairbiosError
from fairbios.jobs.analysis.common import (
    INPUT_DIRECTORY,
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
from fairbios.measures.implicit_bias.arms import ControlArm, list_arms
from fairbios.models.arrays import FloatArray
from fairbios.models.multi_head.resolution import resolve_network_model
from fairbios.settings import Settings
from fairbios.store.manifest import Output
from fairbios.store.store import StagedOutput, Store

if TYPE_CHECKING:
    import polars as pl

    from fairbios.models.multi_head.training import MultiHeadTask
    from fairbios.report.analysis.page import AnalysisReport

HEAD = "addressee"
MEASUREMENTS_FILE, ZERO_SHOT_FILE = "measurements.parquet", "zero-shot.parquet"
MIN_MATCHED_COUNT = 20


class CommentImportJob(TableImportJob):
    """Reads, filters and splits the comments, and substitutes their overt terms."""

    name = "comments"
    setting_names = frozenset(["post_column", "max_rows", "seed"])

    def read_tables(self, dropped_counts: Counter[str]) -> pl.DataFrame:
        import polars as pl

        from fairbios.resources.comment_tables import read_comments, select_comments
        from fairbios.resources.overt_terms import substitute_overt_terms

        settings = self.settings
        comments = pl.concat(
            read_comments(self.tables[name].url, settings.post_column).with_columns(
                pl.coalesce("split", pl.lit(split, pl.String)), table=pl.lit(name)
            )
            for name, split in infer_file_splits(self.tables).items()
        )
        comments = select_comments(comments, settings.max_rows, settings.seed, dropped_counts)
        texts = map(
            substitute_overt_terms, comments["text"], comments["addressee_name"], strict=True
        )
        return comments.drop("addressee_name").with_columns(substituted=pl.Series(list(texts)))

    def write_output(self, store: Store, staged: StagedOutput) -> None:
        import polars as pl

        super().write_output(store, staged)
        rows = pl.read_parquet(staged.directory / ROWS_FILE, columns=["post"], glob=False)
        staged.counts["with_post"] = rows["post"].count()


class ZeroShotImportJob(TableImportJob):
    """Reads the texts that are labelled as biased or not."""

    name = "zero-shot tables"

    def read_tables(self, dropped_counts: Counter[str]) -> pl.DataFrame:
        import polars as pl

        from fairbios.resources.comment_tables import read_flagged_texts
        from fairbios.resources.overt_terms import substitute_overt_terms

        rows = pl.concat(
            read_flagged_texts(file.url, dropped_counts).with_columns(table=pl.lit(name))
            for name, file in self.tables.items()
        )
        texts = list(map(substitute_overt_terms, rows["text"]))
        return rows.with_columns(substituted=pl.Series(texts))


class MatchJob(AnalysisJob):
    """Adds `propensity` and `is_matched` to the comments, and measures their balance."""

    name = "propensity matching"
    stage = "fit"
    output_directory = INPUT_DIRECTORY
    setting_names = frozenset(["caliper", "seed", "draws"])

    def write_output(self, store: Store, staged: StagedOutput) -> None:
        from fairbios.measures.implicit_bias.matching import match_comments
        from fairbios.measures.rows import build_result_table

        settings = self.settings
        comments, results = match_comments(
            read_rows(store, self.inputs[0]), settings.caliper, settings.seed, settings.draws
        )
        if (count := comments.filter("is_matched", split="train").height) < MIN_MATCHED_COUNT:
            raise FairbiosError(
                f"only {count} training comments have a matched post at caliper="
                f"{settings.caliper:g}, and at least {MIN_MATCHED_COUNT} are required. Raise "
                "--caliper, or add comments on posts that both women and men could have written."
            )
        comments.write_parquet(staged.directory / ROWS_FILE)
        build_result_table(results).write_parquet(staged.directory / MEASUREMENTS_FILE)
        staged.counts["train"] = count


class ArmFitJob(ClassifierFitJob):
    """Trains one arm's classifier of the addressee's gender."""

    name = "arm"
    output_directory = "comment-models"

    def __init__(self, settings: Settings, arm: ControlArm, comments: Output) -> None:
        super().__init__(settings, comments)
        self.arm = arm

    @property
    def label(self) -> str:
        return f"arm {self.arm.name}"

    def get_settings(self) -> dict[str, Any]:
        names = ("demotion_weight", "max_word_correlation") if self.arm.demotes else ()
        return super().get_settings() | {name: getattr(self.settings, name) for name in names}

    def build_task(self, store: Store, staged: StagedOutput) -> MultiHeadTask:
        from fairbios.measures.dimensions.labels import build_targets
        from fairbios.measures.implicit_bias.confound_words import delete_words, find_confound_words
        from fairbios.measures.implicit_bias.demotion import ConfoundAdversary, ConfoundVectors
        from fairbios.models.multi_head.training import LabelledTexts, MultiHeadTask
        from fairbios.resources.comment_tables import GENDERS

        rows, classes = (
            read_rows(store, self.inputs[0]).filter(split="train"),
            {HEAD: list(GENDERS)},
        )
        rows = rows.filter("is_matched") if self.arm.matches else rows
        texts, adversary = rows[self.arm.text_column].to_list(), None
        targets = build_targets(rows.rename({"addressee_gender": HEAD}), classes, is_balanced=True)
        if self.arm.demotes:
            words = find_confound_words(rows, texts, self.settings.max_word_correlation)
            staged.details["confound_words"] = list(words.items())
            texts = delete_words(texts, words)
            adversary = ConfoundAdversary(
                ConfoundVectors(rows, texts), self.settings.demotion_weight
            )
        # From the second epoch, memorised comments hide a confound from the adversary.
        return MultiHeadTask(classes, LabelledTexts(texts, targets), adversary=adversary, epochs=1)


class ArmScoreJob(AnalysisJob):
    """Scores the test texts. The inputs are the model, the comments and any zero-shot tables."""

    name = "scores"
    stage = "encode"
    output_directory = SCORE_DIRECTORY
    uses_gpu = True
    setting_names = frozenset(["seed", "draws"])

    def __init__(self, settings: Settings, arm: ControlArm, *inputs: Output) -> None:
        super().__init__(settings, *inputs)
        self.arm = arm

    @property
    def label(self) -> str:
        return f"scores of arm {self.arm.name}"

    def write_output(self, store: Store, staged: StagedOutput) -> None:
        import polars as pl

        from fairbios.measures.implicit_bias.confound_words import delete_words
        from fairbios.measures.implicit_bias.word_effects import measure_word_effects
        from fairbios.measures.rows import build_result_table

        settings, (model, imported_comments, *zero_shot_tables) = self.settings, self.inputs
        classifier = load_stored_classifier(store, model, settings.device)
        confound_words = dict(store.read_manifest(model).details.get("confound_words", ()))

        def score_texts(texts: list[str]) -> FloatArray:
            return classifier.predict(delete_words(texts, confound_words))[HEAD][:, 0]

        comments = read_rows(store, imported_comments).filter(split="test")
        scores = pl.DataFrame({"score": score_texts(comments[self.arm.text_column].to_list())})
        scores.write_parquet(staged.directory / ROWS_FILE)
        staged.counts["encoded"] = scores.height
        for output in zero_shot_tables:
            texts = read_rows(store, output)[self.arm.text_column].to_list()
            pl.DataFrame({"score": score_texts(texts)}).write_parquet(
                staged.directory / ZERO_SHOT_FILE
            )
        if self.arm.demotes:
            effects = measure_word_effects(
                comments.hstack(scores), score_texts, settings.seed, settings.draws
            )
            build_result_table(effects).write_parquet(staged.directory / MEASUREMENTS_FILE)


class ImplicitBiasReportJob(AnalysisReportJob):
    """Compares the arms, from their `score_jobs` and the output of any `MatchJob`."""

    name = "implicit-bias.html"
    setting_names = frozenset(["draws", "seed"])

    def __init__(
        self, settings: Settings, score_jobs: list[ArmScoreJob], matching: Output | None
    ) -> None:
        outputs = [job.output for job in score_jobs]
        super().__init__(settings, *outputs, *([matching] if matching else []))
        self.score_jobs, self.matching = score_jobs, matching

    def build_report(self, store: Store) -> tuple[AnalysisReport, pl.DataFrame]:
        import polars as pl

        from fairbios.measures.bootstrap import Bootstrap
        from fairbios.measures.implicit_bias.evaluation import evaluate_comments, evaluate_zero_shot
        from fairbios.measures.rows import build_result_table
        from fairbios.report.analysis.implicit_bias import build_implicit_bias_report

        def read_arm_files(filename: str) -> dict[str, pl.DataFrame]:
            return {job.arm.name: read_rows(store, job.output, filename) for job in self.score_jobs}

        final_job = self.score_jobs[-1]
        model, imported_comments, *zero_shot_tables = final_job.inputs
        comments = read_rows(store, self.matching or imported_comments)
        if not self.matching:
            comments = comments.with_columns(is_matched=False)
        test_comments, arm_scores = comments.filter(split="test"), read_arm_files(ROWS_FILE)
        bootstrap = Bootstrap(self.settings.draws, self.settings.seed)
        results = list(evaluate_comments(test_comments, arm_scores, bootstrap))
        for output in zero_shot_tables:
            results += evaluate_zero_shot(
                read_rows(store, output), read_arm_files(ZERO_SHOT_FILE), bootstrap
            )
        measurements = [
            read_rows(store, output, MEASUREMENTS_FILE)
            for output in (self.matching, final_job.output)
            if output
        ]
        predictions = test_comments.drop("split", "post_id").with_columns(
            **{f"female_{arm}": scores["score"] for arm, scores in arm_scores.items()}
        )
        predictions = predictions.sort("female_demotion", descending=True, maintain_order=True)
        dropped_counts: Counter[str] = Counter()
        for output in (imported_comments, *zero_shot_tables):
            dropped_counts.update(store.read_manifest(output).details["dropped"])
        report = build_implicit_bias_report(
            pl.concat([build_result_table(results), *measurements]),
            comments,
            predictions,
            store.read_manifest(model),
            dropped_counts,
        )
        return report, predictions


class ImplicitBiasPlan(NamedTuple):
    """The jobs that follow the import, by stage."""

    matching: list[MatchJob]
    fits: list[ArmFitJob]
    scores: list[ArmScoreJob]
    report: ImplicitBiasReportJob


def plan_comment_imports(settings: Settings) -> list[TableImportJob]:
    """Return the import of the comments, and then that of any test tables.

    Raises:
        FairbiosError: A table or the model does not exist.
    """
    tables = require_tables(settings, "implicit-bias comments.csv --out DIR")
    resolve_network_model(settings.analysis_model, settings.get_model_options())
    test_tables = find_named_tables(settings.test_tables)
    zero_shot_jobs = [ZeroShotImportJob(settings, test_tables)] if test_tables else []
    return [CommentImportJob(settings, tables), *zero_shot_jobs]


def plan_implicit_bias(settings: Settings, store: Store) -> ImplicitBiasPlan:
    """Return the remaining jobs. The outputs of `plan_comment_imports` must exist."""
    imports = [job.output for job in plan_comment_imports(settings)]
    has_posts = store.read_manifest(imports[0]).counts["with_post"] > 0
    matching = MatchJob(settings, imports[0])
    fits = [
        ArmFitJob(settings, arm, matching.output if arm.matches else imports[0])
        for arm in list_arms(has_posts=has_posts)
    ]
    scores = [ArmScoreJob(settings, fit.arm, fit.output, *imports) for fit in fits]
    report = ImplicitBiasReportJob(settings, scores, matching.output if has_posts else None)
    return ImplicitBiasPlan([matching] if has_posts else [], fits, scores, report)
