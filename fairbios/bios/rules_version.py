"""Hash the word lists and the name model for fingerprints. Cheap to import during planning."""

import tomllib
from functools import cache
from importlib import metadata
from pathlib import Path

import xxhash

RULES_DIRECTORY = Path(__file__).with_name("data")


@cache
def compute_rules_version(directory: Path = RULES_DIRECTORY) -> str:
    """Return a hash of the TOML and model files under `directory` and of Faker's version.

    The rules use Faker's first names. Comments and line breaks do not affect the hash.
    """
    digest = xxhash.xxh3_64(metadata.version("faker").encode())
    for path in sorted(directory.rglob("*.toml")):
        digest.update(repr(_split_strings(tomllib.loads(path.read_text("utf-8")))).encode())
    for path in sorted(directory.glob("*.json.gz")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _split_strings(rules: object) -> object:
    """Return `rules` with string values split into words, so that line wrapping is ignored."""
    if isinstance(rules, dict):
        return {key: _split_strings(value) for key, value in rules.items()}
    return rules.split() if isinstance(rules, str) else rules
