"""Tests that a published dataset has no contacts in `url`, and that removal by URL is exact."""

import polars as pl
import pytest

from fairbios.bios.assembly.removal_list import add_removals, parse_removal_entry
from fairbios.bios.dataset import load_dataset
from fairbios.flows.remove import run_remove_stages
from fairbios.settings import Settings
from fairbios.store.store import Store
from tests.support.contexts import InlineContext
from tests.support.dataset_builders import build_dataset, make_candidate_row, make_nurse_bio
from tests.support.studies import import_biographies

NAMES = ["Odile Varga", "Nina Cho"]
URLS = [f"https://staff.example/p?email={user}%40example.org" for user in ("ov", "nc")]
MASKED_URL = "https://staff.example/p?email=[email]"


def build_rows(directory, **settings):
    candidates = [
        make_candidate_row(make_nurse_bio(name), url) for name, url in zip(NAMES, URLS, strict=True)
    ]
    build_dataset(Store(str(directory)), candidates, **settings)


def import_rows(directory):
    table = pl.DataFrame({"name": NAMES, "url": URLS, "text": ["She sings.", "She swims."]})
    import_biographies(
        table.with_columns(occupation=pl.lit("nurse"), gender=pl.lit("F")), directory
    )


@pytest.mark.parametrize("create_dataset", [build_rows, import_rows])
def test_original_url_removes_only_its_own_row(tmp_path, create_dataset):
    create_dataset(directory := tmp_path / "out")
    rows = load_dataset(directory)
    assert rows["url"].to_list() == [MASKED_URL] * 2
    (copies_path,) = directory.rglob("copies.pq")
    assert pl.read_parquet(copies_path)["url"].to_list() == [MASKED_URL] * 2

    add_removals(Store(str(directory)), [parse_removal_entry("url", URLS[0])])
    run_remove_stages(InlineContext(Settings(out=str(directory))))
    assert load_dataset(directory).equals(rows.filter(name=NAMES[1]))
    assert not copies_path.exists()


def test_keep_contacts_keeps_urls_and_ids_are_the_same(tmp_path):
    build_rows(tmp_path / "masked")
    build_rows(tmp_path / "kept", keep_contacts=True)
    masked_rows, kept_rows = (load_dataset(tmp_path / name) for name in ("masked", "kept"))
    assert sorted(kept_rows["url"]) == sorted(URLS)
    assert masked_rows.drop("url").equals(kept_rows.drop("url"))
