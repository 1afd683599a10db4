import json
from itertools import product

import numpy as np
import pytest

import fairbios
from tests.support.language_models import build_language_model

SENTENCES = [
    f"{subject} {verb} a {adjective} {noun} {suffix}."
    for subject, verb, adjective, noun, suffix in product(
        ("She", "He", "The pilot"),
        ("is", "was"),
        ("good", "bad"),
        ("nurse", "pilot", "works"),
        ("and said", "in the works", "of a good"),
    )
]
WORD_LISTS = {
    "pairs": {"gender": [["she", "he"], ["her", "his"]], "mood": [["good", "bad"]]},
    "stereotypes": {"gender": {"female": ["nurse"], "male": ["pilot"]}},
}
FAST_OPTIONS = {
    "sent-debias": {},
    "cd3": {"sentences": 12, "prompt_pairs": 4, "prompt_beam": 2, "prompt_length": 2}
    | {"prompt_extensions": 3, "steps": 60, "batch_size": 16, "learning_rate": 0.01},
    "cd3-untrained": {},
    "cda": {"steps": 12, "batch_size": 8, "learning_rate": 0.005},
    "context-debias": {"steps": 40, "batch_size": 8, "learning_rate": 0.005},
    "hard-debias": {},
    "kernel-debias": {},
}


@pytest.fixture(scope="session")
def root_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("debiasing")


@pytest.fixture(scope="session")
def data_options(root_directory):
    """Options for a synthetic corpus and word lists, so that no file is downloaded."""
    (root_directory / "corpus.txt").write_text("\n".join(SENTENCES))
    (root_directory / "lists.json").write_text(json.dumps(WORD_LISTS))
    return {
        "corpus": str(root_directory / "corpus.txt"),
        "word_lists": str(root_directory / "lists.json"),
    }


@pytest.fixture(scope="session")
def sentences():
    return SENTENCES


@pytest.fixture(scope="session")
def fast_options(data_options):
    return {method: data_options | options for method, options in FAST_OPTIONS.items()}


@pytest.fixture(scope="session")
def base_model(root_directory):
    return build_language_model(root_directory, "bert")


@pytest.fixture(scope="session")
def build_debiased_model(root_directory, fast_options):
    """A function that returns a tiny debiased model's directory. Copy it before modifying it."""

    def build_model(method, architecture="bert"):
        output_directory = root_directory / f"{architecture}-{method}"
        return str(
            fairbios.debias(
                build_language_model(root_directory, architecture),
                method,
                output_directory,
                **fast_options[method],
            )
        )

    return build_model


@pytest.fixture(scope="session")
def vector_file(root_directory):
    """Random vectors, with gender on the first axis of the pairs and of two occupations."""
    gender_scores = {
        "she": 1,
        "he": -1,
        "her": 1,
        "his": -1,
        "nurse": 0.8,
        "pilot": -0.8,
        "tree": 0,
    }
    rng = np.random.default_rng(0)
    rows = 0.3 * rng.normal(size=(len(gender_scores), 12))
    rows[[1, 3]] = rows[[0, 2]] + 0.05 * rng.normal(size=(2, 12))
    rows[:, 0] = list(gender_scores.values())
    lines = (
        " ".join([word, *map(str, row)]) for word, row in zip(gender_scores, rows, strict=True)
    )
    (root_directory / "vectors.txt").write_text("\n".join(lines))
    return str(root_directory / "vectors.txt")
