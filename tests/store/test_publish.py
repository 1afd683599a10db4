"""No file changes while a manifest lists it, on a disk or in an object store."""

import os
import uuid
from pathlib import Path

import pytest

from fairbios.store import publish
from fairbios.store.integrity import OutputProblem, inspect_outputs, is_valid_output
from fairbios.store.manifest import Output
from fairbios.store.publish import publish_output
from fairbios.store.store import Store

OUTPUT = Output("bios", "0" * 20)


@pytest.fixture(params=["local", "remote"])
def any_store(request, store):
    return store if request.param == "local" else Store(f"memory://{uuid.uuid4().hex}")


def publish_files(store, files, force=False, subdirectories=()):
    with store.stage_output() as staged:
        staged.subdirectories += subdirectories
        for name, text in files.items():
            (staged.directory / name).parent.mkdir(exist_ok=True)
            (staged.directory / name).write_text(text)
        return publish_output(
            store, staged, OUTPUT, stage="s", stage_version=1, inputs=[], settings={}, force=force
        )


def read_files(store):
    paths = store.fs.find(store.get_path(OUTPUT))
    return {path[-1]: store.fs.cat_file(path) for path in paths if not path.endswith(".json")}


def test_a_valid_output_is_replaced_only_if_forced(any_store):
    first = publish_files(any_store, {"a": "old", "b": "old"})
    assert publish_files(any_store, {"a": "new"}) == first
    assert read_files(any_store) == {"a": b"old", "b": b"old"}
    publish_files(any_store, {"a": "new"}, force=True)
    assert read_files(any_store) == {"a": b"new"}
    assert is_valid_output(any_store, OUTPUT)


def test_only_declared_subdirectories_are_published(any_store):
    files = {"a": "top", "figures/b": "nested", "scratch/c": "temporary"}
    manifest = publish_files(any_store, files, subdirectories=["figures"])
    assert list(manifest.files) == ["a", "figures/b"]
    assert any_store.list_outputs(OUTPUT.directory) == [OUTPUT]
    with any_store.open_file(manifest, "figures/b") as path:
        assert path.read_text() == "nested"
    any_store.remove_path(OUTPUT, "figures/b")
    assert not is_valid_output(any_store, OUTPUT)


def test_a_corrupt_output_is_replaced(any_store):
    publish_files(any_store, {"a": "valid"})
    any_store.write_atomically(f"{OUTPUT}/a", b"corrupt")
    publish_files(any_store, {"a": "valid"})
    assert is_valid_output(any_store, OUTPUT)


def test_an_interrupted_replacement_leaves_no_manifest_over_changed_files(any_store, monkeypatch):
    publish_files(any_store, {"a": "old", "b": "old"})

    def raise_disk_error(manifest):
        raise OSError("interrupted")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="interrupted"):
        patch.setattr("fairbios.store.manifest.Manifest.to_json", raise_disk_error)
        publish_files(any_store, {"a": "new", "b": "new"}, force=True)
    if any_store.is_local:
        assert read_files(any_store) == {"a": b"old", "b": b"old"}
        assert is_valid_output(any_store, OUTPUT)
    else:
        assert next(inspect_outputs(any_store, [OUTPUT])) is OutputProblem.MISSING


def test_forcing_the_same_content_touches_no_file(any_store, monkeypatch):
    first = publish_files(any_store, {"a": "same"})
    monkeypatch.setattr(Store, "delete_output", pytest.fail)
    assert publish_files(any_store, {"a": "same"}, force=True).files == first.files


def test_force_repairs_corruption_that_keeps_size_and_mtime(store):
    publish_files(store, {"a": "valid"})
    path = Path(store.get_path(OUTPUT, "a"))
    mtime = path.stat().st_mtime_ns
    path.write_text("wrong")
    os.utime(path, ns=(mtime, mtime))
    publish_files(store, {"a": "valid"}, force=True)
    assert path.read_text() == "valid"


def test_an_output_that_a_concurrent_run_just_published_is_kept(store, monkeypatch):
    describe_files = publish._describe_files

    def publish_concurrently(*arguments):
        monkeypatch.undo()
        publish_files(store, {"a": "first"})
        return describe_files(*arguments)

    monkeypatch.setattr(publish, "_describe_files", publish_concurrently)
    publish_files(store, {"a": "second"})
    assert read_files(store) == {"a": b"first"}
