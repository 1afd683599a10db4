"""Fixtures that run audit measures on synthetic models and data."""

from functools import cache
from pathlib import Path

import pytest

from fairbios.measures.audit.measure import AuditContext
from fairbios.measures.audit.plan import Measurement
from fairbios.models.audit_target import find_audit_target
from fairbios.settings.audit import AuditSettings
from tests.support import synthetic_bias


class ResultView:
    """Accessors for the rows and notes of a `MeasureResult`."""

    def __init__(self, result):
        self.result, self.rows, self.notes = result, result.rows, "\n".join(result.notes)

    def get_row(self, metric, **filters):
        """Return the single row of `metric` that matches `filters`."""
        return self.rows.filter(metric=metric, **filters).row(named=True)

    def get_values(self, metric):
        """Return the values of `metric`, by subset."""
        return dict(self.rows.filter(metric=metric).select("subset", "value").rows())


@pytest.fixture(scope="session")
def run_measure():
    """Return a function that runs one measure on one model. Its settings may contain paths."""

    def run_measurement(measure, model, **settings):
        fields = {
            name: str(value) if isinstance(value, Path) else value
            for name, value in settings.items()
        }
        audit = AuditContext(find_audit_target(str(model)), AuditSettings(**fields))
        return ResultView(Measurement(measure, audit).run())

    return run_measurement


@pytest.fixture(scope="session")
def audit_options(tmp_path_factory):
    """Return the audit settings that select the synthetic data."""
    directory = synthetic_bias.write_benchmark_files(tmp_path_factory.mktemp("data"))
    return {
        "data": directory,
        "word_lists": synthetic_bias.write_word_lists(directory / "lists.json"),
        "corpus": directory / "corpus.txt",
        "attributes": ["gender"],
    }


@pytest.fixture(scope="session")
def make_vectors(tmp_path_factory):
    """Return a cached function that writes static vectors and returns their path."""
    directory = tmp_path_factory.mktemp("vectors")
    return cache(lambda bias: synthetic_bias.write_vectors(directory / f"{bias}.txt", bias))


@pytest.fixture(scope="session")
def make_model(tmp_path_factory):
    """Return a cached function that writes a language model and returns its directory."""
    directory = tmp_path_factory.mktemp("models")
    return cache(
        lambda kind, biased: synthetic_bias.write_model(directory / f"{kind}{biased}", kind, biased)
    )
