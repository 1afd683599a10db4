"""An endpoint's answers, which are stored as they arrive, so that none is requested twice.

The cache holds only hashes of texts and class indices. So it outlives a dataset version, and
`remove` has nothing to delete from it.
"""

import json
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress

from fairbios.jobs.study.system_revisions import SYSTEMS_DIRECTORY
from fairbios.models.systems.endpoint_system import EndpointSystem
from fairbios.store.fingerprint import compute_fingerprint
from fairbios.store.store import Store

# A write to an object store takes about as long as a request.
_REMOTE_WRITE_INTERVAL_SECONDS = 1.0
# Bounds the size of the file that each answer rewrites.
_MAX_ANSWERS_PER_FILE = 512


class AnswerCache:
    """The stored decisions of `system`, under the `key` of its identity and revision."""

    def __init__(self, store: Store, system: EndpointSystem, key: str) -> None:
        self._store, self._system = store, system
        self._directory = f"{SYSTEMS_DIRECTORY}/answers/{key}"
        self._decisions: dict[str, int] = {}
        for path in sorted(store.fs.find(store.get_path(self._directory))):
            # The answers of a corrupt file are requested again.
            with suppress(ValueError, KeyError, TypeError):
                self._decisions |= json.loads(store.fs.cat_file(path))["decisions"]

    def select_missing(self, texts: Sequence[str]) -> list[str]:
        """Return those of `texts` that have no stored answer."""
        return [text for text in texts if compute_fingerprint(text) not in self._decisions]

    def fetch_decisions(self, texts: Sequence[str]) -> list[int]:
        """Return the decision for each of `texts`, and request and store the missing ones."""
        missing_texts = self.select_missing(texts)
        min_interval = 0 if self._store.is_local else _REMOTE_WRITE_INTERVAL_SECONDS
        filename, write_time = uuid.uuid4().hex, 0.0
        new_decisions: dict[str, int] = {}
        try:
            for index, decision in self._system.iter_decisions(missing_texts):
                text_hash = compute_fingerprint(missing_texts[index])
                new_decisions[text_hash] = self._decisions[text_hash] = decision
                is_full = len(new_decisions) == _MAX_ANSWERS_PER_FILE
                if is_full or time.monotonic() - write_time >= min_interval:
                    self._write_file(filename, new_decisions)
                    write_time = time.monotonic()
                if is_full:
                    filename, new_decisions = uuid.uuid4().hex, {}
        finally:
            if new_decisions:
                self._write_file(filename, new_decisions)
        return [self._decisions[compute_fingerprint(text)] for text in texts]

    def _write_file(self, filename: str, decisions: dict[str, int]) -> None:
        self._store.write_record(f"{self._directory}/{filename}", {"decisions": decisions})
