"""Describes a chart as data. `drawing.draw_figure` turns the description into a figure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from fairbios.report.components.axis import Axis
from fairbios.report.components.estimate import FormattedEstimate

TEXT_COLOUR, MUTED_COLOUR, FAINT_COLOUR, GRID_COLOUR = "#1d2433", "#667085", "#aab1be", "#e7e9ee"
# Colour-blind safe, and dark enough for text. For greyscale printing, each coloured element
# also differs in shape, position or label.
BLUE, ORANGE, GREEN = "#0b66a8", "#c2500a", "#00805e"
SERIES_COLOURS = (BLUE, ORANGE, GREEN, "#a8487f", "#8a6d00", "#4b4f9c")
DEFAULT_PLOT_WIDTH, WIDE_PLOT_WIDTH = 460, 680
DashPattern = Literal["solid", "dashed", "dotted"]
SOLID: DashPattern = "solid"
DASHED: DashPattern = "dashed"
DOTTED: DashPattern = "dotted"

Point = tuple[float, float]
MarkerShape = Literal["circle", "square", "triangle", "diamond", "triangle_down", "star", "line"]
MARKER_SHAPES: tuple[MarkerShape, ...] = (
    "circle",
    "square",
    "triangle",
    "diamond",
    "triangle_down",
    "star",
)


class MarkerStyle(NamedTuple):
    """The appearance of a marker or a reference line."""

    colour: str
    shape: MarkerShape = "circle"
    is_filled: bool = True
    dash_pattern: DashPattern = SOLID
    """The matplotlib line style of the "line" shape."""


class LineStyle(NamedTuple):
    """The appearance of a line."""

    colour: str
    width: float
    opacity: float = 1
    dash_pattern: DashPattern = SOLID


class Area(NamedTuple):
    """A translucent polygon."""

    vertices: list[Point]
    colour: str


class Box(NamedTuple):
    """A segment of a stacked bar. Its text is drawn only if it fits."""

    top_left: Point
    bottom_right: Point
    fill_colour: str
    text_colour: str
    text: str
    tooltip: str


class Label(NamedTuple):
    """The label of a marker, or of the end of a line."""

    point: Point
    text: str
    colour: str = TEXT_COLOUR
    max_distance: float = 45
    """A marker's label is omitted if there is no free space within this many points."""


@dataclass
class Plot:
    """The content of a chart. Positions are in data coordinates, and sizes in points (1/72 inch).

    Lines and markers are grouped by style, so that each group is one matplotlib artist.
    """

    title: str
    """The accessible name of the SVG, and the title in the PDF's metadata. It is not drawn."""
    x_axis: Axis
    y_axis: Axis
    width: int = DEFAULT_PLOT_WIDTH
    height: int = 380
    """The height without the legend."""
    areas: list[Area] = field(default_factory=list)
    boxes: list[Box] = field(default_factory=list)
    lines: defaultdict[LineStyle, list[list[Point]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    markers: defaultdict[MarkerStyle, list[tuple[Point, str]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    """The position and tooltip of each marker. A position outside the axes is clamped to them."""
    labels: list[Label] = field(default_factory=list)
    """The labels of markers, in descending order of priority."""
    line_end_labels: list[Label] = field(default_factory=list)
    """The labels in the right margin."""
    legend: dict[str, MarkerStyle] = field(default_factory=dict)

    def add_line(self, points: Iterable[Point], style: LineStyle) -> None:
        """Add a polyline through `points`."""
        if len(vertices := list(points)) > 1:
            self.lines[style].append(vertices)

    def add_reference_line(
        self, style: MarkerStyle, *, x: float | None = None, y: float | None = None
    ) -> None:
        """Add a vertical line at `x`, or a horizontal one at `y`. Add none if both are None."""
        line_style = LineStyle(style.colour, 1.2, dash_pattern=style.dash_pattern)
        if x is not None:
            self.add_line([(x, self.y_axis.low), (x, self.y_axis.high)], line_style)
        if y is not None:
            self.add_line([(self.x_axis.low, y), (self.x_axis.high, y)], line_style)

    def add_error_bars(
        self,
        x: FormattedEstimate | float,
        y: FormattedEstimate | float,
        colour: str,
        opacity: float = 0.7,
    ) -> None:
        """Add an error bar for each of `x` and `y` that has a confidence interval."""
        centre = [
            coordinate.value if isinstance(coordinate, FormattedEstimate) else coordinate
            for coordinate in (x, y)
        ]
        if None in centre:
            return
        for dimension, estimate in enumerate((x, y)):
            if isinstance(estimate, FormattedEstimate) and estimate.interval_text:
                endpoints: list[Any] = [list(centre), list(centre)]
                endpoints[0][dimension], endpoints[1][dimension] = estimate.low, estimate.high
                self.add_line(endpoints, LineStyle(colour, 1.3, opacity))

    def add_marker(self, point: Point, style: MarkerStyle, tooltip: str) -> None:
        """Add a marker at `point`. The SVG shows `tooltip` on hover."""
        self.markers[style].append((point, tooltip))

    def iter_texts(self) -> Iterator[str]:
        """Yield every text that the chart can display."""
        for axis in (self.x_axis, self.y_axis):
            yield from (axis.title, *axis.ticks.values())
        yield from (label.text for label in (*self.labels, *self.line_end_labels))
        yield from (*(box.text for box in self.boxes), *self.legend)


class Chart(NamedTuple):
    """A plot, with its heading and caption in the report."""

    name: str
    """The base name of the exported files."""
    title: str
    plot: Plot
    caption: str = ""
