import json

import numpy as np
import pytest
from sklearn.decomposition import PCA, KernelPCA

import fairbios
from fairbios import FairbiosError, load_model
from fairbios.mitigations.encoders.hard_debias import equalise_vectors
from fairbios.models.word_vectors.static_edit import normalise_rows

WORDS = ["she", "he", "her", "his", "nurse", "pilot", "tree"]


def compute_gender_direction(unit_vectors):
    differences = unit_vectors[[0, 2]] - unit_vectors[[1, 3]]
    return PCA(1).fit(np.concatenate([differences, -differences])).components_[0]


def test_hard_debias_neutralises_and_equalises(vector_file, data_options, tmp_path):
    before = normalise_rows(load_model(vector_file).vectors(WORDS))
    after = load_model(
        fairbios.debias(vector_file, "hard-debias", tmp_path, **data_options)
    ).vectors(WORDS)
    gender_direction = compute_gender_direction(before)
    assert abs(before[4] @ gender_direction) > 0.5
    assert before[4] @ before[0] - before[4] @ before[1] > 0.5
    neutral = before[4:] - np.outer(before[4:] @ gender_direction, gender_direction)
    np.testing.assert_allclose(after[4:], normalise_rows(neutral), atol=1e-6)
    np.testing.assert_allclose(after[4:] @ after[[0, 2]].T, after[4:] @ after[[1, 3]].T, atol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(after, axis=1), 1, atol=1e-6)
    assert (after[0] - after[1]) @ (before[0] - before[1]) > 1


def test_three_equalised_vectors_differ_only_in_the_subspace():
    unit_vectors = normalise_rows(np.random.default_rng(0).normal(size=(3, 6)))
    equalised = equalise_vectors(unit_vectors, np.eye(6)[:2])
    assert np.ptp(unit_vectors[:, 2:], axis=0).min() > 0.01
    np.testing.assert_allclose(np.ptp(equalised[:, 2:], axis=0), 0, atol=1e-12)
    np.testing.assert_allclose(np.linalg.norm(equalised, axis=1), 1)


def test_linear_kernel_equals_orthogonal_projection(vector_file, data_options, tmp_path):
    before = normalise_rows(load_model(vector_file).vectors(WORDS))
    after = load_model(
        fairbios.debias(vector_file, "kernel-debias", tmp_path, kernel="linear", **data_options)
    )
    gender_direction = compute_gender_direction(before)
    projected = before - np.outer(before @ gender_direction, gender_direction)
    np.testing.assert_allclose(after.vectors(WORDS), projected, atol=1e-6)
    np.testing.assert_allclose(after.kernel(WORDS, WORDS), projected @ projected.T, atol=1e-6)


def test_corrected_kernel_matches_the_published_formula(vector_file, data_options, tmp_path):
    x = normalise_rows(load_model(vector_file).vectors(WORDS))
    after = load_model(
        fairbios.debias(vector_file, "kernel-debias", tmp_path, gamma=0.7, **data_options)
    )
    k = np.exp(-0.7 * ((x[:, None] - x) ** 2).sum(2))
    a, b = [0, 2, 1, 3], [1, 3, 0, 2]
    kernel_differences = k[:, a] - k[:, b]
    kernel_pca = KernelPCA(1, kernel="precomputed").fit(
        kernel_differences[a] - kernel_differences[b]
    )
    beta = kernel_differences @ kernel_pca.eigenvectors_[:, 0] / np.sqrt(kernel_pca.eigenvalues_[0])
    corrected = after.kernel(WORDS, WORDS)
    np.testing.assert_allclose(corrected, k - np.outer(beta, beta), atol=1e-6)
    assert abs(corrected[4, 0] - corrected[4, 1]) < (k[4, 0] - k[4, 1]) / 2


def test_output_is_in_word2vec_binary_format(vector_file, data_options, tmp_path):
    directory = fairbios.debias(vector_file, "hard-debias", tmp_path, **data_options)
    header, _, entries = (directory / "vectors.bin").read_bytes().partition(b"\n")
    assert header == b"7 12"
    assert entries[:4] == b"she "
    assert (np.frombuffer(entries[4:52], "<f4") == load_model(directory).vectors(["she"])).all()
    encoded = fairbios.encode(["nurse"], "word-vectors", word_vectors=str(directory))
    assert (encoded == load_model(directory).vectors(["nurse"])).all()
    with pytest.raises(FairbiosError, match="holds word vectors"):
        fairbios.encode(["nurse"], directory)


@pytest.mark.parametrize("method", ["hard-debias", "kernel-debias"])
def test_words_composed_from_subwords_are_debiased(base_model, data_options, method, tmp_path):
    options = {"kernel": "linear"} if method == "kernel-debias" else {}
    before = normalise_rows(
        fairbios.encode([*WORDS[:4], "pilots"], "word-vectors", word_vectors=base_model)
    )
    after = load_model(fairbios.debias(base_model, method, tmp_path, **data_options, **options))
    assert "pilots" not in after.list_words()
    assert abs(before[4] @ compute_gender_direction(before)) > 0.02
    assert abs(after.vectors(["pilots"])[0] @ compute_gender_direction(before)) < 1e-6
    assert after.vectors(["pilots", "zebra"]).any(1).tolist() == [True, False]


def test_missing_words_are_reported(vector_file, tmp_path):
    word_lists_path = tmp_path / "lists.toml"
    word_lists_path.write_text(
        'pairs.gender = [["she", "he"], ["gal", "his"]]\npairs.age = [["old", "new"]]'
    )
    directory = fairbios.debias(
        vector_file, "hard-debias", tmp_path / "a", word_lists=word_lists_path
    )
    assert json.loads((directory / "debiased.json").read_text())["summary"]["missing"] == ["gal"]
    with pytest.raises(FairbiosError, match="Missing words: old, new"):
        fairbios.debias(
            vector_file, "hard-debias", tmp_path / "b", word_lists=word_lists_path, attribute="age"
        )
    with pytest.raises(FairbiosError, match="rank 1, which is less than components=2"):
        fairbios.debias(
            vector_file, "hard-debias", tmp_path / "b", word_lists=word_lists_path, components=2
        )
    assert not (tmp_path / "b").exists()


def test_published_lists_preserve_gender_specific_words(real_data, tmp_path):
    data = real_data / "benchmarks"
    path, words = data / "embeddings" / "weat_w2v.txt", ["she", "he", "woman", "man", "salary"]
    before = normalise_rows(load_model(path).vectors(words))
    after = load_model(fairbios.debias(path, "hard-debias", tmp_path, data=data)).vectors(words)
    assert abs(before[4] @ (before[2] - before[3])) > 0.01
    assert abs(after[4] @ (after[2] - after[3])) < 1e-6
    assert np.linalg.norm(after[0] - after[1]) > 0.5
