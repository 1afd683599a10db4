"""The models `python:MODULE:NAME` and `object:NAME`: a function of texts, or a fitted estimator.

Resolving a name runs none of the user's code. Only scoring does.
"""

import importlib
import pickle
import sys
import traceback
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import numpy as np

from fairbios.errors import FairbiosError
from fairbios.heartbeat import record_heartbeat
from fairbios.models.arrays import Json
from fairbios.models.model import Encoded
from fairbios.models.options import Options
from fairbios.models.sources import hash_file
from fairbios.models.systems.endpoint import redact_api_key
from fairbios.models.systems.python_outputs import check_system_type, compute_probabilities
from fairbios.models.systems.system import System

MODULE_PREFIX = "python:"
OBJECT_PREFIX = "object:"
PICKLED_OBJECTS: dict[str, bytes] = {}
"""The objects that this process has passed to a study, by model name."""

_BATCH_SIZE = 256
_DIGEST_BY_MODULE: dict[str, str | None] = {}


@dataclass(frozen=True, kw_only=True)
class PythonSystem(System):
    """The user's Python object. `identity` cannot cover the files or services that it reads."""

    uses_gpu = False
    is_external = True

    @abstractmethod
    def load_object(self) -> Any:
        """Return the function or estimator."""

    def encode_distinct(self, texts: list[str]) -> Encoded:
        batches = []
        with self._translate_errors():
            check_system_type(system := self.load_object())
            for start in range(0, len(texts), _BATCH_SIZE):
                batch = texts[start : start + _BATCH_SIZE]
                batches.append(compute_probabilities(system, batch, self.task))
                record_heartbeat()
        return Encoded(np.concatenate(batches), np.zeros(len(texts), bool))

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Name the system in any error. The message is stored, so the API key is redacted."""
        try:
            yield
        except FairbiosError as error:
            raise FairbiosError(redact_api_key(f"{self.name}: {error}")) from None
        except (Exception, SystemExit) as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            cause = f"{type(error).__name__} at {frame.filename}:{frame.lineno}: {error}"
            raise FairbiosError(redact_api_key(f"{self.name} raised {cause}")) from None


@dataclass(frozen=True, kw_only=True)
class ModuleSystem(PythonSystem):
    """An attribute of a module that is installed, or is in the working directory."""

    module: str
    attribute: str
    import_directory: str
    source_digest: str | None

    @classmethod
    def from_name(cls, name: str, options: Options) -> Self:
        """Return the system `python:MODULE:NAME`, where MODULE may also be the path of a file.

        Raises:
            FairbiosError: If `name` is malformed, or the module does not exist.
        """
        module, _, attribute = name.removeprefix(MODULE_PREFIX).rpartition(":")
        directory = Path.cwd()
        if module.endswith(".py"):
            path = Path(module).expanduser().absolute()
            directory, module = path.parent, path.stem
        if not all(attribute.split(".")) or not all(module.split(".")):
            raise FairbiosError(f"The model name {name!r} must be python:MODULE:NAME.")
        return cls(
            name=name,
            options=options,
            module=module,
            attribute=attribute,
            import_directory=str(directory),
            source_digest=_hash_module_source(module, str(directory)),
        )

    @property
    def identity(self) -> Json:
        reference = f"{self.module}:{self.attribute}"
        return {"system": "python", "name": reference, "source": self.source_digest} | (
            super().identity
        )

    def load_object(self) -> Any:
        if self.import_directory not in sys.path:
            sys.path.insert(0, self.import_directory)
        module = importlib.import_module(self.module)
        # A notebook's process may hold the module from before its file was edited.
        if _DIGEST_BY_MODULE.setdefault(self.module, self.source_digest) != self.source_digest:
            module = importlib.reload(module)
            _DIGEST_BY_MODULE[self.module] = self.source_digest
        path = Path(getattr(module, "__file__", None) or "")
        if path.is_file() and hash_file(path) != self.source_digest:
            raise FairbiosError(
                f"the module {self.module} was imported from {path}, which differs from the file "
                "that the study found. If it has the name of another module, rename it."
            )
        try:
            return reduce(getattr, self.attribute.split("."), module)
        except AttributeError:
            raise FairbiosError(f"{path} defines no {self.attribute!r}.") from None


@dataclass(frozen=True, kw_only=True)
class ObjectSystem(PythonSystem):
    """An object from `PICKLED_OBJECTS`. Jobs carry its pickle to their workers."""

    pickled_object: bytes | None = field(repr=False)
    """None in a process other than the one that passed the object."""

    @classmethod
    def from_name(cls, name: str, options: Options) -> Self:
        """Return the system `object:NAME`."""
        return cls(name=name, options=options, pickled_object=PICKLED_OBJECTS.get(name))

    @property
    def identity(self) -> Json:
        return {"system": "python", "name": self.name} | super().identity

    def load_object(self) -> Any:
        if self.pickled_object is None:
            raise FairbiosError(
                "the object exists only in the process that passed it to fairbios.study. To use "
                "it in another process, define it in a module, and study python:MODULE:NAME."
            )
        return pickle.loads(self.pickled_object)


def _hash_module_source(module: str, directory: str) -> str | None:
    """Return the digest of a module's file, or None if it has none. No package is imported."""
    PathFinder.invalidate_caches()
    top_level, *submodules = module.split(".")
    spec = PathFinder.find_spec(top_level, [directory])
    # A directory without __init__.py does not hide an installed package.
    if not (spec and spec.origin) and top_level != "__main__":
        spec = find_spec(top_level) or spec
    for submodule in submodules:
        locations = list(spec.submodule_search_locations or ()) if spec else []
        spec = PathFinder.find_spec(submodule, locations)
    if spec is None:
        raise FairbiosError(f"The module {module!r} is neither installed nor in {directory}.")
    path = Path(spec.origin or "")
    return hash_file(path) if path.is_file() else None
