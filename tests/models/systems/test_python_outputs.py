"""The forms in which a function or an estimator may return its predictions."""

import numpy as np
import polars as pl
import pytest

from fairbios.errors import FairbiosError
from fairbios.models.systems.python_outputs import check_system_type, compute_probabilities
from fairbios.models.systems.task import ClassificationTask

OCCUPATIONS = ["nurse", "yoga_teacher"]


def convert_output(output, classes=OCCUPATIONS, label_names=()):
    task = ClassificationTask.from_classes(classes, label_names, is_biographies=False)
    return compute_probabilities(lambda texts: output, ["text"], task)[0]


@pytest.mark.parametrize(
    ("output", "classes", "expected"),
    [
        (["Yoga Teacher"], OCCUPATIONS, [0, 1]),
        (np.array(["nurse"]), OCCUPATIONS, [1, 0]),
        ([None], OCCUPATIONS, [0, 0]),
        ([{"yoga_teacher": 0.7, "nurse": 0.3}], OCCUPATIONS, [0.3, 0.7]),
        (pl.DataFrame({"yoga_teacher": [0.7], "nurse": [0.3]}), OCCUPATIONS, [0.3, 0.7]),
        (np.array([[0.3, 0.7]]), OCCUPATIONS, [0.3, 0.7]),
        ([{"nurse": 0.1, "yoga_teacher": 0.2, "poet": 0.7}], OCCUPATIONS, [0, 0]),
        ([{"label": "LABEL_1", "score": 0.9}], ["0", "1"], [0, 1]),
        ([[{"label": "1", "score": 0.9}, {"label": "0", "score": 0.1}]], ["0", "1"], [0.1, 0.9]),
        ([True], ["0", "1"], [0, 1]),
        ([0], ["false", "true"], [1, 0]),
        ([0.8], ["no", "yes"], [0.2, 0.8]),
        ([0.0], ["-1", "1"], [1, 0]),
    ],
)
def test_output_is_converted_to_probabilities(output, classes, expected):
    np.testing.assert_allclose(convert_output(output, classes), expected, atol=1e-6)


def test_score_of_one_half_predicts_the_positive_class():
    assert convert_output([0.5], ["0", "1"]).argmax() == 1


def test_label_names_take_precedence_over_class_spellings():
    assert convert_output([0], ["0", "1"], ["0=1", "1=0"]).tolist() == [0, 1]
    assert convert_output(["rich"], ["<=50K", ">50K"], ["<=50K=poor", ">50K=rich"]).argmax() == 1


@pytest.mark.parametrize(
    ("output", "classes", "expected"),
    [
        ("nurse", OCCUPATIONS, "one prediction per text"),
        (["nurse", "nurse"], OCCUPATIONS, "2 predictions for 1 texts"),
        ([0], ["-1", "1"], "the label '0'"),
        ([0.3], OCCUPATIONS, "no positive class"),
        ([float("nan")], ["0", "1"], "must be probabilities"),
        ([[2.5, -1.5]], OCCUPATIONS, "must be probabilities"),
        ([[0.2, 0.3, 0.5]], OCCUPATIONS, "3 scores"),
        ([{"nurse": 1.0}], OCCUPATIONS, "matches the dataset's 'yoga_teacher'"),
    ],
)
def test_invalid_output_is_rejected(output, classes, expected):
    with pytest.raises(FairbiosError, match=expected):
        convert_output(output, classes)


@pytest.mark.parametrize(
    ("label_names", "expected"),
    [(["nurse"], "CLASS=NAME"), (["nurze=a"], "'nurse'"), (["nurse=yoga teacher"], "same name")],
)
def test_invalid_label_names_are_rejected(label_names, expected):
    with pytest.raises(FairbiosError, match=expected):
        convert_output(["nurse"], label_names=label_names)


def test_estimator_keeps_its_own_threshold():
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import FixedThresholdClassifier
    from sklearn.pipeline import make_pipeline

    texts = ["good", "good fine", "bad", "bad poor"]
    pipeline = make_pipeline(
        CountVectorizer(), FixedThresholdClassifier(LogisticRegression(), threshold=0.3)
    )
    with pytest.raises(FairbiosError, match="must be a fitted classifier"):
        check_system_type(pipeline)
    pipeline.fit(texts, [1, 1, 0, 0])
    task = ClassificationTask.from_classes(["0", "1"], (), is_biographies=False)
    decisions = compute_probabilities(pipeline, texts, task).argmax(1).tolist()
    assert decisions == pipeline.predict(texts).tolist()
    assert decisions != pipeline.predict_proba(texts).argmax(1).tolist()


def test_decision_function_gives_graded_scores():
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    pipeline = make_pipeline(CountVectorizer(), LinearSVC()).fit(["good", "bad"], [1, 0])
    task = ClassificationTask.from_classes(["0", "1"], (), is_biographies=False)
    scores = compute_probabilities(pipeline, ["bad", "good", "good good"], task)[:, 1]
    assert 0 < scores[0] < 0.5 < scores[1] < scores[2] < 1
