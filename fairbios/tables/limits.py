"""Size limits for tables. They apply after decompression, since a small file can expand hugely."""

from fairbios.errors import FairbiosError

MAX_FILE_BYTES = 2 << 30
MAX_CELL_COUNT = 50_000_000


def check_byte_count(byte_count: int) -> None:
    """Raise `FairbiosError` if `byte_count` exceeds `MAX_FILE_BYTES`."""
    if byte_count > MAX_FILE_BYTES:
        raise FairbiosError(
            f"uncompressed size exceeds the limit of {MAX_FILE_BYTES >> 30} GiB. "
            "Split the table into several files."
        )


def check_cell_count(cell_count: int) -> None:
    """Raise `FairbiosError` if `cell_count` exceeds `MAX_CELL_COUNT`."""
    # Readers pass a running total, so the message omits the count: it is only a lower bound.
    if cell_count > MAX_CELL_COUNT:
        raise FairbiosError(
            f"cell count exceeds the limit of {MAX_CELL_COUNT:,} (rows x columns, including "
            "empty cells). Split the table into several files."
        )
