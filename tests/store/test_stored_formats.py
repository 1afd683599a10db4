"""Stores, saved arms and debiased models of every released format open with the same values."""

import json
import shlex
import tarfile
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import fairbios
from fairbios.cli.main import main

ARCHIVES = sorted((Path(__file__).parents[1] / "fixtures").glob("format-*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def expected(request, tmp_path, monkeypatch):
    """Extract an archive, make it the working directory, and return its expected.json."""
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path)
    (directory,) = tmp_path.iterdir()
    monkeypatch.chdir(directory)
    return json.loads(Path("expected.json").read_text())


def assert_predictions_equal(arm, expected, expected_predictions):
    actual = arm.predict(expected["texts"], groups=expected["groups"]).to_dict(as_series=False)
    assert actual.keys() == expected_predictions.keys()
    assert actual.pop("prediction") == expected_predictions["prediction"]
    for column, probabilities in actual.items():
        assert probabilities == pytest.approx(expected_predictions[column], abs=0.01)


def hash_output_files():
    paths = (path for path in Path().glob("*/*/*/*") if path.is_file())
    return {path: hash(path.read_bytes()) for path in paths}


def test_stores_return_their_rows_and_results(expected):
    for store, summary in expected["stores"].items():
        dataset, results = fairbios.load_dataset(store), fairbios.load_results(store)
        assert (dataset.height, dataset.columns) == (summary["rows"], summary["columns"])
        assert results.height == summary["result_rows"]
        assert results.filter(metric="accuracy")["value"].to_list() == summary["accuracy"]


def test_arms_in_stores_predict_the_same(expected):
    for store, record in expected["stored_arms"].items():
        arm = fairbios.load_arm(store, record["model"], record["mitigation"])
        assert_predictions_equal(arm, expected, record["predictions"])


def test_saved_arms_predict_the_same(expected):
    for name, predictions in expected["arms"].items():
        assert_predictions_equal(fairbios.load_arm(f"arms/{name}"), expected, predictions)


def test_debiased_models_return_the_same_vectors(expected):
    import torch

    for name, vectors in expected["models"].items():
        model = fairbios.load_model(f"debiased/{name}")
        if isinstance(model, torch.nn.Module):
            actual = model(torch.tensor([[2, 10, 20, 3]])).last_hidden_state[0].detach()
        else:
            actual = model.vectors(["she", "zela"])
        np.testing.assert_allclose(actual, vectors, atol=1e-4)


def test_a_rerun_downloads_nothing_and_keeps_every_output_and_row(expected, mirror):
    crawl_files = [path.read_bytes() for path in sorted(Path("inputs").glob("*.warc.gz"))]
    mirror.add_crawl("CC-MAIN-2025-13", crawl_files, crawl_format="warc")
    hashes_before = hash_output_files()
    ids_before = {store: set(fairbios.load_dataset(store)["id"]) for store in expected["stores"]}
    # Stages whose versions have risen run again, so the studies would be trained anew.
    for command in expected["commands"]:
        if command.startswith(("build", "import")):
            result = CliRunner().invoke(main, shlex.split(command.replace("MIRROR", mirror.url)))
            assert result.exit_code == 0, result.output
    assert mirror.get_fetched_paths() == []
    changed_paths = {path for path, _ in hashes_before.items() - hash_output_files().items()}
    # The person on the store's removal list is purged from the outputs of one crawl file.
    assert sorted(path.name for path in changed_paths if path.suffix == ".parquet") == [
        "bios.parquet",
        "candidates.parquet",
    ]
    for store, ids in ids_before.items():
        assert set(fairbios.load_dataset(store)["id"]) == ids
