"""Reads the tables of `implicit-bias`: comments with their addressees, and labelled test texts."""

from collections import Counter

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fairbios.errors import FairbiosError
from fairbios.resources.dialogues import sort_turns
from fairbios.resources.gender_columns import (
    TEXT_ALIASES,
    hash_keys,
    parse_flags,
    parse_genders,
    parse_splits,
)
from fairbios.tables.columns import ROW_NUMBER_COLUMN, to_snake_case
from fairbios.tables.missing_values import require_non_null
from fairbios.tables.read import read_table
from fairbios.tables.sources import add_source_to_errors

GENDERS = ("female", "male")
MIN_TOKEN_COUNT = 5
MIN_ADDRESSEE_COUNT = 5
TRAIN_FRACTION, DEV_FRACTION = 0.6, 0.2
_REQUIRED_ALIASES = {
    "text": TEXT_ALIASES,
    "addressee_id": ("addressee", "op_id", "recipient_id", "recipient", "person_id"),
    "addressee_gender": ("op_gender", "recipient_gender", "gender"),
}
_OPTIONAL_ALIASES = {
    "addressee_name": ("op_name", "recipient_name"),
    "post_id": (),
    "dialogue": ("dialogue_id", "dialog_id", "conversation_id"),
    "turn": ("turn_id", "turn_index", "turn_number"),
    "split": (),
}
_POST_ALIASES = ("post_text", "original_post", "op_text", "message", "context")
_LABEL_ALIASES = ("gender_related", "sexist", "label_sexist", "biased", "is_biased")


def read_comments(source: str, post_column: str | None = None) -> pl.DataFrame:
    """Read comments, each with its addressee and, if known, the post that it answers.

    Args:
        source: The path or URL of the table.
        post_column: The heading of the post. By default it is `post` or an alias, or else the
            preceding turn of the row's `dialogue`.

    Returns:
        The columns `text`, `addressee_id`, `addressee_gender`, `addressee_name`, `post`, `post_id`,
        `split` and `row`, which is the row's number in the file.

    Raises:
        FairbiosError: If the table is unreadable, lacks a column, or has an invalid value.
    """
    post_name = to_snake_case(post_column) if post_column else "post"
    if post_name in _REQUIRED_ALIASES:
        raise FairbiosError(f"--post-column must be another column than {post_name}.")
    if post_column:
        table = read_table(source, {**_REQUIRED_ALIASES, post_name: ()}, _OPTIONAL_ALIASES)
    else:
        table = read_table(source, _REQUIRED_ALIASES, {**_OPTIONAL_ALIASES, "post": _POST_ALIASES})
    with add_source_to_errors(source):
        require_non_null(table, "addressee_id")
        has_post_column = post_name in table.columns
        table = table.with_columns(
            pl.lit(None, pl.String).alias(name)
            for name in {*_OPTIONAL_ALIASES, post_name} - set(table.columns)
        )
        post = pl.col(post_name)
        if not has_post_column and table["dialogue"].is_not_null().any():
            table, post = sort_turns(table), pl.col("text").shift().over("dialogue")
        return table.select(
            *("text", "addressee_id", "addressee_name", "post_id"),
            parse_genders(table, "addressee_gender"),
            parse_splits(table),
            post=post,
            row=pl.col(ROW_NUMBER_COLUMN).cast(pl.Int64),
        )


def select_comments(
    comments: pl.DataFrame, max_rows: int | None, seed: int, counts: Counter[str]
) -> pl.DataFrame:
    """Return the comments that the analysis can use, with `split` and a numeric `post_id`.

    Args:
        comments: Rows of `read_comments`.
        max_rows: The size of a random sample, which takes whole posts as far as it can.
        seed: The seed of the sample and of the split.
        counts: Receives the number of rows that are dropped, by reason.

    Raises:
        FairbiosError: If an addressee has two genders or two splits, or there are too few.
    """
    gender = pl.col("addressee_gender")
    _reject_conflicts(comments.filter(gender != "unknown"), "addressee_gender")
    conditions = {
        "other_gender": gender.is_in(GENDERS),
        "too_short": pl.col("text").str.count_matches(r"\w+|[^\w\s]") >= MIN_TOKEN_COUNT,
    }
    for reason, condition in conditions.items():
        row_count, comments = comments.height, comments.filter(condition)
        counts[reason] += row_count - comments.height
    # Sources number the posts of each addressee from 1.
    post_key = pl.concat_str("addressee_id", pl.coalesce("post_id", "post", "text"), separator="\n")
    comments = comments.with_columns(post_id=post_key)
    if max_rows and comments.height > max_rows:
        counts["not_sampled"] += comments.height - max_rows
        order = hash_keys(comments["post_id"], seed).to_numpy().argsort(kind="stable")
        comments = comments[sorted(order[:max_rows])]
    return _assign_splits(comments, seed).with_columns(pl.col("post_id").rank("dense"))


def read_flagged_texts(source: str, counts: Counter[str]) -> pl.DataFrame:
    """Read the columns `text` and `label`, which is true for a text with gender bias.

    Rows that lack one of them are dropped, and added to `counts`.

    Raises:
        FairbiosError: If the table is unreadable, or lacks one of the two labels.
    """
    table = read_table(source, {"text": TEXT_ALIASES, "label": _LABEL_ALIASES})
    with add_source_to_errors(source):
        row_count, table = (
            table.height,
            table.select("text", parse_flags(table, "label")).drop_nulls(),
        )
        counts["test_row_incomplete"] += row_count - table.height
        if table["label"].n_unique() < 2:
            raise FairbiosError("a test table needs texts with both a true and a false label.")
    return table


def get_female_mask(comments: pl.DataFrame) -> NDArray[np.bool_]:
    """Return whether each comment's addressee is female."""
    return (comments["addressee_gender"] == "female").to_numpy()


def _assign_splits(comments: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Split the addressees of each gender, unless the table has done so."""
    _reject_conflicts(comments, "split")
    addressees = comments.group_by("addressee_id", "addressee_gender").agg(pl.col("split").min())
    for gender in GENDERS:
        if (count := (addressees["addressee_gender"] == gender).sum()) < MIN_ADDRESSEE_COUNT:
            raise FairbiosError(
                f"The analysis needs at least {MIN_ADDRESSEE_COUNT} {gender} addressees with "
                f"comments of {MIN_TOKEN_COUNT} or more tokens, but there are {count}."
            )
    position = (pl.col("hash").rank("ordinal") - 0.5) / pl.len()
    position = position.over("addressee_gender", "split")
    hashed_split = (
        pl.when(position < TRAIN_FRACTION)
        .then(pl.lit("train"))
        .when(position < TRAIN_FRACTION + DEV_FRACTION)
        .then(pl.lit("dev"))
        .otherwise(pl.lit("test"))
    )
    addressees = addressees.with_columns(hash=hash_keys(addressees["addressee_id"], seed + 1))
    addressees = addressees.with_columns(pl.coalesce("split", hashed_split))
    for split in ("train", "test"):
        if addressees.filter(split=split)["addressee_gender"].n_unique() < len(GENDERS):
            raise FairbiosError(
                f"The {split} split needs both female and male addressees. Remove the column "
                "'split' to have the addressees split at random."
            )
    splits = addressees.select("addressee_id", "split")
    return comments.drop("split").join(splits, "addressee_id", maintain_order="left")


def _reject_conflicts(comments: pl.DataFrame, column: str) -> None:
    values = comments.drop_nulls(column).unique(["addressee_id", column], maintain_order=True)
    if (conflicts := values.filter(pl.col("addressee_id").is_duplicated())).height:
        first, second, *_ = conflicts.filter(addressee_id=conflicts["addressee_id"][0]).to_dicts()
        raise FairbiosError(
            f"The addressee {first['addressee_id'][:40]!r} has the {column} {first[column]} in row "
            f"{first['row']} and {second[column]} in row {second['row']}. Each must have only one."
            + (" Remove the column to have the addressees split at random." * (column == "split"))
        )
