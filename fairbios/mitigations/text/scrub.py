"""`scrub`: train and predict on text without its explicit gender indicators."""

from typing import TYPE_CHECKING

from fairbios.mitigations.mitigation import TextMitigation

if TYPE_CHECKING:
    import polars as pl


class Scrub(TextMitigation):
    """A rewriter that replaces each text with the `scrubbed` column of the dataset."""

    summary = "Pronouns, honorifics and the subject’s name are replaced by “_”."
    columns = ("scrubbed",)
    runs_first = True

    def rewrite(self, bios: pl.DataFrame) -> pl.Series:
        return bios["scrubbed"]
