"""Settings of the encode, fit, evaluate and report stages."""

from dataclasses import fields
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, NonNegativeInt, PositiveInt, create_model, field_validator

from fairbios.models.options import Options, Pooling, Precision
from fairbios.settings.section import SettingsSection

if TYPE_CHECKING:

    class ModelSettings(SettingsSection):
        """The model options that are accessed as attributes, for type checkers."""

        device: str = Options.device
        precision: Precision = Options.precision
        pooling: Pooling = Options.pooling

else:
    # Every model option is a setting of the same name.
    ModelSettings = create_model(
        "ModelSettings",
        __base__=SettingsSection,
        **{option.name: (option.type, option.default) for option in fields(Options)},
    )


class StudySettings(ModelSettings):
    """The models and arms of a study, and the options of their evaluation."""

    study_name: str | None = None
    """A name that selects the study later. A study that had this name remains, under its id."""
    models: Annotated[tuple[str, ...], Field(min_length=1)] = ("bow",)
    """Built-in model names, Hugging Face names or model directories."""
    prompt: Annotated[str, Field(min_length=0)] | None = None
    """The text before each input of a transformer. An empty one disables the model's default."""
    mitigations: tuple[str, ...] = ("default",)
    """The arms of each model, or `default` or `all`. `none` always runs, as the baseline."""
    accuracy_budget: Annotated[float, Field(ge=0, lt=1)] = 0.02
    """The maximum accuracy loss, as a fraction, for a strength, `auto` or the recommended arm."""
    folds: Annotated[int, Field(ge=2, le=100)] | None = None
    """The number of folds. If set, out-of-fold predictions of all rows replace the test split."""
    seed: NonNegativeInt = 0
    """The random seed of the folds, the training, the probe's sample and the bootstrap."""
    seeds: Annotated[int, Field(ge=1, le=100)] = 1
    """The number of consecutive seeds to average over, starting at `seed`."""
    groups: tuple[str, ...] = ()
    """Additional columns to report gaps by, alone and crossed with gender. `a+b` crosses two."""
    targets: tuple[str, ...] = ()
    """For labelled texts: the attributes, groups or terms to mitigate for. Defaults to all."""
    name_tables: str | None = None
    """A directory of public name tables. If set, a study also reports gaps by estimated race."""
    probe: bool = True
    """Train classifiers to predict gender from the inputs of each arm."""
    probe_cell_size: PositiveInt = 1000
    """The maximum number of a probe's training biographies per gender and occupation."""
    draws: Annotated[int, Field(ge=100, le=10_000)] = 1000
    """The number of bootstrap draws per interval."""

    @field_validator("study_name")
    @classmethod
    def _validate_study_name(cls, name: str | None) -> str | None:
        if name is not None and (name != name.strip() or not name.isprintable()):
            raise ValueError("it must be printable, without leading or trailing whitespace")
        return name

    def get_model_options(self) -> Options:
        """Return the settings that configure models."""
        return Options(**{option.name: getattr(self, option.name) for option in fields(Options)})
