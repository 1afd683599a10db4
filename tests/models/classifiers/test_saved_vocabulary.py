"""A saved classifier holds no word that only one person's text contains."""

import numpy as np
import pytest

from fairbios.models.catalog import resolve
from fairbios.models.model import Examples
from fairbios.models.options import Options

COMMON_TEXTS = [f"She {verb} in ward {ward}." for verb in ("nurses", "operates") for ward in "abc"]
PERSONAL_TEXT = "She nurses with Quilla Zandervoort, 07700900123."


@pytest.mark.parametrize(
    "personal_texts",
    [
        [PERSONAL_TEXT],
        [PERSONAL_TEXT, PERSONAL_TEXT.replace("She", "He")],
        [PERSONAL_TEXT] * 5,
    ],
    ids=["single", "with counterfactual", "repeated"],
)
def test_saved_bow_has_no_word_of_a_single_text(tmp_path, personal_texts):
    texts = COMMON_TEXTS + personal_texts
    labels = np.array(["operates" in text for text in texts], int)
    classifier = resolve("bow", Options(penalty=0.1)).fit(Examples(texts, labels), classes=2)
    classifier.save(tmp_path)
    content = b"".join(path.read_bytes() for path in tmp_path.iterdir()).lower()
    assert b"operates" in content
    assert not any(word in content for word in (b"quilla", b"zandervoort", b"07700900123"))
    assert classifier.predict(COMMON_TEXTS).argmax(1).tolist() == labels[:6].tolist()
