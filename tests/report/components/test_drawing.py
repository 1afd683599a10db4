"""Tests for the matplotlib figures of a plot, and their SVG and PDF files."""

import random
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import pytest
from matplotlib import font_manager
from matplotlib.text import Text

from fairbios.report.components import fonts
from fairbios.report.components.axis import Axis
from fairbios.report.components.chart_files import ChartRenderer
from fairbios.report.components.drawing import draw_figure
from fairbios.report.components.plot import BLUE, ORANGE, WIDE_PLOT_WIDTH, Label, MarkerStyle, Plot

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("render_real_pdfs")]
SVG_NAMESPACE = "{http://www.w3.org/2000/svg}"


def make_plot(text="nurse"):
    """Return a plot with `text` in every position that can display a user's label."""
    plot = Plot(text, Axis.from_unit_interval(text), Axis.from_categories([text, "poet"]))
    plot.add_marker((0.2, 0), MarkerStyle(BLUE), text)
    plot.labels.append(Label((0.2, 0), text))
    plot.line_end_labels.append(Label((1, 1), text))
    plot.legend[text] = MarkerStyle(BLUE)
    return plot


def read_svg_texts(plot):
    root = ElementTree.fromstring(ChartRenderer(plot).render_svg("salt"))
    return [element.text for element in root.iter(f"{SVG_NAMESPACE}text")]


def list_figure_texts(figure):
    return [text.get_text() for text in figure.findobj(Text) if text.get_visible()]


@pytest.fixture
def install_fonts(monkeypatch):
    """Yield a function that makes some of matplotlib's bundled fonts the only installed ones."""

    def set_installed_fonts(*file_names):
        paths = [str(Path(matplotlib.get_data_path(), "fonts/ttf", name)) for name in file_names]
        monkeypatch.setattr(font_manager, "findSystemFonts", lambda: paths)
        fonts._search_installed_fonts.cache_clear()

    yield set_installed_fonts
    fonts._search_installed_fonts.cache_clear()


@pytest.mark.parametrize("text", ["$x^2$", r"$\bad{$ \$", "_a <b>&", "врач طبيب"])
def test_labels_are_literal_text(text):
    assert read_svg_texts(make_plot(text)).count(text) == 5
    # The caller renders a figure under its own rcParams.
    assert draw_figure(make_plot(text))._repr_png_().startswith(b"\x89PNG")


def test_characters_without_a_font_are_kept_in_svg_and_transliterated_elsewhere(install_fonts):
    install_fonts()
    renderer = ChartRenderer(plot := make_plot("护士 é"))
    assert renderer.is_transliterated and renderer.render_pdf().startswith(b"%PDF")
    assert read_svg_texts(plot).count("护士 é") == 5
    assert list_figure_texts(draw_figure(plot)).count("HuShi é") == 5


def test_an_installed_font_supplies_missing_characters(install_fonts):
    install_fonts("cmr10.ttf", "STIXGeneral.ttf")
    renderer = ChartRenderer(make_plot("の"))
    assert not renderer.is_transliterated and b"STIXGeneral" in renderer.render_pdf()


def test_files_are_deterministic_and_independent_of_rc_params():
    def render_files():
        renderer = ChartRenderer(make_plot())
        return renderer.render_svg("salt"), renderer.render_pdf()

    svg, pdf = render_files()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf and b"CreationDate" not in pdf
    user_style = {"text.usetex": True, "savefig.bbox": "tight", "figure.facecolor": "black"}
    with matplotlib.rc_context(user_style):
        expected = dict(dict.items(matplotlib.rcParams))
        assert render_files() == (svg, pdf)
        assert dict(dict.items(matplotlib.rcParams)) == expected


def test_each_marker_has_its_own_tooltip_even_outside_the_axes():
    plot = make_plot("first\x00")
    plot.add_marker((9, 1), MarkerStyle(BLUE), "clamped")
    plot.add_marker((0.5, 1), MarkerStyle(ORANGE, "star"), "middle")
    root = ElementTree.fromstring(ChartRenderer(plot).render_svg("salt"))
    markers = root.findall(f".//{SVG_NAMESPACE}use[{SVG_NAMESPACE}title]")
    markers.sort(key=lambda marker: float(marker.get("x")))
    assert [marker[0].text for marker in markers] == ["first ", "middle", "clamped"]


def test_dense_labels_do_not_overlap():
    rng = random.Random(0)
    x_axis, y_axis = Axis.from_unit_interval("x"), Axis.from_unit_interval("y")
    for sigma in (0, 0.02, 0.1):
        plot = Plot("", x_axis, y_axis, width=WIDE_PLOT_WIDTH, height=450)
        for index in range(15):
            point = rng.gauss(0.2, sigma), rng.gauss(0.7, sigma)
            plot.add_marker(point, MarkerStyle(BLUE), "")
            text = f"{index}: " + "scrub+reweight+Wm"[: 4 + index]
            plot.labels.append(Label(point, text, max_distance=1000))
        figure = draw_figure(plot)
        # A text's extent is taller than its glyphs.
        boxes = [text.get_window_extent().padded(-2) for text in figure.axes[0].texts]
        assert len(boxes) == 15
        assert all(0 <= box.x0 < box.x1 <= figure.bbox.width for box in boxes)
        assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
