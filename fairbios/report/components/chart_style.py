"""Applies the charts' matplotlib style, independently of the user's rcParams."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from matplotlib import rc_context, rcParams, rcParamsDefault

from fairbios.report.components.fonts import DEFAULT_FONT_FAMILY
from fairbios.report.components.label_layout import FONT_SIZE
from fairbios.report.components.plot import GRID_COLOUR, TEXT_COLOUR

_RC_PARAMS = {
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.labelcolor": TEXT_COLOUR,
    "font.sans-serif": [DEFAULT_FONT_FAMILY, "Helvetica", "Arial"],
    "font.size": FONT_SIZE,
    "grid.color": GRID_COLOUR,
    "text.parse_math": False,
    "xtick.bottom": False,
    "ytick.left": False,
}
# rcParams are global, so two threads could otherwise restore each other's temporary values.
_RC_LOCK = threading.RLock()


@contextmanager
def use_chart_style(overrides: dict[str, Any]) -> Iterator[None]:
    """Apply matplotlib's defaults, the chart style and `overrides`. Restore rcParams on exit."""
    with _RC_LOCK:
        # `dict` methods skip the validation of 300 keys, and never resolve the backend.
        expected: dict[Any, Any] = dict(dict.items(rcParamsDefault)) | _RC_PARAMS | overrides
        changes = {
            key: value
            for key, value in expected.items()
            if key != "backend" and dict.get(rcParams, key) != value
        }
        with rc_context(changes):
            yield
