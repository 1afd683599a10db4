"""Builds datasets from candidates about fictional people, without a scan or a Prefect server."""

from types import SimpleNamespace

import polars as pl

from fairbios.bios.assembly.bios_table import write_bios
from fairbios.bios.dataset import load_dataset
from fairbios.crawl.schema import CANDIDATE_SCHEMA, CANDIDATES_FILE
from fairbios.flows.build import run_assemble_stage
from fairbios.jobs.extract import plan_extract_jobs
from fairbios.settings import Settings
from fairbios.store import publish
from fairbios.store.fingerprint import compute_fingerprint
from fairbios.store.manifest import Output
from fairbios.tasks.extract import extract_biographies
from tests.support.contexts import InlineContext

WARD_NURSE_TEXT = (
    "She trained on a small island and has led the night ward for nine years. Her colleagues "
    "value her calm, and she teaches first aid to the crews of the fishing boats every winter."
)
SCHOOL_NURSE_TEXT = (
    "She looks after six hundred pupils and runs a breakfast club. Before that she spent a decade "
    "on board a hospital ship, where she learned four languages and how to sleep in a storm."
)


def make_nurse_bio(name="Odile Varga", body=WARD_NURSE_TEXT, employer="Larkfield Hospital"):
    """Return the text of a nurse's biography."""
    return f"{name} is a nurse at {employer}. {body}"


def make_candidate_row(text, url="https://staff.example/team", year=2024, crawl=None):
    """Return a row of the scan stage's output."""
    return {
        "paragraph": text,
        "following": None,
        "url": url,
        "crawl": crawl or f"CC-MAIN-{year}-10",
        "file": f"{year}.warc.wet.gz",
        "record": compute_fingerprint([text, url, year]),
        "date": f"{year}-03-01T00:00:00Z",
    }


def make_surname(number):
    """Return a distinct synthetic surname for each `number`."""
    syllables = ["ba", "de", "ki", "lo", "mu", "na", "po", "ri", "su", "ve"]
    return "".join(syllables[int(digit)] for digit in f"{number:04}").title()


def make_templated_candidates(count):
    """Return `count` candidates about different people, generated from one template."""
    return [
        make_candidate_row(
            make_nurse_bio(f"Odile {make_surname(index)}"), f"https://crowd.example/{index}"
        )
        for index in range(count)
    ]


def publish_output(store, output, write=lambda staged: None, inputs=(), settings=None):
    """Publish `output` with the files that `write(staged)` creates, and return it."""
    with store.stage_output() as staged:
        write(staged)
        publish.publish_output(
            store,
            staged,
            output,
            stage="test",
            stage_version=1,
            inputs=inputs,
            settings=settings or {},
            force=True,
        )
    return output


def publish_candidates(store, pages):
    """Publish `pages` as an output of the scan stage, and return that output."""

    def write_files(staged):
        pl.DataFrame(pages, CANDIDATE_SCHEMA).write_parquet(staged.directory / CANDIDATES_FILE)
        staged.counts.update(pages=len(pages) + 2, candidates=len(pages), skipped_not_english=2)

    return publish_output(store, Output("candidates", compute_fingerprint(pages)), write_files)


def run_extract_stage(context, candidates):
    """Run the extract stage on the `candidates` outputs, and return its outputs."""
    scan_jobs = [SimpleNamespace(output=output, label=str(output)) for output in candidates]
    content_hashes = context.validation_cache.get_content_hashes(candidates)
    jobs = plan_extract_jobs(context.settings, scan_jobs, content_hashes)
    return context.run_stage(extract_biographies, jobs).outputs


def build_dataset(store, *files, missing=(), unsampled=0, context_class=InlineContext, **settings):
    """Build a dataset and return its manifest. Each of `files` is a list of candidate rows."""
    context = context_class(Settings(out=store.url, **settings))
    bios = run_extract_stage(context, [publish_candidates(store, pages) for pages in files])
    return store.read_manifest(run_assemble_stage(context, bios, missing, unsampled))


def build_and_load_dataset(store, *files, **settings):
    """Call `build_dataset`, and return the latest version's rows."""
    build_dataset(store, *files, **settings)
    return load_dataset(store.url)


def assemble_imported_rows(store, table, **settings):
    """Assemble the rows in `table` as an output of the import stage, and return the manifest."""

    def write_files(staged):
        masked_count = write_bios(table, staged.directory, level="standard", keep_contacts=False)
        staged.counts.update(imported=len(table), bios=len(table), masked=masked_count)

    bios = publish_output(store, Output("bios", compute_fingerprint(table)), write_files)
    return store.read_manifest(
        run_assemble_stage(InlineContext(Settings(out=store.url, **settings)), [bios])
    )
