"""`weat`: the word embedding association test (Caliskan et al. 2017)."""

from typing import ClassVar

from fairbios.measures.audit.embedding_space import EmbeddingSpace, report_missing_words
from fairbios.measures.audit.embeddings.association import AssociationMeasure
from fairbios.measures.audit.measure import AuditContext, MeasureOutput, Metric
from fairbios.measures.intervals import Array
from fairbios.resources.association_tests import WORD_TESTS, AssociationTest


class Weat(AssociationMeasure):
    """Association tests on word embeddings."""

    metric_name = "weat"
    title = "WEAT"
    version = 1
    published_tests = WORD_TESTS
    harm = (
        "Stereotyped association: one group's words are closer than another's to careers, science "
        "or pleasant words. Each list has few words, and a score near 0 shows neither that the "
        "association is absent nor how a downstream system will behave."
    )
    metrics: ClassVar = {
        "weat_mean": Metric("WEAT, mean absolute effect", unbiased=0, headline=True),
        "weat": Metric("WEAT effect size", unbiased=0),
    }

    def embed_texts(
        self, audit: AuditContext, tests: list[AssociationTest]
    ) -> tuple[dict[str, Array], list[MeasureOutput]]:
        space = EmbeddingSpace(audit)
        words_by_test = {
            test.name: [word for words in test.sets for word in words] for test in tests
        }
        known_words = space.filter_known_words(sorted(set().union(*words_by_test.values())))
        vectors = dict(zip(known_words, space.embed_words(known_words), strict=True))
        missing_words = {
            f"test {name}": [word for word in words if word not in vectors]
            for name, words in words_by_test.items()
        }
        return vectors, list(report_missing_words(missing_words, "without a vector"))
