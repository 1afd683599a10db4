"""The base classes of trainable networks, and the linear and MLP heads for frozen vectors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from fairbios.errors import FairbiosError
from fairbios.models.arrays import (
    FloatArray,
    IndexArray,
    Json,
    ModelInputs,
    WordWeights,
    validate_matrix,
)
from fairbios.models.batching import MicroBatchRunner, make_batches


@dataclass(frozen=True)
class BatchSource:
    """Inputs preprocessed for one network: each row's length, and a batch for any row indices."""

    lengths: IndexArray
    get_batch: Callable[[IndexArray], Any]


def copy_state_dict(module: nn.Module) -> dict[str, Tensor]:
    """Return a CPU copy of the state of `module` in which no tensors share storage.

    The weights of a GRU on a GPU share storage, which safetensors rejects.
    """
    return {
        name: tensor.to("cpu", copy=True).contiguous()
        for name, tensor in module.state_dict().items()
    }


class Network(nn.Module, ABC):
    """A torch `Predictor`: it maps each row to a representation, and that to one logit per class.

    Args:
        config: The architecture parameters. They are saved with the classifier, so their keys are
            part of the file format.
    """

    max_batch_tokens: ClassVar[int] = 4096
    """The token budget of an inference batch on a CPU. It is 8 times larger on other devices."""

    def __init__(self, config: Json) -> None:
        super().__init__()
        self.config = config

    @property
    def device(self) -> torch.device:
        """The device of the parameters."""
        return next(self.parameters()).device

    @abstractmethod
    def prepare_inputs(self, inputs: ModelInputs, row_indices: IndexArray) -> BatchSource:
        """Validate and preprocess the selected inputs."""

    @property
    @abstractmethod
    def representation_dimension(self) -> int:
        """The input dimension of the output layer."""

    @abstractmethod
    def represent_batch(self, batch: Any) -> Tensor:
        """Return the input of the output layer, for a batch from `BatchSource.get_batch`."""

    @abstractmethod
    def apply_output_layer(self, representation: Tensor) -> Tensor:
        """Return the logits for the result of `represent_batch`."""

    def forward(self, batch: Any) -> Tensor:
        """Return the logits of `batch`."""
        return self.apply_output_layer(self.represent_batch(batch))

    def copy_state_dict(self) -> dict[str, Tensor]:
        """Return a CPU copy of the state that safetensors can save."""
        return copy_state_dict(self)

    def get_word_weights(self) -> WordWeights | None:
        """Return None, unless a subclass has one weight per word and output."""
        return None

    def compute_attention(self, texts: list[str]) -> list[WordWeights] | None:
        """Return None, unless a subclass has attention over words."""
        return None

    @torch.no_grad()
    def map_batches(
        self, batch_source: BatchSource, function: Callable[[Any], Tensor]
    ) -> Iterator[tuple[IndexArray, Tensor]]:
        """Apply `function` to every batch, in eval mode and without gradients.

        Yields:
            The row indices of a batch, and its result as a float32 CPU tensor.
        """

        def process_batches(micro_batches: list[IndexArray]) -> list[tuple[IndexArray, Tensor]]:
            return [
                (row_indices, function(batch_source.get_batch(row_indices)).float().cpu())
                for row_indices in micro_batches
            ]

        self.eval()
        runner = MicroBatchRunner()
        token_budget = self.max_batch_tokens * (1 if self.device.type == "cpu" else 8)
        for batch in make_batches(batch_source.lengths, token_budget):
            yield from runner.run(process_batches, batch)

    def compute_logits(self, batch_source: BatchSource) -> Tensor:
        """Return the logits of all rows, in input order."""
        return self._collect_results(batch_source, self, self.config["outputs"])

    def compute_representations(self, batch_source: BatchSource) -> Tensor:
        """Return the representations of all rows, in input order."""
        dimension = self.representation_dimension
        return self._collect_results(batch_source, self.represent_batch, dimension)

    def _collect_results(
        self, batch_source: BatchSource, function: Callable[[Any], Tensor], dimension: int
    ) -> Tensor:
        results = torch.empty(len(batch_source.lengths), dimension)
        for row_indices, batch_results in self.map_batches(batch_source, function):
            results[row_indices] = batch_results
        return results


class DeepNetwork(Network):
    """A network with a learned representation, followed by dropout and a linear output layer."""

    dropout: nn.Dropout
    output: nn.Linear

    @property
    def representation_dimension(self) -> int:
        return self.output.in_features

    def apply_output_layer(self, representation: Tensor) -> Tensor:
        return self.output(self.dropout(representation))


def gather_rows(matrix: FloatArray, row_indices: IndexArray, device: torch.device) -> Tensor:
    """Return `matrix[row_indices]` as a float32 tensor on `device`.

    Raises:
        FairbiosError: If those rows contain NaN or infinite values.
    """
    vectors = torch.from_numpy(matrix[row_indices]).to(device, torch.float32)
    if not vectors.sum().isfinite():
        raise FairbiosError("The input vectors contain NaN or infinite values.")
    return vectors


class VectorNetwork(Network):
    """A network whose inputs are vectors of dimension `config["width"]`."""

    def prepare_inputs(self, inputs: ModelInputs, row_indices: IndexArray) -> BatchSource:
        matrix = validate_matrix(inputs, self.config["width"])
        return BatchSource(
            np.ones_like(row_indices),
            lambda batch_indices: gather_rows(matrix, row_indices[batch_indices], self.device),
        )


class LinearHead(VectorNetwork):
    """A linear layer on centred vectors, which `config["normalize"]` scales to unit length."""

    centre: Tensor
    """The mean of a sample of the training vectors."""

    def __init__(self, config: Json) -> None:
        super().__init__(config)
        self.register_buffer("centre", torch.zeros(config["width"]))
        self.weight = nn.Parameter(torch.zeros(config["width"], config["outputs"]))
        self.bias = nn.Parameter(torch.zeros(config["outputs"]))

    def compute_scales(self, vectors: Tensor) -> Tensor:
        """Return the factor that scales each row of `vectors` after centring, as a column."""
        if not self.config["normalize"]:
            return vectors.new_ones(len(vectors), 1)
        # Close to the centre, the direction of a vector is dominated by rounding noise.
        min_norm = 1e-3 * self.centre.norm() + 1e-12
        return 1 / (vectors - self.centre).norm(dim=1, keepdim=True).clamp(min=min_norm)

    @property
    def representation_dimension(self) -> int:
        return len(self.weight)

    def represent_batch(self, batch: Tensor) -> Tensor:
        return (batch - self.centre) * self.compute_scales(batch)

    def apply_output_layer(self, representation: Tensor) -> Tensor:
        return torch.addmm(self.bias, representation, self.weight)


class PackedDropout(nn.Dropout):
    """Dropout that takes four decisions from each random integer, so `p` has 16 bits.

    On a CPU, torch draws one random number per element, which is half of an MLP's training step.
    """

    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and values.is_cpu):
            return super().forward(values)
        integers = torch.empty(-(-values.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        draws = integers.view(torch.int16)[: values.numel()].view(values.shape)
        is_kept = draws >= round(self.p * 2**16) - 2**15
        return values * is_kept.to(values.dtype).div_(1 - self.p)


class MlpHead(VectorNetwork, DeepNetwork):
    """An MLP with one hidden layer, on vectors standardised with the training statistics."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, config: Json) -> None:
        super().__init__(config)
        for name in ("mean", "deviation"):
            self.register_buffer(name, torch.tensor(config[name]), persistent=False)
        self.hidden = nn.Sequential(
            PackedDropout(0.1), nn.Linear(config["width"], config["hidden"]), nn.ReLU()
        )
        self.dropout = PackedDropout(0.3)
        self.output = nn.Linear(config["hidden"], config["outputs"])

    def represent_batch(self, batch: Tensor) -> Tensor:
        return self.hidden((batch - self.mean) / self.deviation)
