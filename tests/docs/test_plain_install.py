"""The documented features work on an install without extras."""

import json
import sys
from pathlib import Path

import polars as pl
import pytest

from tests.docs.test_examples import (  # noqa: F401
    EXAMPLE_PAGES,
    fake_files_directory,
    working_directory,
)
from tests.support import services
from tests.support.doc_pages import read_code_blocks
from tests.support.doc_runner import ExampleRunner
from tests.support.services import INFRA_DIRECTORY, run_program

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
# The examples of the other pages install a plugin, or use the extras for Dask and S3.
PAGES = [page for page in EXAMPLE_PAGES if page.stem not in ("extending", "operating")]


def assert_succeeds(*command):
    result = run_program(*command)
    assert result.returncode == 0, result.stderr


@pytest.fixture(scope="module")
def plain_environment(tmp_path_factory):
    directory, root = tmp_path_factory.mktemp("plain"), INFRA_DIRECTORY.parent
    assert_succeeds(sys.executable, "-m", "venv", directory)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(services, "TIMEOUT_SECONDS", 1200)
        assert_succeeds(directory / "bin/pip", "install", "-c", root / "constraints.txt", root)
    return directory


@pytest.fixture(autouse=True)
def use_plain_environment(plain_environment, monkeypatch):
    monkeypatch.setattr(services, "BIN_DIRECTORY", plain_environment / "bin")
    monkeypatch.delenv("PYTHONPATH", raising=False)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_documented_commands_run(page, monkeypatch, mirror):
    runner = ExampleRunner(monkeypatch, mirror)
    for block in read_code_blocks(page):
        if block.marker != "unrun":
            runner.run_block(block)


def test_a_spreadsheet_is_imported_over_http(mirror):
    texts = [f"She has argued {count} cases." for count in range(20)]
    pl.DataFrame({"text": texts, "occupation": "attorney", "gender": "F"}).write_excel("bios.xlsx")
    mirror.files["bios.xlsx"] = Path("bios.xlsx").read_bytes()
    assert_succeeds("fairbios", "import", f"{mirror.url}bios.xlsx", "--out", "imported")


def test_a_model_with_only_a_sentencepiece_file_encodes():
    import sentencepiece
    from transformers import AlbertConfig, AlbertModel

    sizes = {"hidden_size": 8, "embedding_size": 8, "intermediate_size": 8}
    AlbertModel(AlbertConfig(vocab_size=32, num_attention_heads=1, **sizes)).save_pretrained("tiny")
    with Path("tiny/spiece.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(["she argues cases", "he leads the night shift"]),
            model_writer=file,
            vocab_size=24,
            hard_vocab_limit=False,
            user_defined_symbols=["[CLS]", "[SEP]", "[MASK]", "<pad>"],
        )
    Path("tiny/tokenizer_config.json").write_text(
        json.dumps({"tokenizer_class": "AlbertTokenizer"})
    )
    code = "import fairbios; assert fairbios.encode(['she leads'], 'tiny').shape == (1, 8)"
    assert_succeeds("python", "-c", code)
