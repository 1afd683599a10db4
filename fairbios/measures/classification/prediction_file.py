"""Reads a user's table of labels, predictions or ranks, and groups."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import polars as pl

from fairbios.errors import FairbiosError
from fairbios.measures.classification.class_names import SCORE_HINT
from fairbios.measures.classification.input_columns import DEFAULT_ATTRIBUTE
from fairbios.tables.columns import ROW_NUMBER_COLUMN, ExpectedColumns, to_snake_case
from fairbios.tables.missing_values import nullify_placeholders, require_non_null
from fairbios.tables.read import read_table
from fairbios.tables.sources import add_source_to_errors

# The headings that select a column for each role, in order of preference.
HEADINGS_BY_ROLE = {
    "label": (
        "label",
        "labels",
        "y_true",
        "true_label",
        "label_value",
        "target",
        "truth",
        "occupation",
        "profession",
    ),
    "prediction": ("prediction", "predictions", "y_pred", "predicted", "predicted_label", "pred"),
    "score": ("score", "scores", "y_score", "probability"),
    "rank": ("rank", "ranks", "ranking"),
    "query": ("query", "query_id", "qid"),
}
GROUP_ALIASES = ("groups", "gender", "sex")
_CLASS_ROLES = ("label", "prediction")


class PredictionColumns(NamedTuple):
    """The arguments of `fairbios.score` that a table provides. Each series has its heading."""

    labels: pl.Series | None
    predictions: pl.Series | None
    groups: dict[str, pl.Series]
    ranks: pl.Series | None
    queries: pl.Series | None
    counterfactuals: pl.Series | None = None
    probabilities: pl.Series | None = None


def read_predictions(
    source: str,
    headings: Mapping[str, str] | None = None,
    group_headings: Sequence[str] = (),
    *,
    has_threshold: bool = False,
    has_top_k: bool = False,
    use_labels: bool = True,
) -> PredictionColumns:
    """Read the columns to score.

    Args:
        source: The location of the table.
        headings: The heading of the `label`, `prediction`, `rank`, `query`, `counterfactual` or
            `probability` column. Any other role is matched by `HEADINGS_BY_ROLE`. The default
            counterfactual column is `counterfactual_NAME`, for the predictions or ranks in NAME.
        group_headings: The headings of the group columns. By default `group`, or an alias.
        has_threshold: Whether the predictions will be compared with a threshold.
        has_top_k: Whether the rows will be ranked.
        use_labels: Whether to read a label column.

    Raises:
        FairbiosError: If the table cannot be read, lacks a column, or has a missing value in a
            column other than a group or counterfactual.
    """
    names = {role: to_snake_case(heading) for role, heading in (headings or {}).items()}
    if names.get("prediction") in HEADINGS_BY_ROLE["rank"]:
        # Read as scores, ranks would select the last rows of each ranking.
        names["rank"] = names.pop("prediction")
    group_names = list(dict.fromkeys(map(to_snake_case, group_headings)))
    explicit_names = [*names.values(), *group_names]
    # The scores may also be the probabilities.
    exclusive_roles = [role for role in names if role != "probability"]
    exclusive_names = [names[role] for role in exclusive_roles]
    if len(set(exclusive_names)) < len(exclusive_names):
        raise FairbiosError(
            f"One column cannot have several of the roles {', '.join(exclusive_roles)}."
        )
    required: dict[str, Sequence[str]] = dict.fromkeys(explicit_names, ())
    if not group_names:
        group_names = [DEFAULT_ATTRIBUTE]
        required[DEFAULT_ATTRIBUTE] = [name for name in GROUP_ALIASES if name not in required]
    optional = {
        heading: ()
        for role, role_headings in HEADINGS_BY_ROLE.items()
        for heading in role_headings
        if role not in names and _is_unused(heading, [*exclusive_names, *group_names])
    }
    table = read_table(source, required, optional)
    inferred_names = {
        role: name
        for role, role_headings in HEADINGS_BY_ROLE.items()
        for name in reversed(role_headings)
        if name in optional and name in table
    }
    with add_source_to_errors(source):
        if not names.keys() & {"prediction", "rank"}:
            names |= _select_output_column(table, inferred_names, has_threshold, has_top_k)
        inferred_roles = ["label"] if use_labels else []
        if has_top_k or "rank" in names:
            inferred_roles.append("query")
        names |= {role: inferred_names[role] for role in inferred_roles if role in inferred_names}
        require_non_null(table, *(names[role] for role in names if role != "counterfactual"))
        _reject_placeholders(table, [names[role] for role in _CLASS_ROLES if role in names])
    columns = {role: table[name] for role, name in names.items()}
    default_name = f"counterfactual_{names.get('rank') or names['prediction']}"
    counterfactual_name = names.get("counterfactual", default_name)
    return PredictionColumns(
        labels=columns.get("label"),
        predictions=columns.get("prediction"),
        groups={name: nullify_placeholders(table[name]) for name in group_names},
        ranks=columns.get("rank"),
        queries=columns.get("query"),
        counterfactuals=(
            nullify_placeholders(table[counterfactual_name])
            if counterfactual_name in table
            else None
        ),
        probabilities=columns.get("probability"),
    )


def _reject_placeholders(table: pl.DataFrame, columns: Sequence[str]) -> None:
    """Raise `FairbiosError` if `columns` contain a null placeholder, which would form a class."""
    for column in columns:
        if (rows := table.filter(nullify_placeholders(table[column]).is_null())).height:
            raise FairbiosError(
                f"the {column} is {rows[column][0]!r}, a missing value, in {rows.height:,} of "
                f"{table.height:,} rows, first in row {rows[ROW_NUMBER_COLUMN][0]}. Remove those "
                "rows, or rename the value if it is a class."
            )


def _is_unused(heading: str, used_names: Sequence[str]) -> bool:
    return bool(ExpectedColumns({heading: ()}, {}).find_missing_columns(used_names))


def _select_output_column(
    table: pl.DataFrame, names: dict[str, str], has_threshold: bool, has_top_k: bool
) -> dict[str, str]:
    """Return the `prediction` or `rank` column that holds the system's output, as {role: name}."""
    # A rank precedes a score, because it is the order that the system displayed.
    if has_threshold:
        roles = ["score", "prediction"]
    elif has_top_k:
        roles = ["rank", "score", "prediction"]
    else:
        roles = ["prediction", "rank", "score"]
    role = next((role for role in roles if role in names), None)
    if role is None:
        header = ", ".join(repr(name[:30]) for name in table.drop(ROW_NUMBER_COLUMN).columns[:12])
        raise FairbiosError(
            f"the table has no column {' or '.join(map(repr, roles))}. Select one with "
            f"--prediction-column or --rank-column. Its columns are: {header}."
        )
    name = names[role]
    if role == "score" and not (has_threshold or has_top_k) and table[name].n_unique() > 2:
        raise FairbiosError(f"the column {name!r} contains scores, not decisions. {SCORE_HINT}")
    return {"rank" if role == "rank" else "prediction": name}
