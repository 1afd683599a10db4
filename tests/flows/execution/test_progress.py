"""One progress bar for each stage, however many rounds the stage has."""

import re

import pytest

from fairbios.errors import FatalRunError
from fairbios.flows.execution import context
from fairbios.flows.execution.progress import StageProgress
from fairbios.jobs.workers.batch import BatchResult
from fairbios.settings import Settings
from fairbios.tasks.encode import encode_texts
from fairbios.tasks.fit import fit_classifiers
from tests.support.jobs import ProcessIdJob


@pytest.fixture
def run_context(store, monkeypatch):
    """A context whose batches succeed without running."""

    def run_batches(task, jobs, *_):
        for job in jobs:
            if job.error:
                raise job.error
            job.run(store)
            yield 1, BatchResult()

    monkeypatch.setattr(context, "run_batches", run_batches)
    return context.RunContext(Settings(out=store.url))


def make_jobs(names, **options):
    return [ProcessIdJob(name, **options) for name in names]


def read_counts(capsys):
    return re.findall(r"(\w+) .*?(\d+/\d+)", capsys.readouterr().err)


def test_the_rounds_of_a_stage_share_one_line(run_context, capsys):
    with run_context:
        run_context.run_stage(encode_texts, make_jobs("a"), later_job_count=9)
        run_context.run_stage(fit_classifiers, make_jobs("bc"), later_job_count=1)
        run_context.run_stage(fit_classifiers, make_jobs("def"), later_job_count=5)
        assert read_counts(capsys) == [("encode", "1/1")]
        run_context.run_stage(fit_classifiers, [])
        assert read_counts(capsys) == [("fit", "5/5")]
    assert read_counts(capsys) == []


def test_a_stopped_stage_is_not_shown_as_complete(run_context, capsys):
    jobs = [*make_jobs("a"), *make_jobs("b", error=FatalRunError("stopped"))]
    with pytest.raises(FatalRunError), run_context:
        run_context.run_stage(fit_classifiers, jobs, later_job_count=2)
    assert read_counts(capsys) == [("fit", "1/4")]


def test_the_bar_only_advances_when_the_job_count_was_underestimated():
    progress, fractions = StageProgress("fit"), []
    for job_count, later_job_count in [(3, 1), (10, 0)]:
        with progress.show_round(job_count + later_job_count):
            for _ in range(job_count):
                progress.record_batch(1, 0)
                fractions.append(progress.fraction)
    assert fractions == sorted(set(fractions))
    assert [fractions[2], fractions[-1]] == pytest.approx([0.75, 1])
