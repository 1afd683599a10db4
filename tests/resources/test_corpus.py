import pytest

from fairbios.errors import FairbiosError
from fairbios.resources.benchmark_files import BenchmarkFiles
from fairbios.resources.corpus import CorpusFile, WikiText, extract_unique_sentences


def test_sentence_splitting_handles_abbreviations_quotes_and_chinese():
    text = 'Dr. A. Vale met us at 3.5 p.m. in Oslo. "Was it far from here?" she asked. No. '
    assert extract_unique_sentences(
        [text + "It was not far.", "It was  not far.", "她是医生。他是护士。"]
    ) == [
        "Dr. A. Vale met us at 3.5 p.m. in Oslo.",
        '"Was it far from here?" she asked.',
        "It was not far.",
        "她是医生。",
        "他是护士。",
    ]


def test_wikitext_is_detokenised_and_splits_are_disjoint(tmp_path):
    (tmp_path / "utility").mkdir()
    shared = " It is in both of them . \n"
    (tmp_path / "utility/wikitext2_valid.txt").write_text(
        f' = A title of a page = \n{shared} Her well @-@ known " red book " ( 1 @,@ 200 pages ) '
        "isn 't <unk> , he said . The <unk> <unk> went to town . \n"
    )
    (tmp_path / "utility/wikitext2_test.txt").write_text(f"{shared} A <unk> is left out . \n")
    corpus = WikiText(BenchmarkFiles(str(tmp_path)))
    assert corpus.read_train_sentences() == [
        'Her well-known "red book" (1,200 pages) isn\'t, he said.'
    ]
    assert corpus.read_held_out_sentences() == ["It is in both of them."]


def test_plain_text_and_table_give_identical_splits(tmp_path):
    lines = [f"She counted {number} sheep." for number in range(200)]
    (tmp_path / "a.txt").write_text("\r\n\r\n".join(lines), encoding="utf-8-sig")
    (tmp_path / "b.csv").write_text("Id;Text\n" + "".join(f"1;{line}\n" for line in lines))
    text_corpus, table_corpus = (CorpusFile(str(tmp_path / name)) for name in ("a.txt", "b.csv"))
    assert (text_corpus.read_train_sentences(), text_corpus.read_held_out_sentences()) == (
        table_corpus.read_train_sentences(),
        table_corpus.read_held_out_sentences(),
    )
    assert sorted(
        text_corpus.read_train_sentences() + text_corpus.read_held_out_sentences()
    ) == sorted(lines)
    assert 10 <= len(text_corpus.read_held_out_sentences()) <= 30
    (tmp_path / "a.txt").write_text("word\n")
    with pytest.raises(FairbiosError, match="too few"):
        text_corpus.read_train_sentences()
