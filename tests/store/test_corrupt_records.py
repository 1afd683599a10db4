"""A corrupt record gives an error that names it, or is ignored if it can be recomputed."""

import json

import pytest

import fairbios
from fairbios.bios.assembly.removal_list import read_removals
from fairbios.errors import FairbiosError
from fairbios.jobs import history
from fairbios.jobs.deletion import delete_versions
from fairbios.store.manifest import Output
from fairbios.store.validation_cache import MIN_OUTPUTS_FOR_LEDGER, read_content_hashes

FIELD_NAMES = (
    *("newest", "outputs", "name", "url", "domain", "steps", "settings", "working_folder"),
    *("causes", "whole", "unsampled_counts", "table_urls"),
)
FIELD_VALUES = (None, 5, "text", "a/b/c", "../..", [5], {"key": []})
CORRUPT_RECORDS = [
    *(b"", b'{"format": 1, "new', bytes(50), b"\xff\xfe{", b"[]", b"null", b"[" * 100_000),
    *(b"{}", b'{"format": "1"}', b'{"format": 1}'),
    *(json.dumps({"format": 1} | dict.fromkeys(FIELD_NAMES, v)).encode() for v in FIELD_VALUES),
]


@pytest.mark.parametrize(
    ("name", "read_record"),
    [
        ("dataset.json", lambda store: fairbios.load_dataset(store.url)),
        ("results.json", lambda store: store.get_latest("results")),
        ("deleting.json", lambda store: delete_versions(store, [])),
        ("removals/0.json", read_removals),
        ("history/dataset.json", history.read_last_requests),
    ],
)
def test_error_names_the_corrupt_record(store, name, read_record):
    for data in CORRUPT_RECORDS:
        store.write_atomically(name, data)
        with pytest.raises(FairbiosError, match=f"{name} is corrupt"):
            read_record(store)


def test_latest_output_must_be_in_its_directory(store):
    store.write_record("dataset", {"newest": "bios/0"})
    with pytest.raises(FairbiosError, match="bios/0 is not in dataset/"):
        fairbios.load_dataset(store.url)


def test_corrupt_optional_records_count_as_empty(store):
    outputs = [Output("bios", str(index)) for index in range(MIN_OUTPUTS_FOR_LEDGER)]
    for data in CORRUPT_RECORDS:
        for name in ("failed-scan", "index", "sources", "whole-bios"):
            store.write_atomically(f"history/{name}.json", data)
        assert history.read_last_failures(store, "scan") == {}
        assert history.read_source_record(store) == ({}, {})
        assert isinstance(history.read_latest_crawl(store), str | None)
        assert set(read_content_hashes(store, outputs)) == {None}
