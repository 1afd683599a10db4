"""Times each debiasing method on BERT-base or on word vectors.

The times include saving the model. There is no store, so there are no checkpoints.
"""

import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.gpu.texts import generate_sentences, write_word_lists
from benchmarks.gpu.workload import Workload
from benchmarks.harness import Result, measure_seconds
from fairbios.mitigations.encoders.method import DebiasContext
from fairbios.mitigations.encoders.registry import BUILT_IN_METHODS, METHODS
from fairbios.models.debiased import DebiasedModelMetadata
from fairbios.models.sources import resolve_vectors_source
from fairbios.resources.corpus import Corpus
from fairbios.settings.debias import DEBIAS_PREFIX, DebiasSettings

# Each method reads the options that it has. The defaults would take too long together.
GPU_OPTIONS = {"sentences": 2500, "steps": 100, "prompt_words": 250, "prompt_extensions": 20}
GPU_OPTIONS |= {"prompt_beam": 5}
TINY_OPTIONS = {"sentences": 24, "steps": 4, "prompt_words": 6, "prompt_extensions": 2}
TINY_OPTIONS |= {"prompt_beam": 2, "prompt_pairs": 4, "prompt_length": 2}


@dataclass(frozen=True)
class _GeneratedCorpus(Corpus):
    sentence_count: int
    name = "the generated corpus"

    @property
    def identity(self) -> Any:
        return {"generated": self.sentence_count}

    def read_train_sentences(self) -> list[str]:
        return generate_sentences(self.sentence_count)

    def read_held_out_sentences(self) -> list[str]:
        return []


class _NullCheckpoint:
    every_seconds = math.inf

    def read(self) -> None:
        return None

    def write(self, state: bytes) -> None:
        """Discard `state`."""


def run_benchmark(workload: Workload) -> Iterator[Result]:
    """Yield the time of each built-in method."""
    for name in BUILT_IN_METHODS:
        workload.get_remaining_seconds()
        context = build_context(workload, name, workload.select_value(GPU_OPTIONS, TINY_OPTIONS))
        overrides = context.settings.get_method_options()
        note = ", ".join(f"{option}={value}" for option, value in overrides.items())
        with tempfile.TemporaryDirectory() as directory:
            seconds = measure_seconds(partial(run_method, name, context, Path(directory)))
        yield Result(name, seconds, "s", note=f"({note or 'defaults'})")


def build_context(
    workload: Workload, method_name: str, options: dict[str, Any], **settings: Any
) -> DebiasContext:
    """Return the context of a method on generated inputs.

    Args:
        workload: The device and the models.
        method_name: A name in `METHODS`.
        options: Method options. Those that the method does not have are ignored.
        **settings: Other settings, such as `precision`, or a `device` other than the workload's.
    """
    method = METHODS[method_name]()
    model = workload.word_vector_path if method.is_static else workload.build_model("bert")
    values = {"device": workload.device, "word_lists": write_word_lists(workload.directory)}
    values |= {DEBIAS_PREFIX + name: options[name] for name in options if name in method.defaults}
    return DebiasContext(
        method,
        resolve_vectors_source(model),
        DebiasSettings.from_values(values | settings),
        _GeneratedCorpus(4 * options["sentences"]),
    )


def run_method(method_name: str, context: DebiasContext, output_directory: Path) -> None:
    """Run the method of `context`, and save a loadable model in `output_directory`."""
    result = context.method.debias(context, lambda _: _NullCheckpoint())
    result.save(output_directory)
    DebiasedModelMetadata(
        method=method_name,
        attribute="gender",
        base={"name": context.source.name, "identity": context.source.identity},
        settings=context.identity,
        kind="vectors" if context.method.is_static else "transformer",
        summary=result.summary,
    ).write(output_directory)
