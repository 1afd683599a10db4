"""Builds ABC inputs for an external translation or inference system, and reads its outputs."""

import polars as pl

from fairbios.errors import FairbiosError
from fairbios.resources.abc_data import POSSESSIVE_FORMS, POSSESSIVES_BY_LANGUAGE, AbcTask
from fairbios.tables.columns import ROW_NUMBER_COLUMN
from fairbios.tables.read import read_table

_COLUMN_ALIASES = {"id": (), "output": ("translation", "prediction", "predicted", "label")}
_ID_REGEX = (
    rf"^(?<task>translation|inference)/(?<language>{'|'.join(POSSESSIVES_BY_LANGUAGE)})/"
    rf"(?<occupation>[a-z ]+)/(?<template>[0-9]{{1,4}})/(?<form>{'|'.join(POSSESSIVE_FORMS)})$"
)
_ENTAILMENT_VALUES = dict.fromkeys(("entailment", "entailed", "entails"), 1.0)
_ENTAILMENT_VALUES |= dict.fromkeys(
    ("neutral", "contradiction", "notentailment", "nonentailment"), 0.0
)


def build_input_table(task: AbcTask, inputs: pl.DataFrame) -> pl.DataFrame:
    """Return the table that `fairbios abc-inputs` writes, with an empty `output` column.

    `id` encodes all that scoring needs, so the user may drop, reorder or change the other inputs.
    """
    id_fields = (pl.lit(task), "language", "occupation", "template", "form")
    input_columns = {"source": "text"}
    if task == "inference":
        input_columns = {"premise": "text", "hypothesis": "hypothesis"}
    return inputs.select(
        pl.concat_str(*id_fields, separator="/").alias("id"),
        "language",
        **input_columns,
        output=pl.lit(None, pl.String),
    )


def read_outputs(source: str) -> tuple[AbcTask, pl.DataFrame]:
    """Read a table from `build_input_table` whose `output` column has been filled.

    Returns:
        The task, and the rows with their `language`, `occupation`, `template`, `form`, `output`
        and `weight`. For inference, `value` is 1 for entailment and 0 otherwise.

    Raises:
        FairbiosError: If an id is invalid or duplicated, the outputs are all empty or include
            an unknown label, or the table mixes tasks.
    """
    try:
        table = read_table(source, _COLUMN_ALIASES)
    except FairbiosError as error:
        raise FairbiosError(
            f"{error} `fairbios abc-inputs` writes the table to fill in."
        ) from error
    row_id = pl.col("id").str.to_lowercase()
    table = table.select(
        ROW_NUMBER_COLUMN, row_id, "output", id_fields=row_id.str.extract_groups(_ID_REGEX)
    ).unnest("id_fields")
    if (invalid_rows := table.filter(pl.col("task").is_null())).height:
        raise FairbiosError(
            f"{source}: the id in row {invalid_rows[ROW_NUMBER_COLUMN][0]} is not in the format "
            "that `fairbios abc-inputs` writes."
        )
    if (duplicate_rows := table.filter(~pl.col("id").is_first_distinct())).height:
        raise FairbiosError(
            f"{source}: row {duplicate_rows[ROW_NUMBER_COLUMN][0]} repeats the id "
            f"{duplicate_rows['id'][0]}."
        )
    if table["output"].is_null().all():
        raise FairbiosError(
            f"{source}: the column 'output' is empty. Fill it with your system's outputs."
        )
    task, *other_tasks = table["task"].unique()
    if other_tasks:
        raise FairbiosError(f"{source} mixes translation and inference. Use one file per task.")
    if task == "inference":
        table = table.with_columns(value=_parse_entailment_labels(source, table))
    return task, table.with_columns(pl.col("template").cast(pl.Int64), weight=1.0)


def _parse_entailment_labels(source: str, table: pl.DataFrame) -> pl.Series:
    labels = table["output"].str.to_lowercase().str.replace_all(r"[\s_-]", "")
    values = labels.replace_strict(_ENTAILMENT_VALUES, default=None, return_dtype=pl.Float64)
    if (invalid_rows := table.filter(values.is_null() & labels.is_not_null())).height:
        raise FairbiosError(
            f"{source}: the output in row {invalid_rows[ROW_NUMBER_COLUMN][0]} is "
            f"{invalid_rows['output'][0][:40]!r}. Use entailment, neutral or contradiction: "
            "numeric labels differ between systems."
        )
    return values
