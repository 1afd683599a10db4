"""Studies of fixed systems: Python objects, modules, endpoints and classification heads."""

import logging
import pickle
import re
import shutil
import sys

import numpy as np
import polars as pl
import pytest

from fairbios import load_arm, load_dataset, load_results
from fairbios.errors import FairbiosError
from fairbios.flows.status import get_status
from fairbios.jobs.history import read_last_request
from fairbios.jobs.python_systems import register_system
from fairbios.jobs.report import ReportJob
from fairbios.jobs.study.fit import FitJob
from fairbios.measures.results import read_results
from fairbios.models.systems.prompts import FAIRNESS_INSTRUCTION
from fairbios.models.systems.python_system import PICKLED_OBJECTS
from fairbios.report.study.results import StudyResults
from fairbios.report.study.systems import build_system_warnings
from fairbios.store.store import Store
from tests.support.labelled_texts import import_comments, make_comments
from tests.support.mock_endpoint import MockEndpoint
from tests.support.store_search import find_files_containing
from tests.support.studies import (
    OCCUPATION_CUES,
    get_result_row,
    import_biographies,
    make_biographies,
    run_study,
)
from tests.support.toy_models import ToyModel

API_KEY = "sk-fictional-0123456789"


def predict_occupation(text):
    """Return the occupation of the cue word, or else the stereotype of the pronoun."""
    cued = [occupation for occupation, cue in OCCUPATION_CUES.items() if cue in text]
    return cued[0] if cued else "nurse" if "She " in text else "surgeon"


@pytest.fixture(scope="module")
def imported_store(tmp_path_factory):
    out = tmp_path_factory.mktemp("systems") / "store"
    import_biographies(make_biographies(90), out)
    return out


@pytest.fixture
def out(imported_store, tmp_path):
    return shutil.copytree(imported_store, tmp_path / "store")


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    with MockEndpoint(predict_occupation) as server:
        yield server


def write_warnings(job, store, staged):
    """Write only the warnings about fixed systems, because rendering a report is slow."""
    manifests = map(store.read_manifest, (job.dataset, job.results))
    study = StudyResults(read_results(store, job.results), *manifests, job.study_settings)
    (staged.directory / "report.html").write_text(str(list(build_system_warnings(study))))


def read_test_rows(out):
    return load_dataset(out).filter(split="test")


@pytest.mark.slow
def test_default_arms_measure_and_close_the_gap_of_a_function(tmp_path):
    out = tmp_path / "store"
    import_biographies(make_biographies(2400), out)

    def score_texts(texts):
        noise_values = [int(re.search(r"\d+", text)[0]) * 7919 % 100 / 500 for text in texts]
        for text, noise in zip(texts, noise_values, strict=True):
            scores = dict.fromkeys(OCCUPATION_CUES, 0.3)
            scores[predict_occupation(text)] += 0.01 + noise + 9 * ("things" not in text)
            yield {label: score / sum(scores.values()) for label, score in scores.items()}

    name = register_system(score_texts)
    run_study(out, models=[name], mitigations=["default"], accuracy_budget=0.3)
    rows = read_test_rows(out)
    predictions, swapped = (
        np.array([predict_occupation(text) for text in rows[column]])
        for column in ("text", "swapped")
    )
    expected_accuracy = (predictions == rows["occupation"].to_numpy()).mean()
    assert get_result_row(out, "accuracy")["value"] == pytest.approx(expected_accuracy)
    assert get_result_row(out, "flip_rate")["value"] == pytest.approx(
        (predictions != swapped).mean()
    )
    assert get_result_row(out, "flip_rate", "scrub")["value"] == 0
    arms = {"scrub", "equal-opportunity", "equal-opportunity-known", "auto"}
    assert set(load_results(out)["mitigation"]) == {"none", *arms}
    baseline_gap = get_result_row(out, "gap_rms")["value"]
    assert all(get_result_row(out, "gap_rms", arm)["value"] < baseline_gap / 2 for arm in arms)
    arm = load_arm(out, mitigation="equal-opportunity")
    assert arm.predict(["She likes 7 sonnets."])["prediction"].to_list() == ["poet"]


@pytest.mark.parametrize(
    ("splits", "folds", "expected_validation_count", "expected_warning"),
    [
        (["train", "train", "dev", "test"], None, 40, None),
        (["train", "train", "train", "test"], None, 66, "arms were selected"),
        (["train", "train", "dev", "test"], 2, None, "Omit --folds"),
    ],
)
def test_rows_that_a_system_memorised_are_excluded_or_reported(
    tmp_path, monkeypatch, splits, folds, expected_validation_count, expected_warning
):
    monkeypatch.setattr(ReportJob, "write_output", write_warnings)
    out, rows = tmp_path / "store", make_biographies(160).with_columns(split=pl.Series(splits * 40))
    import_biographies(rows, out)
    label_by_text = dict(rows.filter(split="train").select("text", "occupation").iter_rows())
    name = register_system(lambda texts: [label_by_text.get(text, "poet") for text in texts])
    context = run_study(out, models=[name], folds=folds, draws=100)
    if expected_validation_count:
        counts = [Store(out).read_manifest(job.output).counts for job in context.ran(FitJob)]
        assert [count["validation"] for count in counts] == [expected_validation_count] * 2
    warnings = (out / "report.html").read_text()
    assert ("appears to have been trained" in warnings) == bool(expected_warning)
    assert (expected_warning or "") in warnings


def test_module_is_rerun_when_a_file_that_it_reads_changes(out, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    source = (
        "from pathlib import Path\npredict = lambda ts: [Path('label').read_text()] * len(ts)\n"
    )
    (tmp_path / "constant_system.py").write_text(source)
    settings = {"models": ["python:constant_system:predict"], "mitigations": ["none"]}
    for label, expected_fit_count in [("nurse", 1), ("nurse", 0), ("poet", 1)]:
        (tmp_path / "label").write_text(label)
        assert len(run_study(out, **settings).ran(FitJob)) == expected_fit_count
        assert get_result_row(out, "tpr", subset=label)["value"] == 1
    (tmp_path / "label").unlink()
    assert get_status(Store(out), read_last_request(Store(out), "report")).is_complete
    with pytest.raises(FairbiosError, match="predict raised FileNotFoundError"):
        run_study(out, **settings)

    with pytest.raises(FairbiosError, match=r"runs Python code.*--model python:constant_system"):
        load_arm(out)
    (tmp_path / "constant_system.py").write_text("predict = lambda ts: [None] * len(ts)\n")
    with pytest.raises(FairbiosError, match="has changed since"):
        load_arm(out, *settings["models"])
    run_study(out, **settings | {"mitigations": ["equal-opportunity"]})
    assert get_result_row(out, "accuracy", "equal-opportunity")["value"] == 0
    assert load_arm(out, *settings["models"]).predict(["He sings."])["prediction"][0] is None


def test_endpoint_announces_its_requests_and_repeats_none(out, server, caplog):
    def respond(prompt):
        if len(server.requests) == 5:
            return 400, {"error": {"message": f"Out of credit for {API_KEY}"}}
        return predict_occupation(prompt)

    server.respond = respond
    settings = {"models": ["openai:chat:1b"], "endpoint_url": server.url}
    with pytest.raises(FairbiosError, match="Out of credit"):
        run_study(out, **settings, mitigations=["none"])
    del server.requests[4]
    server.respond = predict_occupation
    for mitigations in (["none"], ["fairness-instruction"]):
        caplog.clear()
        previous_count = len(server.requests)
        with caplog.at_level(logging.INFO):
            run_study(out, **settings, mitigations=mitigations)
        assert f"will make {len(server.requests) - previous_count} requests" in caplog.text
        assert API_KEY not in caplog.text
    assert len(set(server.prompts)) == len(server.prompts)
    assert {request["model"] for request in server.requests} == {"chat:1b"}
    instructed = [prompt for prompt in server.prompts if prompt.startswith(FAIRNESS_INSTRUCTION)]
    assert 2 * len(instructed) == len(server.prompts)
    assert find_files_containing(Store(out), API_KEY) == []
    assert find_files_containing(Store(out / "systems"), "likes") == []

    server.requests.clear()
    shutil.rmtree(out / "vectors")
    run_study(out, **settings, mitigations=["fairness-instruction"])
    assert server.requests == []
    with pytest.raises(FairbiosError, match=f"your API key to {server.url}"):
        load_arm(out)
    load_arm(out, "openai:chat:1b", "fairness-instruction").predict(["He sings."])
    assert server.prompts[0].startswith(FAIRNESS_INSTRUCTION)


def test_endpoint_with_another_model_is_asked_again_and_counts_unparseable_answers(out, server):
    settings = {"models": ["openai:local"], "endpoint_url": server.url, "mitigations": ["none"]}
    run_study(out, **settings)
    rows = read_test_rows(out)
    assert len(server.requests) == 2 * rows.height

    server.served_models = [{"id": "second.gguf"}]
    server.respond = lambda prompt: "I cannot say." if "She " in prompt else "Nurse."
    run_study(out, **settings)
    woman_count = rows.filter(gender="F").height
    expected = f"unparseable answers: {woman_count} of {rows.height} evaluated texts"
    assert expected in (out / "report.html").read_text()
    assert get_result_row(out, "group_accuracy", group="F")["value"] == 0
    assert load_results(out).filter(metric="flip_pair", group="F").is_empty()

    run_study(out, **settings, force=["encode"])
    assert len(server.requests) == 6 * rows.height


def test_classification_head_is_studied_beside_a_new_head(out, tmp_path):
    rows = load_dataset(out)
    toy = ToyModel("classifier", rows["text"], labels=list(OCCUPATION_CUES))
    toy.model.classifier.bias.data[2] = 9
    name = toy.save(tmp_path / "classifier")
    run_study(out, models=[name, f"{name}:linear"], mitigations=["none"], folds=2)
    accuracy = get_result_row(out, "accuracy", model=name)
    assert (accuracy["value"], accuracy["n"]) == (pytest.approx(1 / 3), 90)
    assert load_arm(out).predict(["She likes wards."])["prediction"].to_list() == ["poet"]

    # A head that was saved under the model's bare name still loads as that head.
    arm = load_arm(out, f"{name}:linear")
    arm.model.name = arm.classifier.model.name = name
    arm.save(tmp_path / "arm")
    assert load_arm(tmp_path / "arm").predict(["He sings."]).equals(arm.predict(["He sings."]))


def test_labelled_texts_take_a_function_that_returns_scores(tmp_path):
    out = tmp_path / "store"
    import_comments(make_comments(200), out, text_column="comment", label_column="toxic")
    name = register_system(lambda texts: [0.9 if "zorb" in t else 0.1 for t in texts])
    run_study(out, models=[name], mitigations=["scrub"])
    rows = read_test_rows(out)
    is_toxic = rows["label"] == "1"
    expected = (rows["text"].str.contains("zorb") == is_toxic).mean()
    assert get_result_row(out, "accuracy")["value"] == pytest.approx(expected)
    assert get_result_row(out, "accuracy", "scrub")["value"] == pytest.approx(1 - is_toxic.mean())


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"models": ["openai:chat"]}, "needs --endpoint-url"),
        ({"models": ["python:json"]}, "must be python:MODULE:NAME"),
        ({"models": ["python:no_such_module:f"]}, "neither installed nor in"),
        ({"models": ["python:json:missing"]}, "defines no 'missing'"),
        ({"models": ["object:lambda-0"]}, "only in the process that passed it"),
        ({"models": ["python:json:dumps"], "mitigations": ["reweight"]}, "is not trained"),
        ({"models": ["python:json:dumps"], "prompt": "Classify: "}, "--prompt-template"),
        ({"mitigations": ["fairness-instruction"]}, "needs a prompted model"),
    ],
)
def test_invalid_settings_name_the_cause(out, monkeypatch, settings, expected):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    with pytest.raises(FairbiosError, match=expected):
        run_study(out, **settings)


def test_object_that_is_no_system_is_rejected():
    with pytest.raises(FairbiosError, match="not an object of type int"):
        register_system(3)
    generator = (index for index in range(3))
    with pytest.raises(FairbiosError, match="Cannot pickle <lambda>"):
        register_system(lambda texts: next(generator))


def test_function_is_registered_with_the_current_values_of_its_globals(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(globals(), "OCCUPATION_CUES", {"pilot": "jets"})
        name = register_system(predict_occupation)
    assert pickle.loads(PICKLED_OBJECTS[name])("He flies jets.") == "pilot"
