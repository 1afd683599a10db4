"""Positions chart labels so that they overlap neither markers nor other labels.

matplotlib has no label placement.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from fairbios.report.components.plot import Point

FONT_SIZE = 13
MAX_LABEL_LENGTH = 24
ADJACENT_DISTANCE = 7
CANDIDATE_DISTANCES = (ADJACENT_DISTANCE, 19, 30, 44, 60, 82, 110, 145, 190, 240)
# In degrees, in order of preference: a label level with its marker is the most legible.
CANDIDATE_ANGLES = (0, 180, -30, 30, -150, 150, -60, 60, -120, 120, -90, 90, -15, 15, -165, 165)

BoundingBox = tuple[float, float, float, float]
"""Left, top, right and bottom, in points."""


class LabelPlacement(NamedTuple):
    """The position of one label."""

    box: BoundingBox
    leader_line: tuple[Point, Point] | None
    """The line from the marker to the label, or None if they are adjacent."""


def truncate_label(label: str, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Elide the middle of a long `label`, as arm and model names often differ only at one end."""
    if len(label) <= max_length:
        return label
    return f"{label[: max_length // 2]}…{label[-((max_length - 1) // 2) :]}"


class LabelLayout:
    """Greedy, collision-free label placement within `bounds`, in points from the top left."""

    def __init__(self, bounds: BoundingBox) -> None:
        self._bounds = bounds
        self._marker_boxes: list[BoundingBox] = []
        self._label_boxes: list[BoundingBox] = []
        self._leader_lines: list[tuple[Point, Point]] = []

    def add_marker(self, point: Point, radius: float) -> None:
        """Register a marker that labels must not overlap."""
        self._marker_boxes.append(_expand_box((*point, *point), radius))

    def place_label(self, point: Point, width: float, max_distance: float) -> LabelPlacement | None:
        """Reserve the free placement with the lowest penalty, preferring the nearest to `point`.

        Returns:
            The placement, or None if none is free within `max_distance`.
        """
        best_placement, min_penalty = None, math.inf
        for placement in filter(self._is_free, _generate_placements(point, width, max_distance)):
            if (penalty := self._compute_penalty(placement, point)) < min_penalty:
                best_placement, min_penalty = placement, penalty
            if not penalty:
                break
        if best_placement:
            self._label_boxes.append(best_placement.box)
            if best_placement.leader_line:
                self._leader_lines.append(best_placement.leader_line)
        return best_placement

    def _is_free(self, placement: LabelPlacement) -> bool:
        box, (left, top, right, bottom) = placement.box, self._bounds
        return (
            left <= box[0] < box[2] <= right
            and top <= box[1] < box[3] <= bottom
            and not any(
                _overlaps_box(box, other) for other in (*self._label_boxes, *self._marker_boxes)
            )
        )

    def _compute_penalty(self, placement: LabelPlacement, point: Point) -> int:
        """Return 3 per leader line through a label, plus 1 if the label's marker is ambiguous."""
        point_box = _expand_box((*point, *point), 1)
        other_markers = [box for box in self._marker_boxes if not _overlaps_box(box, point_box)]
        crossing_count = sum(_crosses_box(line, placement.box) for line in self._leader_lines)
        if leader_line := placement.leader_line:
            crossing_count += sum(_crosses_box(leader_line, box) for box in self._label_boxes)
            is_ambiguous = any(_crosses_box(leader_line, box) for box in other_markers)
        else:
            padded_box = _expand_box(placement.box, ADJACENT_DISTANCE - 2)
            is_ambiguous = any(_overlaps_box(padded_box, box) for box in other_markers)
        return 3 * crossing_count + is_ambiguous


def _overlaps_box(a: BoundingBox, b: BoundingBox) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def _expand_box(box: BoundingBox, margin: float) -> BoundingBox:
    return box[0] - margin, box[1] - margin, box[2] + margin, box[3] + margin


def _generate_placements(
    point: Point, width: float, max_distance: float
) -> Iterator[LabelPlacement]:
    height = FONT_SIZE + 1
    for distance in (distance for distance in CANDIDATE_DISTANCES if distance <= max_distance):
        for angle in map(math.radians, CANDIDATE_ANGLES):
            dx, dy = round(math.cos(angle), 6), math.sin(angle)
            x, y = point[0] + distance * dx, point[1] + distance * dy
            left = x + 1 if dx > 0 else x - width - 1 if dx < 0 else x - width / 2
            top = y - height / 2 * (1 - dy)
            leader_line = (point, (x, y)) if distance > ADJACENT_DISTANCE else None
            yield LabelPlacement((left, top, left + width, top + height), leader_line)


def _crosses_box(line: tuple[Point, Point], box: BoundingBox) -> bool:
    """Return whether the segment intersects `box`, by clipping it along each axis in turn."""
    t_enter, t_exit = 0.0, 1.0
    for start, end, low, high in zip(*line, box[:2], box[2:], strict=True):
        delta = (end - start) or 1e-9
        t_min, t_max = sorted(((low - start) / delta, (high - start) / delta))
        t_enter, t_exit = max(t_enter, t_min), min(t_exit, t_max)
    return t_enter < t_exit
