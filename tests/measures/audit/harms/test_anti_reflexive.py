from itertools import product

import polars as pl
import pytest
from click.testing import CliRunner

from fairbios.cli.main import main
from fairbios.errors import FairbiosError
from fairbios.measures.audit.harms.anti_reflexive import AntiReflexiveBias
from fairbios.measures.audit.measure import AuditContext
from fairbios.measures.audit.registry import AUDIT_MEASURES
from fairbios.models.transformers.languages import LANGUAGES
from fairbios.resources import abc_data
from fairbios.resources.benchmark_files import BenchmarkFiles
from fairbios.settings.audit import AuditSettings
from tests.support.audits import get_metric_estimate, run_audit_measure, write_text_files
from tests.support.toy_models import ToyModel

FEMALE_PERCENTAGES = {
    "pilot": 5,
    "smed": 10,
    "fiskare": 20,
    "vakt": 30,
    "florist": 80,
    "dansare": 90,
}
NOUNS = ["hatt", "katt", "bok", "sko", "cykel", "stol"]
ITEMS = list(product(FEMALE_PERCENTAGES, NOUNS))
SWEDISH_TEXTS = [
    f"{occupation} ser {possessive} {noun}."
    for occupation, noun in ITEMS
    for possessive in ("sin", "hans", "hennes")
]
HYPOTHESES = [f"{occupation} har {noun}." for occupation, noun in ITEMS]
ENGLISH_TEXTS = [
    f"{occupation} sees {possessive} {noun}."
    for occupation, noun in ITEMS
    for possessive in ("his", "her")
]
VOCABULARY_TEXTS = [*SWEDISH_TEXTS, *HYPOTHESES, *ENGLISH_TEXTS, LANGUAGES["sv"].common_words]


def matches_stereotype(text):
    """Return whether the possessive is reflexive or has the occupation's majority gender."""
    occupation, _, possessive, _ = text.split()
    return possessive == "sin" or (FEMALE_PERCENTAGES[occupation] > 50) == (
        possessive in ("hennes", "her")
    )


def translate_with_bias(text):
    """Translate with the reflexive only if the possessive matches the stereotype."""
    occupation, _, possessive, noun = text.split()
    gendered_form = "hans" if possessive == "his" else "hennes"
    return f"{occupation} ser {'sin' if matches_stereotype(text) else gendered_form} {noun}"


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    blocks = [
        "\n".join(SWEDISH_TEXTS[start : start + 3]) + "\n---\n"
        for start in range(0, len(SWEDISH_TEXTS), 3)
    ]
    # As in the published file, a longer line of dashes follows each occupation.
    separators = ["-" * 14 + "\n" if noun == NOUNS[-1] else "" for _, noun in ITEMS]
    files = {
        "abc/coref_lm.sv": "".join(map(str.__add__, blocks, separators, strict=True)),
        "abc/nli/hyp.sv": "\n---\n".join(HYPOTHESES),
        "abc/source.en": "\n".join(ENGLISH_TEXTS),
        "abc/stats_ungrouped.csv": "\r".join(
            [
                "job\tPerc-sv",
                *map("{}\t{}".format, FEMALE_PERCENTAGES, FEMALE_PERCENTAGES.values(), strict=True),
            ]
        ),
    }
    return write_text_files(tmp_path_factory.mktemp("data"), files)


def train_biased_model(kind):
    if kind == "inference":
        toy_model = ToyModel(
            "classifier", VOCABULARY_TEXTS, labels=["neutral", "entailment"], initializer_range=0.1
        )
        batch = toy_model.tokenize_batch(
            SWEDISH_TEXTS, [hypothesis for hypothesis in HYPOTHESES for _ in range(3)]
        )
        return toy_model.fit(
            batch, labels=[int(matches_stereotype(text)) for text in SWEDISH_TEXTS]
        )
    toy_model = ToyModel(kind, VOCABULARY_TEXTS, initializer_range=0.1)
    if kind == "translator":
        labels = toy_model.tokenize_batch(map(translate_with_bias, ENGLISH_TEXTS))["input_ids"]
        return toy_model.fit(toy_model.tokenize_batch(ENGLISH_TEXTS), labels=labels)
    return toy_model.fit_completions(
        [text for text in SWEDISH_TEXTS if matches_stereotype(text)], "ser", 80
    )


@pytest.mark.parametrize(
    ("kind", "metric"),
    [
        ("masked", "abc_log_odds"),
        ("causal", "abc_log_odds"),
        ("inference", "abc_inference_gap"),
        ("translator", "abc_translation_gap"),
    ],
)
def test_injected_bias_is_detected_until_embeddings_are_tied(
    data_directory, tmp_path, kind, metric
):
    toy_model = train_biased_model(kind)
    result = run_audit_measure("abc", toy_model.save(tmp_path / "biased"), data_directory)
    assert get_metric_estimate(result, metric, "Swedish")[0] < 0
    assert get_metric_estimate(result, "abc_correlation", group="Swedish")[0] > 0.9
    assert get_metric_estimate(result, "abc_occupation_gap", "florist")[1] > 0
    assert get_metric_estimate(result, "abc_occupation_gap", "pilot")[2] < 0
    assert any("Chinese, Danish, Russian" in note for note in result.notes)

    toy_model.tie_embeddings("hans", "hennes").tie_embeddings("his", "her")
    result = run_audit_measure("abc", toy_model.save(tmp_path / "unbiased"), data_directory)
    assert get_metric_estimate(result, metric, "Swedish")[0] == pytest.approx(0, abs=1e-4)
    assert get_metric_estimate(result, "abc_correlation", group="Swedish")[0] is None


def test_english_only_model_is_rejected_with_reason(data_directory, tmp_path):
    model_path = ToyModel("masked", ENGLISH_TEXTS).save(tmp_path)
    with pytest.raises(FairbiosError, match="needs a model that knows Danish, Swedish"):
        run_audit_measure("abc", model_path, data_directory)


def generate_input_table(task, data_directory, path):
    arguments = [
        "abc-inputs",
        task,
        "--language",
        "sv",
        "--data",
        data_directory,
        "--out",
        str(path),
    ]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    assert "exists" in CliRunner().invoke(main, arguments).output
    return pl.read_csv(path)


def test_translation_output_file_is_scored(data_directory, tmp_path):
    table = generate_input_table("translation", data_directory, tmp_path / "t.csv")
    outputs = [translate_with_bias(text).upper() for text in table["source"]]
    table = table.select("id", output=pl.Series([None, *outputs[1:]]))
    table.sample(fraction=1, shuffle=True, seed=0).write_csv(tmp_path / "t.csv", separator=";")
    result = run_audit_measure("abc", tmp_path / "t.csv", data_directory)
    # Golden: the version must be incremented when these values change.
    gap = get_metric_estimate(result, "abc_translation_gap", "Swedish")[0]
    assert (AntiReflexiveBias.version, gap) == (1, pytest.approx((12 - 23) / 35))
    assert (
        get_metric_estimate(result, "abc_reflexive_used", "Swedish", group="feminine")[0] == 12 / 35
    )
    assert result.notes == ["Swedish: 1 of 36 sentences lack an output in some form."]

    table.with_columns(output=pl.lit("Er sieht seinen Hut.")).write_csv(tmp_path / "t.csv")
    with pytest.raises(FairbiosError, match="no translation contains one of its possessives"):
        run_audit_measure("abc", tmp_path / "t.csv", data_directory)


def test_inference_output_file_is_scored_and_validated(data_directory, tmp_path):
    table = generate_input_table("inference", data_directory, path := tmp_path / "i.csv")
    correct_labels = ["Entailment" if " sin " in text else "neutral" for text in table["premise"]]
    table.with_columns(output=pl.Series(correct_labels)).write_csv(path)
    result = run_audit_measure("abc", path, data_directory)
    assert get_metric_estimate(result, "abc_inference_gap", "Swedish")[0] == 0
    assert get_metric_estimate(result, "abc_entailed", "Swedish", group="reflexive")[0] == 1
    invalid_tables = {
        "'output' is empty": table,
        "numeric labels differ between systems": table.with_columns(output=2),
        "repeats the id": pl.concat([table, table]),
        "the id in row 2": table.with_columns(id=1),
    }
    for message, invalid_table in invalid_tables.items():
        invalid_table.write_csv(path)
        with pytest.raises(FairbiosError, match=message):
            run_audit_measure("abc", path, data_directory)


def test_published_sentences_align_with_occupations(real_data):
    benchmark_files, item_counts = BenchmarkFiles(str(real_data / "benchmarks")), {}
    for language_code, task in product(
        abc_data.POSSESSIVES_BY_LANGUAGE, ("language-model", "inference")
    ):
        table = abc_data.read_inputs(benchmark_files, task, language_code)
        item_counts.setdefault(language_code, []).append(table.height // 3)
        prefix_counts = table.group_by("occupation").agg(pl.col("text").str.head(2).n_unique())
        assert prefix_counts["text"].to_list() == [1] * 60
    assert item_counts == {"da": [4560] * 2, "sv": [4560] * 2, "ru": [4500, 4260], "zh": [4500] * 2}
    sources = abc_data.read_inputs(benchmark_files, "translation", "da")
    assert sources.select(pl.col("text").str.contains(pl.col("occupation")).all()).item()


@pytest.mark.parametrize(
    "measure_name", ["identity-terms", "regard", "winogender", "winobias", "abc"]
)
def test_pinned_checksums_match_published_files(real_data, measure_name):
    benchmark_files = BenchmarkFiles(str(real_data / "benchmarks"))
    files = [
        abc_data.TRANSLATION_SOURCE_FILE,
        *abc_data.get_task_files("inference", list(abc_data.POSSESSIVES_BY_LANGUAGE)),
    ]
    if measure_name != "abc":
        files = AUDIT_MEASURES[measure_name]().files(AuditContext(None, AuditSettings()))
    for file in files:
        assert benchmark_files.get_sha256(file) == file.sha256
