"""The matplotlib subclasses that charts use."""

import io
from typing import Any

from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.text import Text


class ChartFigure(Figure):
    """A figure that a notebook displays even if pyplot was never imported."""

    tooltips: dict[str, list[str]]
    """The tooltip of each marker or box of an artist, by the artist's `gid`."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


class UnmeasuredText(Text):
    """One line of text, anchored on its baseline, that is not measured when it is saved as SVG.

    With `svg.fonttype` "none", the viewer aligns the text, so matplotlib's layout has no effect.
    It would take a third of the time to save a chart.
    """

    def __init__(self, x: float, y: float, text: str, **options: Any) -> None:
        super().__init__(x, y, text, rotation_mode="anchor", **options)

    def draw(self, renderer: RendererBase) -> None:
        if self.figure.canvas.get_default_filetype() != "svg":
            super().draw(renderer)
            return
        x, y = self.get_transform().transform(self.get_position())
        _, height = renderer.get_canvas_width_height()
        context = renderer.new_gc()
        context.set_foreground(self.get_color())
        font, angle = self.get_fontproperties(), self.get_rotation()
        renderer.draw_text(context, x, height - y, self.get_text(), font, angle, mtext=self)
