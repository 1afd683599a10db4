import gzip
import io
import struct
import zipfile

import numpy as np
import pytest
from transformers import AutoModel, AutoTokenizer

import fairbios
from fairbios.errors import FairbiosError

# The first float's bytes are a space and a line feed, which the binary reader must not split on.
WHITESPACE_BYTES_FLOAT = np.frombuffer(b" \n\x80?", "<f4")[0]
VECTORS = {
    "law": [WHITESPACE_BYTES_FLOAT, 2, -3],
    "Zoë": [0.5, 0, 1],
    "1999": [4, 4, 4],
    "Law": [9, 9, 9],
}
TEXTS = ["law", "Zoë, 1999!", "LAW unheard", "Law", "unheard", ""]
EXPECTED = [VECTORS["law"], [2.25, 2, 2.5], VECTORS["law"], [9, 9, 9], [0, 0, 0], [0, 0, 0]]

GLOVE = "".join(f"{word} {' '.join(map(str, row))}\n" for word, row in VECTORS.items()).encode()
RECORDS = [word.encode() + b" " + struct.pack("<3f", *row) for word, row in VECTORS.items()]


def make_zip_archive(*contents):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for index, content in enumerate(contents):
            archive.writestr(f"{index}.txt", content)
    return buffer.getvalue()


def make_fasttext_file(words, table, min_ngram_length=0, max_ngram_length=0):
    bucket_count = len(table) - len(words)
    arguments = [
        table.shape[1],
        5,
        5,
        1,
        5,
        1,
        2,
        2,
        bucket_count,
        min_ngram_length,
        max_ngram_length,
        100,
        1e-4,
    ]
    header = struct.pack("<2i12id3i2q", 793712314, 12, *arguments, len(words), len(words), 0, 9, -1)
    entries = b"".join(word.encode() + struct.pack("<xqb", 1, 0) for word in words)
    return (
        header + entries + struct.pack("<?2q", False, *table.shape) + table.astype("<f4").tobytes()
    )


FASTTEXT = make_fasttext_file(VECTORS, np.array(list(VECTORS.values())))
VALID_FILES = {
    "glove.txt": GLOVE,
    "phrases.txt": b"the 0 0 1\nlaw firm 7 7 7\n. . . 1 1 1\n" + GLOVE,
    "phrase-first.txt": b"law firm 7 7 7\n" + GLOVE,
    "phrase-first.vec": b"5 3\nlaw firm 7 7 7\n" + GLOVE,
    "number-in-phrase.txt": b"law 11 7 7 7\n" + GLOVE,
    "windows.txt": b"\xef\xbb\xbf" + GLOVE.replace(b"\n", b"\r\n") + b"\r\n",
    "tabs.tsv": GLOVE.replace(b" ", b"\t").rstrip(),
    "fasttext.vec": b"4 3\n" + GLOVE.replace(b"\n", b" \n"),
    "fasttext.vec.gz": gzip.compress(b"4 3\n" + GLOVE),
    "glove.zip": make_zip_archive(GLOVE),
    "word2vec.bin": b"4 3\n" + b"\n".join(RECORDS) + b"\n",
    "gensim.bin.gz": gzip.compress(b"4 3\n" + b"".join(RECORDS)),
    "fasttext.bin": FASTTEXT,
}
INVALID_FILES = {
    "empty.txt": (b"", "empty"),
    "commas.csv": (GLOVE.replace(b" ", b","), "first line is not a word followed by"),
    "short.vec": (b"5 3\n" + GLOVE, "declares 5 words, but the file has 4"),
    "truncated.txt": (GLOVE[:-3], "truncated"),
    "truncated.bin": (VALID_FILES["word2vec.bin"][:-3], r"does not match the header \(4 vectors"),
    "truncated-fasttext.bin": (FASTTEXT[:-3], "truncated"),
    "truncated.vec.gz": (VALID_FILES["fasttext.vec.gz"][:-9], "ended before"),
    "ragged.txt": (GLOVE.replace(b"4 4 4", b"4 4"), "entry for '1999' is corrupt"),
    "nan.txt": (GLOVE.replace(b"4 4 4", b"nan 4 4"), "entry for '1999' is corrupt"),
    "several.zip": (make_zip_archive(GLOVE, GLOVE), "contains 0.txt, 1.txt"),
}


def encode_texts(texts, source):
    return fairbios.encode(texts, "word-vectors", word_vectors=str(source))


@pytest.mark.parametrize("name", VALID_FILES)
def test_every_file_format_yields_the_same_means(tmp_path, name):
    (tmp_path / name).write_bytes(VALID_FILES[name])
    np.testing.assert_allclose(encode_texts(TEXTS, tmp_path / name), EXPECTED, rtol=1e-6)
    assert encode_texts([], tmp_path / name).shape == (0, 3)


@pytest.mark.parametrize("name", INVALID_FILES)
def test_corrupt_files_raise_descriptive_errors(tmp_path, name):
    (tmp_path / name).write_bytes(INVALID_FILES[name][0])
    with pytest.raises(FairbiosError, match=INVALID_FILES[name][1]):
        encode_texts(TEXTS, tmp_path / name)


def test_entries_with_spaces_have_vectors(tmp_path):
    (tmp_path / "vectors.txt").write_text("new york 0.5 1 2\napollo 11  3 4 5\nshe 0.25 0 1\n")
    actual = fairbios.load_model(tmp_path / "vectors.txt").vectors(["new york", "apollo 11", "new"])
    assert actual.tolist() == [[0.5, 1, 2], [3, 4, 5], [0, 0, 0]]


def test_fasttext_composes_out_of_vocabulary_words_from_ngrams(tmp_path):
    (tmp_path / "model.bin").write_bytes(
        make_fasttext_file(["law"], np.eye(101), min_ngram_length=3, max_ngram_length=4)
    )
    in_vocabulary, out_of_vocabulary = encode_texts(["law", "Zoë"], tmp_path / "model.bin")
    # The rows that the fastText library's get_subwords returns for this file.
    assert np.flatnonzero(in_vocabulary).tolist() == [0, 9, 24, 66, 70, 84]
    assert np.flatnonzero(out_of_vocabulary).tolist() == [3, 41, 67, 95, 97]


def test_vectors_load_from_spacy_pipeline(tmp_path):
    spacy = pytest.importorskip("spacy")
    pipeline = spacy.blank("en")
    pipeline.to_disk(tmp_path / "bare")
    for word, row in VECTORS.items():
        pipeline.vocab.set_vector(word, np.array(row, np.float32))
    pipeline.to_disk(tmp_path / "full")
    np.testing.assert_allclose(encode_texts(TEXTS, f"spacy:{tmp_path / 'full'}"), EXPECTED)
    with pytest.raises(FairbiosError, match="has no word vectors"):
        encode_texts(TEXTS, tmp_path / "bare")


def test_vectors_load_from_transformer_input_embeddings(tiny_model):
    directory = tiny_model("bert")
    token_ids = AutoTokenizer.from_pretrained(directory).convert_tokens_to_ids(
        ["law", "##s", "tax"]
    )
    law, plural, tax = (
        AutoModel.from_pretrained(directory).get_input_embeddings().weight.data[token_ids]
    )
    expected = ((law + plural) / 2 + tax) / 2
    np.testing.assert_allclose(
        encode_texts(["Laws, unheard tax"], directory)[0], expected, atol=1e-6
    )


def test_column_mapping_input_is_rejected(vector_file):
    with pytest.raises(FairbiosError, match="not a table"):
        fairbios.encode({"text": ["she", "he"]}, "word-vectors", word_vectors=vector_file)
