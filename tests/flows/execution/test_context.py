"""Which worker process runs a job, and what happens when that process crashes or hangs."""

import os
from pathlib import Path

import psutil
import pytest

from fairbios.errors import FairbiosError, FatalRunError
from fairbios.flows.execution import local
from fairbios.flows.execution.batching import TARGET_BATCH_COUNT, split_into_batches
from fairbios.flows.execution.context import RunContext
from fairbios.settings import Settings
from fairbios.tasks.extract import extract_biographies
from fairbios.tasks.fit import fit_classifiers
from tests.support.jobs import BarrierJob, FaultyJob, ProcessIdJob
from tests.support.services import wait_until


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(local, "cpu_count", lambda: 2)
    # Worker processes import tests.support from the working directory.
    monkeypatch.chdir(Path(__file__).parents[3])


@pytest.fixture
def workers(store):
    return local.LocalWorkers(Settings(out=store.url), store)


def make_jobs(count, **options):
    return [ProcessIdJob(str(index), **options) for index in range(count)]


def run_jobs(store, jobs, task=fit_classifiers, **settings):
    with RunContext(Settings(out=store.url, **settings)) as context:
        return context.run_stage(task, jobs, allow_failures=True)


def get_executor(workers, jobs):
    with workers.open_executor(jobs, 2) as executor:
        return executor


def test_lightweight_stages_use_every_core_and_reuse_their_workers(store, tmp_path):
    stages = [
        [BarrierJob(name, tmp_path / "barrier") for name in "ab"],
        make_jobs(4, seconds=3),
        [ProcessIdJob("last")],
    ]
    with RunContext(Settings(out=store.url)) as context:
        for jobs in stages:
            context.run_stage(fit_classifiers, jobs)
    first, second, last = (
        {store.read_manifest(job.output).details["pid"] for job in jobs} for jobs in stages
    )
    assert len(first) == 2
    assert second | last <= first
    for process_id in first:
        with pytest.raises(ProcessLookupError):
            os.kill(process_id, 0)


def test_a_short_stage_gets_one_worker_and_a_single_job_all_threads(workers):
    stages = make_jobs(9), make_jobs(9, seconds=5), make_jobs(1, seconds=5)
    executors = [get_executor(workers, jobs) for jobs in stages]
    sizes = [(e.get_max_concurrency(), e.pool_key.thread_count) for e in executors]
    assert sizes == [(1, 2), (2, 1), (1, 2)]


def test_concurrent_workers_do_not_keep_another_stages_model(workers):
    encode_jobs = make_jobs(2, seconds=60, is_lightweight=False)
    fit_jobs = make_jobs(2, seconds=60, is_lightweight=False)
    encode_jobs[0].stage = "encode"
    keys = [get_executor(workers, jobs).pool_key for jobs in (encode_jobs, fit_jobs, fit_jobs)]
    assert [keys.index(key) for key in keys] == [0, 1, 1]


def test_surplus_model_workers_are_stopped(workers, monkeypatch):
    monkeypatch.setattr(local, "cpu_count", lambda: 8)
    keys = []
    for worker_count in (8, 8, 5):
        jobs = make_jobs(8, seconds=60, is_lightweight=False)
        with workers.open_executor(jobs, worker_count) as executor:
            keys.append(executor.pool_key)
    assert keys[0] == keys[1] != keys[2]


def test_gpus_and_memory_limit_concurrency(store, monkeypatch):
    monkeypatch.setattr(local, "count_gpus", lambda device: 3)
    gpu_jobs, large_jobs, small_jobs = make_jobs(2), make_jobs(1, memory_bytes=2e9), make_jobs(1)
    for job in gpu_jobs:
        job.uses_gpu = True
    workers = local.LocalWorkers(Settings(out=store.url, workers=8), store)
    groups = workers.group_jobs([*gpu_jobs, *large_jobs, *small_jobs], 100)
    assert groups == {3: gpu_jobs, 2: large_jobs, 8: small_jobs}


def test_concurrent_gpu_workers_have_distinct_indices(store, tmp_path, monkeypatch):
    monkeypatch.setattr(local, "count_gpus", lambda device: 2)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    jobs = [BarrierJob(name, tmp_path / "barrier") for name in "ab"]
    for job in jobs:
        job.uses_gpu = True
    outputs = run_jobs(store, jobs).outputs
    assert {store.read_manifest(output).details["index"] for output in outputs} == {"0", "1"}


def test_a_retry_repeats_only_the_jobs_whose_worker_crashed(store, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "fairbios.flows.execution.batching.split_into_batches", lambda jobs, _: iter([jobs])
    )
    faults = {
        "valid": [],
        "invalid": [FairbiosError("bad input")],
        "recovers": ["crash", "crash"],
        "crashes": ["crash"] * 3,
    }
    jobs = [FaultyJob(name, tmp_path / name, *faults[name]) for name in faults]
    result = run_jobs(store, jobs, force=["fit"])
    assert [job.attempt_count for job in jobs] == [1, 1, 3, 3]
    assert result.outputs == [jobs[0].output, jobs[2].output]
    assert list(map(str, result.failures)) == [
        "invalid: bad input",
        "crashes: the worker process died, possibly out of memory (attempt 3)",
    ]


@pytest.mark.parametrize(
    ("task", "fault", "expected_attempt_count"),
    [
        (fit_classifiers, "deadlock", 2),
        (fit_classifiers, "busy", 1),
        (extract_biographies, "busy", 2),
    ],
)
def test_the_hang_timeout_follows_the_tasks_policy(
    store, tmp_path, task, fault, expected_attempt_count
):
    job = FaultyJob("job", tmp_path / "attempts", fault)
    assert run_jobs(store, [job], task, hang_timeout=3).failures == []
    assert job.attempt_count == expected_attempt_count


def test_a_worker_that_dies_while_idle_is_replaced(store):
    first, second = make_jobs(2)
    with RunContext(Settings(out=store.url)) as context:
        context.run_stage(fit_classifiers, [first])
        process = psutil.Process(store.read_manifest(first.output).details["pid"])
        process.kill()
        wait_until(lambda: not process.is_running())
        assert context.run_stage(fit_classifiers, [second]).outputs == [second.output]


def test_a_fatal_error_starts_no_further_job(store):
    jobs = [ProcessIdJob("a"), ProcessIdJob("b", error=FatalRunError("403")), *make_jobs(5)]
    with pytest.raises(FatalRunError, match="403"):
        run_jobs(store, jobs, workers=1)
    assert store.list_outputs("predictions") == [jobs[0].output]


def test_rerun_stage_forces_that_stage(store):
    (job,) = make_jobs(1)
    job.run(store)
    settings = Settings(out=store.url)
    assert RunContext(settings, "report").select_pending([job]) == []
    assert RunContext(settings, "fit").select_pending([job]) == [job]


@pytest.mark.parametrize("job_count", [1, 7, 1000, 100_000])
def test_batches_hold_every_job_once_and_stay_few(job_count):
    batches = list(split_into_batches(list(range(job_count)), lambda: 4))
    assert [job for batch in batches for job in batch] == list(range(job_count))
    assert len(batches) <= 1.2 * TARGET_BATCH_COUNT
