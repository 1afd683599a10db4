"""Settings of `gender-dimensions` and `implicit-bias`. They share a study's model options."""

from typing import Annotated, Literal

from pydantic import Field

from fairbios.settings.section import SettingsSection

Dimension = Literal["about", "to", "as"]


class AnalysisSettings(SettingsSection):
    """The inputs and the options of the text analyses."""

    analysis_tables: tuple[str, ...] = ()
    """The training tables, the corpora to label, or the tables of comments."""
    test_tables: tuple[str, ...] = ()
    """Labelled tables on which the classifier is evaluated, and never trained."""
    analysis_model: str = "sentence-transformers/all-mpnet-base-v2"
    """A transformer to fine-tune, `NAME:mlp` for a frozen encoder, or `gru`."""
    max_rows: Annotated[int, Field(ge=20)] | None = None
    """The size of a seeded sample of each table, or of all comments. Defaults to all rows."""
    dimension: Dimension | None = None
    """The dimension of the `gender` column, in a table without a `dimension` column."""
    synthetic_ratio: Annotated[float, Field(ge=0, le=100)] = 2.0
    """The number of generated examples with explicit gender cues, per real training row."""
    dimensions_store: str | None = None
    """The store that `gender-dimensions fit` wrote. Defaults to `out`."""
    min_confidence: Annotated[float, Field(ge=0, le=1)] = 0.8
    """The probability below which a dimension's label is `unknown`."""
    post_column: str | None = None
    """The column with the text that each comment answers, or with any other context to match on."""
    caliper: Annotated[float, Field(gt=0, le=1)] = 0.001
    """The maximum difference between the propensities of two matched posts."""
    demotion_weight: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 30.0
    """The weight of the penalty on the score variance that the confound vectors explain."""
    max_word_correlation: Annotated[float, Field(gt=0, le=1)] = 0.2
    """Demotion deletes a word whose intraclass correlation by addressee is higher. 1 keeps all."""
