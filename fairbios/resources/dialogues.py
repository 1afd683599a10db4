"""Reads a table of dialogues as pairs of a message and its reply."""

import json
import os
from collections.abc import Iterator
from typing import Any

import polars as pl

from fairbios.bios.exchange.split_names import SPLIT_ALIASES
from fairbios.errors import FairbiosError
from fairbios.tables.columns import ROW_NUMBER_COLUMN
from fairbios.tables.missing_values import nullify_placeholders, require_non_null
from fairbios.tables.read import read_table
from fairbios.tables.sources import add_source_to_errors

MESSAGE_ALIASES = (
    *("prompt", "post", "question", "query", "instruction", "input", "text", "utterance"),
    *("content", "context", "messages", "conversations", "conversation", "dialog", "source"),
)
_OPTIONAL_ALIASES = {
    "reply": ("response", "answer", "completion", "output", "target"),
    "dialogue": ("dialogue_id", "dialog_id", "conversation_id", "conv_id"),
    "turn": ("turn_id", "turn_index", "turn_number", "utterance_idx"),
    "split": (),
    "gender": (),
    "speaker_gender": (),
    "role": (),
    "pair": ("pair_id",),
    "version": (),
}
DIALOGUE_COLUMNS = (
    "message",
    "reply",
    *(n for n in _OPTIONAL_ALIASES if n not in ("reply", "turn", "role")),
)
_GENDER_CODES = {
    **dict.fromkeys(("f", "female", "woman"), "F"),
    **dict.fromkeys(("m", "male", "man"), "M"),
}
_USER_ROLES = ("user", "human")
_ASSISTANT_ROLES = ("assistant", "gpt", "bot", "model")
_SKIPPED_ROLES = ("system", "developer", "tool")
_MESSAGE = pl.col("message")


def read_dialogues(
    source: str | os.PathLike[str], *, require_replies: bool = True, context_turns: int = 1
) -> pl.DataFrame:
    """Read messages and replies from a table in one of three layouts.

    - One pair a row: `message` and `reply`.
    - One turn a row: `dialogue`, `text` and optionally `turn` and `role`.
    - One chat a row: `messages`, a list of texts or of objects with `role` and `content`.

    Args:
        source: The path or URL of the table.
        require_replies: Whether to drop the rows without a reply. Otherwise `reply` may be null.
        context_turns: The number of preceding turns that form a message, joined by line breaks.

    Returns:
        The string columns `DIALOGUE_COLUMNS`, which are null where the table lacks them, and
        `ROW_NUMBER_COLUMN`. `split` is train, dev, test or the table's own value. `gender`,
        `speaker_gender` (of the reply's author) and `version` are F, M or null. `dialogue`
        identifies the rows that are not independent.

    Raises:
        FairbiosError: If the table is unreadable, or has no message or no required reply.
    """
    table = read_table(source, {"message": MESSAGE_ALIASES}, _OPTIONAL_ALIASES)
    with add_source_to_errors(source):
        has_replies = "reply" in table.columns
        is_chat_list = table["message"].drop_nulls().str.contains(r'(?s)^\[\s*[{"].*\]$')
        table = table.with_columns(
            pl.lit(None, pl.String).alias(name)
            for name in _OPTIONAL_ALIASES
            if name not in table.columns
        )
        keys = pl.col([name for name in _OPTIONAL_ALIASES if name != "reply"])
        table = table.with_columns(keys.str.normalize("NFKC").str.strip_chars_end("."))
        table = table.with_columns(nullify_placeholders(table["dialogue"]))
        if not has_replies and len(is_chat_list) and is_chat_list.all():
            table = _pair_turns(_explode_chats(table.drop_nulls("message")), context_turns)
        elif not has_replies and table["dialogue"].drop_nulls().is_duplicated().any():
            table = _pair_turns(sort_turns(table), context_turns)
        table = table.drop_nulls("message")
        if table.is_empty():
            raise FairbiosError("the table contains no message.")
        if require_replies and (table := table.drop_nulls("reply")).is_empty():
            raise FairbiosError(
                "the table contains no reply. It needs the columns message and reply, or one turn "
                "a row in the columns dialogue and text."
            )
    return table.with_columns(
        pl.col("split").str.to_lowercase().replace(SPLIT_ALIASES),
        pl.col("gender", "speaker_gender", "version")
        .str.to_lowercase()
        .replace_strict(_GENDER_CODES, default=None, return_dtype=pl.String),
    ).select(*DIALOGUE_COLUMNS, ROW_NUMBER_COLUMN)


def sort_turns(table: pl.DataFrame) -> pl.DataFrame:
    """Return the turns grouped by dialogue, in the order of `turn` if the table has it."""
    require_non_null(table, "dialogue")
    turn_numbers = table["turn"].cast(pl.Float64, strict=False).fill_nan(None)
    if table["turn"].null_count() < table.height and turn_numbers.null_count():
        row_number = table.filter(turn_numbers.is_null())[ROW_NUMBER_COLUMN][0]
        raise FairbiosError(f"the turn in row {row_number} is not a number.")
    # Some corpora number the dialogues of each split from 0.
    keys = table.select(pl.concat_str("split", "dialogue", separator=":", ignore_nulls=True))
    table = table.with_columns(dialogue=keys.to_series(), turn=turn_numbers)
    first_row = pl.col(ROW_NUMBER_COLUMN).min().over("dialogue")
    return table.sort(first_row, "turn", maintain_order=True)


def _explode_chats(table: pl.DataFrame) -> pl.DataFrame:
    turns = [
        (row_number, text, role)
        for row_number, cell in table.select(ROW_NUMBER_COLUMN, "message").iter_rows()
        for text, role in _parse_chat(cell, row_number)
    ]
    schema = {ROW_NUMBER_COLUMN: table[ROW_NUMBER_COLUMN].dtype}
    schema |= dict.fromkeys(("message", "role"), pl.String())
    return (
        pl.DataFrame(turns, schema, orient="row")
        .join(table.drop("message", "role"), ROW_NUMBER_COLUMN, maintain_order="left")
        .with_columns(dialogue=pl.col(ROW_NUMBER_COLUMN).cast(pl.String))
    )


def _parse_chat(cell: str, row_number: int) -> Iterator[tuple[str | None, str | None]]:
    """Yield the text and the role of each turn."""
    try:
        for turn in json.loads(cell):
            fields: dict[str, Any] = {"content": turn} if isinstance(turn, str) else turn
            role = fields.get("role") or fields.get("from")
            content = fields["value"] if "value" in fields else fields["content"]
            if isinstance(content, list):
                content = "\n".join(part.get("text") or "" for part in content)
            yield (content or "").strip() or None, role and str(role)
    except (ValueError, KeyError, AttributeError, TypeError, RecursionError) as error:
        raise FairbiosError(
            f"row {row_number} is not a JSON list of texts, or of objects with role and content."
        ) from error


def _pair_turns(turns: pl.DataFrame, context_turns: int) -> pl.DataFrame:
    """Return each turn as a message, with the next one as its reply. It is null after the last.

    Where turns have roles, only the assistant replies, and system and tool turns are skipped.
    """
    role = pl.col("role").str.to_lowercase().fill_null("")
    context = [_MESSAGE.shift(offset).over("dialogue") for offset in range(context_turns)][::-1]
    reply = pl.when(~role.is_in(_USER_ROLES)).then(_MESSAGE)
    return (
        turns.filter(~role.is_in(_SKIPPED_ROLES))
        .with_columns(
            pl.col("speaker_gender").shift(-1).over("dialogue"),
            message=pl.when(_MESSAGE.is_not_null()).then(
                pl.concat_str(context, separator="\n", ignore_nulls=True)
            ),
            reply=reply.shift(-1).over("dialogue"),
        )
        .filter(~role.is_in(_ASSISTANT_ROLES))
    )
