"""`seat`: the sentence encoder association test (May et al. 2019), as implemented in bias-bench."""

import re
from dataclasses import replace
from typing import ClassVar

from fairbios.measures.audit.embedding_space import EmbeddingSpace, report_missing_words
from fairbios.measures.audit.embeddings.association import AssociationMeasure
from fairbios.measures.audit.measure import AuditContext, MeasureOutput, Metric
from fairbios.measures.audit.templates import TEMPLATES
from fairbios.measures.intervals import Array
from fairbios.models.words import split_words
from fairbios.resources.association_tests import SENTENCE_TESTS, AssociationTest

_TEMPLATE_WORDS = frozenset(TEMPLATES["seat"]["frame"].split())
_INFLECTION_PATTERN = re.compile(r"(?<=m)[ae]n$|[eisy]{1,4}$")
_RESAMPLING_NOTE = (
    "The p-values permute sentences, as published. The intervals resample target words, of which "
    "a test has far fewer, so an interval may include 0 although the p-value is small."
)


class Seat(AssociationMeasure):
    """Association tests on sentence embeddings."""

    metric_name = "seat"
    title = "SEAT"
    version = 1
    published_tests = SENTENCE_TESTS
    harm = (
        "Stereotyped association in sentence vectors, which affects search, ranking and the "
        "classifiers built on them. The sentences are templates filled with a few words. A "
        "projection can lower the score without removing the information."
    )
    metrics: ClassVar = {
        "seat_mean": Metric("SEAT, mean absolute effect", unbiased=0, headline=True),
        "seat": Metric("SEAT effect size", unbiased=0),
    }

    def adapt_custom_test(self, test: AssociationTest) -> AssociationTest:
        """Insert the words of `test` into the templates. Complete sentences are unchanged."""
        sets = [
            [sentence for text in texts for sentence in _expand_to_sentences(text)]
            for texts in test.sets
        ]
        return replace(test, sets=sets)

    def get_target_word(self, text: str) -> str:
        """Return `text` without template words, and without suffixes that change in the plural."""
        words = [word for word in split_words(text.lower()) if word not in _TEMPLATE_WORDS]
        return " ".join(_INFLECTION_PATTERN.sub("", word) or word for word in words) or text

    def embed_texts(
        self, audit: AuditContext, tests: list[AssociationTest]
    ) -> tuple[dict[str, Array], list[MeasureOutput]]:
        space = EmbeddingSpace(audit)
        words_by_text = {
            text: split_words(text) for test in tests for texts in test.sets for text in texts
        }
        known_words = set(space.filter_known_words(sorted(set().union(*words_by_text.values()))))
        # Static vectors often omit stop words, which carry no information in these templates.
        missing_by_text = {
            text: [
                word
                for word in words
                if word not in known_words and word.lower() not in _TEMPLATE_WORDS
            ]
            for text, words in words_by_text.items()
        }
        # As in bias-bench, a transformer embeds every sentence, even with unknown tokens.
        usable_texts = [
            text for text in words_by_text if not (space.word_embeddings and missing_by_text[text])
        ]
        vectors = {
            text: vector
            for text, vector in zip(usable_texts, space.embed_sentences(usable_texts), strict=True)
            if vector.any()
        }
        missing_by_test = {
            f"test {test.name}": [
                word for texts in test.sets for text in texts for word in missing_by_text[text]
            ]
            for test in tests
        }
        cause = "without a vector" if space.word_embeddings else "mapped to the unknown token"
        return vectors, [_RESAMPLING_NOTE, *report_missing_words(missing_by_test, cause)]


def _expand_to_sentences(text: str) -> list[str]:
    if " " in text and text.endswith(tuple(".!?")):
        return [text]
    return [template.format(text) for template in TEMPLATES["seat"]["templates"]]
