"""The device and the generated models that the GPU benchmarks and tests share."""

import math
import os
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.gpu.texts import GENDER_PAIRS, VOCABULARY_SIZE, build_lexicon, build_vocabulary
from benchmarks.inputs import SEED, write_word_vectors
from fairbios.errors import FairbiosError

DEVICES = ("cuda", "cpu")
WORD_VECTOR_DIMENSION = 300
# The model type, and how the shape differs from its default: bert-base-uncased's, or gpt2's.
MODEL_SHAPES: dict[str, tuple[str, dict[str, int]]] = {
    "bert": ("bert", {}),
    "minilm": ("bert", {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}),
    "gpt2": ("gpt2", {"bos_token_id": 2, "eos_token_id": 3}),
}
_TINY_SHAPE = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 64,
    "vocab_size": VOCABULARY_SIZE,
}


def check_device(device: str) -> None:
    """Raise a FairbiosError with the cause, if `device` is `cuda` and torch cannot use a GPU."""
    from fairbios.models.device import require_gpu

    if device == "cuda":
        try:
            require_gpu()
        except FairbiosError as error:
            raise FairbiosError(
                f"{error} With make, that is DEVICE=cpu. It checks the code at a tiny size."
            ) from error


@dataclass(frozen=True)
class Workload:
    """Generated inputs: of the real sizes on a GPU, and tiny on the CPU.

    Attributes:
        device: One of `DEVICES`.
        directory: The temporary directory for all files.
        deadline: The `time.monotonic()` at which the run times out.
    """

    device: str
    directory: Path
    deadline: float = math.inf

    @property
    def is_gpu(self) -> bool:
        """Whether the inputs have their real sizes, so that the targets apply."""
        return self.device == "cuda"

    def select_value[T](self, gpu: T, cpu: T) -> T:
        """Return the size or target for `device`."""
        return gpu if self.is_gpu else cpu

    def get_remaining_seconds(self) -> float:
        """Return the time until `deadline`.

        Raises:
            FairbiosError: If `deadline` has passed.
        """
        if (seconds := self.deadline - time.monotonic()) <= 0:
            raise FairbiosError("The run timed out before this part. Run the part on its own.")
        return seconds

    def describe_environment(self) -> str:
        """Return the device's name, the core count and the library versions."""
        import torch
        import transformers

        name = torch.cuda.get_device_name() if self.is_gpu else "CPU, tiny size, no targets"
        return (
            f"{name}; {os.cpu_count()} cores; torch {torch.__version__}; "
            f"transformers {transformers.__version__}"
        )

    def build_model(self, name: str) -> str:
        """Return the directory of a language model of `MODEL_SHAPES`, with random weights."""
        import torch
        import transformers

        if not (directory := self.directory / name).exists():
            model_type, shape = MODEL_SHAPES[name]
            config = transformers.AutoConfig.for_model(
                model_type, **shape | self.select_value({}, _TINY_SHAPE)
            )
            loader: Any = transformers.AutoModelForMaskedLM
            if model_type == "gpt2":
                loader = transformers.AutoModelForCausalLM
            torch.manual_seed(SEED)
            loader.from_config(config).save_pretrained(directory)
            tokenizer = transformers.BertTokenizer(
                vocab=build_vocabulary(), bos_token="[CLS]", model_max_length=512
            )
            tokenizer.save_pretrained(directory)
        return str(directory)

    @cached_property
    def word_vector_path(self) -> str:
        """The path of random word vectors for the words of the generated texts."""
        words = [word for pair in GENDER_PAIRS for word in pair]
        words += build_lexicon()[: self.select_value(None, 5000)]
        shape = len(words), self.select_value(WORD_VECTOR_DIMENSION, 16)
        vectors = np.random.default_rng(SEED).standard_normal(shape, np.float32)
        write_word_vectors(path := self.directory / "vectors.bin", words, vectors)
        return str(path)
