"""The Parquet output and the imports of a scan."""

import subprocess
import sys
from collections import Counter

import polars as pl
import pytest

from fairbios.crawl.download.crawl_file import CrawlFile
from fairbios.crawl.scan import ROW_BATCH_SIZE, scan_batches, write_batches
from fairbios.crawl.schema import CANDIDATE_SCHEMA
from fairbios.store.retry import RetryPolicy
from tests.support.warc_files import make_conversion_record, make_wet_file


@pytest.mark.parametrize("row_count", [0, 1, ROW_BATCH_SIZE, 2 * ROW_BATCH_SIZE + 1])
def test_write_batches_preserves_rows_and_schema(tmp_path, row_count):
    input_path, output_path = tmp_path / "a.wet", tmp_path / "candidates.parquet"
    records = [make_conversion_record(url=str(index)) for index in range(row_count)]
    input_path.write_bytes(b"".join([make_conversion_record("No biography"), *records]))
    batches = list(scan_batches(CrawlFile(str(input_path)), RetryPolicy(), Counter()))
    write_batches(iter(batches), output_path)
    table = pl.read_parquet(output_path)
    assert (table.schema, table.height) == (CANDIDATE_SCHEMA, row_count)
    assert table.equals(pl.concat(batches))


def test_scanning_a_local_file_imports_neither_httpx_nor_pyarrow(tmp_path):
    (tmp_path / "a.wet.gz").write_bytes(make_wet_file(0))
    script = "import sys, fairbios; fairbios.scan(sys.argv[1]); print(*sys.modules)"
    stdout = subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.wet.gz"])
    assert not {"httpx", "pyarrow"} & set(stdout.decode().split())
