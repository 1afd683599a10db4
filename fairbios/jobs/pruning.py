"""Deletes the outputs that `fairbios prune` selects, and the records that refer to them."""

from collections.abc import Collection

from fairbios.jobs.audit import AUDIT_FILE
from fairbios.jobs.report import REPORT_FILE
from fairbios.store.manifest import Output
from fairbios.store.store import Store
from fairbios.store.studies import delete_study_names


def prune_outputs(store: Store, outputs: Collection[Output]) -> None:
    """Delete `outputs` in order, after the page copies, pointers and names that refer to them."""
    results, report, audit = map(store.get_latest, ("results", "report", "audit-report"))
    # In a store without a study, `REPORT_FILE` is a copy of the audit's page.
    for filename, source in ((REPORT_FILE, report or audit), (AUDIT_FILE, audit)):
        if source in outputs:
            store.remove_path(filename)
    for latest in (results, report, audit):
        if latest and latest in outputs:
            store.remove_path(f"{latest.directory}.json")
    delete_study_names(store, outputs)
    for output in outputs:
        store.delete_output(output)
