"""The import stage: one job splits each table into parts, and one job rewrites each part."""

import math
from dataclasses import dataclass
from typing import Any

from fairbios.errors import FairbiosError
from fairbios.jobs.job import Job
from fairbios.settings.dataset import ImportColumns
from fairbios.store.manifest import Output
from fairbios.store.store import StagedOutput, Store
from fairbios.tables.sources import TableFile, find_tables

ROWS_PER_PART = 10_000
READ_BYTES_PER_SECOND = 2e6
REWRITTEN_ROWS_PER_SECOND = 3000


def get_part_filename(part_index: int) -> str:
    """Return the name of one part's file in the output of a `ReadTableJob`."""
    return f"part-{part_index:05}.parquet"


@dataclass
class ReadTableJob(Job):
    """Validates one table file, masks its contacts, and splits it into parts."""

    stage = "import"
    output_directory = "tables"
    version = 2

    file: TableFile
    split: str | None
    """The split that the file's path indicates."""
    use_filename_split: bool
    """Whether the paths of the imported files indicate more than one split."""
    keep_contacts: bool
    rules_version: Any
    """The result of `compute_rules_version`, which also covers masking."""
    columns: ImportColumns

    @property
    def label(self) -> str:
        return self.file.name

    def get_settings(self) -> dict[str, Any]:
        return {
            "name": self.file.name,
            "content": self.file.version,
            "split": self.split,
            "one_of_splits": self.use_filename_split,
            "keep_contacts": self.keep_contacts,
            "rules": self.rules_version,
        } | ({"columns": self.columns._asdict()} if any(self.columns) else {})

    def estimate_seconds(self, store: Store) -> float:
        return math.inf if self.file.size is None else self.file.size / READ_BYTES_PER_SECOND

    def write_output(self, store: Store, staged: StagedOutput) -> None:

        from fairbios.bios.assembly.bios_table import mask_table_contacts
        from fairbios.bios.exchange.importing import read_import_table

        rows, report = read_import_table(
            self.file.url,
            split=self.split,
            use_filename_split=self.use_filename_split,
            columns=self.columns,
        )
        if find_tables(self.file.url)[0].version != self.file.version:
            raise FairbiosError(
                f"{self.file.path} was modified during the import. Import it again."
            )
        staged.counts.update(report.counts)
        staged.details.update(findings=report.messages, kept=rows.height)
        if report.is_labelled:
            staged.details.update(labelled=True, has_group_column=report.has_group_column)
        label_columns = report.schema.label_column, report.schema.group_column
        # A file without usable rows gets one empty part, so that its counts reach the card.
        parts = rows.iter_slices(ROWS_PER_PART) if rows.height else [rows]
        for part_index, part in enumerate(parts):
            if not self.keep_contacts:
                # Masked in this job, so that no contact is ever stored.
                part, masked_count = mask_table_contacts(part, label_columns)
                staged.counts["masked"] += masked_count
            path = staged.directory / get_part_filename(part_index)
            part.write_parquet(path, compression_level=1)


@dataclass
class ImportPartJob(Job):
    """Scrubs and swaps one part's biographies, or assigns its labelled texts to groups."""

    stage = "import"
    output_directory = "bios"
    version = 4
    is_lightweight = True

    table: Output
    """The output of a `ReadTableJob`."""
    file_name: str
    part_index: int
    rewrite_settings: dict[str, Any]
    """For labelled texts, it includes the identity `terms`."""

    @property
    def label(self) -> str:
        return f"{self.file_name}, part {self.part_index + 1}"

    def get_inputs(self) -> list[Output]:
        return [self.table]

    def get_settings(self) -> dict[str, Any]:
        return {"name": self.file_name, "part": self.part_index, **self.rewrite_settings}

    def estimate_seconds(self, store: Store) -> float:
        row_count = min(ROWS_PER_PART, store.read_manifest(self.table).details["kept"])
        return row_count / REWRITTEN_ROWS_PER_SECOND

    def write_output(self, store: Store, staged: StagedOutput) -> None:
        import polars as pl

        from fairbios.bios.assembly.bios_table import write_bios
        from fairbios.bios.exchange.labelled_texts import add_term_groups
        from fairbios.bios.exchange.openings import find_subject_names
        from fairbios.bios.schema import BIOS_FILE, LABELLED_TEXT_SCHEMA

        manifest = store.read_manifest(self.table)
        with store.open_file(manifest, get_part_filename(self.part_index)) as path:
            rows = pl.read_parquet(path)
        if "terms" in self.rewrite_settings:
            texts = LABELLED_TEXT_SCHEMA.migrate_columns(rows)
            texts = add_term_groups(texts, self.rewrite_settings["terms"])
            texts.write_parquet(staged.directory / BIOS_FILE)
        else:
            bios = rows.to_dicts()
            for bio in bios if "raw" in rows else ():
                if not bio.get("name"):
                    bio["aliases"] = find_subject_names(bio["raw"], bio["text"])
            # `ReadTableJob` has already masked the contacts.
            level = self.rewrite_settings["scrub_level"]
            write_bios(bios, staged.directory, level=level, keep_contacts=True)
        staged.counts["bios"] = len(rows)
        if self.part_index == 0:
            staged.counts.update(manifest.counts)
