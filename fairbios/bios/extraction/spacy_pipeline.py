"""Analyse an opening sentence with a trained spaCy pipeline."""

import spacy

from fairbios.bios.extraction.occupations import get_pipeline_version
from fairbios.bios.text.names import PersonName
from fairbios.errors import FairbiosError

_NON_PERSON_ENTITY_LABELS = {"ORG", "PRODUCT", "WORK_OF_ART", "FAC", "EVENT"}
_MAX_CONTEXT_LENGTH = 600


class SpacyPipeline:
    """A trained spaCy pipeline that predicts sentence boundaries and named entities.

    Args:
        pipeline: The package name or directory of the pipeline.

    Raises:
        FairbiosError: If `pipeline` is missing or cannot be loaded.
    """

    def __init__(self, pipeline: str) -> None:
        get_pipeline_version(pipeline)  # Raises with installation instructions if it is missing.
        try:
            self._nlp = spacy.load(pipeline, exclude=["tagger", "attribute_ruler", "lemmatizer"])
        except (OSError, ValueError, AttributeError) as error:
            raise FairbiosError(f"spaCy cannot load the pipeline {pipeline!r}: {error}") from error

    def analyse_opening(
        self, paragraph: str, start: int, name: PersonName
    ) -> tuple[set[int], bool]:
        """Analyse the sentence about `name` at offset `start` of `paragraph`.

        Returns:
            The offsets of the predicted sentence starts from `start` on, and whether `name` is a
            non-person entity.
        """
        with self._nlp.memory_zone():
            doc = self._nlp(paragraph[start : start + _MAX_CONTEXT_LENGTH])
            sentence_starts = {start + token.idx for token in doc if token.is_sent_start}
            entity_labels = {entity.label_ for entity in doc.ents if entity.text in name.text}
        # An honorific, a degree or a birth date is better evidence than an entity label.
        is_unqualified_name = paragraph.startswith(f"{name.text} is a", start)
        return sentence_starts, is_unqualified_name and bool(
            entity_labels
        ) and entity_labels <= _NON_PERSON_ENTITY_LABELS
