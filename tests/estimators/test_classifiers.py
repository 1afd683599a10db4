"""`ReweightedClassifier` and `EqualOpportunityClassifier` reduce the gap of any classifier."""

import numpy as np
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from fairbios.estimators import EqualOpportunityClassifier, LeaceTransformer, ReweightedClassifier
from tests.support.studies import make_biographies


def fit_on_rows(classifier, rows):
    return classifier.fit(rows.X, rows.y, sensitive_features=rows.groups)


@pytest.fixture(scope="module")
def baseline(train):
    return LogisticRegression().fit(train.X, train.y)


@pytest.mark.parametrize(
    "classifier",
    [
        ReweightedClassifier(),
        ReweightedClassifier(make_pipeline(StandardScaler(), RidgeClassifier())),
        ReweightedClassifier(GridSearchCV(LogisticRegression(), {"max_iter": [100]}, cv=2)),
        EqualOpportunityClassifier(),
        EqualOpportunityClassifier(RidgeClassifier()),
        EqualOpportunityClassifier(ReweightedClassifier(strength=0.5)),
    ],
    ids=repr,
)
def test_held_out_gap_falls(classifier, baseline, train, held_out):
    with config_context(enable_metadata_routing=True):
        predictions = fit_on_rows(clone(classifier), train).predict(held_out.X)
    assert held_out.compute_rms_gap(baseline.predict(held_out.X)) > 0.35
    assert held_out.compute_rms_gap(predictions) < 0.13
    assert np.mean(predictions == held_out.y) > 0.72


def test_weights_balance_the_groups_in_each_class(train):
    weights = fit_on_rows(ReweightedClassifier(), train).sample_weight_
    for mask in (train.y == "nurse", train.y == "surgeon"):
        assert weights[mask & (train.groups == "F")].sum() == pytest.approx(mask.sum() / 2)
        assert weights[mask].sum() == pytest.approx(mask.sum())


def test_reweighting_exposes_only_the_methods_of_its_estimator():
    assert hasattr(ReweightedClassifier(), "predict_proba")
    assert not hasattr(ReweightedClassifier(RidgeClassifier()), "predict_proba")


def test_estimator_without_sample_weight_raises(train):
    with pytest.raises(ValueError, match=r"KNeighborsClassifier\.fit has no sample_weight"):
        fit_on_rows(ReweightedClassifier(KNeighborsClassifier()), train)


def test_known_groups_are_used_if_passed(train, held_out):
    classifier = fit_on_rows(EqualOpportunityClassifier(tolerance=0.01), train)
    predictions = classifier.predict(held_out.X, sensitive_features=held_out.groups)
    assert held_out.compute_rms_gap(predictions) < 0.07
    swapped_groups = np.where(held_out.groups == "F", "M", "F")
    swapped = classifier.predict(held_out.X, sensitive_features=swapped_groups)
    assert np.mean(predictions != swapped) > 0.1
    with config_context(enable_metadata_routing=True):
        routed = make_pipeline(classifier).predict(held_out.X, sensitive_features=held_out.groups)
    assert (routed == predictions).all()
    with pytest.raises(ValueError, match="'X', which is not among the groups seen in fit: F, M"):
        classifier.predict(held_out.X[:1], sensitive_features=["X"])


@pytest.mark.parametrize("is_frozen", [False, True])
def test_fitted_estimator_is_not_fitted_again(is_frozen, baseline, held_out, train):
    coefficients = baseline.coef_.copy()
    estimator = FrozenEstimator(baseline) if is_frozen else baseline
    classifier = fit_on_rows(EqualOpportunityClassifier(estimator, prefit=not is_frozen), held_out)
    assert (classifier.estimator_.coef_ == coefficients).all()
    assert train.compute_rms_gap(classifier.predict(train.X)) < 0.13
    with pytest.raises(ValueError, match="y contains 'poet'"):
        classifier.fit(train.X[:2], ["nurse", "poet"], sensitive_features=["F", "M"])


def test_text_pipeline_with_three_classes_and_missing_groups():
    rows = make_biographies(900)
    groups = [None] * 30 + rows["gender"].to_list()[30:]
    pipeline = make_pipeline(CountVectorizer(min_df=3), LogisticRegression())
    texts, labels = rows["text"].to_list(), rows["occupation"]
    gaps = []
    for classifier in (
        ReweightedClassifier(pipeline, strength=0),
        EqualOpportunityClassifier(pipeline),
    ):
        predictions = classifier.fit(texts, labels, sensitive_features=groups).predict(texts)
        rates = rows.with_columns(hit=labels == predictions).filter(occupation="nurse")
        gaps.append(rates.filter(gender="F")["hit"].mean() - rates.filter(gender="M")["hit"].mean())
    assert gaps[0] > 0.25 > 0.15 > abs(gaps[1])


@pytest.mark.filterwarnings("ignore:The rule for predict")
def test_groups_are_inferred_from_features_before_erasure(train):
    pipeline = make_pipeline(StandardScaler(), LeaceTransformer(), LogisticRegression())
    classifier = fit_on_rows(EqualOpportunityClassifier(pipeline), train)
    assert classifier.group_estimator_.score(train.X, train.groups == "M") > 0.85


def test_input_that_only_the_estimator_accepts_needs_no_group_estimator(train):
    X = np.where(np.arange(6) == 5, np.nan, train.X)
    classifier = EqualOpportunityClassifier(DecisionTreeClassifier(max_depth=4, random_state=0))
    with pytest.raises(ValueError, match="group_estimator cannot be fitted"):
        classifier.fit(X, train.y, sensitive_features=train.groups)
    classifier.set_params(group_estimator=None).fit(X, train.y, sensitive_features=train.groups)
    assert np.mean(classifier.predict(X, sensitive_features=train.groups) == train.y) > 0.65
    with pytest.raises(ValueError, match="predict requires sensitive_features"):
        classifier.predict(X)


def test_too_few_rows_warn_and_keep_the_decisions(train):
    classifier = EqualOpportunityClassifier()
    with pytest.warns(UserWarning, match="No class has enough rows"):
        classifier.fit(train.X[:20], train.y[:20], sensitive_features=train.groups[:20])
    assert (classifier.predict(train.X) == classifier.estimator_.predict(train.X)).all()
