"""Draws a `Plot` as a matplotlib figure, without pyplot and independently of the user's rcParams.

A report has dozens of charts, so the margins are computed from font metrics: a layout engine
would render each figure twice.
"""

import math
from collections.abc import Iterator
from typing import Any

from matplotlib.artist import Artist
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.transforms import Affine2D, Bbox, BboxTransform

from fairbios.report.components.artists import ChartFigure, UnmeasuredText
from fairbios.report.components.axis import Axis
from fairbios.report.components.chart_style import use_chart_style
from fairbios.report.components.fonts import (
    DEFAULT_FONT_FAMILY,
    FontSelection,
    measure_text_width,
    replace_control_characters,
    select_fonts,
)
from fairbios.report.components.label_layout import (
    FONT_SIZE,
    MAX_LABEL_LENGTH,
    BoundingBox,
    LabelLayout,
    truncate_label,
)
from fairbios.report.components.plot import (
    GRID_COLOUR,
    MUTED_COLOUR,
    TEXT_COLOUR,
    LineStyle,
    MarkerShape,
    MarkerStyle,
    Plot,
    Point,
)

POINTS_PER_INCH = 72
MAX_LONG_LABEL_LENGTH = 48
_TOP_MARGIN, _RIGHT_MARGIN, _BOTTOM_MARGIN = 14, 22, 48
_LEGEND_ROW_HEIGHT, _LEGEND_HANDLE_WIDTH, _LEGEND_SPACING = 19, 24, 12
_MARKER_RADIUS = 5
_MARKER_CODES_AND_SIZES: dict[MarkerShape, tuple[str, float]] = {
    "circle": ("o", 7.5),
    "square": ("s", 7),
    "triangle": ("^", 8.5),
    "diamond": ("D", 7),
    "triangle_down": ("v", 8.5),
    "star": ("*", 15),
}


def draw_figure(plot: Plot) -> ChartFigure:
    """Return a new figure of `plot`, with one `Axes` that the caller can edit."""
    return _FigureBuilder(plot, select_fonts(plot.iter_texts()), has_axes=True).build_figure()


def draw_static_figure(plot: Plot, fonts: FontSelection) -> ChartFigure:
    """Return a figure that looks like `draw_figure(plot)`, only for saving as SVG or PDF.

    It has no `Axes`, whose ticks would more than double the time to draw and save it.

    Args:
        plot: The content.
        fonts: The fallback fonts, and the characters to transliterate.
    """
    return _FigureBuilder(plot, fonts, has_axes=False).build_figure()


class _FigureBuilder:
    """Draws one plot. A position is in points from the top left, and a point in data units."""

    def __init__(self, plot: Plot, fonts: FontSelection, *, has_axes: bool) -> None:
        self._plot, self._fonts, self._has_axes = plot, fonts, has_axes
        self._legend_entries = list(self._arrange_legend())
        legend_bottom = max((y for (_, y), _, _ in self._legend_entries), default=0)
        self._height = max(plot.height, legend_bottom + 11)
        y_tick_width = self._measure_max_width(list(plot.y_axis.ticks.values()))
        end_label_width = self._measure_max_width([label.text for label in plot.line_end_labels])
        left = min(y_tick_width + (34 if plot.y_axis.title else 12), 0.6 * plot.width)
        right = plot.width - min(max(_RIGHT_MARGIN, end_label_width + 12), 0.6 * plot.width)
        bottom = plot.height - _BOTTOM_MARGIN
        self._plot_area: BoundingBox = (left, _TOP_MARGIN, right, bottom)

    def build_figure(self) -> ChartFigure:
        families = [DEFAULT_FONT_FAMILY, *self._fonts.fallback_families, "sans-serif"]
        with use_chart_style({"font.family": families}):
            size = self._plot.width / POINTS_PER_INCH, self._height / POINTS_PER_INCH
            self._figure = ChartFigure(size, dpi=None if self._has_axes else POINTS_PER_INCH)
            self._figure.tooltips = {}
            if self._has_axes:
                self._create_axes()
            else:
                self._draw_static_axes()
            for vertices, colour in self._plot.areas:
                self._draw_polygons([vertices], facecolors=colour, alpha=0.13)
            self._draw_boxes()
            for style, polylines in self._plot.lines.items():
                self._draw_lines(polylines, style)
            self._draw_markers()
            self._draw_marker_labels()
            self._draw_line_end_labels()
            self._draw_legend()
        return self._figure

    def _create_axes(self) -> None:
        left, top, right, bottom = self._plot_area
        bounds = Bbox([self._to_figure_fraction(p) for p in ((left, bottom), (right, top))]).bounds
        x_axis, y_axis = self._plot.x_axis, self._plot.y_axis
        axes = self._figure.add_axes(
            bounds, frameon=False, xlim=(x_axis.low, x_axis.high), ylim=(y_axis.low, y_axis.high)
        )
        for artist, axis, (title, _) in zip(
            (axes.xaxis, axes.yaxis), (x_axis, y_axis), self._arrange_axis_titles(), strict=True
        ):
            artist.set_tick_params(labelcolor=_get_tick_colour(axis))
            artist.set_ticks(list(axis.ticks), list(map(self._format_text, axis.ticks.values())))
            artist.set_label_text(title)
        (_, (title_x, title_y)), _ = self._arrange_axis_titles()
        # A long title is centred on the figure, not on the axes. It is aligned by its top.
        title_point = self._to_figure_fraction((title_x, title_y - FONT_SIZE / 2))
        axes.xaxis.set_label_coords(*title_point, self._figure.transFigure)

    def _draw_static_axes(self) -> None:
        left, top, right, bottom = self._plot_area
        x_axis, y_axis = self._plot.x_axis, self._plot.y_axis
        self._clip_box = Bbox([(left, self._height - bottom), (right, self._height - top)])
        data_box = Bbox([(x_axis.low, y_axis.low), (x_axis.high, y_axis.high)])
        self._data_transform = Affine2D(BboxTransform(data_box, self._clip_box).get_matrix())
        grid = [[(x, y_axis.low), (x, y_axis.high)] for x in x_axis.ticks]
        grid += [[(x_axis.low, y), (x_axis.high, y)] for y in y_axis.ticks]
        self._draw_lines(grid, LineStyle(GRID_COLOUR, 0.8), zorder=0, clip_on=False)
        for value, text in x_axis.ticks.items():
            position = self._to_position((value, y_axis.low))[0], bottom + 14
            self._draw_text(position, self._format_text(text), _get_tick_colour(x_axis), "center")
        for value, text in y_axis.ticks.items():
            position = left - 7, self._to_position((x_axis.low, value))[1]
            self._draw_text(position, self._format_text(text), _get_tick_colour(y_axis), "right")
        for (title, position), angle in zip(self._arrange_axis_titles(), (0, 90), strict=True):
            if title:
                self._draw_text(position, title, TEXT_COLOUR, "center", rotation=angle)

    def _arrange_axis_titles(self) -> list[tuple[str, Point]]:
        """Return the text and the position of the x axis's title, and of the y axis's."""
        plot, (left, top, right, bottom) = self._plot, self._plot_area
        x_title = self._format_text(plot.x_axis.title, plot.width // 8)
        y_title = self._format_text(plot.y_axis.title, plot.height // 8)
        title_x = min((left + right) / 2, plot.width - measure_text_width(x_title) / 2 - 2)
        return [(x_title, (title_x, bottom + 35)), (y_title, (14, (top + bottom) / 2))]

    def _draw_boxes(self) -> None:
        if not (boxes := self._plot.boxes):
            return
        self._draw_polygons(
            [_get_corners((*box.top_left, *box.bottom_right)) for box in boxes],
            facecolors=[box.fill_colour for box in boxes],
            edgecolors="white",
            gid=self._register_tooltips([box.tooltip for box in boxes]),
        )
        for box in boxes:
            (left, top), (right, bottom) = map(self._to_position, (box.top_left, box.bottom_right))
            if measure_text_width(text := self._format_text(box.text)) < right - left:
                centre = (left + right) / 2, (top + bottom) / 2
                self._draw_text(centre, text, box.text_colour, "center")

    def _draw_markers(self) -> None:
        for style, markers in self._plot.markers.items():
            points = [self._to_point(self._to_position(point)) for point, _ in markers]
            gid = self._register_tooltips([tooltip for _, tooltip in markers])
            self._add_artist(_create_markers(points, style, gid=gid, clip_on=False, zorder=4))

    def _draw_marker_labels(self) -> None:
        left, _, _, bottom = self._plot_area
        layout = LabelLayout((left + 2, 0, self._plot.width, bottom))
        for markers in self._plot.markers.values():
            for point, _ in markers:
                layout.add_marker(self._to_position(point), _MARKER_RADIUS)
        leader_lines, backgrounds = [], []
        for label in self._plot.labels:
            text = self._format_text(label.text, 2 * MAX_LONG_LABEL_LENGTH)
            position = self._to_position(label.point)
            placement = layout.place_label(position, measure_text_width(text), label.max_distance)
            if not placement:
                continue
            if placement.leader_line:
                leader_lines.append(list(map(self._to_point, placement.leader_line)))
            backgrounds.append(list(map(self._to_point, _get_corners(placement.box))))
            left, top, right, bottom = placement.box
            # Anchor at the edge nearest the marker, as a browser's font may be narrower.
            x, alignment = (left, "left") if left >= position[0] else (right, "right")
            if left < position[0] < right:
                x, alignment = (left + right) / 2, "center"
            self._draw_text((x, (top + bottom) / 2), text, label.colour, alignment)
        if backgrounds:
            self._draw_polygons(backgrounds, facecolors="white", alpha=0.7, zorder=2.5)
        if leader_lines:
            self._draw_lines(leader_lines, LineStyle(TEXT_COLOUR, 0.6), zorder=2.7, clip_on=False)

    def _draw_line_end_labels(self) -> None:
        labels = sorted(self._plot.line_end_labels, key=lambda label: -label.point[1])
        ys = [self._to_position(label.point)[1] for label in labels]
        for index in range(1, len(ys)):
            ys[index] = max(ys[index], ys[index - 1] + FONT_SIZE + 1)
        _, _, right, max_y = self._plot_area
        for y, label in reversed(list(zip(ys, labels, strict=True))):
            position = right + 6, min(y, max_y)
            self._draw_text(position, self._format_text(label.text), label.colour, "left")
            max_y = min(y, max_y) - FONT_SIZE - 1

    def _arrange_legend(self) -> Iterator[tuple[Point, str, MarkerStyle]]:
        """Yield each entry's position, text and style. Entries wrap below the axes, like words."""
        x, y = math.inf, self._plot.height - 11
        for label, style in self._plot.legend.items():
            text = self._format_text(label, MAX_LONG_LABEL_LENGTH)
            width = _LEGEND_HANDLE_WIDTH + measure_text_width(text)
            if x + width > self._plot.width:
                x, y = 6, y + _LEGEND_ROW_HEIGHT
            yield (x, y), text, style
            x += width + _LEGEND_SPACING

    def _draw_legend(self) -> None:
        figure = self._figure
        for (x, y), text, style in self._legend_entries:
            offsets = (0, 20) if style.shape == "line" else (10,)
            points = [self._to_figure_fraction((x + offset, y)) for offset in offsets]
            figure.add_artist(_create_markers(points, style))
            point = self._to_figure_fraction((x + _LEGEND_HANDLE_WIDTH, _get_baseline(y)))
            figure.add_artist(self._create_text(point, text, color=TEXT_COLOUR))

    def _draw_lines(self, polylines: list[list[Point]], style: LineStyle, **options: Any) -> None:
        collection = LineCollection(
            polylines,
            colors=style.colour,
            linewidths=style.width,
            linestyles=style.dash_pattern,
            alpha=style.opacity,
            **options,
        )
        self._add_artist(collection)

    def _draw_polygons(self, polygons: list[list[Point]], **options: Any) -> None:
        self._add_artist(PolyCollection(polygons, **options))

    def _draw_text(
        self, position: Point, text: str, colour: str, alignment: str, rotation: float = 0
    ) -> None:
        point = self._to_point((position[0], _get_baseline(position[1])))
        options = {"color": colour, "horizontalalignment": alignment, "rotation": rotation}
        self._add_artist(self._create_text(point, text, clip_on=False, **options))

    def _create_text(self, point: Point, text: str, **options: Any) -> Text:
        text_class = Text if self._has_axes else UnmeasuredText
        # A ligature would make the PDF embed a second subset of its font, which is slow.
        return text_class(*point, text, fontfeatures=["-liga"], **options)

    def _add_artist(self, artist: Artist) -> None:
        """Add an artist whose coordinates are in data units."""
        if self._has_axes:
            self._figure.axes[0].add_artist(artist)
        else:
            artist.set_transform(self._data_transform)
            artist.set_clip_box(self._clip_box)
            self._figure.add_artist(artist)

    def _register_tooltips(self, tooltips: list[str]) -> str:
        gid = f"tooltips-{len(self._figure.tooltips)}"
        self._figure.tooltips[gid] = tooltips
        return gid

    def _format_text(self, text: str, max_length: int = MAX_LABEL_LENGTH) -> str:
        printable_text = self._fonts.transliterate_text(replace_control_characters(text))
        return truncate_label(printable_text, max_length)

    def _measure_max_width(self, labels: list[str]) -> float:
        return max((measure_text_width(self._format_text(label)) for label in labels), default=0)

    def _to_position(self, point: Point) -> Point:
        """Return the position of `point`, clamped to the axes."""
        left, top, right, bottom = self._plot_area
        return (
            left + self._plot.x_axis.normalise_value(point[0]) * (right - left),
            bottom - self._plot.y_axis.normalise_value(point[1]) * (bottom - top),
        )

    def _to_point(self, position: Point) -> Point:
        left, top, right, bottom = self._plot_area
        return (
            self._plot.x_axis.interpolate_value((position[0] - left) / (right - left)),
            self._plot.y_axis.interpolate_value((bottom - position[1]) / (bottom - top)),
        )

    def _to_figure_fraction(self, position: Point) -> Point:
        return position[0] / self._plot.width, 1 - position[1] / self._height


def _create_markers(points: list[Point], style: MarkerStyle, **options: Any) -> Line2D:
    """Return one artist with a marker at each of `points`, or for "line" a line through them."""
    xs, ys = zip(*points, strict=True)
    if style.shape == "line":
        return Line2D(xs, ys, color=style.colour, linestyle=style.dash_pattern, **options)
    code, size = _MARKER_CODES_AND_SIZES[style.shape]
    return Line2D(
        xs,
        ys,
        color=style.colour,
        linestyle="none",
        marker=code,
        markersize=size,
        markeredgewidth=1.5,
        markerfacecolor=style.colour if style.is_filled else "white",
        **options,
    )


def _get_tick_colour(axis: Axis) -> str:
    """An axis without a title lists categories, which are more prominent than numbers."""
    return MUTED_COLOUR if axis.title else TEXT_COLOUR


def _get_baseline(centre_y: float) -> float:
    return centre_y + 0.35 * FONT_SIZE


def _get_corners(box: BoundingBox) -> list[Point]:
    left, top, right, bottom = box
    return [(left, top), (right, top), (right, bottom), (left, bottom)]
