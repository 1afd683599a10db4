"""The typed model shared by the config file, the CLI flags and the flow parameters."""

import tomllib
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from fairbios.errors import FairbiosError
from fairbios.settings.analysis import AnalysisSettings
from fairbios.settings.crawl import CrawlSettings
from fairbios.settings.dataset import DatasetSettings
from fairbios.settings.debias import DebiasSettings
from fairbios.settings.execution import ExecutionSettings
from fairbios.store.location import contains_secret


class Settings(AnalysisSettings, DebiasSettings, DatasetSettings, CrawlSettings, ExecutionSettings):
    """All settings of a run. The model is immutable, and rejects unknown names."""

    @model_validator(mode="after")
    def _reject_secrets(self) -> Self:
        """Reject URLs with credentials, because Prefect stores flow parameters in plain text."""
        for name, value in self:
            values = value if isinstance(value, tuple) else (value,)
            if any(isinstance(item, str) and contains_secret(item) for item in values):
                raise ValueError(
                    f"a URL in {name} contains a password or token. Put credentials in ~/.netrc "
                    "or in environment variables"
                )
        return self

    @classmethod
    def load(
        cls, config: str | Path | None = None, defaults: dict[str, Any] | None = None, **flags: Any
    ) -> Self:
        """Return settings merged from `defaults`, `config` and `flags`, in increasing precedence.

        Args:
            config: The path of a TOML file.
            defaults: A command's overrides of the built-in defaults.
            **flags: Settings by name. A value of None or `()` counts as unset.

        Raises:
            FairbiosError: `config` is unreadable, or a setting is unknown, missing or invalid.
        """
        values = _read_toml(Path(config)) if config else {}
        values |= {name: value for name, value in flags.items() if not _is_unset(value)}
        return cls.from_values((defaults or {}) | values)


def _is_unset(value: Any) -> bool:
    # A data frame or an array compares elementwise, so `==` cannot be used.
    return value is None or (isinstance(value, tuple) and not value)


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise FairbiosError(f"Cannot read the config file {path}: {error}") from error
