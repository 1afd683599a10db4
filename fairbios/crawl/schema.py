"""The schema of the scan stage's output: one row per candidate paragraph."""

import polars as pl

CANDIDATES_FILE = "candidates.parquet"

CANDIDATE_SCHEMA = pl.Schema(
    {
        "paragraph": pl.String,
        "following": pl.String,
        "url": pl.String,
        "crawl": pl.String,
        "file": pl.String,
        "record": pl.String,
        "date": pl.String,
    }
)

# The `crawl` value of the sample. Dataset cards and reports label such data as fictional.
FICTIONAL_CRAWL_ID = "fairbios-fictional-sample"
