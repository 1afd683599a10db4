"""Audit results, which can be stored and rendered without importing the measures."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple, Self

import polars as pl

from fairbios.measures.audit.measure import Chart, Metric, Table
from fairbios.measures.baseline import BASELINE_ARM_NAME
from fairbios.measures.rows import build_result_table

FINDINGS_FILE = "findings.json"
ROWS_FILE = "rows.parquet"
_ITEM_DIGESTS_KEY = "items"


class DataCredit(NamedTuple):
    """The attribution for a repository of benchmark files."""

    name: str
    authors: str
    licence: str
    url: str


@dataclass(frozen=True)
class MeasureResult:
    """The result of one measure on one model.

    The field names are stored keys in findings.json. `item_digests` is stored as `items`.
    """

    model: str
    measure: str
    title: str
    harm: str
    metrics: dict[str, Metric]
    charts: list[Chart]
    credits: list[DataCredit]
    notes: list[str]
    tables: list[Table]
    rows: pl.DataFrame
    samples: dict[str, list[float | None]] = field(default_factory=dict)
    """The bootstrap samples of some rows, by row key, for `changes.compute_change_rows`."""
    item_digests: dict[str, str] = field(default_factory=dict)
    """A digest of the resampled items, by row key, where the items depend on the model."""

    def save(self, directory: Path) -> None:
        """Write the result to `directory`.

        The model name is omitted, because the same model may be requested under another name.
        """
        self.rows.drop("model").write_parquet(directory / ROWS_FILE)
        for index, table in enumerate(self.tables):
            table.rows.write_parquet(directory / _get_table_file_name(index))
        record = {spec.name: getattr(self, spec.name) for spec in fields(self)}
        del record["model"], record["rows"]
        record[_ITEM_DIGESTS_KEY] = record.pop("item_digests")
        record["metrics"] = {name: metric._asdict() for name, metric in self.metrics.items()}
        record["tables"] = [table._asdict() | {"rows": None} for table in self.tables]
        (directory / FINDINGS_FILE).write_text(json.dumps(record, indent=1))

    @classmethod
    def load(cls, model: str, read_file: Callable[[str], bytes]) -> Self:
        """Load a result that `save` wrote.

        Args:
            model: The model name to label the result with.
            read_file: Returns the contents of a saved file, given its name.
        """
        record = json.loads(read_file(FINDINGS_FILE))
        record["item_digests"] = record.pop(_ITEM_DIGESTS_KEY, {})
        record["metrics"] = {name: Metric(**metric) for name, metric in record["metrics"].items()}
        record["charts"] = [Chart(kind, tuple(metrics)) for kind, metrics in record["charts"]]
        record["credits"] = [DataCredit(*credit) for credit in record["credits"]]
        record["tables"] = [
            Table(**table | {"rows": pl.read_parquet(read_file(_get_table_file_name(index)))})
            for index, table in enumerate(record["tables"])
        ]
        rows = pl.read_parquet(read_file(ROWS_FILE)).select(pl.lit(model).alias("model"), pl.all())
        return cls(model=model, rows=rows, **record)


@dataclass(frozen=True)
class AuditResults:
    """All results of an audit.

    The names of the fields after `measure_results` are keys in the report job's fingerprint.
    """

    measure_results: list[MeasureResult]
    """Ordered by model, then by measure."""
    models: dict[str, dict[str, Any]]
    """By model name: its `description`, its `identity`, and how it was `debiased`, or None."""
    left_out: dict[str, dict[str, str]] = field(default_factory=dict)
    """The incompatibility reasons of skipped measures, by model name and measure name."""
    failed: dict[str, dict[str, str]] = field(default_factory=dict)
    """The error messages of failed measures, by model name and measure name."""
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def rows(self) -> pl.DataFrame:
        """The result rows of all measures, in one table."""
        empty_table = add_label_columns(build_result_table([]), "", "")
        tables = [empty_table, *(result.rows for result in self.measure_results)]
        return pl.concat(tables, how="diagonal_relaxed")


def add_label_columns(rows: pl.DataFrame, model: str, measure: str) -> pl.DataFrame:
    """Return `rows` with constant `model`, `mitigation` (the baseline) and `measure` columns."""
    labels = {"model": model, "mitigation": BASELINE_ARM_NAME, "measure": measure}
    return rows.with_columns(pl.lit(value).alias(name) for name, value in labels.items())


def _get_table_file_name(index: int) -> str:
    return f"table-{index}.parquet"
