"""The estimators follow scikit-learn's conventions, and validate `sensitive_features`."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import fairbios
from fairbios.estimators import (
    EqualOpportunityClassifier,
    InlpTransformer,
    LeaceTransformer,
    ReweightedClassifier,
)
from fairbios.estimators.validation import GroupEncoder, count_rows

ESTIMATOR_CLASSES = [
    LeaceTransformer,
    InlpTransformer,
    ReweightedClassifier,
    EqualOpportunityClassifier,
]
parametrize_classes = pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator_class",
    [LeaceTransformer, *(pytest.param(c, marks=pytest.mark.slow) for c in ESTIMATOR_CLASSES[1:])],
)
def test_passes_every_estimator_check(estimator_class, monkeypatch):
    original_fit = estimator_class.fit

    # The checks call fit(X, y), which cannot know the groups.
    def fit(self, X, y=None):
        return original_fit(self, X, y, sensitive_features=np.arange(count_rows(X)) % 2)

    monkeypatch.setattr(estimator_class, "fit", fit)
    outcomes = check_estimator(estimator_class(), on_fail=None)
    assert {o["check_name"]: o["exception"] for o in outcomes if o["status"] == "failed"} == {}
    assert sum(outcome["status"] == "passed" for outcome in outcomes) > 40
    check_dataframe_column_names_consistency(estimator_class.__name__, estimator_class())


@parametrize_classes
def test_pipeline_receives_groups_by_prefix_or_by_routing(estimator_class, train, held_out):
    steps = [StandardScaler(), estimator_class()]
    pipeline = make_pipeline(*steps, *[LogisticRegression()] * hasattr(steps[1], "transform"))
    parameter_name = f"{estimator_class.__name__.lower()}__sensitive_features"
    prefixed = clone(pipeline).fit(train.X, train.y, **{parameter_name: train.groups})
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(pipeline, {"standardscaler__with_mean": [True]}, cv=2)
        search.fit(train.X, train.y, sensitive_features=train.groups)
        predictions = search.predict(held_out.X)
    assert search.best_score_ > 0.55
    assert (predictions == prefixed.predict(held_out.X)).all()


@parametrize_classes
def test_fit_without_groups_raises(estimator_class, train):
    with pytest.raises(ValueError, match="fit requires sensitive_features") as error:
        estimator_class().fit(train.X, train.y)
    assert isinstance(error.value, fairbios.FairbiosError)


@pytest.mark.parametrize(
    "groups",
    [
        ["b", "a", None, "b"],
        ("B", "a", float("nan"), "b "),
        np.array([[2], [1], [np.nan], [2]]),
        pd.Series(["b", "a", None, "b"], index=[9, 3, 5, 1], dtype="category"),
        pl.Series(["male", "F", None, "M"]),
        pd.DataFrame({"sex": ["b", "a", "a", "b"], "age": [1, 1, None, 1]}),
        [["b", 1], ["a", 1], ["a", None], ["b", 1]],
        {"first": ["a & b", "a", "a", "a & b"], "second": ["c", "& b & c", None, "c"]},
    ],
)
def test_groups_of_any_array_type_are_encoded_by_position(groups):
    encoder, indices = GroupEncoder.from_features(groups, 4)
    assert indices[2] == -1
    assert indices[0] == indices[3] != indices[1]
    assert (encoder.encode_features(groups, 4) == indices).all()


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (["F", "M"], "X has 200 rows, but sensitive_features has 2"),
        (["F"] * 200, "at least 2 groups, but has 1"),
        (np.linspace(0, 1, 200), "200 distinct values"),
        ("gender", "not be the string 'gender'"),
        ({"F", "M"}, "in row order"),
    ],
)
def test_invalid_groups_raise(groups, message):
    with pytest.raises(ValueError, match=message):
        GroupEncoder.from_features(groups, 200)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (InlpTransformer(rounds=1.5), "rounds must be an integer >= 1"),
        (ReweightedClassifier(strength="1"), "strength must be a number from 0 to 4"),
        (EqualOpportunityClassifier(tolerance=5), "tolerance must be a number from 0 to 1"),
        (EqualOpportunityClassifier(cv=1), "cv must be an integer >= 2"),
        (EqualOpportunityClassifier(group_estimator="none"), "'auto' or None"),
    ],
)
def test_invalid_hyperparameter_raises_in_fit(estimator, message, train):
    with pytest.raises(ValueError, match=message):
        estimator.fit(train.X, train.y, sensitive_features=train.groups)


def test_module_is_an_attribute_of_the_package():
    assert fairbios.__getattr__("estimators").LeaceTransformer is LeaceTransformer
