"""Fingerprints, publishing, validation, lineage and pruning of outputs."""

import json
import os
from pathlib import Path

import pytest

from fairbios.errors import FairbiosError
from fairbios.jobs.job import Job
from fairbios.store.integrity import OutputProblem, inspect_outputs
from fairbios.store.lineage import add_ancestors, find_descendants
from fairbios.store.prune import find_unreferenced_outputs
from fairbios.store.store import CorruptOutputError, Store


class NoteJob(Job):
    stage = "note"
    version = 1

    def __init__(self, text, output_directory="bios", inputs=(), **settings):
        self.text, self.output_directory = text, output_directory
        self._inputs, self._settings = inputs, settings

    def get_inputs(self):
        return [job.output for job in self._inputs]

    def get_settings(self):
        return {"text": self.text, **self._settings}

    def write_output(self, store, staged):
        (staged.directory / "note").write_text(self.text)
        if self.text == "fail":
            raise FairbiosError("failed after writing a file")


def inspect_job(store, job):
    return next(inspect_outputs(store, [job.output]))


def test_a_fingerprint_depends_on_inputs_settings_and_version():
    newer_job = NoteJob("a")
    newer_job.version = 2
    jobs = [
        NoteJob("a"),
        NoteJob("b"),
        NoteJob("a", inputs=[NoteJob("a")]),
        NoteJob("a", extra=1),
        newer_job,
    ]
    assert len({job.output for job in jobs}) == len(jobs)
    # Stored outputs are looked up by fingerprint, so it must be stable across releases.
    assert str(NoteJob("a").output) == "bios/de269bb210c988c94d63"


@pytest.mark.parametrize("url", ["{}/a [1]", "memory://{}"])
def test_an_output_is_published_atomically(tmp_path, url):
    store = Store(url.format(tmp_path))
    with pytest.raises(FairbiosError):
        NoteJob("fail").run(store)
    assert store.fs.find(store.root) == []
    manifest = NoteJob("a").run(store)
    assert inspect_job(store, NoteJob("a")) == manifest
    assert store.list_outputs("bios") == [manifest.output]
    with store.open_file(manifest, "note") as path:
        assert path.read_text() == "a"


@pytest.mark.parametrize(
    "corrupt_output",
    [
        lambda directory: (directory / "note").unlink(),
        lambda directory: (directory / "note").write_text("abcd"),
        lambda directory: (directory / "note").write_text("abd"),
        lambda directory: (directory / "manifest.json").write_text("{"),
        lambda directory: (directory / "manifest.json").write_text("[]"),
        lambda directory: (directory / "manifest.json").write_text("7"),
    ],
)
def test_corruption_is_detected(store, corrupt_output):
    job = NoteJob("abc")
    job.run(store)
    os.utime(store.get_path(job.output, "note"), (1, 1))
    assert inspect_job(store, job) == store.read_manifest(job.output)
    corrupt_output(Path(store.get_path(job.output)))
    assert inspect_job(store, job) is OutputProblem.CORRUPT


def test_corruption_with_an_unchanged_mtime_invalidates_the_output_on_read(store):
    job = NoteJob("abc")
    manifest = job.run(store)
    path = Path(store.get_path(job.output, "note"))
    original_stat = path.stat()
    path.write_text("abd")
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    with pytest.raises(CorruptOutputError, match="note"), store.open_file(manifest, "note"):
        pass
    assert inspect_job(store, job) is OutputProblem.CORRUPT


def test_the_manifest_stores_a_version_tag_under_the_key_stamp(store):
    manifest = NoteJob("a").run(store)
    entry = json.loads(manifest.to_json())["files"]["note"]
    assert entry.keys() == {"size", "checksum", "stamp"}
    assert entry["stamp"] == manifest.files["note"].version_tag is not None


def test_a_newer_format_is_rejected(store):
    job = NoteJob("a")
    job.run(store)
    path = Path(store.get_path(job.output, "manifest.json"))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(FairbiosError, match="Upgrade fairbios"):
        inspect_job(store, job)


def test_lineage_determines_the_unreferenced_outputs(store):
    old_scan, scan, unused = (
        NoteJob(text, "candidates", file=text[0]) for text in ("a1", "a2", "b")
    )
    old_bios, bios = (NoteJob("bios", "bios", [parent]) for parent in (old_scan, scan))
    old_dataset, dataset = (NoteJob("dataset", "dataset", [parent]) for parent in (old_bios, bios))
    old_report, report = (
        NoteJob("report", "report", [parent]) for parent in (old_dataset, dataset)
    )
    for job in (old_scan, old_bios, old_dataset, old_report, scan, unused, bios, dataset, report):
        job.run(store)
    store.set_latest(dataset.output)
    store.set_latest(report.output)
    store.write_if_changed("dataset/my notes.txt", b"user data")
    store.write_if_changed(".drafts/left-by-a-crash/part", b"partial")

    assert find_descendants(store, [bios.output]) == [dataset.output, report.output]
    assert add_ancestors(store, [bios.output]) == {bios.output, scan.output}
    assert find_unreferenced_outputs(store, older_than=3600, old_versions=True) == {}
    unreferenced_outputs = find_unreferenced_outputs(store, older_than=0, old_versions=False)
    expected_paths = [str(job.output) for job in (old_report, old_bios, old_scan)]
    assert list(map(str, unreferenced_outputs)) == [*expected_paths, ".drafts/left-by-a-crash"]
    with_old_versions = find_unreferenced_outputs(store, older_than=0, old_versions=True)
    assert with_old_versions.keys() - unreferenced_outputs == {old_dataset.output}
