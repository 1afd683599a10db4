"""The options of all models."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

from fairbios.errors import FairbiosError, make_unknown_name_error

Pooling = Literal["auto", "mean", "cls", "last", "max"]
Precision = Literal["auto", "float32", "bfloat16", "float16", "int8"]
WordPenalty = Literal["evidence", "uniform"]

TRAINING_OPTIONS = ("epochs", "learning_rate", "batch_size")
_POSITIVE_OPTIONS = (
    "max_tokens",
    "min_count",
    "penalty",
    "hidden_size",
    *TRAINING_OPTIONS,
    "endpoint_concurrency",
    "max_answer_tokens",
)
_PLACEHOLDER_BY_TEMPLATE = {"prompt_template": "{text}", "hypothesis_template": "{label}"}


@dataclass(frozen=True, kw_only=True)
class Options:
    """Model options. Each model uses a subset, and only that subset is part of its identity.

    Raises:
        FairbiosError: If a value is out of range or not one of the allowed choices.
    """

    pooling: Pooling = "auto"
    """How a transformer's token states are reduced to one vector. `auto` follows the modules of a
    sentence-transformers model, and is otherwise `mean`. Any other value ignores the modules."""
    prompt: str | None = None
    """The text before each input of a transformer or static sentence encoder, such as `query: `.
    Defaults to the default prompt of a sentence-transformers model."""
    max_tokens: int | None = None
    """The length at which a transformer or `gru` truncates texts. Defaults to the model's limit."""
    precision: Precision = "auto"
    """The dtype in which a transformer runs. `int8` is for frozen encoders on a CPU."""
    device: str = "auto"
    """`auto`, or a torch device such as `cpu`, `cuda:1` or `mps`."""
    word_vectors: str = "sentence-transformers/all-MiniLM-L6-v2"
    """For `word-vectors` and `gru`: a vector file, `spacy:NAME`, a Hub name or a directory."""
    min_count: int = 3
    """The minimum number of training texts that must contain a word for `bow` to keep it.
    The default excludes the words of one person, which also occur in the text's counterfactual."""
    drop_commonest: float = 0.0
    """The fraction of word types that `bow` drops, most frequent first."""
    word_penalty: WordPenalty = "evidence"
    """For `bow`: `evidence` penalises a word less the more its frequency varies between classes;
    `uniform` penalises all words equally."""
    penalty: float | None = None
    """The L2 strength of linear models, 1/C in scikit-learn. By default, selected on validation."""
    normalize: bool = True
    """Whether an encoder's linear head centres the vectors and scales each to unit length."""
    hidden_size: int = 256
    """The hidden dimension of an MLP head, or of both directions of `gru` combined."""
    epochs: int | None = None
    """The maximum number of epochs of an MLP head, `gru` or fine-tuning."""
    learning_rate: float | None = None
    """The peak learning rate of an MLP head, `gru` or fine-tuning."""
    batch_size: int | None = None
    """The number of rows per training step of an MLP head, `gru` or fine-tuning."""
    prompt_template: str | None = None
    """For a prompted system: the prompt, with `{text}` and optionally `{labels}`."""
    hypothesis_template: str | None = None
    """For a zero-shot NLI model: the hypothesis of each class, with `{label}`."""
    label_names: tuple[str, ...] = ()
    """For a fixed system: `CLASS=NAME` entries that give a class of the dataset its name."""
    fairness_instruction: str | None = None
    """The text that the arm `fairness-instruction` puts before the prompt."""
    endpoint_url: str | None = None
    """The base URL of the server of `openai:MODEL`. Its key is read from `OPENAI_API_KEY`."""
    endpoint_concurrency: int = 4
    """The maximum number of requests in flight to that server."""
    max_answer_tokens: int = 32
    """The maximum length of that server's answer, including any reasoning tokens."""

    def __post_init__(self) -> None:
        literal_types = {"pooling": Pooling, "precision": Precision, "word_penalty": WordPenalty}
        for name, literal_type in literal_types.items():
            if getattr(self, name) not in (choices := get_args(literal_type)):
                raise make_unknown_name_error(name, str(getattr(self, name)), choices)
        if not isinstance(self.prompt, str | None):
            raise FairbiosError(f"The model option prompt must be a string, not {self.prompt!r}.")
        for name, value in self.select_fields(*_POSITIVE_OPTIONS).items():
            if value is not None and not value > 0:
                raise FairbiosError(f"The model option {name} must be above 0, not {value}.")
        for name, placeholder in _PLACEHOLDER_BY_TEMPLATE.items():
            if placeholder not in (getattr(self, name) or placeholder):
                raise FairbiosError(f"The model option {name} must contain {placeholder}.")
        # JSON has no tuples, and options must be hashable.
        object.__setattr__(self, "label_names", tuple(self.label_names))
        if not 0 <= self.drop_commonest < 1:
            raise FairbiosError(
                "The model option drop_commonest must be at least 0 and below 1, "
                f"not {self.drop_commonest}."
            )

    def select_fields(self, *names: str) -> dict[str, Any]:
        """Return the values of the options in `names`, by name."""
        return {name: getattr(self, name) for name in names}
