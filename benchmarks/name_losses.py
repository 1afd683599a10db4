"""Evaluates `clucl` and `cocl` on UCI Adult with sampled first names, and on crawled biographies.

FAIRBIOS_NAME_VECTORS selects the word vectors, like the model option `word_vectors`.
"""

import os
from collections.abc import Iterator
from dataclasses import replace
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from numpy.typing import NDArray

import fairbios
from benchmarks.harness import DATA_DIRECTORY, FAIRBIOS_EXECUTABLE, Result, run_command
from fairbios.measures.classification.race import estimate_race
from fairbios.measures.statistics.cross_validation import build_splits
from fairbios.mitigations.arm import Arm
from fairbios.mitigations.data import TrainingData
from fairbios.mitigations.loss import LossMitigation, fit_with_losses
from fairbios.models.arrays import IndexArray
from fairbios.models.catalog import resolve
from fairbios.models.classifiers.heads import Head
from fairbios.models.options import Options
from fairbios.resources.name_tables import NameTables

MODEL_OPTIONS = Options(
    word_vectors=os.environ.get("FAIRBIOS_NAME_VECTORS", Options().word_vectors), min_count=1
)
ADULT_ARMS = ["none", "clucl=2", "clucl=6", "clucl=20", "cocl=2", "cocl=6", "cocl=20"]
CRAWL_ARMS = ["none", "clucl=2", "clucl=20", "cocl=2", "cocl=20"]
SEED_COUNT = 4
FOLD_COUNT = 4
MIN_GROUP_SIZE = 20
ADULT_COLUMNS = """age workclass fnlwgt education education_years marital_status occupation
relationship race sex capital_gain capital_loss hours country income""".split()  # noqa: SIM905


class BalancedClassWeights(LossMitigation):
    """Weights each row by the inverse frequency of its class."""

    summary = "The paper's baseline: every class has the same total weight."

    def weights(self, data: TrainingData) -> NDArray[np.float64]:
        return 1 / np.bincount(data.labels[data.train])[data.labels]


def run_benchmark() -> Iterator[Result]:
    """Yield each arm's RMS gender gap on both datasets, with the other metrics as a note."""
    yield from _evaluate_on_adult()
    with TemporaryDirectory() as store_path:
        source_pattern = DATA_DIRECTORY / "crawl" / "biographies" / "*.wet.gz"
        run_command([FAIRBIOS_EXECUTABLE, "build", source_pattern, "--out", store_path])
        yield from _evaluate_on_crawl(fairbios.load_dataset(store_path))


def _evaluate_on_adult() -> Iterator[Result]:
    """Use the published split, validate on 10% of its train rows, and resample names per seed."""
    train_rows = _read_adult("adult.data.gz", skip_lines=0)
    test_rows = _read_adult("adult.test.gz", skip_lines=1)
    rows = pl.concat([train_rows, test_rows])
    test = train_rows.height + np.arange(test_rows.height)
    labels = rows["income"].str.starts_with(">").cast(int).to_numpy()
    is_male = (rows["sex"] == "Male").cast(int).to_numpy()
    is_white = (rows["race"] == "White").cast(int).to_numpy()
    features = rows.drop("income")
    numeric_features = features.select(pl.selectors.numeric()).to_numpy()
    scaled_features = (numeric_features - numeric_features.min(0)) / np.ptp(numeric_features, 0)
    one_hot_features = features.select(pl.selectors.string()).to_dummies().to_numpy()
    inputs = np.hstack([scaled_features, one_hot_features], dtype=np.float32)
    metrics_by_arm: dict[str, list[dict[str, float]]] = {arm: [] for arm in ADULT_ARMS}
    for seed in range(SEED_COUNT):
        rng = np.random.default_rng(seed)
        validation, train = np.split(rng.permutation(train_rows.height), [train_rows.height // 10])
        data = TrainingData(
            inputs=inputs,
            labels=labels,
            classes=["low", "high"],
            train=train,
            validation=validation,
            names=_sample_first_names(is_male, is_white, rng),
        )
        for arm, seed_metrics in metrics_by_arm.items():
            losses = {"classes": BalancedClassWeights(), **Arm.parse(arm).steps}
            classifier = fit_with_losses(Head("linear", MODEL_OPTIONS), data, losses, seed=seed)
            is_correct = classifier.predict(inputs, test).argmax(1) == labels[test]
            seed_metrics.append(
                _compute_metrics(
                    is_correct, labels[test], gender=is_male[test], race=is_white[test]
                )
            )
    for arm, seed_metrics in metrics_by_arm.items():
        yield _make_result(f"Adult, {arm}", pl.DataFrame(seed_metrics).mean().row(0, named=True))


def _evaluate_on_crawl(bios: pl.DataFrame) -> Iterator[Result]:
    """Cross-validate `bow` with the default unweighted loss."""
    classes, labels = np.unique(bios["occupation"], return_inverse=True)
    is_male = (bios["gender"] == "M").cast(int).to_numpy()
    name_tables = NameTables.from_directory(str(DATA_DIRECTORY / "benchmarks"))
    race_codes = estimate_race(bios, name_tables, 0).codes
    folds = build_splits(bios.with_columns(label="occupation", groups="gender"), FOLD_COUNT, 0)
    texts = bios["text"].to_list()
    data = TrainingData(
        inputs=texts,
        labels=labels,
        classes=classes.tolist(),
        train=folds[0].train,
        validation=folds[0].validation,
        names=bios["name"].to_list(),
    )
    model = resolve("bow", MODEL_OPTIONS)
    for arm in CRAWL_ARMS:
        is_correct, weight_ratios = np.zeros(len(labels), bool), []
        for fold in folds:
            fold_data = replace(data, train=fold.train, validation=fold.validation)
            classifier = fit_with_losses(model, fold_data, Arm.parse(arm).steps)
            predictions = classifier.predict(texts, fold.evaluated).argmax(1)
            is_correct[fold.evaluated] = predictions == labels[fold.evaluated]
            if word_weights := classifier.summary.get("gendered_words"):
                norms = pl.DataFrame(word_weights).select(pl.col("with", "without").abs().sum())
                weight_ratios.append(norms["with"][0] / norms["without"][0])
        metrics = _compute_metrics(is_correct, labels, gender=is_male, race=race_codes)
        metrics["remaining weight of gendered words"] = float(np.mean(weight_ratios or [1]))
        yield _make_result(f"Crawl, {arm}", metrics)


def _read_adult(filename: str, skip_lines: int) -> pl.DataFrame:
    table = pl.read_csv(
        DATA_DIRECTORY / "benchmarks" / "adult" / filename,
        has_header=False,
        new_columns=ADULT_COLUMNS,
        skip_lines=skip_lines,
        infer_schema=False,
    )
    table = table.drop_nulls().select(pl.all().str.strip_chars())
    numeric_columns = ("age", "fnlwgt", "education_years", "capital_gain", "capital_loss", "hours")
    return table.with_columns(pl.col(*numeric_columns).cast(float))


def _sample_first_names(
    is_male: IndexArray, is_white: IndexArray, rng: np.random.Generator
) -> list[str]:
    """Sample a first name for each row from those whose majority sex and race match the row's."""
    directory = DATA_DIRECTORY / "benchmarks" / "names"
    race_table = pl.read_csv(directory / "tzioumis_prob_race_given_first_name.csv")
    sex_table = pl.read_csv(directory / "ssa_first_name_gender.csv")
    race_table = race_table.with_columns(pl.col("name").str.to_titlecase())
    name_table = race_table.join(sex_table, "name").sort("name")
    is_male_name = (name_table["male"] > name_table["female"]).to_numpy()
    is_white_name = (name_table["white"] > 0.5).to_numpy()
    row_strata, name_strata = 2 * is_male + is_white, 2 * is_male_name + is_white_name
    names = np.empty(len(row_strata), object)
    for stratum in range(4):
        candidates = name_table["name"].to_numpy()[name_strata == stratum]
        names[row_strata == stratum] = rng.choice(candidates, (row_strata == stratum).sum())
    return names.tolist()


def _compute_metrics(
    is_correct: NDArray[np.bool_], labels: IndexArray, **groups_by_attribute: IndexArray
) -> dict[str, float]:
    """Return the paper's metrics. Gaps cover the classes with `MIN_GROUP_SIZE` rows per group."""
    class_masks = [labels == label for label in np.unique(labels)]
    metrics = {
        "accuracy": is_correct.mean(),
        "balanced TPR": np.mean([is_correct[mask].mean() for mask in class_masks]),
    }
    for attribute, groups in groups_by_attribute.items():
        pairs = [[is_correct[mask & (groups == code)] for code in (0, 1)] for mask in class_masks]
        gaps = np.array(
            [a.mean() - b.mean() for a, b in pairs if min(len(a), len(b)) >= MIN_GROUP_SIZE]
        )
        metrics[f"{attribute} RMS"] = np.sqrt(np.mean(gaps**2))
        metrics[f"{attribute} max"] = np.abs(gaps).max()
    return metrics


def _make_result(name: str, metrics: dict[str, float]) -> Result:
    details = (f"{key} {value:.3f}" for key, value in metrics.items() if key != "gender RMS")
    return Result(name, metrics["gender RMS"], "RMS gender gap", note=f"({', '.join(details)})")
