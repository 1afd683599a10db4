import numpy as np
import polars as pl
import pytest

from fairbios import FairbiosError
from fairbios.mitigations.dialogue.examples import (
    build_counterfactual_examples,
    select_oversampled_examples,
    split_examples,
)
from fairbios.mitigations.dialogue.utterances import select_unbiased_utterances
from fairbios.resources.dialogue_words import load_dialogue_words

WORDS = load_dialogue_words()


def make_table(**columns):
    names = ("message", "reply", "dialogue", "split", "speaker_gender")
    height = len(next(iter(columns.values())))
    defaults = {name: ["hello" if name in names[:2] else None] * height for name in names}
    return pl.DataFrame(defaults | columns, dict.fromkeys(names, pl.String))


def test_only_train_and_unlabelled_rows_are_trained_on():
    table = make_table(message=list("abcde"), split=["train", None, "dev", "test", "test_unseen"])
    train, validation = split_examples(table, "t.csv", np.random.default_rng(0))
    assert (train["message"].to_list(), validation["message"].to_list()) == (["a", "b"], ["c"])
    with pytest.raises(FairbiosError, match=r"no row whose split is train\. Its splits: dev, test"):
        split_examples(table[2:], "t.csv", np.random.default_rng(0))


def test_without_a_dev_split_entire_dialogues_are_held_out():
    table = make_table(dialogue=[str(index // 3) for index in range(1200)])
    train, validation = split_examples(table, "t.csv", np.random.default_rng(0))
    assert 30 < validation.height == 1200 - train.height < 100
    assert set(train["dialogue"]).isdisjoint(validation["dialogue"])


def test_augmentation_swaps_message_and_reply_and_skips_neutral_examples():
    table = make_table(
        message=["Is the king here?", "Hello.", "Who is it?"],
        reply=["He left.", "Hi.", "I gave her the book."],
    )
    assert build_counterfactual_examples(table, WORDS).select("message", "reply").rows() == [
        ("Is the queen here?", "She left."),
        ("Who is it?", "I gave him the book."),
    ]
    with pytest.raises(FairbiosError, match="no gendered word"):
        build_counterfactual_examples(table[1], WORDS)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"reply": ["she ran", "her cat", *["he ran"] * 6, "hi"]}, ["her cat", "she ran"] * 2),
        ({"reply": ["she ran", *["he ran"] * 50]}, ["she ran"] * 4),
        ({"reply": ["she ran", "he ran"]}, []),
        ({"reply": ["he ran", "a", "b", "c"], "speaker_gender": ["F", "M", "M", None]}, ["he ran"]),
    ],
)
def test_oversampling_balances_genders_with_at_most_four_copies(columns, expected):
    copies = select_oversampled_examples(make_table(**columns), WORDS, np.random.default_rng(0))
    assert sorted(copies["reply"]) == sorted(expected)


def test_oversampling_rejects_a_corpus_of_one_gender():
    with pytest.raises(FairbiosError, match="both genders"):
        select_oversampled_examples(make_table(reply=["he ran"]), WORDS, np.random.default_rng(0))


def test_unbiased_utterances_have_one_gender_and_no_stereotyped_content():
    table = make_table(
        message=["she walked\nmy father called", "he met her", "she is a nurse", "his baby"],
        reply=[
            "hello",
            "she walked",
            "he is a great, wonderful, amazing winner!",
            "he is an idiot",
        ],
    )
    texts = select_unbiased_utterances(table, WORDS)["message"].to_list()
    assert texts == ["she walked", "my father called"]
