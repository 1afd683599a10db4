"""Saves a plot as SVG and PDF. The same plot always gives the same bytes."""

import io
from functools import cached_property
from xml.etree import ElementTree

from fairbios.report.components.artists import ChartFigure
from fairbios.report.components.chart_style import use_chart_style
from fairbios.report.components.drawing import draw_static_figure
from fairbios.report.components.fonts import replace_control_characters, select_fonts
from fairbios.report.components.plot import Plot

_NAMESPACES = {"xmlns": "http://www.w3.org/2000/svg", "xmlns:xlink": "http://www.w3.org/1999/xlink"}
_QUALIFIED_HREF = f"{{{_NAMESPACES['xmlns:xlink']}}}href"
_NO_SVG_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])


class ChartRenderer:
    """Renders one plot. Both formats share one figure, unless a character has no installed font."""

    def __init__(self, plot: Plot) -> None:
        self._plot = plot
        self._fonts = select_fonts(plot.iter_texts())

    @property
    def is_transliterated(self) -> bool:
        """Whether the PDF replaces characters that no installed font has. The SVG never does."""
        return bool(self._fonts.missing_characters)

    def render_svg(self, id_salt: str) -> str:
        """Return an SVG document that can be inlined in HTML. Its text is text, not outlines.

        Args:
            id_salt: A value that is unique in the page, so that the ids of elements are too.
        """
        if self.is_transliterated:
            # The viewer's fonts supply the missing glyphs.
            fonts = self._fonts._replace(missing_characters=frozenset())
            figure = draw_static_figure(self._plot, fonts)
        else:
            figure = self._figure
        buffer = io.StringIO()
        with use_chart_style({"svg.fonttype": "none", "svg.hashsalt": id_salt}):
            figure.savefig(buffer, format="svg", metadata=_NO_SVG_METADATA)
        return _prepare_svg(buffer.getvalue(), self._plot.title, figure.tooltips)

    def render_pdf(self) -> bytes:
        """Return a PDF document with embedded fonts."""
        buffer = io.BytesIO()
        # Publishers reject Type 3 fonts, but Type 42 cannot embed a fallback with CFF outlines.
        font_type = 3 if self._fonts.fallback_families else 42
        metadata = {"Title": replace_control_characters(self._plot.title), "CreationDate": None}
        with use_chart_style({"pdf.fonttype": font_type}):
            self._figure.savefig(buffer, format="pdf", metadata=metadata)
        return buffer.getvalue()

    @cached_property
    def _figure(self) -> ChartFigure:
        return draw_static_figure(self._plot, self._fonts)


def _prepare_svg(svg: str, title: str, tooltips: dict[str, list[str]]) -> str:
    """Add the accessible name and the tooltips, and remove the ids that every figure repeats."""
    root = ElementTree.fromstring(svg)
    for element in root.iter():
        # An HTML parser accepts only the standard prefixes, which ElementTree would rename.
        element.tag = element.tag.rpartition("}")[2]
        if _QUALIFIED_HREF in element.attrib:
            element.set("xlink:href", element.attrib.pop(_QUALIFIED_HREF))
        element.tail = None
        if len(element):
            element.text = None
    for group in list(root.iter("g")):
        if texts := tooltips.get(group.attrib.pop("id", "")):
            shapes = group.findall(".//use") or group.findall("path")
            for shape, text in zip(shapes, texts, strict=True):
                _add_title(shape, text)
    _add_title(root, title)
    root.attrib |= _NAMESPACES | {"role": "img"}
    return ElementTree.tostring(root, encoding="unicode")


def _add_title(parent: ElementTree.Element, text: str) -> None:
    parent.insert(0, title := ElementTree.Element("title"))
    title.text = replace_control_characters(text)
