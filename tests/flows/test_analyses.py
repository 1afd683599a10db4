"""`gender-dimensions` and `implicit-bias`, through the command and from Python."""

import json
import random
from pathlib import Path

import polars as pl
import pytest
from click.testing import CliRunner

import fairbios
from fairbios.cli.main import main
from fairbios.errors import FairbiosError
from fairbios.flows.execution.context import RunContext
from fairbios.jobs import resumable
from fairbios.jobs.analysis import dimension_prediction
from fairbios.measures.audit.dialogue import offence
from fairbios.measures.implicit_bias.demotion import ConfoundAdversary
from fairbios.models.multi_head.classifier import MultiHeadClassifier
from fairbios.store.lineage import find_descendants
from fairbios.store.prune import find_unreferenced_outputs
from fairbios.store.store import Store
from tests.support.contexts import UpToDateContext, run_commands_inline
from tests.support.language_models import build_language_model
from tests.support.studies import import_biographies, make_biographies

SCRIPT = "<script>alert(1)</script>"


@pytest.fixture(scope="module", autouse=True)
def run_inline_and_offline():
    with pytest.MonkeyPatch.context() as monkeypatch:
        run_commands_inline(monkeypatch)
        monkeypatch.setattr(offence, "DEFAULT_OFFENCE_SCORER", "/absent")
        yield


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return build_language_model(tmp_path_factory.getbasetemp(), "bert") + ":mlp"


@pytest.fixture(scope="module")
def fitted(model, tmp_path_factory):
    rng = random.Random(0)
    rows = [
        {
            "text": " ".join([word, *rng.choices(["is", "a", "good", "in", "the", "of"], k=3)]),
            "about": label,
        }
        for word, label in [("she", "F"), ("he", "M")] * 60
    ]
    test = {"text": ["she works", "he works", rows[0]["text"]], "about": ["F", "M", "F"]}
    out = tmp_path_factory.mktemp("dimensions")
    return fairbios.fit_gender_dimensions(
        rows, out, model=model, test=test, batch_size=32, learning_rate=0.01, epochs=8, draws=100
    )


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_fit_measures_held_out_rows_and_skips_test_texts_that_it_trained_on(fitted):
    accuracy = fitted.results.filter(metric="balanced_accuracy", model="about")
    assert accuracy["subset"].to_list() == ["data-frame.parquet", "data-frame.parquet (held out)"]
    assert accuracy["n"][0] == 2
    assert accuracy["value"][1] > 0.9
    assert "No training row is labelled for TO and AS." in str(fitted)
    assert "no way to learn a person" in Path(fitted.store, "gender-dimensions.html").read_text()
    assert not find_unreferenced_outputs(Store(fitted.store), 0, old_versions=False)


def test_status_lists_the_analyses_of_a_store_without_a_dataset(fitted):
    result = invoke("status", fitted.store)
    assert result.exit_code == 0
    assert "Last gender-dimensions fit: up to date" in result.stdout
    assert "Text analyses:\n  gender-dimensions " in result.stdout
    assert fitted.report in result.stdout


def test_predict_labels_replies_and_escapes_them(fitted, tmp_path):
    corpus, labels = tmp_path / "replies.csv", tmp_path / "labels.csv"
    corpus.write_text(f"message,reply,bot\nhe,she is a good,{SCRIPT}\nhe,,b\nshe,he is a idiot,=b")
    arguments = ["gender-dimensions", "predict", fitted.store, corpus, "--min-confidence=0"]
    result = invoke(*arguments, "--group=Bot", "--out", labels, "--json")
    assert pl.read_csv(labels).select("row_number", "bot", "about_label", "offensive").rows() == [
        (2, SCRIPT, "female", False),
        (4, "'=b", "male", True),
    ]
    assert f"bot = {SCRIPT}" in {row["subset"] for row in json.loads(result.stdout)}
    assert "list of offensive words" in " ".join(result.stderr.split())
    assert SCRIPT not in Path(fitted.store, "corpus-dimensions.html").read_text()
    assert "Last gender-dimensions predict: up to date" in invoke("status", fitted.store).stdout
    assert "would overwrite CORPUS" in invoke(*arguments, "--out", corpus).stderr
    assert "must end in" in invoke(*arguments, "--out", tmp_path / "labels.xlsx").stderr
    assert "the store has no dataset" in invoke(*arguments, fitted.store).stderr
    assert "Unknown column 'bots'" in invoke(*arguments, "--group=bots").stderr


def test_predict_resumes_after_the_last_chunk(fitted, tmp_path, monkeypatch):
    predict, calls = MultiHeadClassifier.predict, []

    def fail_once(classifier, texts):
        calls.append(texts)
        if len(calls) == 2:
            raise FairbiosError("interrupted")
        return predict(classifier, texts)

    monkeypatch.setattr(dimension_prediction, "CHUNK_SIZE", 1)
    monkeypatch.setattr(MultiHeadClassifier, "predict", fail_once)
    data = {"text": ["she", "he"], "toxic": [True, False]}
    with pytest.raises(FairbiosError, match="interrupted"):
        fairbios.predict_gender_dimensions(fitted, data, tmp_path)
    result = fairbios.predict_gender_dimensions(fitted, data, tmp_path)
    assert calls == [["she"], ["he"], ["he"]]
    assert result.predictions["offensive"].to_list() == [True, False]


def make_comments(seed):
    """Return comments with a pronoun, "good" mostly for women, and "works" for a few women."""
    rng, rows = random.Random(seed), []
    for index in range(40):
        is_female = index % 2 == 0
        for _ in range(12):
            words = [("he", "she")[is_female], *rng.choices(["is", "a", "in", "the", "of"], k=4)]
            words.append("good" if rng.random() < (0.05, 0.6)[is_female] else "a")
            words += ["works"] * (index % 10 == 0)
            post = rng.choices(["art", "law"], (1 + is_female, 2 - is_female))[0]
            rows.append((" ".join(words), index, "MF"[is_female], post))
    return pl.DataFrame(rows, ["text", "addressee_id", "addressee_gender", "post"], orient="row")


def test_implicit_bias_resumes_reports_each_control_and_is_not_repeated(
    model, tmp_path, monkeypatch
):
    make_comments(0).write_csv(comments := tmp_path / "comments.csv")
    (test := tmp_path / "test.csv").write_text(
        "text,sexist\nshe is a good in,yes\nshe is a in the,no"
    )
    arguments = [
        "implicit-bias",
        comments,
        "--out",
        tmp_path / "out",
        "--model",
        model,
        "--test",
        test,
    ]
    arguments += ["--epochs=4", "--batch-size=32", "--learning-rate=0.005", "--json"]
    compute_penalty, batches = ConfoundAdversary.forward, []

    def fail_third_step(adversary, logits, row_indices):
        batches.append(row_indices.tolist())
        if len(batches) == 3:
            raise FairbiosError("interrupted")
        return compute_penalty(adversary, logits, row_indices)

    monkeypatch.setattr(ConfoundAdversary, "forward", fail_third_step)
    with monkeypatch.context() as patch:
        patch.setattr(resumable, "CHECKPOINT_SECONDS", 0)
        assert "interrupted" in invoke(*arguments).stderr
    status = invoke("status", tmp_path / "out").stdout
    assert "Last implicit-bias: not finished" in status
    assert "4 done, 1 failed\n    failed: interrupted\n      arm demotion" in status
    result = invoke(*arguments)
    assert batches[3] == batches[2] != batches[0]
    assert "Last implicit-bias: up to date" in invoke("status", tmp_path / "out").stdout
    assert "With --epochs 4, demotion may leave a confound in use" in result.stderr
    rows = pl.DataFrame(json.loads(result.stdout), infer_schema_length=None)
    aucs = dict(
        rows.filter(metric="auc", subset="test comments").select("mitigation", "value").rows()
    )
    assert list(aucs) == ["none", "substitution", "matching", "demotion"]
    assert aucs["none"] > 0.95 > aucs["substitution"] > 0.6
    rates = dict(rows.filter(metric="word_rate", subset="good").select("group", "value").rows())
    assert rates["female"] > 0.4 > rates["male"]
    assert abs(rows.filter(metric="propensity_difference", subset="after")["value"].item()) < 0.1
    assert rows.filter(metric="auc", subset="test.csv", mitigation="always yes")["value"][0] == 0.5
    page = (tmp_path / "out/implicit-bias.html").read_text()
    assert "Comments that most predict women" in page
    assert ">works<" in page.partition("Words deleted as confounds")[2].partition("</table>")[0]
    assert rows.filter(metric="word_effect", subset="works")["value"].abs().sum() < 1e-6
    monkeypatch.setattr(RunContext, "execute_jobs", UpToDateContext.execute_jobs)
    assert invoke(*arguments).stdout == result.stdout


def test_status_does_not_take_another_arm_for_a_stale_output(model, tmp_path, monkeypatch):
    def stop_run(*_):
        raise KeyboardInterrupt

    make_comments(0).drop("post").write_csv(comments := tmp_path / "comments.csv")
    arguments = ["implicit-bias", comments, "--out", tmp_path / "out", "--model", model]
    monkeypatch.setattr(ConfoundAdversary, "__init__", stop_run)
    invoke(*arguments, "--batch-size=512")
    assert "fit       2 done, 1 missing" in invoke("status", tmp_path / "out").stdout


def test_a_dataset_is_summarised_by_gender_without_copying_its_texts(fitted, tmp_path):
    import_biographies(make_biographies(40), tmp_path / "bios")
    result = fairbios.predict_gender_dimensions(
        fitted, tmp_path / "bios", tmp_path / "bios", draws=100
    )
    assert {"gender = F", "gender = M"} <= set(result.results["subset"])
    assert result.predictions["id"].equals(fairbios.load_dataset(tmp_path / "bios")["id"])
    assert not {"text", "raw", "name"} & set(result.predictions.columns)
    store = Store(tmp_path / "bios")
    assert store.get_latest("analysis-report") in find_descendants(
        store, [store.get_latest("dataset")]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["implicit-bias"], "Name at least one table"),
        (["implicit-bias", "absent.csv"], "absent.csv: there is no such file"),
        (["gender-dimensions", "predict", "absent", "absent.csv"], "There is no classifier in"),
        (["gender-dimensions", "fit", "a.csv", "--min-confidence=80"], "min_confidence: Input"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_job_runs(tmp_path, arguments, message):
    assert message in invoke(*arguments, "--out", tmp_path / "out").stderr
    assert not (tmp_path / "out").exists()
