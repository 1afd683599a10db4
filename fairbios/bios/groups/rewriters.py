"""Computes the `scrubbed` and `swapped` columns of new texts, by a dataset's rules."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

from fairbios.bios.groups.identity_groups import IdentityGroups


@dataclass(frozen=True)
class BiographyRewriter:
    """Rewrites gender indicators and the subject's name."""

    scrub_level: Any

    def normalise_texts(self, texts: pl.Series) -> pl.Series:
        """Return `texts` unchanged: the rules accept any Unicode normal form."""
        return texts

    def add_variants(self, rows: pl.DataFrame, columns: Collection[str]) -> pl.DataFrame:
        """Add those of `scrubbed` and `swapped` that are in `columns`, from `text` and `name`."""
        from fairbios.bios.rewriting.indicators import TextRecord, find_indicators
        from fairbios.bios.rewriting.scrub import scrub_indicators
        from fairbios.bios.rewriting.swap import swap_indicators

        scrub = partial(scrub_indicators, level=self.scrub_level)
        rewrites: dict[str, Callable[[Any], str]] = {"scrubbed": scrub, "swapped": swap_indicators}
        variants: dict[str, list[str]] = {column: [] for column in rewrites if column in columns}
        if not variants:
            return rows
        records = map(TextRecord, rows["text"], rows["name"], strict=True)
        for indicators in find_indicators(records):
            for column, texts in variants.items():
                texts.append(rewrites[column](indicators))
        return rows.with_columns(pl.Series(*variant, pl.String) for variant in variants.items())


@dataclass(frozen=True)
class IdentityTermRewriter:
    """Rewrites the identity terms of the targeted groups."""

    identity_groups: IdentityGroups

    def normalise_texts(self, texts: pl.Series) -> pl.Series:
        """Return `texts` in NFC, the normal form of the terms."""
        return texts.str.normalize("NFC")

    def add_variants(self, rows: pl.DataFrame, columns: Collection[str]) -> pl.DataFrame:
        """Add those of `scrubbed` and `swapped` that are in `columns`, from `text`."""
        rewrites = {"scrubbed": self.identity_groups.scrub, "swapped": self.identity_groups.swap}
        return rows.with_columns(
            pl.Series(column, [rewrite(text) for text in rows["text"]], pl.String)
            for column, rewrite in rewrites.items()
            if column in columns
        )


def restore_rewriter(settings: Mapping[str, Any]) -> BiographyRewriter | IdentityTermRewriter:
    """Return the rewriter that a saved arm's rewrite `settings` describe."""
    if identity_settings := settings.get("identities"):
        return IdentityTermRewriter(
            IdentityGroups(identity_settings["terms"], identity_settings["targeted"])
        )
    return BiographyRewriter(settings.get("scrub_level", "standard"))
