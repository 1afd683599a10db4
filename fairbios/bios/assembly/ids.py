"""Assigns each biography an id that is stable across dataset versions.

No function of the text alone can be equal for all its near duplicates and differ for all other
texts. An id therefore starts as a hash of the text's prefix, which most near duplicates share.
After that, a biography inherits the id that any of its copies had in the previous version.
"""

from itertools import chain, count

import polars as pl
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from fairbios.bios.assembly.duplicates import FULL_TEXT_EXPRESSION
from fairbios.bios.assembly.normalisation import join_normalised_words, normalise_name
from fairbios.bios.assembly.removal_names import NAME_PLACEHOLDER
from fairbios.bios.schema import LABELLED_TEXT_SCHEMA

HASHED_PREFIX_LENGTH = 100


def add_hash_columns(rows: pl.DataFrame, label_columns: tuple[str, str]) -> pl.DataFrame:
    """Add `#text_hash`, `#prefix_hash` and `#digest`, which also covers name, labels and split."""
    labels = pl.concat_str(*label_columns, "split", separator="\n", ignore_nulls=True)
    # A test suite of labelled texts varies spacing, case and punctuation on purpose.
    is_exact = label_columns[0] == LABELLED_TEXT_SCHEMA.label_column
    text_hashes, digests, prefix_hashes = [], [], []
    for person, name, label, text in rows.select(
        "#person", "name", labels, FULL_TEXT_EXPRESSION
    ).iter_rows():
        normalised_text = join_normalised_words(text)
        compared_text = text.encode() if is_exact else normalised_text
        text_hashes.append(text_hash := xxh3_64_intdigest(compared_text, person))
        # An imported text need not contain the name, and two rows may differ only in a middle name.
        normalised_name = b"".join(normalise_name(name or ""))
        digests.append(xxh3_64_intdigest(normalised_name + label.encode(), text_hash))
        prefix_hashes.append(xxh3_64_hexdigest(normalised_text[:HASHED_PREFIX_LENGTH], person))
    return rows.with_columns(
        pl.Series("#text_hash", text_hashes, pl.UInt64),
        pl.Series("#digest", digests, pl.UInt64),
        pl.Series("#prefix_hash", prefix_hashes, pl.String),
    )


def disambiguate_repeated_digests(rows: pl.DataFrame) -> pl.DataFrame:
    """Make `#digest` unique among rows that have an imported split, since all of them are kept."""
    occurrence_index = pl.int_range(pl.len(), dtype=pl.UInt64).over("#digest")
    digest = pl.col("#digest")
    return rows.with_columns(
        pl.when(pl.col("split").is_null()).then(digest).otherwise(digest ^ occurrence_index)
    )


def assign_ids(rows: pl.DataFrame, previous_copies: pl.DataFrame) -> pl.DataFrame:
    """Add the `id` column, which is equal for an original and its copies.

    Args:
        rows: One partition, with its hash columns, `#row` and `#original`.
        previous_copies: The same partition of the previous version's `COPIES_FILE` table.
    """
    previous_by_digest = previous_copies.sort("content", nulls_last=True).unique(
        "digest", keep="first"
    )
    inheritance_candidates = (
        rows.select("#row", "#original", digest="#digest")
        .join(previous_by_digest, on="digest")
        # If duplicate clusters have split or merged, the row that was published has priority.
        .sort(pl.col("content").is_null(), "#row")
    )
    ids: dict[int, str] = {}
    used_ids: set[str] = set()
    for original, inherited_id in chain(
        inheritance_candidates.select("#original", "id").iter_rows(),
        _match_redacted_rows(rows, previous_copies).iter_rows(),
    ):
        if original not in ids and inherited_id not in used_ids:
            ids[original] = inherited_id
            used_ids.add(inherited_id)
    originals = (
        rows.select(
            "#row", "#prefix_hash", "#digest", is_set_apart=pl.col("set_apart").is_not_null()
        )
        .filter(pl.col("#row") == rows["#original"])
        .sort("is_set_apart", "#row")
    )
    for original, prefix_hash, digest in originals.drop("is_set_apart").iter_rows():
        if original not in ids:
            ids[original] = (
                prefix_hash
                if prefix_hash not in used_ids
                else _generate_unused_id(digest, used_ids)
            )
            used_ids.add(ids[original])
    return rows.with_columns(pl.Series("id", [ids[row] for row in rows["#original"]], pl.String))


def _match_redacted_rows(rows: pl.DataFrame, previous_copies: pl.DataFrame) -> pl.DataFrame:
    """Return `#original` and the previous `id` of the rows whose digest a redaction changed."""
    vanished_copies = previous_copies.join(
        rows.select(digest="#digest"), on="digest", how="anti", maintain_order="left"
    )
    return (
        rows.filter(FULL_TEXT_EXPRESSION.str.contains(NAME_PLACEHOLDER, literal=True))
        .select("#row", "#original", new_url="url", person="#person")
        .join(vanished_copies, on="person", maintain_order="left_right")
        .sort(pl.col("url").ne_missing(pl.col("new_url")), "#row", maintain_order=True)
        .select("#original", "id")
    )


def _generate_unused_id(digest: int, used_ids: set[str]) -> str:
    candidates = (xxh3_64_hexdigest(b"%d" % attempt, digest) for attempt in count())
    return next(candidate for candidate in candidates if candidate not in used_ids)
