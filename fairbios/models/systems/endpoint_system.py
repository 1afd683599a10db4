"""The model `openai:MODEL`: a prompted model on an OpenAI-compatible server."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fairbios.errors import FairbiosError
from fairbios.models.arrays import Json
from fairbios.models.model import Encoded
from fairbios.models.options import Options
from fairbios.models.systems.endpoint import Endpoint
from fairbios.models.systems.prompts import PromptedSystem

ENDPOINT_PREFIX = "openai:"


@dataclass(frozen=True, kw_only=True)
class EndpointSystem(PromptedSystem):
    """A server's model. The class that its answer states has probability 1."""

    uses_gpu = False
    is_external = True

    endpoint: Endpoint

    @classmethod
    def from_name(cls, name: str, options: Options) -> Self:
        """Return the system `openai:MODEL`.

        Raises:
            FairbiosError: If MODEL is empty, or `options.endpoint_url` is unset or invalid.
        """
        if not (model := name.removeprefix(ENDPOINT_PREFIX)):
            raise FairbiosError(f"The model name {name!r} must be openai:MODEL.")
        return cls(name=name, options=options, endpoint=Endpoint.from_options(model, options))

    @property
    def identity(self) -> Json:
        return {"system": "endpoint", "endpoint": self.endpoint.identity, **super().identity}

    def encode_distinct(self, texts: list[str]) -> Encoded:
        decisions = dict(self.iter_decisions(texts))
        return self.encode_decisions([decisions[index] for index in range(len(texts))])

    def iter_decisions(self, texts: Sequence[str]) -> Iterator[tuple[int, int]]:
        """Yield each text's index with its class index or `UNPARSEABLE`, as the answers arrive."""
        prompts = list(map(self.build_prompt, texts))
        return self.endpoint.iter_choices(prompts, [self.task.names] * len(prompts))

    def encode_decisions(self, decisions: Sequence[int]) -> Encoded:
        """Return one-hot rows, and a zero row for `UNPARSEABLE`."""
        is_predicted = np.array(decisions)[:, None] == np.arange(len(self.task.classes))
        return Encoded(is_predicted.astype(np.float32), np.zeros(len(decisions), bool))
