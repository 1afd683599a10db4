from dataclasses import replace

import numpy as np
import pytest

from fairbios.models.catalog import resolve
from fairbios.models.linear import sparse, token_table
from fairbios.models.model import Examples
from fairbios.models.options import Options
from fairbios.models.projection import Projection
from fairbios.models.result_cache import DEFAULT_MAX_BYTES, RESULT_CACHE, ResultCache


@pytest.fixture
def enable_cache(monkeypatch):
    monkeypatch.setattr(token_table, "_shared_table", token_table.TokenTable())
    yield lambda: RESULT_CACHE.reset(DEFAULT_MAX_BYTES)
    RESULT_CACHE.reset(0)


def record_calls(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: calls.append(args) or function(*args))
    return calls


def list_fits(corpus):
    """Return the options and arguments of fits that each differ from the first in one input."""
    train, validation = (
        Examples(corpus.texts, corpus.labels, rows) for rows in (range(180), range(180, 240))
    )
    direction = np.eye(len(corpus.words), 1, dtype=np.float32)
    changes = [
        {},
        {"train": replace(train, rows=range(179, 20, -1))},
        {"train": replace(train, labels=np.roll(corpus.labels, 1))},
        {"train": replace(train, weights=1.0 + corpus.labels)},
        {"validation": replace(validation, rows=range(200, 240))},
        {"validation": None},
        {"projection": Projection(direction, direction.T)},
    ]
    arguments = {"train": train, "validation": validation, "classes": 3}
    options = [Options(penalty=5), Options(word_penalty="uniform"), Options(drop_commonest=0.2)]
    return [(Options(), arguments | change) for change in changes] + [
        (changed_options, arguments) for changed_options in options
    ]


def fit_and_predict(corpus, options, arguments):
    classifier = resolve("bow", options).fit(**arguments)
    probabilities = classifier.predict([*corpus.texts, "unknown", ""]).tolist()
    return classifier.word_weights()[0], probabilities, classifier.summary


@pytest.mark.parametrize("order", [1, -1])
def test_fits_do_not_depend_on_the_cache_or_on_their_order(corpus, enable_cache, order):
    fits = list_fits(corpus)[::order]
    expected = [fit_and_predict(corpus, *fit) for fit in fits]
    enable_cache()
    assert [fit_and_predict(corpus, *fit) for fit in fits * 2] == expected * 2


def test_each_text_is_tokenised_once_and_each_problem_solved_once(
    corpus, enable_cache, monkeypatch
):
    enable_cache()
    tokenised = record_calls(monkeypatch, token_table, "split_words")
    solved = record_calls(monkeypatch, sparse, "fit_logistic")
    fits = list_fits(corpus)
    for fit in fits * 2:
        fit_and_predict(corpus, *fit)
    assert len(tokenised) == len({*corpus.texts, "unknown", ""})
    assert len(solved) == len(fits)


def test_a_process_without_the_cache_retains_no_words(corpus):
    fit_and_predict(corpus, *list_fits(corpus)[0])
    assert not token_table._shared_table.word_ids


def test_the_least_recently_used_entry_is_evicted():
    cache, computed = ResultCache(max_bytes=5), []
    for key in ["aa", "bb", "aa", "cc", "aa", "bb", "too large", "aa", "too large"]:
        value = cache.get_or_compute(key.upper, lambda key=key: computed.append(key) or key, len)
        assert value == key
    assert computed == ["aa", "bb", "cc", "bb", "too large", "too large"]
