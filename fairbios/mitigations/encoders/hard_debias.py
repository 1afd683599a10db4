"""`hard-debias` (Bolukbasi et al. 2016): neutralise neutral words, and equalise the pairs."""

from typing import Any, ClassVar

import numpy as np

from fairbios.mitigations.encoders.attribute_words import AttributeWords
from fairbios.mitigations.encoders.method import (
    CheckpointFactory,
    DebiasContext,
    DebiasResult,
    EncoderMitigation,
)
from fairbios.mitigations.encoders.static_vocabulary import StaticVocabulary
from fairbios.mitigations.encoders.subspace import compute_bias_subspace
from fairbios.models.word_vectors.static_edit import Kernel, Matrix, StaticEdit, normalise_rows
from fairbios.resources.benchmark_files import DataFile
from fairbios.resources.parsing import read_json
from fairbios.resources.published_words import DEBIASWE_REPOSITORY, GENDER_SPECIFIC_WORDS_FILE

EQUALISE_PAIRS_FILE = DEBIASWE_REPOSITORY.pin_file(
    "data/equalize_pairs.json",
    "bolukbasi/equalize_pairs.json",
    "b6e7dda64461e7828f8d184a51216a87aefcfc2b726d3691aa15b7acc2a1994c",
)


class HardDebias(EncoderMitigation):
    """Projection of the bias subspace out of neutral words, then equalisation of the pairs."""

    summary = (
        "Neutral words’ vectors lose the direction along which gendered pairs differ, and each "
        "pair is set equally far from them."
    )
    is_static = True
    exclusive_role = "debias the word vectors"
    defaults: ClassVar[dict[str, Any]] = {"components": None}

    def get_data_files(self, attribute_words: AttributeWords) -> list[DataFile]:
        return attribute_words.group_files + (
            [EQUALISE_PAIRS_FILE, GENDER_SPECIFIC_WORDS_FILE]
            if attribute_words.is_default_gender
            else []
        )

    def debias(self, work: DebiasContext, checkpoints: CheckpointFactory) -> DebiasResult:
        vocabulary, attribute_words = StaticVocabulary(work), work.attribute_words
        rows, group_sizes = vocabulary.get_defining_vectors()
        component_count = work.options["components"] or max(group_sizes) - 1
        basis, variance_ratios = compute_bias_subspace(rows, group_sizes, component_count)
        groups, gender_specific_words = attribute_words.load_groups(), []
        if attribute_words.is_default_gender:
            groups, gender_specific_words = (
                read_json(attribute_words.benchmark_files, file)
                for file in (EQUALISE_PAIRS_FILE, GENDER_SPECIFIC_WORDS_FILE)
            )
        case_functions = (str, str.lower, str.title, str.upper)
        cased_groups = [
            [convert_case(word) for word in group]
            for convert_case in case_functions
            for group in groups
        ]
        vocabulary_groups = [
            group for group in cased_groups if all(word in vocabulary.words for word in group)
        ]
        equalised: dict[str, Matrix] = {}
        for group in vocabulary.resolve_groups([*groups, *vocabulary_groups]):
            # A word can be equalised within one group only.
            if equalised.keys().isdisjoint(group):
                equalised |= zip(
                    group, equalise_vectors(vocabulary.get_unit_vectors(group), basis), strict=True
                )
        attribute_terms = [
            *gender_specific_words,
            *(
                word
                for group in [*attribute_words.load_groups(), *vocabulary_groups]
                for word in group
            ),
        ]
        preserved_words = list(
            dict.fromkeys(filter(None, map(vocabulary.resolve_spelling, attribute_terms)))
        )
        overrides = (
            dict(zip(preserved_words, vocabulary.get_unit_vectors(preserved_words), strict=True))
            | equalised
        )
        summary = {"variance_explained": variance_ratios, "equalised": len(equalised)}
        summary["kept"] = len(overrides) - len(equalised)
        edit = StaticEdit(Kernel(), basis, np.eye(component_count), basis, rescale=True)
        return vocabulary.build_result(edit, summary, overrides)


def equalise_vectors(unit_vectors: Matrix, basis: Matrix) -> Matrix:
    """Return unit vectors that differ from each other only within the span of `basis`."""
    mean = unit_vectors.mean(0)
    neutral_component = mean - mean @ basis.T @ basis
    bias_directions = normalise_rows((unit_vectors - mean) @ basis.T @ basis)
    return (
        neutral_component
        + np.sqrt(max(1 - neutral_component @ neutral_component, 0)) * bias_directions
    )
