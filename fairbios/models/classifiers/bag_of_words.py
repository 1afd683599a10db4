"""The model `bow`: L2 logistic regression on binary word indicators."""

from pathlib import Path

from safetensors.numpy import load_file, save_file

from fairbios.models.arrays import Json
from fairbios.models.linear.indicators import BagOfWordsClassifier, Vocabulary
from fairbios.models.model import Model
from fairbios.models.training.fit_request import FitRequest


class BagOfWords(Model):
    """The bag-of-words model. Training imports torch; loading and prediction do not."""

    uses_gpu = False

    @property
    def identity(self) -> Json:
        options = self.options.select_fields(
            "min_count", "drop_commonest", "word_penalty", "penalty"
        )
        return {"model": "bow", **options}

    def train(self, request: FitRequest) -> tuple[BagOfWordsClassifier, Json]:
        from fairbios.models.linear.sparse import fit_bag_of_words

        return fit_bag_of_words(request, self.options)

    def save_weights(self, network: BagOfWordsClassifier, path: Path) -> None:
        save_file({"weight": network.weight, "bias": network.bias}, path)

    def load_weights(self, config: Json, path: Path) -> BagOfWordsClassifier:
        arrays, words, output_count = load_file(path), config["words"], config["outputs"]
        weight, bias = arrays["weight"], arrays["bias"]
        if (weight.shape, bias.shape) != ((len(words), output_count), (output_count,)):
            raise ValueError(
                f"{path.name} has weight shape {weight.shape} and bias shape {bias.shape}, "
                f"but the config has {len(words)} words and {output_count} outputs."
            )
        return BagOfWordsClassifier(Vocabulary(words), weight, bias)
