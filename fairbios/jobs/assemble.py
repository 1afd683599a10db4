"""The assemble stage: merges all extracted or imported rows into an immutable dataset version."""

import math
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from fairbios.bios.assembly.removal_list import RemovalList
from fairbios.bios.assembly.versions import DATASET_DIRECTORY
from fairbios.jobs.datasets import get_adapter_class
from fairbios.jobs.job import Job
from fairbios.store.concurrency import map_requests
from fairbios.store.fingerprint import compute_fingerprint
from fairbios.store.manifest import Manifest, Output
from fairbios.store.store import StagedOutput, Store

ROWS_PER_SECOND = 10_000
# An estimate reads one manifest for each input.
MAX_ESTIMATED_INPUTS = 1000
_CARD_SETTINGS = ("scrub_level", "keep_contacts", "occupations", "pipeline", "rules")


@dataclass
class AssembleJob(Job):
    """Deduplicates and splits the rows of `biographies`, and writes the dataset and its card."""

    stage = "assemble"
    output_directory = DATASET_DIRECTORY
    version = 2
    is_lightweight = True

    biographies: list[Output]
    """The outputs of extract or import."""
    failed_files: list[str]
    """The source files that the dataset lacks."""
    removals: RemovalList
    previous: Output | None
    """The version whose row ids are reused. Not an input, so deleting it does not cascade."""
    unsampled_count: int = 0
    """How many source files `max_files` excluded."""

    @property
    def label(self) -> str:
        return f"dataset version {self.output.fingerprint}"

    def get_inputs(self) -> list[Output]:
        return self.biographies

    def get_settings(self) -> dict[str, Any]:
        return {
            "missing": compute_fingerprint(self.failed_files) if self.failed_files else None,
            "unsampled": self.unsampled_count,
            "removals": self.removals.revision,
            "previous": self.previous and str(self.previous),
        } | ({"purged": self.removals.purge_revision} if self.removals.entries else {})

    def estimate_seconds(self, store: Store) -> float:
        if len(self.biographies) > MAX_ESTIMATED_INPUTS:
            return math.inf
        row_count = sum(store.read_manifest(output).counts["bios"] for output in self.biographies)
        return row_count / ROWS_PER_SECOND

    def write_output(self, store: Store, staged: StagedOutput) -> None:
        import polars as pl

        from fairbios.bios.assembly.assemble import DatasetAssembler
        from fairbios.bios.assembly.removal_filter import filter_rows
        from fairbios.bios.dataset import read_output_table
        from fairbios.bios.schema import BIOS_FILE, CARD_FILE, COPIES_FILE
        from fairbios.crawl.schema import FICTIONAL_CRAWL_ID
        from fairbios.jobs.removal_versions import find_affected_versions
        from fairbios.report.card import render_card

        manifests, drop_counts, input_settings = self._read_input_manifests(store, staged.counts)
        # Import gives all parts of a table of labelled texts the same terms.
        terms = manifests[0].settings.get("terms") if manifests else None
        if terms is not None:
            staged.details["terms"] = terms
        titles = {
            name: titles
            for manifest in manifests
            for name, titles in manifest.details.get("titles", {}).items()
        }
        adapter_class = get_adapter_class(staged.details)
        previous = self.previous and store.read_manifest(self.previous)
        # The inputs are already purged, unless a job was killed between publishing and checking.
        scrub_levels = input_settings["scrub_level"] or ["standard"]
        apply_removals = partial(filter_rows, self.removals, scrub_level=scrub_levels[0])
        with ExitStack() as stack:
            copies_path = previous and stack.enter_context(store.open_file(previous, COPIES_FILE))
            copies = pl.scan_parquet(copies_path, glob=False) if copies_path else None
            assembler = DatasetAssembler(
                staged.directory,
                apply_removals,
                copies,
                adapter_class.get_schema(),
                custom_titles=titles,
                keep_contacts=input_settings["keep_contacts"] == [True],
            )
            tables = map_requests(
                store, lambda manifest: read_output_table(store, manifest, BIOS_FILE), manifests
            )
            assembler.write(tables, staged.counts["bios"])
        statistics = assembler.statistics
        staged.counts.update(statistics.counts, removed=0)
        affected_versions = find_affected_versions(store, self.removals)
        replaced_versions = [str(output) for output in affected_versions if output != self.output]
        staged.details.update(
            fictional=(FICTIONAL_CRAWL_ID,) in statistics.crawl_counts,
            partial=bool(self.failed_files),
            unsampled=self.unsampled_count,
            previous=self.get_settings()["previous"],
            made_with=input_settings,
            occupations=_flatten_counts(statistics.occupation_counts),
            titles=titles,
            label_mentions=_flatten_counts(statistics.label_mention_counts),
            crawls=_flatten_counts(statistics.crawl_counts),
            outcomes=_flatten_counts(drop_counts + statistics.outcome_counts),
            replaces=replaced_versions,
            missing=self.failed_files,
        )
        card = render_card(
            self.output.fingerprint,
            staged.counts,
            staged.details,
            previous,
            adapter_class.card_template,
        )
        (staged.directory / CARD_FILE).write_text(card, encoding="utf-8", newline="\n")

    def _read_input_manifests(
        self, store: Store, counts: Counter[str]
    ) -> tuple[list[Manifest], Counter[tuple[Any, ...]], dict[str, list[Any]]]:
        """Read the inputs' manifests, and add their counts to `counts`.

        Returns:
            The manifests of the non-empty inputs, the drop counts of all inputs, and the distinct
            values of each of `_CARD_SETTINGS`.
        """
        non_empty_manifests = []
        drop_counts: Counter[tuple[Any, ...]] = Counter()
        setting_values: dict[str, set[Any]] = {name: set() for name in _CARD_SETTINGS}
        for manifest in map_requests(store, store.read_manifest, self.biographies):
            counts.update(manifest.counts)
            drop_counts.update(
                {tuple(key): count for *key, count in manifest.details.get("drops", ())}
            )
            for name in setting_values.keys() & manifest.settings.keys():
                setting_values[name].add(manifest.settings[name])
            if manifest.counts.get("bios"):
                non_empty_manifests.append(manifest)
        sorted_values = {name: sorted(values, key=str) for name, values in setting_values.items()}
        return non_empty_manifests, drop_counts, sorted_values


def _flatten_counts(counts: Counter[tuple[Any, ...]]) -> list[list[Any]]:
    return sorted(([*key, count] for key, count in counts.items()), key=str)
