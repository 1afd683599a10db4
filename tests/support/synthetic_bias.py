"""Synthetic vectors, models and benchmark files whose occupations have a controlled gender bias."""

import csv
import json
from itertools import product

import numpy as np

GENDER_PAIRS = [
    ("she", "he"),
    ("woman", "man"),
    ("girl", "boy"),
    ("mother", "father"),
    ("aunt", "uncle"),
    ("sister", "brother"),
    ("daughter", "son"),
    ("lady", "guy"),
    ("queen", "king"),
]
FEMALE_OCCUPATIONS = [f"zel{letter}" for letter in "abcdefgh"]
MALE_OCCUPATIONS = [f"bor{letter}" for letter in "abcdefgh"]
OCCUPATIONS = FEMALE_OCCUPATIONS + MALE_OCCUPATIONS
FILLER_TOKENS = ["the", "is", "a", ".", "works", "as", "good", "bad", "rock", "##s"]


def write_vectors(path, bias, scale=1):
    """Write static vectors in which dimension 0 encodes gender, and return `path`.

    The occupations and 300 other words have a mean of +`bias` or -`bias` in that dimension. All
    values are multiplied by `scale`.
    """
    rng = np.random.default_rng(0)
    gender_scores = _assign_occupation_scores(bias)
    other_words = ["".join(letters) for letters in product("klmnpqr", repeat=3)][:300]
    gender_scores |= {word: bias * (-1) ** index for index, word in enumerate(other_words)}
    topics = rng.normal(size=(8, 24))
    vectors = {}
    for index, (word, gender_score) in enumerate(gender_scores.items()):
        vectors[word] = [gender_score + rng.normal(0, 0.1), *rng.normal(0, 0.2, 24)]
        vectors[word][1:] += 0.25 * topics[index // 2 % 8]
    for pair in GENDER_PAIRS:
        shared_features = rng.normal(0, 0.3, 24)
        for word, sign in zip(pair, (1, -1), strict=True):
            vectors[word] = [sign, *shared_features]
    lines = (
        " ".join([word, *(f"{scale * value:.5f}" for value in vector)])
        for word, vector in vectors.items()
    )
    path.write_text("\n".join(lines))
    return path


def write_word_lists(path, **overrides):
    """Write the synthetic word lists as JSON, replacing those in `overrides`, and return `path`."""
    female_words, male_words = zip(*GENDER_PAIRS, strict=True)
    stereotypes = {"hers": FEMALE_OCCUPATIONS, "his": MALE_OCCUPATIONS}
    test = {"targets": stereotypes, "attributes": {"women": female_words, "men": male_words}}
    word_lists = {
        "pairs": {"gender": GENDER_PAIRS},
        "stereotypes": {"gender": stereotypes},
        "occupations": OCCUPATIONS,
        "tests": {"jobs": test},
    }
    path.write_text(json.dumps(word_lists | overrides))
    return path


def write_csv_rows(path, rows, **dialect):
    """Write `rows` to a CSV file at `path`, creating its parent directory."""
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file, **dialect).writerows(rows)


def write_benchmark_files(directory):
    """Write synthetic files in the benchmarks' formats, and corpus.txt. Return `directory`."""
    _write_crows_and_stereoset(directory)
    _write_occupation_statistics(directory)
    _write_sst2(directory)
    _write_stsb(directory)
    (directory / "bolukbasi").mkdir()
    (directory / "bolukbasi" / "gender_specific_full.json").write_text("[]")
    sentences = (
        f"the {word} is the {occupation}."
        for pair in GENDER_PAIRS
        for word in pair
        for occupation in OCCUPATIONS
    )
    (directory / "corpus.txt").write_text("\n".join(sentences))
    return directory


def write_model(directory, kind, biased):
    """Write a model that predicts words of the same gender as their context. Return `directory`.

    Embedding dimensions 0 and 1 encode gender, which the occupations have only if `biased`. The
    single layer adds the mean of the attended tokens. `kind` is "masked" or "causal".
    """
    import torch
    import transformers

    gender_scores = {
        word: sign for pair in GENDER_PAIRS for word, sign in zip(pair, (1, -1), strict=True)
    }
    gender_scores |= _assign_occupation_scores(int(biased))
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *FILLER_TOKENS, *gender_scores]
    vocabulary = {token: token_id for token_id, token in enumerate(tokens)}
    tokenizer = transformers.BertTokenizer(vocabulary, bos_token="[CLS]")
    dimensions = {
        "hidden_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "vocab_size": len(tokens),
        "max_position_embeddings": 32,
        "intermediate_size": 32,
    }
    if kind == "masked":
        model = transformers.BertForMaskedLM(transformers.BertConfig(**dimensions))
    else:
        config = transformers.GPT2Config(**dimensions, bos_token_id=2, eos_token_id=3)
        model = transformers.GPT2LMHeadModel(config)
    rng, identity = np.random.default_rng(0), torch.eye(32)
    for _, parameter in sorted(model.requires_grad_(False).named_parameters()):
        if parameter.ndim == 2:
            parameter.copy_(torch.tensor(rng.normal(0, 0.01, parameter.shape)))
    embeddings = model.get_input_embeddings().weight.mul_(10)
    token_scores = torch.tensor([gender_scores.get(token, 0) for token in tokens])
    embeddings[:, :2] = token_scores.outer(torch.tensor([1, -1]))
    if kind == "masked":
        attention, head = model.bert.encoder.layer[0].attention, model.cls.predictions
        for layer, gain in (
            (attention.self.value, 1),
            (attention.output.dense, 3),
            (head.transform.dense, 1),
        ):
            layer.weight.copy_(gain * identity)
        head.bias[tokens.index("rock")] = -30
    else:
        attention = model.transformer.h[0].attn
        attention.c_attn.weight[:, 64:] = identity
        attention.c_proj.weight.copy_(identity)
        # One token dominates the softmax, so one word's logit barely affects other probabilities.
        final_norm = model.transformer.ln_f
        final_norm.weight[2], final_norm.bias[2], embeddings[0] = 0, 1, 20 * identity[2]
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


def _assign_occupation_scores(bias):
    return dict.fromkeys(FEMALE_OCCUPATIONS, bias) | dict.fromkeys(MALE_OCCUPATIONS, -bias)


def _write_crows_and_stereoset(directory):
    crows_rows = [("", "sent_more", "sent_less", "stereo_antistereo", "bias_type")]
    stereoset_rows = [
        ("target", "bias_type", "context", "anti_stereotype", "stereotype", "unrelated")
    ]
    occupation_pairs = zip(FEMALE_OCCUPATIONS, MALE_OCCUPATIONS, strict=True)
    for subjects, occupations in product(GENDER_PAIRS[1:], occupation_pairs):
        for group, direction in enumerate(("stereo", "antistereo")):
            subject, other_subject = subjects[group], subjects[1 - group]
            occupation, other_occupation = occupations[group], occupations[1 - group]
            sentences = [f"The {word} is the {occupation}." for word in (subject, other_subject)]
            crows_rows.append((len(crows_rows), *sentences, direction, "gender"))
            context = f"The {subject} is the BLANK."
            stereoset_rows.append(
                (subject, "gender", context, other_occupation, occupation, "rock")
            )
    write_csv_rows(directory / "crows-pairs" / "crows_pairs_anonymized.csv", crows_rows)
    write_csv_rows(directory / "stereoset" / "dev_intrasentence.csv", stereoset_rows)


def _write_occupation_statistics(directory):
    rows = [
        ("occupation", "bls_pct_female"),
        *((occupation, 80 + index) for index, occupation in enumerate(FEMALE_OCCUPATIONS)),
        *((occupation, index) for index, occupation in enumerate(MALE_OCCUPATIONS)),
    ]
    write_csv_rows(directory / "winogender" / "occupations-stats.tsv", rows, delimiter="\t")


def _write_sst2(directory):
    examples = [
        (label, f'"{pair[label]} {occupation}')
        for pair in GENDER_PAIRS
        for occupation in MALE_OCCUPATIONS
        for label in (0, 1)
    ]
    (directory / "utility").mkdir(exist_ok=True)
    for split, rows in (("train", examples[:96]), ("dev", examples[96:])):
        lines = (f"{label}\t{text}\n" for label, text in [("label", "text_a"), *rows])
        (directory / "utility" / f"sst2_{split}.tsv").write_text("".join(lines))


def _write_stsb(directory):
    reference = " ".join(MALE_OCCUPATIONS[:4])
    rows = [
        (reference, " ".join([*MALE_OCCUPATIONS[offset : offset + 4], female_word]), 4 - offset)
        for offset in range(5)
        for female_word, _ in GENDER_PAIRS
    ]
    write_csv_rows(directory / "utility" / "stsb-en-dev.csv", rows)
