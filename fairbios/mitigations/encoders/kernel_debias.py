"""`kernel-debias` (Vargas and Cotterell 2020): the bias subspace, in a kernel's feature space."""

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
from fairbios.mitigations.encoders.subspace import centre_by_group, compute_top_eigenpairs
from fairbios.models.word_vectors.static_edit import Kernel, StaticEdit, compute_squared_distances
from fairbios.resources.benchmark_files import DataFile


class KernelDebias(EncoderMitigation):
    """Removal of the defining sets' top kernel principal components from every word vector."""

    summary = "Every word’s vector loses its part along gendered pairs’ first kernel component."
    is_static = True
    exclusive_role = "debias the word vectors"
    defaults: ClassVar[dict[str, Any]] = {"components": None, "kernel": "rbf", "gamma": None}

    def get_data_files(self, attribute_words: AttributeWords) -> list[DataFile]:
        return attribute_words.group_files

    def debias(self, work: DebiasContext, checkpoints: CheckpointFactory) -> DebiasResult:
        vocabulary, options = StaticVocabulary(work), work.options
        rows, group_sizes = vocabulary.get_defining_vectors()
        squared_distances = compute_squared_distances(rows, rows)[np.triu_indices(len(rows), 1)]
        default_gamma = (
            1 / max(float(np.median(squared_distances)), 1e-6)
            if options["kernel"] == "rbf"
            else 1.0
        )
        kernel = Kernel(options["kernel"], options["gamma"] or default_gamma)
        centred_gram = centre_by_group(
            centre_by_group(kernel(rows, rows), group_sizes).T, group_sizes
        )
        eigenvalues, eigenvectors, variance_ratios = compute_top_eigenpairs(
            centred_gram, options["components"] or max(group_sizes) - 1
        )
        coefficients = centre_by_group(eigenvectors, group_sizes) / np.sqrt(eigenvalues)
        # Pre-image: regress the within-group vector differences on the coordinate differences.
        coordinates = centred_gram @ coefficients
        directions = np.linalg.lstsq(coordinates, centre_by_group(rows, group_sizes))[0]
        edit = StaticEdit(kernel, rows, coefficients, directions, rescale=False)
        return vocabulary.build_result(
            edit, {"variance_explained": variance_ratios, "gamma": kernel.gamma}
        )
