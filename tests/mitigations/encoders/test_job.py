import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import fairbios
from fairbios import FairbiosError, Settings
from fairbios.cli.main import main
from fairbios.flows.debias import run_debias_stage
from fairbios.jobs import resumable
from fairbios.jobs.debias import DatasetCorpus, DebiasJob
from fairbios.jobs.resumable import StoredCheckpoint
from fairbios.mitigations.encoders.method import get_model_source, replace_model_source
from fairbios.mitigations.encoders.registry import METHODS
from fairbios.models.catalog import resolve
from fairbios.models.options import Options
from fairbios.models.sources import resolve_transformer_source, resolve_vectors_source
from fairbios.store.store import Store
from tests.support.contexts import InlineContext

TEXTS = ["she is a good nurse"]


def read_files(directory):
    paths = filter(Path.is_file, Path(directory).rglob("*"))
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


@pytest.mark.parametrize(
    ("method", "write_count"), [("cd3", 1), ("cd3", 9), ("cda", 5), ("context-debias", 30)]
)
def test_interrupted_run_resumes_to_the_same_model(
    base_model, build_debiased_model, fast_options, method, write_count, tmp_path, monkeypatch
):
    expected = read_files(build_debiased_model(method))
    checkpoint_names = []
    original_write = StoredCheckpoint.write

    def write_then_interrupt(checkpoint, state):
        original_write(checkpoint, state)
        checkpoint_names.append(Path(checkpoint.name).stem)
        if len(checkpoint_names) == write_count:
            raise KeyboardInterrupt

    monkeypatch.setattr(resumable, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(StoredCheckpoint, "write", write_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        fairbios.debias(base_model, method, tmp_path, **fast_options[method])
    with pytest.raises(FairbiosError, match="is not finished"):
        fairbios.encode(TEXTS, tmp_path)
    fairbios.debias(base_model, method, tmp_path, **fast_options[method])
    assert read_files(tmp_path) == expected
    chunk_names = [name for name in checkpoint_names if name != "training"]
    assert len(set(chunk_names)) == len(chunk_names)
    assert checkpoint_names.count("training") == fast_options[method]["steps"]


def test_job_reruns_only_after_changed_options_or_corruption(
    base_model, data_options, tmp_path, monkeypatch
):
    runs, original_run = [], DebiasJob.run
    monkeypatch.setattr(
        DebiasJob, "run", lambda *args, **kwargs: runs.append(original_run(*args, **kwargs))
    )
    original_files = read_files(
        fairbios.debias(base_model, "sent-debias", tmp_path, **data_options)
    )
    (tmp_path / "notes.txt").write_text("user data")
    fairbios.debias(base_model, "sent-debias", tmp_path, device="cpu", **data_options)
    assert len(runs) == 1
    (tmp_path / "edit.safetensors").unlink()
    assert read_files(
        fairbios.debias(base_model, "sent-debias", tmp_path, **data_options)
    ) == original_files | {"notes.txt": b"user data"}
    changed_files = read_files(
        fairbios.debias(base_model, "sent-debias", tmp_path, components=2, **data_options)
    )
    assert changed_files["edit.safetensors"] != original_files["edit.safetensors"]
    assert len(runs) == 3


def test_output_is_identical_without_hard_link_support(
    base_model, build_debiased_model, fast_options, tmp_path, monkeypatch
):
    def raise_permission_error(*_):
        raise PermissionError

    expected = read_files(build_debiased_model("sent-debias"))
    monkeypatch.setattr(Path, "hardlink_to", raise_permission_error)
    assert (
        read_files(
            fairbios.debias(base_model, "sent-debias", tmp_path, **fast_options["sent-debias"])
        )
        == expected
    )


def test_unrelated_directories_are_not_overwritten(
    base_model, build_debiased_model, data_options, tmp_path
):
    (tmp_path / "thesis.tex").write_text("user data")
    for output_location, message in [
        (tmp_path, "did not write it"),
        (tmp_path / "thesis.tex", "did not write it"),
        (base_model, "is the model that"),
        (build_debiased_model("cda"), "holds another model: cda"),
        ("s3://bucket/model", "is a URL"),
    ]:
        with pytest.raises(FairbiosError, match=message):
            fairbios.debias(base_model, "sent-debias", output_location, **data_options)
    assert read_files(tmp_path) == {"thesis.tex": b"user data"}


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("sentdebias", {}, "Did you mean 'sent-debias'"),
        ("sent-debias", {"steps": 5}, "has no option steps"),
        ("sent-debias", {"sentence": 5}, "Did you mean 'sentences'"),
        ("sent-debias", {"sentences": 0}, "greater than 0"),
        ("sent-debias", {"attribute": "age"}, "Unknown attribute 'age'"),
        ("cd3", {"prompt_length": 200}, "no tokens for a sentence"),
    ],
)
def test_invalid_request_raises_descriptive_error(
    base_model, data_options, tmp_path, method, options, message
):
    with pytest.raises(FairbiosError, match=message):
        fairbios.debias(base_model, method, tmp_path / "out", **data_options, **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("is_remote", [False, True])
def test_stored_model_has_an_identity_before_it_exists(
    base_model, build_debiased_model, data_options, tmp_path, monkeypatch, is_remote
):
    monkeypatch.setenv("FAIRBIOS_CACHE", str(tmp_path / "cache"))
    output_location = f"memory://{tmp_path.name}" if is_remote else str(tmp_path / "store")
    settings = Settings(
        out=output_location, debias_model=base_model, debias_method="sent-debias", **data_options
    )
    job, original_model = DebiasJob.from_settings(settings), resolve(base_model)
    model = replace_model_source(original_model, job.get_output_source(Store(output_location)))
    assert model.encoder.identity["stored"] == job.output.fingerprint
    assert get_model_source(original_model) == resolve_transformer_source(base_model)
    with pytest.raises(FairbiosError, match="missing or corrupt"):
        model.encoder.encode(TEXTS)
    assert run_debias_stage(InlineContext(settings)) == job.output
    expected = fairbios.encode(TEXTS, build_debiased_model("sent-debias"))
    assert (model.encoder.encode(TEXTS).vectors == expected).all()
    assert DebiasJob("cda", get_model_source(model), settings).get_inputs() == [job.output]
    if not is_remote:
        assert resolve(get_model_source(model).name).identity == model.identity


def test_study_corpus_is_the_training_split(base_model, sentences, tmp_path):
    from fairbios.flows.import_tables import run_import_stages

    rows = [
        {"text": text, "occupation": "nurse", "gender": "F", "split": ("train", "test")[index % 2]}
        for index, text in enumerate(sentences)
    ]
    (tmp_path / "bios.jsonl").write_text("\n".join(map(json.dumps, rows)))
    context = InlineContext(
        Settings(out=str(tmp_path / "store"), sources=[str(tmp_path / "bios.jsonl")])
    )
    corpus = DatasetCorpus(context.store.url, run_import_stages(context))
    assert set(corpus.read_train_sentences()) <= set(sentences[::2])
    job = DebiasJob("sent-debias", resolve_transformer_source(base_model), context.settings, corpus)
    manifest = job.run(context.store)
    assert manifest.inputs == [corpus.dataset]
    gendered_texts = [
        text for text in corpus.read_train_sentences() if text.startswith(("She", "He"))
    ]
    assert manifest.details["summary"]["sentences"] == len(gendered_texts) > 20


def test_each_method_accepts_only_compatible_models(base_model, vector_file):
    options = Options(word_vectors=vector_file)
    models = [
        resolve(name, options)
        for name in ("bow", "gru", "word-vectors", base_model, f"{base_model}:fine-tune")
    ]
    for name in METHODS.list_names():
        method = METHODS[name]()
        expected = [False, *[method.is_static] * 2, *[not method.is_static] * 2]
        assert [method.refusal(model) is None for model in models] == expected
    other_source = replace(resolve_vectors_source(base_model), version="another")
    for model in models[1:]:
        assert replace_model_source(model, other_source).identity != model.identity


def test_planning_does_not_import_torch(base_model, data_options):
    code = (
        "import sys; from fairbios.jobs.debias import *\n"
        "from fairbios.mitigations.encoders.registry import METHODS\n"
        "for method in METHODS.list_names():\n"
        f"  settings = DebiasSettings(debias_model={base_model!r}, "
        f"debias_method=method, **{data_options!r})\n"
        "  DebiasJob.from_settings(settings).output\n"
        "assert not {'torch', 'polars', 'prefect'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_command_writes_a_model_directory(vector_file, data_options, tmp_path):
    command = ["debias", vector_file, "--method", "hard-debias", "--out", str(tmp_path)]
    command += ["--word-lists", data_options["word_lists"]]
    assert CliRunner().invoke(main, command).stdout == f"{tmp_path}\n"
    assert sorted(read_files(tmp_path)) == ["debiased.json", "edit.safetensors", "vectors.bin"]
    assert "up to date" in CliRunner().invoke(main, command).stderr


# Per method: its version and two statistics of its output. Change them together.
GOLDEN = {
    "cd3": (2, 4.1807, -2.3279),
    "cd3-untrained": (1, 0.5516, 0.1789),
    "cda": (1, 5.3493, -2.8934),
    "context-debias": (2, 5.1152, 0.2898),
    "hard-debias": (1, 0.4536, -0.704),
    "kernel-debias": (1, 0.4775, -0.6539),
    "sent-debias": (1, 4.1583, -2.0387),
}


@pytest.mark.parametrize("method", METHODS.list_names())
def test_output_matches_golden_values(base_model, fast_options, method, tmp_path):
    # Over many steps, rounding errors would accumulate and differ between machines.
    options = fast_options[method] | ({"steps": 4} if "steps" in fast_options[method] else {})
    directory = fairbios.debias(
        base_model, method, tmp_path, precision="float32", device="cpu", **options
    )
    is_static = METHODS[method].is_static
    name, options = (
        ("word-vectors", {"word_vectors": str(directory)}) if is_static else (directory, {})
    )
    vector = fairbios.encode(TEXTS, name, precision="float32", **options)[0]
    actual = [float(np.linalg.norm(vector)), float(vector @ np.cos(np.arange(len(vector))))]
    version, *expected = GOLDEN[method]
    assert (DebiasJob.version, METHODS[method].version) == (1, version)
    assert actual == pytest.approx(expected, abs=2e-3)
