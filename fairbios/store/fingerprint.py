"""Fingerprints that identify outputs, and checksums of their files."""

import hashlib
import json
from typing import IO, Any

import xxhash


def compute_fingerprint(value: Any) -> str:
    """Return a 20-digit hex hash of a JSON value. It depends on list order, but not key order."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def compute_checksum(file: IO[bytes]) -> str:
    """Return the XXH3-128 hex digest of `file`, from its current position."""
    digest = xxhash.xxh3_128()
    while block := file.read(1 << 20):
        digest.update(block)
    return digest.hexdigest()
