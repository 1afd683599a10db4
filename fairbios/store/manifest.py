"""Output paths, manifests, and the versioned JSON format of a store's records."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from fairbios.errors import FairbiosError

FORMAT_VERSION = 1
MANIFEST_FILE = "manifest.json"
CONTENT_HASH_KEY = "original_content_hash"
"""In the `details` of an output whose files were rewritten."""
REPLACEMENT_KEY = "replacement"
"""In the `details` of an output while `replace_file` rewrites one of its files."""
PARSE_ERRORS = (ValueError, KeyError, TypeError, AttributeError, RecursionError)
"""The exceptions that parsing a corrupt manifest or record can raise."""


class Output(NamedTuple):
    """The location of an output in a store. Its string form is the path, `dataset/3fa9...`."""

    directory: str
    fingerprint: str

    def __str__(self) -> str:
        return f"{self.directory}/{self.fingerprint}"

    @classmethod
    def parse(cls, path: str) -> Self:
        """Return the output at `path`, which has the form `DIRECTORY/FINGERPRINT`."""
        return cls(*path.split("/"))


class StoredFile(NamedTuple):
    """A manifest's entry for one file."""

    size: int
    checksum: str
    version_tag: str | None
    """The mtime or ETag, stored as "stamp". If it is unchanged, validation skips the checksum."""


@dataclass(frozen=True, slots=True)
class Manifest:
    """The metadata of an output. An output exists only once its manifest does."""

    output: Output
    stage: str
    stage_version: int
    inputs: list[Output]
    settings: dict[str, Any]
    files: dict[str, StoredFile]
    counts: dict[str, int]
    details: dict[str, Any]
    created: str

    @property
    def content_hash(self) -> str:
        """A hash of the files as the job wrote them. The fingerprint does not cover them."""
        checksums = (file.checksum for file in self.files.values())
        return self.details.get(CONTENT_HASH_KEY) or "".join(checksums)

    def get_valid_checksums(self, name: str) -> set[str]:
        """Return the checksum of the file `name`, and that of its replacement if one is pending."""
        checksums = {self.files[name].checksum}
        if (replacement := self.details.get(REPLACEMENT_KEY)) and replacement["name"] == name:
            checksums.add(replacement["checksum"])
        return checksums

    def to_json(self) -> bytes:
        """Serialise the manifest."""
        files = {
            name: {"size": file.size, "checksum": file.checksum, "stamp": file.version_tag}
            for name, file in self.files.items()
        }
        return dump_record(
            {
                "output": str(self.output),
                "stage": self.stage,
                "stage_version": self.stage_version,
                "created": self.created,
                "settings": self.settings,
                "counts": self.counts,
                "details": self.details,
                "files": files,
                "inputs": [str(output) for output in self.inputs],
            }
        )

    @classmethod
    def from_json(cls, data: bytes) -> Self:
        """Parse a manifest. Corrupt `data` raises one of `PARSE_ERRORS`."""
        fields = load_record(data)
        if not all(isinstance(fields[name], dict) for name in ("settings", "counts", "details")):
            raise ValueError("settings, counts and details must be JSON objects")
        fields["output"] = Output.parse(fields["output"])
        fields["inputs"] = [Output.parse(path) for path in fields["inputs"]]
        fields["files"] = {
            name: StoredFile(file["size"], file["checksum"], file["stamp"])
            for name, file in fields["files"].items()
        }
        return cls(**fields)


def dump_record(fields: dict[str, Any]) -> bytes:
    """Serialise `fields` as JSON, with the format version as the first key."""
    return json.dumps({"format": FORMAT_VERSION, **fields}, indent=1).encode()


def load_record(data: bytes) -> dict[str, Any]:
    """Parse the result of `dump_record`. Corrupt `data` raises one of `PARSE_ERRORS`.

    Raises:
        FairbiosError: The format version is greater than `FORMAT_VERSION`.
    """
    fields = json.loads(data)
    if not isinstance(fields, dict) or not isinstance(fields.get("format"), int):
        raise ValueError("it is not a JSON object with a format version")
    if (format_version := fields["format"]) > FORMAT_VERSION:
        raise FairbiosError(
            f"The store has format version {format_version}, but this release supports only "
            f"versions up to {FORMAT_VERSION}. Upgrade fairbios."
        )
    del fields["format"]
    return fields
