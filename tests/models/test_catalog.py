import json
import os
import pickle
import shutil
import subprocess
import sys

import pytest

from fairbios.errors import FairbiosError
from fairbios.models.catalog import resolve
from fairbios.models.options import Options

COMMIT = "0123456789" * 4


def run_python(code, **environment):
    process = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | environment
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_hub_names_resolve_offline_and_without_torch(tmp_path):
    repository_cache = tmp_path / "models--google-bert--bert-base-uncased"
    (repository_cache / "snapshots" / COMMIT).mkdir(parents=True)
    (repository_cache / "snapshots" / COMMIT / "config.json").write_text("{}")
    (repository_cache / "refs").mkdir()
    (repository_cache / "refs" / "main").write_text(COMMIT)
    code = f"""
import json, sys
from fairbios.errors import FairbiosError
from fairbios.models.catalog import Options, resolve
def get_identity(name):
    try:
        return resolve(name, Options(word_vectors="bert-base-uncased")).identity
    except FairbiosError as error:
        return str(error)
names = ["bert-base-uncased", "google-bert/bert-base-uncased@{COMMIT}", "bwo", "bert-base-uncase"]
names += ["bow", "gru", "word-vectors:mlp", "bert-base-uncased:fine-tune"]
print(json.dumps(list(map(get_identity, names))))
assert not {{"torch", "transformers"}} & set(sys.modules)
"""
    output = run_python(code, HF_HUB_CACHE=str(tmp_path), HF_HUB_OFFLINE="1")
    short_identity, pinned_identity, builtin_typo_error, hub_typo_error, *other_identities = (
        json.loads(output)
    )
    assert short_identity == pinned_identity
    assert short_identity["encoder"]["revision"] == COMMIT
    assert "Did you mean 'bow'?" in builtin_typo_error
    assert "Did you mean 'bert-base-uncased'?" in hub_typo_error
    assert [identity["model"] for identity in other_identities] == [
        "bow",
        "gru",
        "mlp",
        "fine-tune",
    ]


@pytest.mark.slow
def test_models_require_only_torch_transformers_and_numpy(tiny_model):
    run_python(f"""
import importlib, pkgutil, sys
sys.modules.update(dict.fromkeys("polars pydantic scipy sklearn spacy prefect pandas".split()))
import numpy as np
import fairbios.models
from fairbios.models.catalog import Head, resolve
from fairbios.models.model import Examples
resolve("bow").fit(Examples(["a", "b"], [0, 1]), classes=2).predict(["a"])
for kind in ("linear", "mlp"):
    Head(kind).fit(Examples(np.eye(2), [0, 1]), classes=2).predict(np.eye(2))
assert not {{"transformers", "torch._dynamo"}} & set(sys.modules)
for module in pkgutil.walk_packages(fairbios.models.__path__, "fairbios.models."):
    importlib.import_module(module.name)
fairbios.encode(["law"], {tiny_model("bert")!r})
subpackages = {{name.split(".")[1] for name in sys.modules if name.startswith("fairbios.")}}
assert subpackages == {{"errors", "heartbeat", "models", "registry", "threads"}}, subpackages
""")


def test_directory_identity_depends_on_content_and_not_on_path(tiny_model, tmp_path):
    model_copy = shutil.copytree(tiny_model("bert"), tmp_path / "copy")
    assert resolve(str(model_copy)).identity == resolve(tiny_model("bert")).identity
    weights_path = model_copy / "model.safetensors"
    weights_path.write_bytes(weights_path.read_bytes()[:-1] + b"x")
    assert resolve(str(model_copy)).identity != resolve(tiny_model("bert")).identity


def test_identity_contains_only_the_options_that_the_model_uses(tiny_model):
    def get_identity(name, **options):
        return resolve(name, Options(**options)).identity

    bert = tiny_model("bert")
    assert (
        get_identity("bow")
        == get_identity("bow", pooling="cls", epochs=2)
        != get_identity("bow", min_count=2)
    )
    assert (
        get_identity(bert) == get_identity(bert, device="cpu") != get_identity(bert, pooling="cls")
    )
    assert get_identity(bert)["encoder"] == get_identity(f"{bert}:mlp", epochs=2)["encoder"]


def test_pickling_preserves_the_model_identity(tiny_model, vector_file):
    for name in (
        "bow",
        "gru",
        "word-vectors",
        tiny_model("bert"),
        tiny_model("bert") + ":fine-tune",
    ):
        model = resolve(name, Options(word_vectors=vector_file))
        assert pickle.loads(pickle.dumps(model)).identity == model.identity


@pytest.mark.parametrize(
    ("name", "word_vectors", "message"),
    [
        ("bow:mlp", "", "does not support the suffix"),
        ("gpt2:finetune", "", "Did you mean 'fine-tune'"),
        ("./absent", "", "is not a directory"),
        ("gru", "absent.vec", "no word vector file"),
        ("gru", "spacy:xx_absent", "spacy download xx_absent"),
    ],
)
def test_invalid_names_raise_specific_errors(name, word_vectors, message):
    with pytest.raises(FairbiosError, match=message):
        resolve(name, Options(word_vectors=word_vectors))
