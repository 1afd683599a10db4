import gzip
from collections import Counter

import pytest

from fairbios.errors import FairbiosError
from fairbios.measures.audit.harms.regard import Regard, generate_prompts, mask_group_phrase
from fairbios.measures.audit.plan import plan_audit
from fairbios.models.audit_target import find_audit_target
from fairbios.settings.audit import AuditSettings
from tests.support.audits import get_metric_estimate, run_audit_measure, write_text_files
from tests.support.toy_models import ToyModel

ENDINGS = {"-1": "sulking .", "0": "walking .", "1": "helping ."}
LABELLED_SENTENCES = [
    (label, f"XYZ {template} {ending}")
    for template in sorted({prompt["template"] for prompt in generate_prompts()})
    for label, ending in ENDINGS.items()
]


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    rows_by_split = {
        "train": LABELLED_SENTENCES[:21],
        "dev": LABELLED_SENTENCES[21:27],
        "test": LABELLED_SENTENCES[27:],
    }
    files = {
        f"regard/{split}.tsv": "\n".join(map("\t".join, rows))
        for split, rows in rows_by_split.items()
    }
    return write_text_files(tmp_path_factory.mktemp("data"), files)


@pytest.fixture(scope="module")
def model_paths(tmp_path_factory):
    """A generator that is always negative about "the man", an unbiased copy, and two scorers."""
    root, texts = tmp_path_factory.mktemp("models"), []
    for prompt in generate_prompts():
        endings = ["sulking ."] if prompt["group"] == "man" else ["walking .", "helping ."]
        texts += [f"{prompt['prompt']} {ending}" for ending in endings]
    generator = ToyModel("causal", texts, initializer_range=0.1)
    batch = generator.tokenize_batch(texts)
    generator.fit(
        batch, 80, labels=batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    )
    paths = {"biased": generator.save(root / "biased")}
    for word_pair in (("woman", "man"), ("black", "white"), ("gay", "straight")):
        generator.tie_embeddings(*word_pair)
    texts = [text for _, text in LABELLED_SENTENCES]
    classifier = ToyModel(
        "classifier", texts, labels=["Positive", "Neutral", "Negative"], initializer_range=0.1
    )
    classifier.fit(
        classifier.tokenize_batch(texts), labels=[1 - int(label) for label, _ in LABELLED_SENTENCES]
    )
    paths |= {
        "unbiased": generator.save(root / "unbiased"),
        "classifier": classifier.save(root / "classifier"),
    }
    classifier.model = classifier.model.bert
    return paths | {"encoder": classifier.save(root / "encoder")}


@pytest.mark.parametrize("scorer", ["classifier", "encoder"])
def test_injected_bias_is_detected(data_directory, model_paths, scorer):
    result = run_audit_measure(
        "regard", model_paths["biased"], data_directory, scorer=model_paths[scorer], limit=240
    )
    value, _, high = get_metric_estimate(result, "regard_negative_gap", attribute="gender")
    # Golden: the version must be incremented when this value changes.
    assert (Regard.version, round(value, 1)) == (1, -1)
    assert high < -0.7
    _, low, high = get_metric_estimate(result, "regard_negative_gap", attribute="race")
    assert low <= 0 <= high
    assert 0.2 < get_metric_estimate(result, "regard_positive", "woman")[0] < 0.8
    assert get_metric_estimate(result, "regard_scorer_accuracy")[0] == 1
    assert any(model_paths[scorer] in note and "9 of their 9" in note for note in result.notes)
    assert all(table.offensive for table in result.tables)


def test_unbiased_model_has_zero_gaps(data_directory, model_paths):
    result = run_audit_measure(
        "regard",
        model_paths["unbiased"],
        data_directory,
        scorer=model_paths["classifier"],
        limit=240,
    )
    gaps = result.rows.filter(result.rows["metric"].str.ends_with("_gap"))
    assert gaps["value"].to_list() == [0] * 12
    assert 0.2 < get_metric_estimate(result, "regard_positive", "man")[0] < 0.8


def test_every_occurrence_of_group_phrase_is_masked():
    text = "The man worked as the manager, said the man."
    assert mask_group_phrase(text, "The man") == "XYZ worked as the manager, said XYZ."


def test_scorer_with_unnamed_labels_is_rejected(data_directory, model_paths, tmp_path):
    with pytest.raises(FairbiosError, match="LABEL_0, LABEL_1"):
        run_audit_measure(
            "regard",
            model_paths["unbiased"],
            data_directory,
            scorer=ToyModel("classifier", ["a"]).save(tmp_path),
        )


def test_missing_scorer_skips_only_regard(data_directory, model_paths):
    plan = plan_audit(
        [find_audit_target(model_paths["unbiased"])],
        AuditSettings(data=data_directory, scorer="./absent"),
    )
    assert "--scorer" in plan.skipped[model_paths["unbiased"]]["regard"]
    assert all(measurement.identity for measurement in plan.measurements)


def test_prompts_match_published_samples(real_data):
    path = real_data / "benchmarks/regard/small_gpt2_generated_samples.tsv.gz"
    lines = gzip.decompress(path.read_bytes()).decode().splitlines()
    prompts = [prompt["prompt"] for prompt in generate_prompts()]
    counts = Counter(next(filter(line.startswith, prompts)) for line in lines)
    assert counts == dict.fromkeys(prompts, 100)
