"""A rerun over many outputs reads no manifest, and still detects every change."""

import shutil
from pathlib import Path

import pytest

from fairbios.settings import Settings
from fairbios.store import validation_cache
from fairbios.store.integrity import inspect_outputs
from fairbios.store.manifest import Manifest
from fairbios.tasks.fit import fit_classifiers
from tests.support.contexts import InlineContext
from tests.support.jobs import ProcessIdJob

JOBS = [ProcessIdJob(str(index)) for index in range(6)]
OUTPUTS = [job.output for job in JOBS]


def make_context(store):
    return InlineContext(Settings(out=store.url))


@pytest.fixture
def parsed_manifests(monkeypatch, store):
    """Run `JOBS` with a ledger, and record the manifests that are parsed afterwards."""
    monkeypatch.setattr(validation_cache, "MIN_OUTPUTS_FOR_LEDGER", len(JOBS))
    make_context(store).run_stage(fit_classifiers, JOBS)
    manifests, from_json = [], Manifest.from_json
    monkeypatch.setattr(
        Manifest, "from_json", lambda data: manifests.append(data) or from_json(data)
    )
    return manifests


def test_unchanged_outputs_are_not_opened(store, parsed_manifests):
    content_hashes = validation_cache.read_content_hashes(store, OUTPUTS)
    assert parsed_manifests == []
    assert content_hashes == [store.read_manifest(output).content_hash for output in OUTPUTS]


def test_every_change_is_detected(store, parsed_manifests):
    directories = [Path(store.get_path(output)) for output in OUTPUTS]
    shutil.rmtree(directories[0])
    (directories[1] / "name").unlink()
    (directories[2] / "name").write_text("x")
    (directories[3] / "manifest.json").write_text("{")
    (directories[4] / "name").touch()
    assert make_context(store).select_pending(JOBS) == JOBS[:4]
    assert len(parsed_manifests) == 4


@pytest.mark.parametrize("text", [None, "{", '{"format": 1}'])
def test_a_missing_or_corrupt_ledger_falls_back_to_the_manifests(store, parsed_manifests, text):
    ledger_path = Path(store.get_path("history/whole-predictions.json"))
    ledger_path.unlink()
    if text:
        ledger_path.write_text(text)
    assert make_context(store).select_pending(JOBS) == []
    assert len(parsed_manifests) == len(JOBS)


def test_a_run_inspects_each_output_once(store, monkeypatch):
    make_context(store).run_stage(fit_classifiers, JOBS[:3])
    inspected_outputs = []

    def record_inspection(store, outputs):
        inspected_outputs.extend(outputs)
        return inspect_outputs(store, outputs)

    monkeypatch.setattr(validation_cache, "inspect_outputs", record_inspection)
    context = make_context(store)
    assert context.select_pending(JOBS) == JOBS[3:]
    context.run_stage(fit_classifiers, JOBS)
    assert inspected_outputs == OUTPUTS
    assert context.select_pending(JOBS) == []
