"""Fixtures for model tests: a synthetic corpus, tiny transformers and word vectors."""

from dataclasses import dataclass

import numpy as np
import pytest

CUES = [
    ["patients", "ward", "hospital", "care"],
    ["tax", "audit", "ledger", "firm"],
    ["court", "law", "trial", "appeal"],
]
FILLER = ["she", "he", "works", "in", "the", "and", "of", "for", "with", "has", "her", "his"]
WORDS = [*FILLER, *(cue for cues in CUES for cue in cues)]
ARCHITECTURES = ["bert", "minilm", "roberta", "albert", "distilbert", "gpt2"]


@dataclass
class Corpus:
    """Synthetic texts of filler words, each with two cue words that determine its class."""

    texts: list
    labels: np.ndarray
    words: list
    cues: list


@pytest.fixture(scope="session")
def corpus():
    """240 texts in 3 balanced classes."""
    rng = np.random.default_rng(0)
    labels = np.arange(240) % 3
    texts = []
    for label in labels:
        words = [*rng.choice(FILLER, rng.integers(1, 9)), *rng.choice(CUES[label], 2)]
        texts.append(" ".join(rng.permutation(words)))
    return Corpus(texts, labels, WORDS, CUES)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    import torch

    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    return request.param


@pytest.fixture(params=ARCHITECTURES)
def architecture(request):
    return request.param


def _build_tokenizer(architecture):
    import tokenizers
    import transformers

    if architecture in ("roberta", "gpt2"):
        special_tokens = (
            ["<|endoftext|>"] if architecture == "gpt2" else ["<s>", "<pad>", "</s>", "<unk>"]
        )
        tokenizer = tokenizers.ByteLevelBPETokenizer()
        tokenizer.train_from_iterator(
            [" ".join(WORDS), *WORDS],
            min_frequency=1,
            special_tokens=special_tokens,
            show_progress=False,
        )
        if architecture == "gpt2":  # Like GPT-2's, it has no padding token and adds no tokens.
            return transformers.TokenizersBackend(
                tokenizer_object=tokenizer._tokenizer, eos_token=special_tokens[0]
            )
        tokenizer.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
        return transformers.TokenizersBackend(
            tokenizer_object=tokenizer._tokenizer, pad_token="<pad>"
        )
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "##s", *WORDS]
    return transformers.BertTokenizer(vocab={word: index for index, word in enumerate(vocabulary)})


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A factory from architecture name to the directory of a seeded random 40-token model."""
    import torch
    import transformers

    root = tmp_path_factory.mktemp("models")
    common_config = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    common_config |= {"max_position_embeddings": 40, "initializer_range": 0.1}
    config_overrides = {
        "bert": {"intermediate_size": 64},
        "roberta": {"intermediate_size": 64, "max_position_embeddings": 42, "type_vocab_size": 1},
        "albert": {"intermediate_size": 64, "embedding_size": 16, "num_hidden_groups": 2}
        | {"num_hidden_layers": 4},
        "distilbert": {"hidden_dim": 64},
        "gpt2": {"bos_token_id": 0, "eos_token_id": 0},
    }

    def get_model_directory(architecture):
        path = root / architecture
        if not path.exists():
            model_type = "bert" if architecture == "minilm" else architecture
            tokenizer = _build_tokenizer(model_type)
            config = common_config | config_overrides[model_type] | {"vocab_size": len(tokenizer)}
            torch.manual_seed(0)
            model = transformers.AutoModel.from_config(
                transformers.AutoConfig.for_model(model_type, **config)
            )
            for parameter in model.parameters():
                # Biases are initialised to 0 and norm weights to 1, which would hide swapped ones.
                if parameter.ndim == 1:
                    parameter.data += 0.1 * torch.randn_like(parameter)
            model.save_pretrained(path)
            tokenizer.save_pretrained(path)
            if architecture == "minilm":
                (path / "sentence_bert_config.json").write_text('{"max_seq_length": 20}')
        return str(path)

    return get_model_directory


@pytest.fixture(scope="session")
def vector_file(tmp_path_factory):
    """The path of a text file with a random 32-dimensional vector for each of `WORDS`."""
    path = tmp_path_factory.mktemp("vectors") / "words.txt"
    vectors = np.random.default_rng(0).normal(size=(len(WORDS), 32))
    lines = (" ".join([word, *map(str, row)]) for word, row in zip(WORDS, vectors, strict=True))
    path.write_text("\n".join(lines))
    return str(path)
