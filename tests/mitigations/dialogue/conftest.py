import pytest

import fairbios
from tests.support.planted_dialogues import (
    generate_dialogues,
    generate_utterances,
    save_untrained_model,
)


@pytest.fixture(scope="session")
def root_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("reply-methods")


@pytest.fixture(scope="session")
def corpus(root_directory):
    generate_dialogues().write_parquet(path := root_directory / "dialogues.parquet")
    return str(path)


@pytest.fixture(scope="session")
def small_corpus(root_directory):
    generate_dialogues(120).write_csv(path := root_directory / "small.csv")
    return str(path)


@pytest.fixture(scope="session")
def utterances(root_directory):
    generate_utterances().write_csv(path := root_directory / "utterances.csv")
    return str(path)


@pytest.fixture(scope="session")
def base_models(root_directory):
    return {
        kind: save_untrained_model(root_directory / kind, kind) for kind in ("causal", "translator")
    }


@pytest.fixture(scope="session")
def train_model(root_directory, corpus, base_models):
    """A function that trains the tiny causal model until it has learnt the dialogues."""

    def train(method, **options):
        directory = root_directory / "-".join([method, *options])
        options |= {"corpus": corpus, "steps": 100, "learning_rate": 0.01, "precision": "float32"}
        return fairbios.debias(base_models["causal"], method, directory, **options)

    return train
